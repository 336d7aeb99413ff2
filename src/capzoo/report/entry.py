"""One model's part of a report."""

from dataclasses import dataclass, replace
from pathlib import Path

from lightning.fabric.utilities import move_data_to_device

from capzoo.data.datamodule import CaptionDataModule
from capzoo.datasets.corpus import ImageId
from capzoo.decoding.options import Decoding
from capzoo.inference.explanation import Explanation
from capzoo.inference.routine import caption_examples
from capzoo.models.captioner import Captioner
from capzoo.progress import progress_bar
from capzoo.training.run_logger import read_curves


@dataclass
class Entry:
    name: str
    paper: str
    backbone: str
    decoding: Decoding
    explanations: dict[ImageId, Explanation]
    curves: list[dict[str, float]]

    @property
    def captions(self) -> dict[ImageId, str]:
        return {image: each.caption for image, each in self.explanations.items()}


def make_entry(name: str, model: Captioner, data: CaptionDataModule, split: str, run: Path | None) -> Entry:
    """Caption the split as `capzoo test` does, and keep the attention to regions."""
    list(data.prepare(model.all_inputs, [split], model.device))
    found = {}
    with progress_bar(name, len(data.examples[split]), leave=False) as bar:
        for batch in data.loader(split):
            for result in caption_examples(model, move_data_to_device(batch, model.device), explain=True):
                each = result.explanation or Explanation(result.caption, result.caption.split())
                weights = {} if each.boxes is None else {"regions": each.weights["regions"]}
                found[result.image] = replace(each, weights=weights, channel_maps={})
            bar.update(len(batch.examples))
    curves = read_curves(run) if run else []
    return Entry(name, type(model).__name__, model.inputs.encoder.name, model.decoding, found, curves)
