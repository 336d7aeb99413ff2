"""One run's part of a report: its captions, their attention, and its training curves."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any

from lightning.fabric.utilities import move_data_to_device

from capzoo.data.datamodule import CaptionDataModule
from capzoo.datasets.corpus import Example
from capzoo.decoding.explanation import Explanation
from capzoo.decoding.routine import caption_examples
from capzoo.metrics.saved import SavedResults
from capzoo.progress import progress_bar
from capzoo.runs import CHECKPOINTS
from capzoo.training.run_logger import read_curves


@dataclass
class RunCaptions:
    name: str  # runs of the same name are the seeds of one model
    about: str = ""  # what made the captions
    explanations: dict[str, Explanation] = field(default_factory=dict)  # by the image's id
    curves: list[dict[str, float]] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)  # as in a scores.json
    why_unlit: str = "it has no attention to parts of the photo"  # shown if none of its words has weights

    def of(self, example: Example) -> Explanation:
        return self.explanations[str(example.id)]

    def caption_with(self, model: Any, data: CaptionDataModule, split: str) -> None:
        """Caption a prepared split as `capzoo test` does, and keep the attention to regions and attributes."""
        method = "sampling" if model.decoding.sample else f"beam {model.decoding.beam_size}"
        self.about = f"{type(model).__name__} on {PureWindowsPath(model.inputs.encoder.name).name}, {method}"
        if not model.explains:
            self.why_unlit = "capzoo cannot read its attention"
        with progress_bar(self.name, len(data.examples[split]), leave=False) as bar:
            for batch in data.loader(split):
                for result in caption_examples(model, move_data_to_device(batch, model.device), explain=True):
                    each = result.explanation or Explanation(result.caption, [])
                    if "regions" in each.weights and each.boxes is None:
                        self.why_unlit = "its regions were saved without their boxes"
                    kept = () if each.boxes is None else ("regions", "attributes")
                    weights = {key: each.weights[key] for key in kept if key in each.weights}
                    self.explanations[str(result.image)] = replace(each, weights=weights, channel_maps={})
                bar.update(len(batch.examples))


def saved_run(name: str, results: SavedResults, captions: Mapping[str, str]) -> RunCaptions:
    """Captions that `capzoo test` left in a run's folder bring the run's curves."""
    run = results.path.absolute().parent.parent
    curves = read_curves(run) if (run / CHECKPOINTS).is_dir() else []
    found = {image: Explanation(caption, []) for image, caption in captions.items()}
    return RunCaptions(name, "saved captions", found, curves, results.record, "saved captions hold no attention")
