"""Records to captions. The rows of every table, and the objects of every JSON layout, come through here."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from capzoo.datasets.formats.columns import Columns, caption_rank, choose_columns, is_header
from capzoo.datasets.formats.entries import CaptionedImage, CaptionFile, NotCaptions, Options, place
from capzoo.datasets.formats.names import URL_REMEDY, image_name, is_image_name, is_url, literal_id
from capzoo.datasets.formats.nested import BrokenList, is_rejected, pick
from capzoo.errors import CapzooError


class Record(NamedTuple):
    values: dict[str, Any]
    line: int | None = None
    split: str | None = None  # where the record lies under a split's name


def read_records(file: CaptionFile, records: Sequence[Record]) -> None:
    if records:
        add_records(file, records, choose_columns(file, [record.values for record in records]))


def add_records(file: CaptionFile, records: Iterable[Record], columns: Columns, keyed: bool = False) -> None:
    """With `keyed`, the image names are a mapping's keys. Results are matched to those, so they stay as written."""
    several = 0
    for number, (values, line, split) in enumerate(records, 1):
        own = columns
        if columns.image not in values or columns.captions[0] not in values:
            own = _own_columns(file, values) or columns
        try:
            name, *more = pick(values, own.image) or [None]
            name = image_name(name) if isinstance(name, str) and not keyed and own.image != "image_id" else name
            if name is None and not line:
                raise CapzooError(f"{file.path}: record {number} has no {own.image!r}. Add it, or remove the record.")
            stated = next(iter(pick(values, own.split)), None) if own.split else None
            entry = file.image(name, line, split=stated or split, id=literal_id(name) if keyed else None)
            entry.aliases += tuple((key, str(value)) for key in own.aliases for value in pick(values, key)[:1])
            several += bool(more)
            if not add_captions(file, entry, values, own.captions, line):
                raise CapzooError(
                    f"{place(file.path, line)}: record {number} has no {own.captions[0]!r}. Add it, or remove it."
                )
        except BrokenList as cell:
            raise CapzooError(
                f"{place(file.path, line)}: record {number} holds {str(cell)[:40]!r}, a list that is cut short or "
                'wrongly quoted. Write it as ["A dog.", "A brown dog."].'
            ) from None
    if several:
        file.note(f"{several:,} records name several images, such as a second view. Only the first of each is used.")
    if urls := [entry.name for entry in file.entries.values() if is_url(entry.name) and not file.options.results]:
        # A URL will do as an id in a column that is called so, or if it ends in the name of a downloaded file.
        named = (
            file.options.image_column or keyed or (file.has_header and is_header([columns.image, "text"], Options()))
        )
        if not (named or all(map(is_image_name, urls))):
            raise NotCaptions(f"{file.path}: {URL_REMEDY}")
        file.note("its images are URLs. Nothing is downloaded, so photos are looked up by the URLs' file names.")


def add_captions(
    file: CaptionFile, entry: CaptionedImage, record: dict[str, Any], paths: Sequence[str], line: int | None = None
) -> bool:
    """Add a record's captions to its image, and say whether it has the column at all."""
    if is_rejected(record):
        file.reject(entry)
        return True
    rejected: list[Any] = []
    if file.options.results and isinstance(said := record.get(paths[0]), str) and len(paths) == 1:
        captions = _as_said(said)
    else:
        captions = [text for path in paths for value in pick(record, path, rejected) for text in _texts(value)]
    if len(paths) > 1:  # images have different numbers of captions, so some columns stay empty
        captions = [caption for caption in captions if str(caption or "").strip()] or captions[:1]
    for caption in captions:
        file.add(entry, caption, line)
    for _ in rejected:
        file.reject(entry)
    if not captions and paths[0] not in record and "." in paths[0]:  # not yet annotated, or not in this language
        entry.optional = True
    return bool(captions) or entry.optional or paths[0] in record


def _as_said(result: str) -> list[Any]:
    """A model may say anything, brackets included. Only a printed list of strings is taken apart."""
    with suppress(BrokenList):
        if (items := pick(result, "")) and all(isinstance(item, str) for item in items):
            return items
    return [result]


def _texts(value: Any) -> list[Any]:
    """Where a path ends at a record, such as {"caption": ...}, what that holds."""
    named = [(rank, key) for key in value if (rank := caption_rank(key)) is not None] if isinstance(value, dict) else []
    return pick(value, min(named)[1]) if named else [value]


def _own_columns(file: CaptionFile, values: dict[str, Any]) -> Columns | None:
    """Files that were joined may call their columns differently."""
    if file.options.image_column or file.options.caption_column or not is_header(list(values), file.options):
        return None
    flat = {key: value for key, value in values.items() if caption_rank(key, file.options.results) is not None}
    if not any(isinstance(value, str) for value in flat.values()):
        return None
    return choose_columns(replace(file, notes=[]), [values])
