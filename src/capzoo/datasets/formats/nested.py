"""Values inside nested records, by dotted path.

In `annotations.result.value.text`, each part is a key, and a list stands for all its items. A number picks one item
instead, and so does a role: `messages.assistant.content` is the first turn of the assistant. A language
picks all its items: `captions.de.text`.
"""

import ast
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

_ROLE_KEYS = ("role", "from", "speaker", "from_name")  # of conversations, and of Label Studio's fields
LANGUAGE_KEYS = ("lang", "language", "locale")
_FLAGS = ("is_rejected", "is_precanned", "was_cancelled")  # VizWiz's and Label Studio's
_TRUTHS = dict.fromkeys(("true", "1", "yes", "y"), True) | dict.fromkeys(("false", "0", "no", "n"), False)
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = rf"(?:{_STRING}|np\.str_\((?:{_STRING})\))"
# As Python and NumPy print strings in a list, tuple, set or array. NumPy leaves the commas out.
_PRINTED_LIST = re.compile(rf"(?:array\()?[\[({{]((?:\s*{_ITEM}\s*,?)*+)\s*[\])}}](?:,\s*dtype=\S+)?\)?", re.DOTALL)
_PACKED = ("['", '["', "[ ", "[\n", "[]", "[{", '{"', "{'", "('", '("', "array([", "[np.")


class BrokenList(ValueError):
    """A cell looks like a list of captions, and cannot be read as one."""


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def truth(value: object) -> bool | None:
    """What a cell of a True/False column says, or None if it is no such cell."""
    return _TRUTHS.get(str(value).strip().lower().removesuffix(".0"))


def is_rejected(record: dict[str, Any]) -> bool:
    return any(truth(record[flag]) for flag in _FLAGS if flag in record)


def pick(value: Any, path: str, rejected: list[Any] | None = None) -> list[Any]:
    """The values at a path. Records on the way that are marked as rejected go to `rejected`, if it is given."""
    if isinstance(value, str):
        value = _unpacked(value)
    head, _, rest = path.partition(".")
    if isinstance(value, list):
        if re.fullmatch(r"-?\d+", head):
            return pick(value[int(head)], rest, rejected) if -len(value) <= int(head) < len(value) else []
        if head and (own := [item for item in value if _role(item) == plain(head)]):
            return pick(own if own[0].keys().isdisjoint(_ROLE_KEYS) else own[0], rest, rejected)
        if not path and all(type(item) is list and " " not in "".join(map(str, item)) for item in value):
            return [" ".join(map(str, words)) for words in value]  # each caption is a list of its words
        return [found for item in value for found in pick(item, path, rejected)]
    if isinstance(value, dict) and rejected is not None and is_rejected(value):
        rejected.append(value)
        return []
    if not path or not isinstance(value, dict):
        return [] if path else [value]
    for wanted, inner in ((path, ""), (head, rest)):  # a key may have dots of its own
        key = wanted if wanted in value else next((key for key in value if plain(key) == plain(wanted)), None)
        if key is not None:
            return pick(value[key], inner, rejected)
    return []


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every plain value in a record, with the path that picks it."""
    if isinstance(value, str):
        with suppress(BrokenList):
            value = _unpacked(value)
    if isinstance(value, dict) and len(path) < 10:
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list) and value:
        for item in value[:20]:
            role = _role(item)
            yield from leaves(item, (*path, role) if role and role not in item else path)
    else:
        yield path, None if value == [] else value


def _role(item: Any) -> str | None:
    roles = (item.get(key) for key in _ROLE_KEYS + LANGUAGE_KEYS) if isinstance(item, dict) else ()
    return next((plain(role) for role in roles if isinstance(role, str)), None)


def _unpacked(cell: str) -> Any:
    """pandas, Hugging Face and Label Studio write a list or a record into one cell."""
    text = cell.strip()
    if not text.startswith(_PACKED):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if printed := _PRINTED_LIST.fullmatch(text):
            return [ast.literal_eval(item.replace("\n", " ")) for item in re.findall(_STRING, printed[1], re.DOTALL)]
        if text.startswith(("[{", "{'")):
            return json.loads(json.dumps(ast.literal_eval(text)))
    if text.startswith(("['", '["', "array([")) and ("]" not in text or text.endswith(("]", ")"))):
        raise BrokenList(text)
    return cell
