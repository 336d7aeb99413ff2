"""Progress, on stderr: a bar on a terminal, and an occasional plain line anywhere else."""

import logging
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30


class _Lines(tqdm):
    monitor_interval = 0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # any other is a request to erase the bar
            print(self, file=sys.stderr, flush=True)


def progress_bar(
    label: str, total: int | None, *, unit: str = "image", delay: float = 0, leave: bool = True, show: bool = True
) -> tqdm:
    """Only the first process of a run shows it."""
    quiet = not show or logging.getLogger("capzoo").level > logging.WARNING
    shared: dict[str, Any] = {"desc": label, "total": total, "unit": unit, "disable": quiet}
    if sys.stderr.isatty():
        return tqdm(**shared, delay=delay, leave=leave)
    pause = SECONDS_BETWEEN_LINES
    return _Lines(**shared, leave=False, ncols=0, delay=pause, mininterval=pause, miniters=1)


def hidden(bar: tqdm) -> AbstractContextManager[None]:
    """Take the bar off a terminal while other lines are printed."""
    return bar.external_write_mode() if sys.stderr.isatty() else nullcontext()
