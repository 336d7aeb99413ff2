"""Where a model's weights came from: the record that is stored with them, and the one callback that writes it."""

import math
import time
from typing import Any, TypedDict

from lightning.pytorch import Callback, Trainer

from capzoo.data.identity import pack, unpack
from capzoo.data.record import DataRecord
from capzoo.text.vocabulary import Vocabulary

DESCRIPTION_KEY = "capzoo"  # of a checkpoint's entry that describes the model


class Provenance(TypedDict, total=False):
    init_from: str | None
    known_words: int  # how many of the vocabulary's first entries are those of `init_from`
    imported_from: str
    config: dict[str, Any]  # every setting of `capzoo fit`
    data: DataRecord
    trained_on: str  # the packed keys of its training photos, and of those of the models that it started from
    unrecorded_photos: bool  # it started from a model that kept no such keys, so they may not be all
    seconds: float
    cpu_seconds: float  # summed over the process's threads; waiting for a busy machine does not count
    epochs: int
    steps: int
    start: dict[str, float]  # the validation scores of `init_from`, before the first step
    validation: dict[str, float]  # only while the weights are those that were validated


def inherited(parent: Provenance, vocabulary: Vocabulary) -> Provenance:
    """Of a model that starts from this parent, which has that vocabulary."""
    record = Provenance(trained_on=parent.get("trained_on", ""), unrecorded_photos=parent["unrecorded_photos"])
    return record | Provenance(known_words=len(vocabulary)) if vocabulary.ids else record


class Recorder(Callback):
    """Keeps `model.provenance` up to date during a fit. `run` holds what only the command that starts it knows."""

    def __init__(self, run: Provenance | None = None) -> None:
        self._run, self._clock, self._cpu_clock = run or Provenance(), 0.0, 0.0

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        pl_module.provenance = checkpoint.get(DESCRIPTION_KEY, {}).get("provenance", {})

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        record, data = pl_module.provenance | self._run, pl_module.training_set
        if data is None:  # the user's own loader
            pl_module.provenance = record | Provenance(data={}, unrecorded_photos=True)
        else:
            photos = pack(unpack(record.get("trained_on", "")) | data.photos)
            pl_module.provenance = record | Provenance(data=data.record, trained_on=photos)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._clock, self._cpu_clock = time.monotonic(), time.process_time()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        record: Provenance = pl_module.provenance
        record.pop("validation", None)
        before, self._clock = self._clock, time.monotonic()
        record["seconds"] = record.get("seconds", 0.0) + self._clock - before
        before, self._cpu_clock = self._cpu_clock, time.process_time()
        record["cpu_seconds"] = record.get("cpu_seconds", 0.0) + self._cpu_clock - before

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        scores = pl_module.caption_scoring.scores
        if trainer.sanity_checking and trainer.num_sanity_val_steps == math.inf:  # a whole validation of the start
            pl_module.provenance |= Provenance(start=scores, validation=scores)
        elif trainer.state.fn == "fit" and not trainer.sanity_checking:
            pl_module.provenance |= Provenance(validation=scores)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        steps = trainer.global_step
        pl_module.provenance |= Provenance(epochs=trainer.current_epoch + (steps > 0), steps=steps)
