"""Spreadsheets and Parquet, through libraries that are imported only when such a file turns up."""

import re
from collections.abc import Iterator
from pathlib import Path

from capzoo.datasets.formats.entries import CaptionFile, NotCaptions
from capzoo.datasets.formats.records import Record, read_records
from capzoo.errors import CapzooError, first_line

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
EMBEDDED_REMEDY = "Photos inside a Parquet file are not read: save them as files, and name each in a file_name column."


def sheets_as_lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each sheet's name, and its rows as tab-separated lines, so that the rules for text tables apply."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield name, ["\t".join(map(_cell, row)) for row in rows]
    except (CalamineError, OSError) as error:
        raise NotCaptions(f"{path}: not a readable spreadsheet ({first_line(error)}). Save it again.") from None


def _cell(value: object) -> str:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = re.sub(r"[\r\n]+", " \u2028", text.replace("\t", " "))  # a line break that does not end the row
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def read_parquet(file: CaptionFile) -> None:
    """Read the rows, without the columns of bytes in which Hugging Face embeds whole photos."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise NotCaptions(f"{file.path}: Parquet needs pyarrow. Run `pip install 'capzoo[parquet]'`.") from None
    try:
        with file.path.open("rb") as stream:
            table = parquet.ParquetFile(stream)
            paths = [c.path for c in table.schema if c.physical_type != "BYTE_ARRAY" or c.logical_type.type != "NONE"]
            rows = table.read(paths).to_pylist()
    except (ArrowException, OSError) as error:
        raise NotCaptions(f"{file.path}: not readable as Parquet ({first_line(error)}). Download it again.") from None
    try:
        read_records(file, [Record(row) for row in rows])
    except CapzooError as error:
        raise type(error)(f"{error} {EMBEDDED_REMEDY}" if len(paths) < len(table.schema) else str(error)) from None
