"""Where the records lie in a JSON document: at the top, under a key, under split names, or in a mapping by image."""

from typing import Any

from capzoo.datasets.formats.coco import is_coco, read_coco
from capzoo.datasets.formats.columns import choose_columns, is_header
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, place
from capzoo.datasets.formats.karpathy import is_karpathy, read_karpathy
from capzoo.datasets.formats.names import is_image_name, split_named
from capzoo.datasets.formats.records import Record, add_records, read_records
from capzoo.errors import CapzooError, some

KEY = "key"  # the column that a mapping's keys become
DEEPEST = 3  # keys above the records


def read_json(file: CaptionFile, values: list[tuple[int, Any]]) -> None:
    """Read what `parse_json_values` gives."""
    document: Any = values[0][1] if len(values) == 1 else None
    one_line = file.path.suffix.lower() in (".jsonl", ".ndjson") and isinstance(document, dict)
    if is_coco(document):
        read_coco(file, document)
    elif is_karpathy(document) and not (file.options.image_column or file.options.caption_column):
        read_karpathy(file, document)
    elif len(values) != 1 or (one_line and not _keys_are_images(document)):
        read_records(file, [Record(_record(file, value, n, line), line) for n, (line, value) in enumerate(values, 1)])
    else:
        _read(file, document)


def _keys_are_images(document: dict[str, Any]) -> bool:
    return all(is_image_name(key) or key.isdigit() for key in document)


def _read(file: CaptionFile, document: Any, split: str | None = None, depth: int = 0) -> None:
    if isinstance(document, list):
        read_records(file, _records(file, document, split))
    elif not isinstance(document, dict) or depth > DEEPEST:
        raise _not_captions(file)
    elif (parts := _by_split(document)) and not split:
        file.without_prefix(list(parts))
        lists = {name: part for name, part in parts.items() if isinstance(part, list)}
        read_records(file, [record for name, part in lists.items() for record in _records(file, part, name)])
        for name in (name for name in parts if name not in lists):
            _read(file, parts[name], name, depth + 1)
    elif is_header(list(document)[:100], file.options) and not _wrapped(document):
        _read(file, _transposed(document), split)
    elif _is_mapping(document):
        _read_mapping(file, document, split)
    else:
        _read(file, document[_key_of_records(file, document, depth)], split, depth + 1)


def _records(file: CaptionFile, items: list[Any], split: str | None) -> list[Record]:
    return [Record(_record(file, item, number), None, split) for number, item in enumerate(items, 1)]


def _record(file: CaptionFile, item: Any, number: int, line: int | None = None) -> dict[str, Any]:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        return {"1": item[0], "2": item[1]}
    if isinstance(item, dict):
        return item
    error = NotCaptions if number == 1 else CapzooError
    raise error(
        f"{place(file.path, line)}: record {number} does not name an image and its caption. "
        'Write it as {"file_name": "dog.jpg", "caption": "A dog."}.'
    )


def _by_split(document: dict[str, Any]) -> dict[str, Any]:
    """The parts under split names, if nothing else in the document is a list."""
    parts = {key: value for key, value in document.items() if split_named(key) and isinstance(value, list | dict)}
    return {} if any(isinstance(value, list) and key not in parts for key, value in document.items()) else parts


def _wrapped(document: dict[str, Any]) -> bool:
    """Whether these keys describe a dataset, as in {"name": ..., "description": ..., "data": [records]}."""
    lists = (value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict))
    return any(len(items) > 1 and not {"image", "file_name", "image_id"}.isdisjoint(items[0]) for items in lists)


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
    if not all(isinstance(item, dict) for item in items):
        return False
    # Images are described alike, and a lone key such as "data" is more likely to be a collection.
    alike = set.intersection(*map(set, items)) if len(items) > 1 else isinstance(items[0].get("caption"), str)
    return bool(alike) and not _wrapped(document)


def _read_mapping(file: CaptionFile, document: dict[str, Any], split: str | None) -> None:
    records = []
    for key, value in document.items():
        items = value if isinstance(value, list) and value and isinstance(value[0], dict) else [value]
        for item in items:
            records.append(Record({KEY: key} | (item if isinstance(item, dict) else {"caption": item}), None, split))
    if records:
        plain_mapping = all(record.values.keys() == {KEY, "caption"} for record in records)
        columns = choose_columns(file, [record.values for record in records], KEY if plain_mapping else None)
        file.layout = "mapping" if plain_mapping else file.layout
        add_records(file, records, columns, keyed=columns.image == KEY)


def _key_of_records(file: CaptionFile, document: dict[str, Any], depth: int) -> str:
    """The one key under which there are captions."""
    keys = [key for key, value in document.items() if isinstance(value, list | dict) and value]
    if key := file.without_prefix(keys):
        return key
    lists = [key for key in keys if isinstance(document[key], list) and isinstance(document[key][0], dict)]
    if len(lists) == 1:
        return lists[0]
    refusals, readable = [], []
    # Beside a list of records, a mapping is facts about the dataset.
    for key in sorted(lists or keys, key=lambda key: -len(document[key])):
        try:
            _read(trial := CaptionFile(file.path, file.options), document[key], None, depth + 1)
            readable.append((trial.guessed or not any(map(is_image_name, map(str, trial.entries))), key))
        except NotCaptions as refusal:
            refusals.append(refusal)
    best = [key for doubtful, key in readable if doubtful == min(readable)[0]]
    if len(best) > 1:
        raise NotCaptions(
            f"{file.path}: has records under {some(best)}. Choose, as in --data.caption_column {best[0]}.caption."
        )
    if not best:
        raise refusals[0] if refusals else _not_captions(file)
    return best[0]


def _not_captions(file: CaptionFile) -> NotCaptions:
    return NotCaptions(
        f'{file.path}: not a caption file. JSON holds records such as {{"image": "dog.jpg", "caption": "A dog."}}, '
        'or a mapping such as {"dog.jpg": ["A dog."]}.'
    )
