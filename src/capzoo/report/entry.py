"""One model's part of a report."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from lightning.fabric.utilities import move_data_to_device

from capzoo.data.datamodule import CaptionDataModule
from capzoo.datasets.corpus import ImageId
from capzoo.decoding.options import Decoding
from capzoo.models.captioner import Captioner
from capzoo.progress import progress_bar
from capzoo.report.explanation import Explanation, decode_and_explain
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
    list(data.prepare(model.sources, [split], model.device))
    examples, found = data.examples[split], {}
    with model.evaluating(), progress_bar(name, len(examples), leave=False) as bar:
        for batch in data.loader(split):
            torch.manual_seed(batch.request.seed)
            _, explained = decode_and_explain(model, move_data_to_device(batch.layers, model.device), model.decoding)
            for index, each in zip(batch.request.indices, explained, strict=True):
                weights = {} if each.boxes is None else {"regions": each.weights["regions"]}
                found[examples[index].id] = replace(each, weights=weights, channel_maps={})
            bar.update(len(explained))
    curves = read_curves(run) if run else []
    return Entry(name, type(model).__name__, model.inputs.encoder.name, model.decoding, found, curves)
