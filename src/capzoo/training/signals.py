"""Ctrl-C and SIGTERM as a request to stop, which all processes of a run honour at the same point."""

import signal
import threading
import time
from types import FrameType

import torch
from lightning.pytorch import Trainer

_ECHO_SECONDS = 2.0  # a launcher may pass on a Ctrl-C that the terminal has already delivered


class Stopped(Exception):
    """Training ended on a signal, and `checkpoint` continues it."""

    def __init__(self, number: int, checkpoint: str) -> None:
        super().__init__(number, checkpoint)
        self.number, self.checkpoint = number, checkpoint


class StopRequest:
    """A signal may come inside an optimiser step, or reach one process only, so its handler only notes it."""

    def __init__(self) -> None:
        self._number = 0
        self._since = 0.0

    def listen(self) -> None:
        """Take over from Lightning's handlers. It puts the original ones back when the fit ends."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._note)

    def agreed(self, trainer: Trainer) -> int:
        """The signal that any process has had, or 0. Every process must ask."""
        if trainer.world_size == 1:
            return self._number
        return int(trainer.strategy.all_gather(torch.tensor(self._number, device=trainer.strategy.root_device)).max())

    def _note(self, number: int, _: FrameType | None) -> None:
        if not self._number:
            self._number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt  # the user will not wait for the step to end
