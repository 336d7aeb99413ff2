"""The NAME=PATH[,PATH...] arguments of `compare` and `report`."""

import glob
import os
from collections.abc import Sequence

from capzoo.errors import CapzooError
from capzoo.files import as_text


def named_paths(words: Sequence[str]) -> dict[str, list[str]]:
    """The paths under each display name. A bare path is its own name, and a repeated name gathers its paths."""
    named: dict[str, list[str]] = {}
    for word in dict.fromkeys(words):
        name, text = _split(word)
        paths = _paths(text)
        if not name.strip() or not all(paths):
            raise CapzooError(
                f"{as_text(word)!r} lacks a name or a path. Write NAME=PATH, or NAME=PATH,PATH for seeds."
            )
        named.setdefault(as_text(name), []).extend(paths)
    return named


def _split(word: str) -> tuple[str, str]:
    """Both a name and a path may hold "=", as `lr=0.1=runs/epoch=3.ckpt` does, so what is on disk decides."""
    signs = [at for at, letter in enumerate(word.partition("://")[0]) if letter == "="]
    splits = [(word, word), *((word[:at], word[at + 1 :]) for at in signs)]
    return next((each for each in splits if all(map(_exists, _paths(each[1])))), splits[-1])


def _paths(text: str) -> list[str]:
    """A shell leaves the * of NAME=runs/* as it is, so patterns are expanded here."""
    if _exists(text) or "://" in text:
        return [text]
    parts = [part if _exists(part) else part.strip() for part in text.split(",")]
    return [path for part in parts for path in _matches(part) or [part]]


def _matches(pattern: str) -> list[str]:
    return [] if _exists(pattern) else sorted(glob.glob(os.path.expanduser(pattern)))


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))
