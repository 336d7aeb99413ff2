"""Records to captions. The rows of every table, and the objects of every JSON layout, come through here."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from capzoo.datasets.formats.columns import KEY, Columns, choose_columns, names_captions
from capzoo.datasets.formats.entries import CaptionedImage, CaptionFile, NotCaptions
from capzoo.datasets.formats.names import URL_REMEDY, image_name, is_image_name, is_url, literal_id
from capzoo.datasets.formats.nested import BrokenList, is_rejected, pick, truth


class Record(NamedTuple):
    values: dict[str, Any]
    line: int | None = None
    split: str | None = None  # where the record lies under a split's name
    path: str = ""  # the photo, where the record came with it


def read_records(file: CaptionFile, records: Sequence[Record], image: str | None = None) -> None:
    if records:
        add_records(file, records, choose_columns(file, [record.values for record in records], image))


def add_records(file: CaptionFile, records: Iterable[Record], columns: Columns) -> None:
    several = 0
    for number, (values, line, split, path) in enumerate(records, 1):
        try:
            name, *more = [values[KEY]] if columns.image == KEY else pick(values, columns.image) or [None]
            if name is None:
                raise file.error(line, f"record {number} has no {columns.image!r}. Add it.")
            if isinstance(name, str) and columns.image not in (KEY, "image_id"):
                name = image_name(name)
            if columns.folder and (folder := values.get(columns.folder)):
                name = f"{str(folder).rstrip('/')}/{name}"
            # Results are matched to a mapping's keys, so those stay as they are written.
            id = literal_id(name) if columns.image == KEY and not path else None
            entry = file.image(name, line, split=split_of(values, columns) or split, id=id)
            entry.path = entry.path or path
            aliases = ((key, str(value)) for key in columns.aliases for value in pick(values, key)[:1])
            entry.aliases += tuple(alias for alias in aliases if alias[1] not in entry.name or not path)
            several += bool(more)
            add_captions(file, entry, values, columns.captions, line)
            if file.options.results and not entry.captions and not path and not is_rejected(values):
                raise file.error(line, f"record {number} has no {columns.captions[0]!r}. Add it.")
        except BrokenList as cell:
            raise file.error(line, f'{str(cell)[:40]!r} is a broken list. Write it as ["A dog.", "A pup."].') from None
    if columns.bare_ids and not file.options.results:
        file.drop_folders_from_ids()
    if several:
        file.note(f"{several:,} records name several images, such as a second view. Only the first of each is used.")
    if urls := [entry.name for entry in file.entries.values() if is_url(entry.name) and not file.options.results]:
        if "url" in columns.image.lower() and not (file.options.image_column or all(map(is_image_name, urls))):
            raise NotCaptions(f"{file.path}: {URL_REMEDY}")
        file.note("its images are URLs. Nothing is downloaded, so photos are looked up by the URLs' file names.")


def add_captions(
    file: CaptionFile, entry: CaptionedImage, record: dict[str, Any], paths: Sequence[str], line: int | None = None
) -> None:
    rejected: list[Any] = []
    if file.options.results and len(paths) == 1 and isinstance(said := record.get(paths[0]), str):
        captions = [] if is_rejected(record) else _as_said(said)
    else:
        captions = [text for path in paths for value in pick(record, path, rejected) for text in _texts(value)]
    if len(paths) > 1:  # images have different numbers of captions, so some columns stay empty
        captions = [caption for caption in captions if str(caption or "").strip()] or captions[:1]
    for caption in captions:
        file.add(entry, caption, line)
    file.rejected += len(rejected)


def split_of(values: dict[str, Any], columns: Columns) -> object:
    """Rows that no True/False column marks are for training, or for testing if is_train is the only such column."""
    if not columns.flags:
        return next(iter(pick(values, columns.split)), None) if columns.split else None
    marked = [split for path, split in columns.flags if any(map(truth, pick(values, path)))]
    unused = [split for split in ("train", "test", "val") if split not in dict(columns.flags).values()]
    return [*marked, *unused, "none"][0]


def _as_said(result: str) -> list[Any]:
    """A model may say anything, brackets included. Only a printed list of strings is taken apart."""
    with suppress(BrokenList):
        if (items := pick(result, "")) and all(isinstance(item, str) for item in items):
            return items
    return [result]


def _texts(value: Any) -> list[Any]:
    """Where a path ends at a record, such as {"caption": ...}, what that holds."""
    named = list(filter(names_captions, value)) if isinstance(value, dict) else []
    return pick(value, named[0]) if len(named) == 1 else [value]
