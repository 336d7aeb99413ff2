"""Lines to cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from capzoo.datasets.formats.columns import is_file_name
from capzoo.errors import CapzooError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet would run such a cell, unless an apostrophe precedes it


class Row(NamedTuple):
    line: int
    cells: Sequence[str]  # without the empty ones at the end
    quoted: bool  # whether any cell was


def read_rows(path: Path, lines: list[str], start: int, separator: str) -> Iterator[Row]:
    """Each row that is not blank. The lines keep their ends, which a quoted cell may hold."""
    # Flickr30k's captions are not quoted, but some open with a quotation mark and a space.
    opens_cell = re.compile(r'(^|\|) *"(?! )' if separator == "|" else rf'(^|{separator}) *"')
    ends_in_list = re.compile(rf"""([^"\[]*)[{separator}] *(\[['"][^\]\t]*\])\s*$""")  # its quotes are its own
    index = start
    while index < len(lines):
        cells, used, quoted = lines[index].rstrip("\r\n").split(separator), 1, False
        if listed := "[" in lines[index] and ends_in_list.match(lines[index]):
            cells = [*listed[1].split(separator), listed[2]]
        elif '"' in lines[index] and opens_cell.search(lines[index]):
            rest = (re.sub(r'" +(?=[\r\n]*$)', '"', lines[later]) for later in range(index, len(lines)))
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                parsed, taken = next(reader), lines[index + 1 : index + reader.line_num]
                if any(is_file_name(cell) for line in taken for cell in line.split(separator)[:-1]):
                    raise csv.Error("it runs into the next image's row")
                cells, used, quoted = parsed, reader.line_num, True
            except csv.Error as error:
                if separator in ",;":  # between tabs or bars, most programs quote nothing
                    raise CapzooError(
                        f"{path}, line {index + 1}: a cell is wrongly quoted ({error}). Put quotation marks around "
                        'the whole cell, and write those inside it as "".'
                    ) from None
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield Row(index + 1, tuple(cells), quoted)
        index += used


def loose_cells(line: str, separator: str) -> list[str]:
    """The cells of one line, for a first look."""
    return next(csv.reader([line[:100_000].rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])


def guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
