"""Reading a results file."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from capzoo.errors import CapzooError
from capzoo.metrics.inputs import checked_results

_EXPECTED = 'Results are JSON: [{"image_id": 42, "caption": "a dog"}, ...] or {"42": "a dog", ...}.'


def read_results(path: Path) -> dict[str, str]:
    """One caption for each image, from COCO's results format, its records one to a line, or a plain mapping."""
    if not path.exists() or path.is_dir():
        raise CapzooError(f"{path} is not a file. {_EXPECTED}")
    try:
        return checked_results(result_pairs(_parse(path.read_text(encoding="utf-8-sig"))))
    except UnicodeDecodeError:
        raise CapzooError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise CapzooError(f"{path} is not valid JSON ({error}). {_EXPECTED}") from None
    except CapzooError as error:
        raise CapzooError(f"{path}: {error}") from None


def _parse(text: str) -> Any:
    """One JSON value, or the list of them when several follow each other, as in JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)  # a raw tab is only a space
    values, position = [], 0
    while position < len(text):
        if text[position].isspace():
            position += 1
        else:
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    return values[0] if len(values) == 1 else values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python's reader would keep the last value of a repeated key in silence."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise CapzooError(f'"{key}" is given twice. Keep one caption for each image.')
        found[key] = value
    return found


def result_pairs(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        if "annotations" in value or "images" in value:
            raise CapzooError(f"This looks like a file of references, and those come second. {_EXPECTED}")
        if "caption" not in value:
            return list(value.items())
        value = [value]
    if not isinstance(value, list):
        raise CapzooError(_EXPECTED)
    return [_pair(record, number) for number, record in enumerate(value, 1)]


def _pair(record: Any, number: int) -> tuple[Any, Any]:
    fields = {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    if "caption" in fields and "image_id" in fields:
        return fields["image_id"], fields["caption"]
    if "caption" in fields and isinstance(fields.get("image"), str):  # as `capzoo caption --json` prints
        return PureWindowsPath(fields["image"]).name, fields["caption"]  # which splits at either kind of slash
    raise CapzooError(f'Record {number} needs an "image_id" and a "caption". {_EXPECTED}')
