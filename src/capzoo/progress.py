"""Progress bars, on stderr."""

import logging
import sys
from contextlib import AbstractContextManager, nullcontext

from tqdm import tqdm


def progress_bar(
    label: str, total: int | None, *, unit: str = "image", delay: float = 0, leave: bool = True, show: bool = True
) -> tqdm:
    """A bar that only the first process of a run shows, and that a log file sees rarely."""
    quiet = not show or logging.getLogger("capzoo").level > logging.WARNING
    interval, delay = (0.1, delay) if sys.stderr.isatty() else (30, 30 * delay)
    return tqdm(desc=label, total=total, unit=unit, delay=delay, leave=leave, disable=quiet, mininterval=interval)


def hidden(bar: tqdm) -> AbstractContextManager[None]:
    """Take the bar off a terminal while other lines are printed. A log file would only get another copy of it."""
    return bar.external_write_mode() if sys.stderr.isatty() else nullcontext()
