"""The captions of one pass over a split: gathered from all processes, and scored once."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import distributed

from capzoo.data.batches import Batch
from capzoo.datasets.corpus import Example, ImageId
from capzoo.decoding.results import CaptionResult
from capzoo.files import write_json
from capzoo.metrics.chair import ObjectLabels, find_objects
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.names import (
    DEFAULT_METRICS,
    Metrics,
    listed_metrics,
    lower_is_better,
    parse_metrics,
    require_computed,
)
from capzoo.metrics.saved import CAPTIONS, SCORES, captions_digest
from capzoo.metrics.scorer import Scorer, digest
from capzoo.metrics.table import format_table
from capzoo.metrics.torchmetric import on_first_rank
from capzoo.runs import run_of
from capzoo.terminal import escaped
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokenizer import TokenizerName
from capzoo.training.seen import Seen, require_unseen, seen_photos, without_seen

log = logging.getLogger(__name__)

EXAMPLES_SHOWN = 3
_SPLITS = {"validate": "val", "test": "test"}  # outside a fit, whose validation only compares a model with itself


class Scoring:
    """How a model is scored in validation and tests. To change that, assign one to `model.caption_scoring`.

    Args:
        metrics: What to compute besides BLEU, ROUGE-L and CIDEr-D, as in `capzoo.score`.
        include_seen: In `validate` and `test`, also score the photos that the model trained on.
        objects, judges: The `objects`, `clip_model` and `siglip_model` of `capzoo.score`.
    """

    def __init__(
        self, metrics: Metrics | None = None, *, include_seen: bool = False, objects: Any = None, **judges: str | None
    ) -> None:
        self.metrics = parse_metrics([*DEFAULT_METRICS, *listed_metrics(metrics or DEFAULT_METRICS)], photos=True)
        self.lower_is_better = lower_is_better(self.metrics)
        self.include_seen, self.objects, self.judges = include_seen, objects, judges
        self.examples: list[Example] = []  # these three are of the last whole pass, in the split's order
        self.captions: dict[ImageId, str] = {}
        self.scores: dict[str, float] = {}
        self._own: list[tuple[int, Example, str]] = []
        self._captioned: list[Example] = []  # `examples`, and those that were left out
        self._labels: ObjectLabels | None = None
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
        rows = {row[1].id: row for row in sorted(chain(*parts), key=lambda row: row[0])}  # a sampler may repeat some
        self._captioned = [example for _, example, _ in rows.values()]
        self.examples, _ = without_seen(self._captioned, {"this model": self._seen(trainer)}, self.include_seen)
        self.captions = {example.id: rows[example.id][2] for example in self.examples}

    def finish(self, trainer: Trainer, tokenizer: TokenizerName) -> dict[str, float]:
        """Every process gets the scores, or the error. The model's `tokenizer` is used if it suits the references."""
        self.gather(trainer)
        work = partial(self._score, trainer, tokenizer)
        self.scores = on_first_rank(work) if trainer.world_size > 1 else work()
        return self.scores

    def _score(self, trainer: Trainer, tokenizer: TokenizerName) -> dict[str, float]:
        return self._prepared(trainer, tokenizer).evaluate(self.captions, self.metrics).scores()

    def _prepared(self, trainer: Any, tokenizer: TokenizerName) -> Scorer:
        """Kept between epochs, so that references are tokenised and photos are encoded once."""
        if self._scorer is None or self._scorer[0] != (self._captioned, tokenizer):
            references = {example.id: example.captions for example in self._captioned}
            photos = PhotoScorer({example.id: example.path for example in self._captioned}, **self.judges)  # type: ignore[arg-type]
            chosen = choose_tokenizer(list(chain(*references.values())), usual=tokenizer)
            scorer = Scorer(references, chosen, photos=photos, objects=self._objects(trainer))
            self._scorer = (self._captioned, tokenizer), scorer
        return self._scorer[1]

    def _objects(self, trainer: Any) -> ObjectLabels | None:
        options = getattr(trainer.datamodule, "options", {})
        references = options.get("captions"), options.get("root")
        self._labels = self._labels or find_objects(self.metrics, self.objects, *references)
        return self._labels

    def _seen(self, trainer: Any) -> Seen:
        split, model = _SPLITS.get(trainer.state.fn.value), trainer.lightning_module
        if not (split and hasattr(trainer.datamodule, "identities")):
            return None
        provenances = [getattr(each, "provenance", {}) for each in getattr(model, "members", [model])]
        return seen_photos(provenances, trainer.datamodule, split)


class SavedScoring(Scoring, Callback):
    """What `test`, `validate` and `predict` leave in a folder: the captions, then the scores.

    Args:
        stored: The `StoredModel` that is tested, or those of an ensemble.
        metrics: These alone are computed. The other options are those of `Scoring`.
    """

    def __init__(self, folder: Path, stored: Sequence[Any], metrics: Metrics | None = None, **options: Any) -> None:
        super().__init__(metrics, **options)
        self.folder, self.stored, self.metrics = Path(folder), stored, listed_metrics(metrics or DEFAULT_METRICS)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Whatever is sure to fail should fail before the captioning."""
        pl_module.caption_scoring = self
        if split := _SPLITS.get(trainer.state.fn.value):
            examples = trainer.datamodule.examples[split]
            left_out = set() if self.include_seen else self._seen(trainer) or set()
            require_unseen(examples, left_out)
            if labels := self._objects(trainer):
                labels.of([example.id for example in examples if example.id not in left_out])
        self.folder.mkdir(parents=True, exist_ok=True)

    def gather(self, trainer: Trainer) -> None:
        super().gather(trainer)
        if not trainer.is_global_zero:
            return
        (self.folder / SCORES).unlink(missing_ok=True)  # those of other captions
        write_json(self.folder / CAPTIONS, [{"image_id": i, "caption": c} for i, c in self.captions.items()])
        log.info(f"Saved {len(self.captions):,} captions in {self.folder / CAPTIONS}")
        for example in self.examples[:EXAMPLES_SHOWN]:
            print(escaped(f"{example.id}: {self.captions[example.id]}"))
            if example.captions:
                print(f"    a reference: {escaped(' '.join(example.captions[0].split()))}")

    def _score(self, trainer: Any, tokenizer: TokenizerName) -> dict[str, float]:
        scorer, seen = self._prepared(trainer, tokenizer), self._seen(trainer)
        record: dict[str, Any] = run_record(self.stored, trainer.lightning_module) | {
            "dataset": trainer.datamodule.corpus.name,
            "split": _SPLITS[trainer.state.fn.value],
            "references": digest(example.captions for example in self._captioned),
            "captions": captions_digest(self.folder / CAPTIONS),
            "seen_in_training": None if seen is None else len(seen & self.captions.keys()),
            "left_out": [example.id for example in self._captioned if example.id not in self.captions],
        }
        scorer.photos.warn_if_related(record.get("backbones", ()), self.metrics)
        evaluation = scorer.evaluate(self.captions, self.metrics)
        scores = evaluation.summary(intervals=True, statistics=True) | record
        write_json(self.folder / SCORES, scores)
        method = "sampling" if record["decoding"]["sample"] else f"beam {record['decoding']['beam_size']}"
        print(f"\n{escaped(record['dataset'])}, {record['split']} split, {method}\n{format_table(scores)}")
        require_computed(self.metrics, scores)
        return evaluation.scores()


def run_record(stored: Sequence[Any], model: Any) -> dict[str, Any]:
    """Which model wrote some captions, and how. The seeds of one model differ only in `model` and `fingerprint`."""
    names = [f"{run.parent.name}/{run.name}" if (run := run_of(each.path)) else each.short_name for each in stored]
    description, provenance = stored[0].description, stored[0].provenance
    config = provenance.get("config", {})
    settings = {name: description[name] for name in ("model", "encoder")}
    settings |= {name: config[name] for name in ("recipe", "scst", "optimizer", "lr_scheduler") if name in config}
    return {
        "model": " + ".join(names),
        "fingerprint": "+".join(each.fingerprint for each in stored),
        "settings": settings | {"trained_on": provenance.get("data", {}).get("name")},
        "decoding": asdict(model.decoding),
        **model.saved_with_scores,
    }
