"""JSON records, one per line (JSONL) or in a list, and the plain mapping {image: [captions]}."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capzoo.datasets.readers.columns import find_columns, passed_over_note
from capzoo.datasets.readers.entries import CaptionFile, NotCaptions, place
from capzoo.datasets.readers.names import literal_id, split_named
from capzoo.errors import CapzooError


def read_records(path: Path, records: Iterable[tuple[int | None, object]]) -> CaptionFile:
    """Read (line, record) pairs. The records of a JSON list have no line."""
    file = CaptionFile(path)
    for number, (line, record) in enumerate(records, 1):
        keys = tuple(record) if isinstance(record, dict) else ()
        columns = find_columns(keys)
        if columns is None or not isinstance(record, dict):
            error = CapzooError if file.entries else NotCaptions
            raise error(
                f"{place(path, line)}: record {number} does not name an image and its caption. "
                'Write it as {"file_name": "dog.jpg", "caption": "A dog."}.'
            )
        if columns.passed_over and not file.entries:
            file.notes.append(f"{path}: {passed_over_note(keys, columns)}")
        values = list(record.values())
        entry = file.image(values[columns.image], line, split=None if columns.split is None else values[columns.split])
        for column in columns.captions:
            for caption in _listed(values[column]):
                file.add(entry, caption, line)
    return file


def read_mapping(path: Path, document: dict[str, Any]) -> CaptionFile:
    if not all(isinstance(value, list | str) for value in document.values()) or all(map(split_named, document)):
        raise NotCaptions(
            f'{path}: not a caption file. JSON must be Karpathy\'s, COCO\'s, or {{"dog.jpg": ["A dog."], ...}}.'
        )
    file = CaptionFile(path)
    for name, captions in document.items():
        entry = file.image(name, id=literal_id(name))  # results are matched to these keys, so they stay as written
        for caption in _listed(captions):
            file.add(entry, caption.get("caption", caption) if isinstance(caption, dict) else caption)
    return file


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
