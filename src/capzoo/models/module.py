"""What a single model and an ensemble have in common: they caption photos, and can be validated and tested."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from PIL import Image
from torch import Tensor

from capzoo.data.batches import Batch
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.images import load_image
from capzoo.data.inputs import Inputs
from capzoo.data.pixels import to_pixels
from capzoo.data.vocabulary import Vocabulary
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Memory, State, Step
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.rows import Rows
from capzoo.metrics.torchmetric import CaptionMetric

Photo = str | os.PathLike[str] | Image.Image
PHOTOS_AT_ONCE = 16


class Candidate(NamedTuple):
    caption: str
    score: float


class CaptionModule(LightningModule, ABC):
    def __init__(self) -> None:
        super().__init__()
        self.decoding = Decoding()
        self.metrics: dict[str, CaptionMetric] = {}  # by split, and outside the state dict

    @property
    @abstractmethod
    def sources(self) -> list[Inputs]:
        """What the data side must supply: one entry for each model inside."""

    @abstractmethod
    def see(self, layers: Sequence[Features]) -> Memory:
        """The memory of a batch, from each source's cached layers or pixels."""

    @abstractmethod
    def start(self, memory: Memory, rows: Rows) -> State:
        """The state before the first word, with one entry for each of the R rows."""

    @abstractmethod
    def step(self, words: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        """Read one word (R,) for each row, and predict the next."""

    @property
    def vocabulary(self) -> Vocabulary:
        return self.sources[0].vocabulary

    def caption(self, images: Iterable[Photo], **decoding: Any) -> list[Any]:
        """A caption for each path or PIL image or, with `n_best` above 1, a list of captions for each."""
        if isinstance(images, str | os.PathLike | Image.Image):
            raise CapzooError("`caption` takes a list of images: write caption([image]).")
        images, options, found = list(images), self.decoding.updated(**decoding), []
        for start in range(0, len(images), PHOTOS_AT_ONCE):
            found += self.caption_pixels([self.pixels(i) for i in images[start : start + PHOTOS_AT_ONCE]], options)
        return [[each.caption for each in best] if options.n_best > 1 else best[0].caption for best in found]

    def pixels(self, image: Photo) -> list[Tensor]:
        """A photo, as each source's backbone takes it."""
        preprocessings = [inputs.backbone.preprocessing for inputs in self.sources]
        picture = load_image(image if isinstance(image, Image.Image) else os.path.expanduser(image))
        return [to_pixels(picture, preprocessing) for preprocessing in preprocessings]

    def caption_pixels(self, photos: Sequence[list[Tensor]], options: Decoding) -> list[list[Candidate]]:
        layers = [{"pixels": torch.stack(pixels).to(self.device)} for pixels in zip(*photos, strict=True)]
        with self.evaluating():
            return self._candidates(self.see(layers), options)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """No dropout and no gradients, for a while."""
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)

    def setup(self, stage: str) -> None:
        self.metrics.clear()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._collect("val", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._collect("test", batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    @property
    def _data(self) -> CaptionDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def _candidates(self, memory: Memory, options: Decoding) -> list[list[Candidate]]:
        words, scores = decode(self, memory, options)
        return [
            [
                Candidate(self.vocabulary.text(ids), score)
                for ids, score in zip(*image, strict=True)
                if score != -torch.inf
            ]
            for image in zip(words.tolist(), scores.tolist(), strict=True)
        ]

    def _collect(self, split: str, batch: Batch) -> None:
        examples = self._data.examples[split]
        if split not in self.metrics:
            references = {example.id: example.captions for example in examples}
            self.metrics[split] = CaptionMetric(references, tokenizer=self.vocabulary.tokenizer).to(self.device)
        torch.manual_seed(batch.request.seed)
        found = self._candidates(self.see(batch.layers), self.decoding)
        self.metrics[split].update([examples[i].id for i in batch.request.indices], [best[0].caption for best in found])

    def _log_scores(self, split: str) -> dict[str, float]:
        """Every process gets the one score of the whole split, so the values need no further reduction."""
        computed = self.metrics[split].compute() if self._data.labelled else {}
        self.metrics[split].reset()
        scores = {name: value for name, value in computed.items() if isinstance(value, float)}
        self.log_dict({f"{split}/{name}": value for name, value in scores.items()}, reduce_fx="max", sync_dist=True)
        return scores
