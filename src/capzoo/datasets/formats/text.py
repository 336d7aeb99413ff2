"""Text and JSON files, with errors that name the file."""

import codecs
import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError, first_line

_SPACE = re.compile(r"\s*")


def read_text(path: Path, encoding: str | None = None, notes: list[str] | None = None) -> str:
    """A file's text, with plain line ends."""
    return decoded(read_bytes(path), path, encoding, notes).replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CapzooError(f"{path}: {error.strerror}. Check the path.") from None


def decoded(data: bytes, path: Path, encoding: str | None = None, notes: list[str] | None = None) -> str:
    """Text is UTF-8, UTF-16 with a byte-order mark, or else in `encoding`: cp1252 by default, as Excel writes."""
    from charset_normalizer import from_bytes

    named = codecs.lookup(encoding or "cp1252").name.removesuffix("-sig")
    tried = [named] if named.startswith("utf") else ["ascii", "utf_8", "utf_16", named]
    # The first encoding that fits is taken: on short files the library's statistics reject good text.
    match = from_bytes(data, 1, 1, math.inf, cp_isolation=tried, preemptive_behaviour=False).best()
    if match is None or "\0" in (text := str(match)):
        problem = f"not {encoding or 'UTF-8'} text, or it holds NUL characters"
        raise CapzooError(f"{path}: {problem}. Save it as UTF-8, or name its encoding with --data.encoding.")
    if notes is not None and not encoding and match.encoding not in ("ascii", "utf_8"):
        read_as = match.encoding.replace("_", "-")
        notes.append(f"{path} is not UTF-8, and was read as {read_as}. If that is wrong, give --data.encoding.")
    return text.removeprefix("\ufeff")


def parse_json(text: str, path: Path) -> Any:
    if len(values := parse_json_values(text, path)) != 1:
        raise CapzooError(f"{path}: not valid JSON (it holds {len(values):,} values). Mend it or download it again.")
    return values[0][1]


def parse_json_values(text: str, path: Path) -> list[tuple[int, Any]]:
    """Each value with the line on which it starts: one for JSON, and many for JSON Lines."""
    values, line, previous, position = [], 1, 0, 0
    try:
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            line, previous = line + text.count("\n", previous, position), position
            value, position = _DECODER.raw_decode(text, position)
            values.append((line, value))
    except json.JSONDecodeError as error:
        where = f"line {line}" if values else f"line {error.lineno}, column {error.colno}"
        near = text[max(error.pos - 10, 0) : error.pos + 15].strip()
        raise CapzooError(f"{path}, {where}: not valid JSON ({error.msg}, near {near!r}). Mend the file.") from None
    except (RecursionError, ValueError) as error:
        raise CapzooError(f"{path}, from line {line}: not valid JSON ({first_line(error)}). Mend the file.") from None
    return values


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    built = dict(pairs)
    if len(built) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    if "sentid" in built and "raw" in built:
        # A sentence of Karpathy's. Its tokens would be most of the memory, and only the raw text is used.
        return {"raw": built["raw"]}
    return built


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, strict=False)  # a raw tab is only a space
