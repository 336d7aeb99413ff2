"""The error for a user's mistake."""

from collections.abc import Sequence

from capzoo.terminal import escaped


class CapzooError(Exception):
    """Bad input. The message names the file or option and the remedy, so the CLI shows it with no traceback."""


def first_line(error: Exception) -> str:
    """Another library's error, briefly."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def some(items: Sequence[object], most: int = 5) -> str:
    """List the first few items, for a message."""
    shown = ", ".join(escaped(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
