"""Photos inside a WebDataset tar, or inside a Parquet file as Hugging Face embeds them, read without unpacking.

A photo in a local shard has an address such as `data/00000.tar::1536+20480/000001.jpg`, which `load_image` opens. The
two numbers are its offset and size in a tar, and its column and row in Parquet.
"""

import os
import re
import tarfile
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any, NamedTuple

from capzoo.datasets.formats.names import base_name, is_image_name
from capzoo.errors import CapzooError, first_line, some

SHARD_SUFFIXES = (".tar", ".parquet")
_TEXT_MEMBERS = ("txt", "caption", "json")
_NAME_COLUMNS = ("file_name", "filename", "image_id", "key", "id")
_ADDRESS = re.compile(r"(.+?\.(?:tar|parquet))::(\d+)\+(\d+)[/\\](.*)", re.IGNORECASE | re.DOTALL)
_ROW_GROUP_LOCK = threading.Lock()  # so that threads which want the same rows read them once


class Sample(NamedTuple):
    name: str  # unique within its shard
    photo: bytes | None  # None where photos were not asked for, and for one past the size limit
    fields: dict[str, Any]  # Parquet's other columns, or the bytes of a tar's .txt, .caption and .json, by suffix
    position: tuple[int, int]

    def address(self, shard: str | os.PathLike[str]) -> str:
        return f"{os.fspath(shard)}::{self.position[0]}+{self.position[1]}/{self.name}"


def is_shard(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


def read_samples(
    file: IO[bytes], name: str, *, photos: bool = True, column: str | None = None, largest: int | None = None
) -> Iterator[Sample]:
    """A shard's samples, one at a time. A damaged shard raises `CapzooError` after its sound ones.

    Args:
        file: the open shard. A tar need not be able to seek.
        name: the shard's name, for its suffix and for messages.
        photos: whether to read the photos' bytes.
        column: the column of photos, for a Parquet file that has several.
        largest: the size in bytes past which a tar's photo is not read.
    """
    is_table = name.lower().endswith(".parquet")
    samples = _parquet_samples(file, name, photos, column) if is_table else _tar_samples(file, name, photos, largest)
    seen: set[str] = set()
    for number, sample in enumerate(samples):
        yield sample._replace(name=f"{number}/{sample.name}") if sample.name in seen else sample
        seen.add(sample.name)


def shard_of(path: str) -> str | None:
    """The shard that an address leads into, or None for an ordinary path."""
    return match[1] if (match := _ADDRESS.fullmatch(path)) else None


def without_position(path: str) -> str:
    """What to call a photo: `data/00000.tar::000001.jpg`. An ordinary path stays as it is."""
    return _ADDRESS.sub(r"\1::\4", path) if shard_of(path) else path


def photo_stamp(path: str) -> tuple[int, int]:
    """What changes when the photo at a path or an address may have. The photos of a shard share its stamp."""
    from capzoo.files import file_stamp  # its locks take longer to import than all the readers

    return file_stamp(shard_of(path) or path)


def photo_size(path: str) -> int | None:
    """In bytes: 0 for a photo that is missing, and None in Parquet, which does not say."""
    if match := _ADDRESS.fullmatch(path):
        return None if match[1].lower().endswith(".parquet") else int(match[3])
    return os.path.getsize(path) if os.path.isfile(path) else 0


def photo_bytes(path: str, most: int | None = None) -> bytes:
    """The file at a path or an address, or its first `most` bytes."""
    match = _ADDRESS.fullmatch(path)
    if match and match[1].lower().endswith(".parquet"):
        return _parquet_photo(match[1], int(match[2]), int(match[3]))[:most]
    with open(match[1] if match else path, "rb") as file:
        if match:
            file.seek(int(match[2]))
            most = min(int(match[3]), most or int(match[3]))
        return file.read(most)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end of the archive, and would lose the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(error) from None


def _tar_samples(file: IO[bytes], name: str, photos: bool, largest: int | None) -> Iterator[Sample]:
    """The files of a sample share a stem. They must also be neighbours, unless no photos are held meanwhile."""
    waiting: list[Sample] = []
    fields: dict[str, dict[str, bytes]] = {}  # by stem
    try:
        with tarfile.open(fileobj=file, mode="r|" if photos else "r:", tarinfo=_StrictHeader) as archive:
            for member in archive:
                path = member.name.removeprefix("./")
                stem, _, suffix = path.rpartition(".")
                stem = stem.rpartition(".")[0] if is_image_name(stem) else stem  # dog.jpg.txt
                content = archive.extractfile(member) if member.isfile() else None
                if content is None or base_name(path).startswith("."):
                    continue
                if photos and stem not in fields:
                    yield from waiting
                    waiting, fields = [], {}
                own, fits = fields.setdefault(stem, {}), largest is None or member.size <= largest
                if is_image_name(path):
                    photo = content.read() if photos and fits else None
                    waiting.append(Sample(path, photo, own, (member.offset_data, member.size)))
                elif suffix.lower() in _TEXT_MEMBERS and fits:
                    own[suffix.lower()] = content.read()
    except tarfile.TarError as error:
        yield from waiting
        raise _damaged(name, "cut short, compressed or not a tar file", error) from None
    yield from waiting


def open_parquet(file: IO[bytes], name: str) -> Any:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise CapzooError(f"{name}: Parquet needs pyarrow. Run `pip install 'capzoo[parquet]'`.") from None
    try:
        return parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (ArrowException, OSError) as error:
        raise _damaged(name, "not readable as Parquet", error) from None


def photo_columns(table: Any) -> dict[str, int]:
    """The columns that hold bytes, and where those are in the file's schema."""
    leaves = enumerate(table.schema)
    found = [(n, leaf) for n, leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"]
    return {leaf.path.partition(".")[0]: number for number, leaf in found}


def parquet_rows(table: Any, name: str, photo_column: int | None = None) -> Iterator[dict[str, Any]]:
    """Each row, with no bytes but those of `photo_column`."""
    from pyarrow import ArrowException

    unwanted = set(photo_columns(table).values()) - {photo_column}
    paths = [leaf.path for number, leaf in enumerate(table.schema) if number not in unwanted]
    try:
        for batch in table.iter_batches(4096 if photo_column is None else 16, columns=paths, use_threads=False):
            yield from batch.to_pylist()
    except (ArrowException, OSError) as error:
        raise _damaged(name, "not readable as Parquet", error) from None


def _parquet_samples(file: IO[bytes], name: str, photos: bool, column: str | None) -> Iterator[Sample]:
    table = open_parquet(file, name)
    columns = photo_columns(table)
    column = column or (next(iter(columns)) if len(columns) == 1 else "image")
    if column not in columns:
        found = f"its columns of photos are {some(list(columns))}" if columns else "no column holds photos"
        raise CapzooError(f"{name}: {found}. Keep one such column, or name it with --data.image_column.")
    for number, row in enumerate(parquet_rows(table, name, columns[column] if photos else None)):
        cell = _embedded(row.pop(column, None))
        names = [base_name(cell.get("path") or ""), *map(row.get, _NAME_COLUMNS), number]
        own = next(str(value) for value in names if value not in (None, ""))
        yield Sample(own, (cell.get("bytes") or b"") if photos else None, row, (columns[column], number))


def _embedded(cell: Any) -> dict[str, Any]:
    """A cell of photos in Hugging Face's form, {"bytes": ..., "path": ...}. Of a list, the first."""
    if isinstance(cell, list):
        return _embedded(cell[0] if cell else None)
    return cell if isinstance(cell, dict) else {"bytes": cell}


def _parquet_photo(shard: str, column: int, row: int) -> bytes:
    stamp = photo_stamp(shard)
    for group, rows in enumerate(_row_group_sizes(shard, stamp)):
        if row < rows:
            with _ROW_GROUP_LOCK:
                return _embedded(_row_group(shard, stamp, column, group)[row].as_py()).get("bytes") or b""
        row -= rows
    raise FileNotFoundError(shard)


@lru_cache(maxsize=4096)
def _row_group_sizes(shard: str, stamp: tuple[int, int]) -> list[int]:
    with open(shard, "rb") as file:
        metadata = open_parquet(file, shard).metadata
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


@lru_cache(maxsize=2)
def _row_group(shard: str, stamp: tuple[int, int], column: int, group: int) -> Any:
    """Parquet cannot give one row alone. Photos are mostly read in order, so the last groups are kept."""
    with open(shard, "rb") as file:
        table = open_parquet(file, shard)
        return table.read_row_group(group, [table.schema.column(column).path], use_threads=False).column(0)


def _damaged(name: str, problem: str, error: Exception) -> CapzooError:
    return CapzooError(f"{name}: {problem} ({first_line(error)}). Download it again, or unpack it.")
