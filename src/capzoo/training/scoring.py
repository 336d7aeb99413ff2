"""The captions of one pass over a split: gathered from all processes, and scored once."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from torch import distributed

from capzoo.data.batches import Batch
from capzoo.datasets.corpus import Example, ImageId
from capzoo.decoding.results import CaptionResult
from capzoo.errors import CapzooError
from capzoo.files import write_json
from capzoo.metrics.api import score
from capzoo.metrics.image_text import warn_if_trained_on
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.table import format_table
from capzoo.terminal import escaped
from capzoo.text.tokenizer import TokenizerName

log = logging.getLogger(__name__)

EXAMPLES_SHOWN = 3


class Scoring:
    def __init__(self) -> None:
        self.examples: list[Example] = []  # these three are of the last whole pass, in the split's order
        self.captions: dict[ImageId, str] = {}
        self.scores: dict[str, float] = {}
        self._own: list[tuple[int, Example, str]] = []
        self._scorer: tuple[object, Scorer] | None = None

    def add(self, batch: Batch, results: list[CaptionResult], *, first: bool) -> list[CaptionResult]:
        if first:  # of a new pass
            self._own = []
        self._own += zip(batch.request.indices.tolist(), batch.examples, (r.caption for r in results), strict=False)
        return results

    def gather(self, trainer: Trainer) -> None:
        parts = [self._own] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(parts, self._own)
        rows = sorted(row for part in parts for row in part)
        self.examples, self.captions = [row[1] for row in rows], {example.id: text for _, example, text in rows}

    def finish(self, trainer: Trainer, tokenizer: TokenizerName) -> dict[str, float]:
        """The first process scores, so METEOR starts one Java. Every process gets its scores, or its error."""
        self.gather(trainer)
        try:
            outcome: Any = self.score(tokenizer) if trainer.is_global_zero else None
        except CapzooError as error:
            outcome = error
        if isinstance(outcome := trainer.strategy.broadcast(outcome), CapzooError):
            raise outcome
        self.scores = {name: value for name, value in outcome.items() if isinstance(value, float)}
        return self.scores

    def score(self, tokenizer: TokenizerName) -> dict[str, Any]:
        if self._scorer is None or self._scorer[0] != (self.examples, tokenizer):  # references are tokenised once
            self._scorer = (self.examples, tokenizer), Scorer({e.id: e.captions for e in self.examples}, tokenizer)
        return self._scorer[1].score(self.captions)


class SavedScoring(Scoring):
    """What `test`, `validate` and `predict` leave in a folder: the captions, then the scores.

    Args:
        setting: Given the examples that are scored, what to record beside their scores.
        judges: The `clip_model` and `siglip_model` of `capzoo.score`.
    """

    def __init__(
        self, folder: Path, metrics: Sequence[str], setting: Callable[[list[Example]], dict[str, Any]], **judges: Any
    ) -> None:
        super().__init__()
        self.folder, self.metrics, self.setting, self.judges = folder, metrics, setting, judges

    def gather(self, trainer: Trainer) -> None:
        super().gather(trainer)
        if not trainer.is_global_zero:
            return
        (self.folder / "scores.json").unlink(missing_ok=True)  # those of other captions
        write_json(self.folder / "captions.json", [{"image_id": i, "caption": c} for i, c in self.captions.items()])
        log.info(f"Saved {len(self.captions):,} captions in {self.folder / 'captions.json'}")
        for example in self.examples[:EXAMPLES_SHOWN]:
            print(escaped(f"{example.id}: {self.captions[example.id]}"))
            if example.captions:
                print(f"    a reference: {escaped(' '.join(example.captions[0].split()))}")

    def score(self, tokenizer: TokenizerName) -> dict[str, Any]:
        references, setting = {example.id: example.captions for example in self.examples}, self.setting(self.examples)
        photos = {"images": {example.id: example.path for example in self.examples}, **self.judges}
        warn_if_trained_on(setting.get("backbones", ()), self.metrics, **self.judges)
        scores = score(
            self.captions, references, self.metrics, tokenizer=tokenizer, intervals=True, statistics=True, **photos
        )
        write_json(self.folder / "scores.json", scores | setting)
        method = "sampling" if setting["decoding"]["sample"] else f"beam {setting['decoding']['beam_size']}"
        print(f"\n{escaped(setting['dataset'])}, {setting['split']} split, {method}\n{format_table(scores)}")
        if failed := [name for name in self.metrics if name != "bleu" and name not in scores]:
            raise CapzooError(f"{' and '.join(failed)} failed. The captions and other scores are in {self.folder}.")
        return scores
