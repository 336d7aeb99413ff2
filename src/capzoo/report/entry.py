"""One run's part of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lightning.fabric.utilities import move_data_to_device

from capzoo.data.datamodule import CaptionDataModule
from capzoo.datasets.corpus import ImageId
from capzoo.decoding.explanation import Explanation
from capzoo.decoding.routine import caption_examples
from capzoo.metrics.saved import SavedResults
from capzoo.models.captioner import Captioner
from capzoo.progress import progress_bar
from capzoo.runs import CHECKPOINTS
from capzoo.training.run_logger import read_curves


@dataclass
class Entry:
    """Entries of the same name are the seeds of one model."""

    name: str
    about: str  # what made the captions
    explanations: dict[ImageId, Explanation]
    curves: list[dict[str, float]]
    backbones: Sequence[str] = ()  # that it was trained on, where they are known


def make_entry(name: str, model: Captioner, data: CaptionDataModule, split: str, run: Path | None) -> Entry:
    """Caption the split as `capzoo test` does, and keep the attention to regions and attributes."""
    list(data.prepare(model.all_inputs, [split], model.device))
    found = {}
    with progress_bar(name, len(data.examples[split]), leave=False) as bar:
        for batch in data.loader(split):
            for result in caption_examples(model, move_data_to_device(batch, model.device), explain=True):
                each = result.explanation or Explanation(result.caption, result.caption.split())
                kept = () if each.boxes is None else ("regions", "attributes")
                weights = {key: each.weights[key] for key in kept if key in each.weights}
                found[result.image] = replace(each, weights=weights, channel_maps={})
            bar.update(len(batch.examples))
    curves = read_curves(run) if run else []
    method = "sampling" if model.decoding.sample else f"beam {model.decoding.beam_size}"
    backbone = model.inputs.encoder.name
    return Entry(name, f"{type(model).__name__} on {backbone}, {method}", found, curves, [backbone])


def saved_entry(name: str, results: SavedResults, captions: Mapping[ImageId, str]) -> Entry:
    """Of captions from a file. Those that `capzoo test` left in a run's folder bring the run's curves."""
    run = results.path.absolute().parent.parent
    curves = read_curves(run) if (run / CHECKPOINTS).is_dir() else []
    found = {image: Explanation(caption, caption.split()) for image, caption in captions.items()}
    return Entry(name, "saved captions", found, curves, results.backbones)
