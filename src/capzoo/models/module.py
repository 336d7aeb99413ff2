"""What a single model and an ensemble have in common: they caption photos, and can be validated and tested."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from capzoo.data.batches import Batch
from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.inputs import Inputs
from capzoo.data.photos import Photo, PhotoReader
from capzoo.data.vocabulary import Vocabulary
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Decoded, Memory, State, Step
from capzoo.encoders.base import Features
from capzoo.layers.rows import Rows
from capzoo.metrics.torchmetric import CaptionMetric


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
        options, found = self.decoding.updated(**decoding), []
        with self.evaluating():
            for layers in PhotoReader(self.sources).batches(images, self.device):
                found += self.candidates(decode(self, self.see(layers), options))
        return [[each.caption for each in best] if options.n_best > 1 else best[0].caption for best in found]

    def candidates(self, decoded: Decoded) -> list[list[Candidate]]:
        """Each image's captions as text, best first."""
        return [
            [
                Candidate(self.vocabulary.text(ids), score)
                for ids, score in zip(*image, strict=True)
                if score != -torch.inf
            ]
            for image in zip(decoded.words.tolist(), decoded.scores.tolist(), strict=True)
        ]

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

    def _collect(self, split: str, batch: Batch) -> None:
        examples = self._data.examples[split]
        if split not in self.metrics:
            references = {example.id: example.captions for example in examples}
            self.metrics[split] = CaptionMetric(references, tokenizer=self.vocabulary.tokenizer).to(self.device)
        torch.manual_seed(batch.request.seed)
        found = self.candidates(decode(self, self.see(batch.layers), self.decoding))
        self.metrics[split].update([examples[i].id for i in batch.request.indices], [best[0].caption for best in found])

    def _log_scores(self, split: str) -> dict[str, float]:
        """Every process gets the one score of the whole split, so the values need no further reduction."""
        computed = self.metrics[split].compute() if self._data.labelled else {}
        self.metrics[split].reset()
        scores = {name: value for name, value in computed.items() if isinstance(value, float)}
        self.log_dict({f"{split}/{name}": value for name, value in scores.items()}, reduce_fx="max", sync_dist=True)
        return scores
