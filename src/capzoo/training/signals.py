"""Ctrl-C and SIGTERM as a request to stop, which all processes of a run honour at the same point."""

import signal
import threading
import time
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from capzoo.training.checkpoints import LastCheckpoint
from capzoo.training.loss import after_logging

_ECHO_SECONDS = 2.0  # a launcher may pass on a Ctrl-C that the terminal has already delivered


class Stopped(SystemExit):
    """The work ended on the signal with this number. `checkpoint` continues it, if there is one."""

    def __init__(self, number: int, checkpoint: str | None = None) -> None:
        super().__init__(128 + number)
        self.checkpoint = checkpoint


class StopOnSignal(Callback):
    """A signal may come inside an optimiser step, or reach one process only, so its handler only notes it.

    Lightning's own handler exits with status 0, and with several processes waits for ever.
    """

    def __init__(self, last: LastCheckpoint | None = None) -> None:
        self._last, self._number, self._since, self._at_once = last, 0, 0.0, False

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        """Take over from Lightning's handlers. It puts the original ones back at the end."""
        self._at_once = trainer.world_size == 1 and trainer.state.fn != "fit"
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._note)

    on_validation_start = on_test_start = on_predict_start = on_train_start  # type: ignore[assignment]

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        may_ask = trainer.world_size == 1 or after_logging(trainer, trainer.global_step)  # asking waits for the GPU
        if may_ask and (number := self._agreed(trainer)):
            if self._last:
                self._last.save_if_behind(trainer)
            raise Stopped(number, self._last.path if self._last else None)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if number := self._agreed(trainer):
            raise Stopped(number, self._last.path if self._last and not trainer.sanity_checking else None)

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start  # type: ignore[assignment]

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage != "fit" and (number := self._agreed(trainer)):  # it came in the last batch
            raise Stopped(number)

    def _agreed(self, trainer: Trainer) -> int:
        """The signal that any process has had, or 0. Every process must ask."""
        if trainer.world_size == 1:
            return self._number
        return int(trainer.strategy.all_gather(torch.tensor(self._number, device=trainer.strategy.root_device)).max())

    def _note(self, number: int, _: FrameType | None) -> None:
        if self._at_once:
            raise Stopped(number)
        if not self._number:
            self._number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt  # the user will not wait for the step to end
