"""What `fit` and `test` show while they run, on stderr."""

import logging
import math
import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from capzoo.progress import progress_bar

log = logging.getLogger(__name__)

_LOOPS = {"validate": "val", "test": "test", "predict": "predict"}


class Progress(ProgressBar):
    """A bar on a terminal, and an occasional line anywhere else. Lightning's bars would write among the results."""

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = True
        self._bar: tqdm | None = None

    def enable(self) -> None:
        self.is_enabled = True

    def disable(self) -> None:
        self.is_enabled = False

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._advance(f"Epoch {trainer.current_epoch + 1}", self.total_train_batches, batch_idx)

    def on_validation_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, index: int) -> None:  # type: ignore[override]
        if trainer.state.fn != "fit":
            self._advance("Captioning", getattr(trainer, f"num_{_LOOPS[trainer.state.fn]}_batches")[0], index)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def on_train_epoch_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    on_exception = on_train_epoch_end  # type: ignore[assignment]

    def _advance(self, label: str, total: float, batch_idx: int) -> None:
        if self._bar is None:
            known = int(total) if total < math.inf else None
            self._bar = progress_bar(label, known, unit="batch", delay=1, leave=False, show=self.is_enabled)
        self._bar.update(batch_idx + 1 - self._bar.n)
        if label == "Captioning" and batch_idx + 1 == total:
            self.on_train_epoch_end()


class EpochLines(Callback):
    """A line for each epoch, whichever progress bar there is."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}  # on the device, until the epoch ends
        self._batches, self._clock = 0, 0.0
        self._validation: list[str] = []

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        weights = sum(weight.numel() for weight in pl_module.parameters() if weight.requires_grad)
        where = f"{trainer.world_size} x {trainer.strategy.root_device.type}, {trainer.precision}"
        log.info(f"Training {type(pl_module).__name__}, {weights:,} trainable parameters, on {where}")
        if trainer.num_sanity_val_steps == math.inf and (start := pl_module.caption_scoring.scores):
            log.info(f"Before training: {_validation(start)}")  # the sanity check was a whole validation
        self._clock = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        for name in ("loss", "reward"):
            if (value := trainer.callback_metrics.get(f"train/{name}")) is not None:
                self._sums[name] = self._sums.get(name, 0) + value
        self._batches += 1

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._validation = [_validation(pl_module.caption_scoring.scores)]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        parts = [f"{name} {total / self._batches:.3f}" for name, total in self._sums.items()] + self._validation
        log.info(f"Epoch {trainer.current_epoch + 1}: {', '.join(parts)}, {time.monotonic() - self._clock:.0f} s")
        self._sums, self._batches, self._validation, self._clock = {}, 0, [], time.monotonic()


def _validation(scores: dict[str, Any]) -> str:
    loss = f"loss {scores['loss']:.3f}, " if "loss" in scores else ""
    return f"validation {loss}BLEU-4 {100 * scores['bleu4']:.1f} and CIDEr-D {100 * scores['cider_d']:.1f} (x 100)"
