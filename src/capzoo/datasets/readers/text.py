"""Text and JSON files, with errors that name the file."""

import json
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CapzooError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise CapzooError(f"{path}: {error.strerror}. Check the path.") from None
    if "\0" in text:
        raise CapzooError(f"{path}: not UTF-8 text. Save the file as UTF-8.")
    return text


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise CapzooError(f"{where}: not valid JSON ({error.msg}). Mend the file or download it again.") from None
    except _RepeatedKey as error:
        where = f"{path}, line {first_line}" if first_line > 1 else str(path)
        raise CapzooError(f"{where}: the key {error} is repeated in one object. Keep one, or merge them.") from None
    except (RecursionError, ValueError):
        raise CapzooError(f"{path}: JSON nested too deeply, or with a huge number. Is this the right file?") from None


class _RepeatedKey(KeyError):
    pass


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    built = dict(pairs)
    if len(built) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise _RepeatedKey(key)
            seen.add(key)
    if "sentid" in built and "raw" in built:
        # A sentence of Karpathy's. Its tokens would be most of the memory, and only the raw text is used.
        return {"raw": built["raw"]}
    return built


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object)
