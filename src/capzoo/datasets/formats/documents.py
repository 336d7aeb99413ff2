"""Where the records lie in a JSON document: at the top, under a key, under split names, or in a mapping by image."""

from typing import Any

from capzoo.datasets.formats.coco import has_records, read_coco, read_karpathy
from capzoo.datasets.formats.columns import KEY, is_file_name, is_header
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, place
from capzoo.datasets.formats.names import split_named
from capzoo.datasets.formats.records import Record, read_records
from capzoo.errors import CapzooError, some

DEEPEST = 3  # keys above the records
_FACTS = ("info", "licenses", "categories", "meta", "metadata")  # about a dataset, beside its records


def read_json(file: CaptionFile, values: list[tuple[int, Any]]) -> None:
    """Read what `parse_json_values` gives."""
    document: Any = values[0][1] if len(values) == 1 else None
    one_line = file.path.suffix.lower() in (".jsonl", ".ndjson") and isinstance(document, dict)
    if has_records(document, "annotations", "image_id"):
        read_coco(file, document)
    elif has_records(document, "images", "sentences") and file.options.caption_column in (None, "sentences"):
        read_karpathy(file, document)
    elif len(values) != 1 or (one_line and not _keys_are_images(document)):
        read_records(file, [Record(_record(file, value, n, line), line) for n, (line, value) in enumerate(values, 1)])
    else:
        records = _records(file, document)
        first = records[0].values if records else {}
        # A mapping's keys are the images, unless its records name their own, as when pandas numbers the rows.
        inside = {key: value for key, value in first.items() if key not in (KEY, "id", "name")}
        named = is_header(list(inside), file.options) or any(is_file_name(str(value)) for value in inside.values())
        read_records(file, records, KEY if KEY in first and (is_file_name(first[KEY]) or not named) else None)


def _records(file: CaptionFile, document: Any, split: str | None = None, depth: int = 0) -> list[Record]:
    if isinstance(document, list):
        return [Record(_record(file, item, number), None, split) for number, item in enumerate(document, 1)]
    parts = {}
    if isinstance(document, dict) and depth <= DEEPEST:
        parts = {key: value for key, value in document.items() if isinstance(value, list | dict) and key not in _FACTS}
        listed = [key for key, value in parts.items() if isinstance(value, list) and value and type(value[0]) is dict]
        if not split and any(map(split_named, parts)):
            names = [key for key in parts if split_named(key) or key in listed]
            return [record for name in names for record in _records(file, parts[name], name, depth + 1)]
        if is_header(list(document)[:100], file.options) and not any(len(parts[key]) > 1 for key in listed):
            return _records(file, _transposed(document), split)
        if _is_mapping(document):
            pairs = ((key, item) for key, value in document.items() for item in (value if key in listed else [value]))
            return [Record({KEY: k} | (v if isinstance(v, dict) else {"caption": v}), None, split) for k, v in pairs]
        parts = {key: parts[key] for key in listed or parts}
    if len(parts) > 1:
        raise NotCaptions(f"{file.path}: has records under {some(list(parts))}. Save one of them as a file of its own.")
    if not parts:
        raise NotCaptions(
            f'{file.path}: not a caption file. JSON holds records such as {{"image": "dog.jpg", "caption": "A dog."}}, '
            'or a mapping such as {"dog.jpg": ["A dog."]}.'
        )
    return _records(file, parts.popitem()[1], split, depth + 1)


def _record(file: CaptionFile, item: Any, number: int, line: int | None = None) -> dict[str, Any]:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        return {"1": item[0], "2": item[1]}
    if isinstance(item, dict):
        return item
    raise (NotCaptions if number == 1 else CapzooError)(
        f"{place(file.path, line)}: record {number} does not name an image and its caption. "
        'Write it as {"file_name": "dog.jpg", "caption": "A dog."}.'
    )


def _transposed(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The records of a table that is stored column by column, as pandas does. Anything else is one record."""
    columns = [dict(enumerate(value)) if isinstance(value, list) else value for value in document.values()]
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{key: column[row] for key, column in zip(document, columns, strict=True)} for row in columns[0]]
    return [document]


def _is_mapping(document: dict[str, Any]) -> bool:
    """Whether the keys are images, and not the name of one collection beside facts about it."""
    values = list(document.values())[:100]
    items = [item for value in values for item in (value[:1] if isinstance(value, list) else [value])]
    if _keys_are_images(document) or all(isinstance(item, str | None) for item in items):
        return True
    if not all(isinstance(item, dict) for item in items) or not document.keys().isdisjoint(_FACTS):
        return False
    # Images are described alike, and a lone key such as "data" is more likely to be a collection.
    return bool(set.intersection(*map(set, items))) if len(items) > 1 else "caption" in values[0]


def _keys_are_images(document: dict[str, Any]) -> bool:
    return all(is_file_name(key) or key.isdigit() for key in document)
