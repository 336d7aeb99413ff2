"""The error for a user's mistake."""

from collections.abc import Iterable
from itertools import islice

from capzoo.terminal import escaped


class CapzooError(Exception):
    """Bad input. The message names the file or option and the remedy, so the CLI shows it with no traceback."""


def first_line(error: Exception) -> str:
    """Another library's error, briefly."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def some(items: Iterable[object], most: int = 5) -> str:
    """List the first few items, for a message. The rest are only counted."""
    rest = iter(items)
    shown = ", ".join(escaped(item) for item in islice(rest, most))
    others = sum(1 for _ in rest)
    return f"{shown} and {others:,} more" if others else shown
