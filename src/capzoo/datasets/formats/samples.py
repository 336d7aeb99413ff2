"""Captions that come with their photos: in a shard, or in a file for each photo."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from capzoo.datasets.formats.columns import KEY, is_sentence, names_captions
from capzoo.datasets.formats.entries import CaptionFile
from capzoo.datasets.formats.records import Record, read_records
from capzoo.datasets.formats.rows import loose_cells
from capzoo.datasets.formats.text import decoded, parse_json_values
from capzoo.datasets.shards import open_parquet, parquet_rows, photo_bytes, photo_columns, read_samples
from capzoo.errors import CapzooError

PLAIN_TEXT = ("caption", "txt")  # in order of preference: where kohya has both, the .txt holds tags


def sidecar_values(file: CaptionFile, data: bytes, path: Path, suffix: str) -> list[dict[str, Any]]:
    """The records in one photo's own file. In plain text, each line is a caption."""
    text = data.decode() if data.isascii() else decoded(data, path, file.options.encoding, file.notes)
    if suffix in PLAIN_TEXT:
        lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip()]
        return [{file.options.caption_column or "caption": lines or ""}]
    if suffix in ("csv", "tsv"):
        return _sidecar_rows(file, text, path, "," if suffix == "csv" else "\t")
    items = [item for _, value in parse_json_values(text, path) for item in (value if type(value) is list else [value])]
    return [item if isinstance(item, dict) else {"caption": item} for item in items]


def _sidecar_rows(file: CaptionFile, text: str, path: Path, usual: str) -> list[dict[str, Any]]:
    """The table starts at the line that names the captions' column, or else at the first."""

    def is_header(cells: list[str]) -> bool:
        named = (cell == file.options.caption_column or names_captions(cell) for cell in cells if cell.count(" ") < 2)
        return any(named) and not any(map(is_sentence, cells))

    lines = io.StringIO(text, newline="").readlines()
    headers = ((i, sep) for i, line in enumerate(lines) for sep in f"{usual};\t" if is_header(loose_cells(line, sep)))
    start, separator = next(headers, (0, usual))
    if second := next((i for i, _ in headers if i > start), None):
        raise CapzooError(f"{path}: lines {start + 1} and {second + 1} both look like its header. Remove one.")
    file.skipped_title(lines[:start])
    try:
        rows = list(csv.DictReader(lines[start:], delimiter=separator, skipinitialspace=True, strict=separator != "\t"))
        if any("".join(row.pop(None, [])).strip() for row in rows):  # None is the key of cells past the header's
            raise csv.Error("a row has more cells than the header")
    except csv.Error as error:
        raise CapzooError(f"{path}: not a readable table ({error}). Put each caption in quotes.") from None
    return rows


def read_shard(file: CaptionFile) -> None:
    """A WebDataset tar, or Parquet with or without photos."""
    with file.path.open("rb") as stream:
        if file.path.suffix.lower() == ".tar":
            records = list(_tar_records(file, stream))
        elif photo_columns(table := open_parquet(stream, str(file.path))) and _has_photos(file, stream):
            records = list(_parquet_records(file, stream))
        else:
            return read_records(file, [Record(row) for row in parquet_rows(table, str(file.path))])
    file.layout = "shard"
    read_records(file, records, KEY)


def _has_photos(file: CaptionFile, stream: IO[bytes]) -> bool:
    """A column of bytes may also hold hashes, or be empty beside the photos' paths."""
    samples = read_samples(stream, str(file.path), column=file.options.image_column)
    return not file.options.results and any(len(sample.photo or b"") > 64 for sample in islice(samples, 100))


def _tar_records(file: CaptionFile, stream: IO[bytes]) -> Iterator[Record]:
    wanted = file.options.caption_column
    for sample in read_samples(stream, str(file.path), photos=False):
        name, fields = file.path / sample.name, sample.fields
        plain = next((suffix for suffix in PLAIN_TEXT if suffix in fields and wanted in (None, suffix)), None)
        own: list[dict[str, Any]] = [{}]
        if "json" in fields and (not plain or b'"split"' in fields["json"]):
            own = sidecar_values(file, fields["json"], name, "json") or own
        if plain:
            own = [{"split": own[0].get("split")} | sidecar_values(file, fields[plain], name, plain)[0]]
        for values in own:
            yield Record(values | {KEY: sample.name}, path=sample.address(file.path))


def _parquet_records(file: CaptionFile, stream: IO[bytes]) -> Iterator[Record]:
    addresses: dict[str, str] = {}
    for row, sample in enumerate(read_samples(stream, str(file.path), photos=False, column=file.options.image_column)):
        name, address = sample.name, sample.address(file.path)
        first = addresses.get(repeated := name.removeprefix(f"{row}/"))
        if name == str(row) and name not in map(str, sample.fields.values()):  # it has no name
            name = f"{file.path.stem}/{row}"
        elif first and photo_bytes(first) == photo_bytes(address):  # a row for each of a photo's captions
            name = repeated
        addresses.setdefault(name, address)
        if not str(sample.fields.get("status")).startswith("failed"):  # img2dataset keeps a row for a failed download
            yield Record(sample.fields | {KEY: name}, path=address)
