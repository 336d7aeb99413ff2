"""Lines to cells, for tables that a program wrote or a person typed."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from capzoo.datasets.formats.names import image_name, is_image_name
from capzoo.errors import CapzooError

QUOTED_CELL = r'"(?:[^"]|"")*+"'
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet would run such a cell, unless an apostrophe precedes it


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end
    quoted: bool  # whether any cell was


def read_rows(path: Path, lines: list[str], start: int, separator: str) -> Iterator[Row]:
    """Each row that is not blank."""
    bare_list = re.compile(rf"""([^"]*?)[{separator}] *(\[ *["'].*["'] *\])((?:[{separator}][^"]*)?)""")
    # Spark and MySQL write \" for "". Where the line is then neither CSV nor holds JSON, NUL stands in for the mark.
    cell = rf'(?> *{QUOTED_CELL} *| *"[^"]*(?:""[^"]*)*$|[^"{separator}]*)'
    sound = re.compile(rf'{cell}(?:[{separator}]{cell})*|.*[{separator}] *[\[{{]+ *".*')
    lines = [line.replace('\\"', "\0") if '\\"' in line and not sound.fullmatch(line) else line for line in lines]
    index = start
    while index < len(lines):
        line, used, quoted = lines[index], 1, False
        cells = line.split(separator)
        if "[" in line and (match := bare_list.fullmatch(line)):  # a list of captions, with no quotes around it
            cells = [*match[1].split(separator), match[2], *match[3].split(separator)[1:]]
        elif '"' in line and _has_quoted_cell(cells, separator):
            (cells, used), quoted = _quoted_row(path, lines, index, separator), True
        if cells := trimmed(cells):
            yield Row(index + 1, [cell.replace("\0", '"') for cell in cells], quoted)
        index += used


def guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def loose_cells(line: str, separator: str) -> list[str]:
    """The cells of one line, for a first look."""
    return next(csv.reader([line[: csv.field_size_limit() - 1]], delimiter=separator, skipinitialspace=True), [])


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _has_quoted_cell(pieces: list[str], separator: str) -> bool:
    # Flickr30k's captions are not quoted, but some open with a quotation mark and a space.
    flickr = separator == "|" and any(piece.startswith(' " ') for piece in pieces)
    return not flickr and any(piece.lstrip().startswith('"') for piece in pieces)


def _quoted_row(path: Path, lines: list[str], index: int, separator: str) -> tuple[list[str], int]:
    """The cells of a row with quotation marks, and how many lines it takes."""
    line = lines[index]
    rest = (lines[i].rstrip(" ") + "\n" for i in range(index, len(lines)))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
        # A stray mark may pair up with one in a later row, and swallow the rows between.
        swallowed = lines[index + 1 : index + reader.line_num]
        if not any(is_image_name(image_name(cell)) for row in swallowed for cell in row.split(separator)[:-1]):
            return cells, reader.line_num
    except csv.Error:
        pass
    if separator in ",;" and line.count('"') % 2:
        raise CapzooError(f'{path}, line {index + 1}: a quotation mark is never closed. Close it, or write it as "".')
    # Typed by hand: the marks belong to the caption, apart from a pair around the whole of it.
    pieces = re.findall(rf'(?:^|[{separator}])(?: *"(.*?)" *(?=[{separator}]|$)|([^{separator}]*))', line)
    return [quoted.replace('""', '"') or plain for quoted, plain in pieces], 1
