"""Show users' text safely: a file name or a caption must not steer the terminal, nor crash a `print`."""

import io
import logging
import re
import sys
from contextlib import suppress

# Control characters, line separators, overrides of the writing direction, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(value: object) -> str:
    r"""A name or a caption on one line. A newline is shown as `\n`, and the escape character as `\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def escaped_lines(message: object) -> str:
    """The same for an error of our own, which keeps its line breaks."""
    return "\n".join(map(escaped, str(message).split("\n")))


class EscapingFormatter(logging.Formatter):
    """Each record is one line, whatever the paths in it hold."""

    def format(self, record: logging.LogRecord) -> str:
        return escaped(super().format(record))


def set_up_streams() -> None:
    """Output that goes to a file or a pipe is UTF-8 on every system. A terminal gets escapes for what it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(OSError):  # a host program has put a pipe where the stream had a file
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
