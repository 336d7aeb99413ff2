"""Progress bars, on stderr."""

import logging
import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None, *, unit: str = "image", delay: float = 0) -> tqdm:
    """A bar that only the first process of a run shows, and that a log file sees rarely."""
    quiet = logging.getLogger("capzoo").level > logging.WARNING
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(desc=label, total=total, unit=unit, delay=delay, disable=quiet, mininterval=interval)
