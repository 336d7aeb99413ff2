"""Tables of captions, with or without a header: CSV, TSV, and Kaggle's captions.txt and results.csv."""

import ast
import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from capzoo.datasets.folders import is_image_name
from capzoo.datasets.readers.columns import Columns, find_columns, passed_over_note
from capzoo.datasets.readers.entries import CaptionFile
from capzoo.errors import CapzooError

SEPARATORS = "\t|;,"
_SUFFIX = re.compile(r"\.\w{1,5}$")


class Table(NamedTuple):
    separator: str
    columns: Columns
    width: int
    header: tuple[str, ...] | None


def table_with_header(line: str) -> Table | None:
    for separator in SEPARATORS:
        cells = _trimmed(_loose_cells(line, separator))
        if columns := find_columns(tuple(cells)):
            return Table(separator, columns, len(cells), tuple(cells))
    return None


def table_without_header(line: str) -> Table | None:
    """The table that starts with this row: an image name, perhaps a number, and a caption."""
    for separator in SEPARATORS:
        cells = _trimmed(_loose_cells(line, separator))
        images = [i for i, cell in enumerate(cells) if is_image_name(_image_name(cell))]
        texts = [i for i, cell in enumerate(cells) if i not in images[:1] and cell.strip() and not _is_number(cell)]
        if images and texts:
            return Table(separator, Columns(images[0], (texts[0],)), max(images[0], texts[0]) + 1, None)
    return None


def read_table(path: Path, lines: list[str], start: int, table: Table) -> CaptionFile:
    """Read the rows from lines[start], which is the header if there is one."""
    columns, header = table.columns, table.header
    file = CaptionFile(path)
    file.skipped_title(lines[:start])
    if header and columns.passed_over:
        file.notes.append(f"{path}: {passed_over_note(header, columns)}")
    if header and columns.number is not None and table.separator == "|":
        file.dataset = "flickr30k"
    named_as_files = False
    for line, cells in _rows(path, lines, start, table.separator):
        name = _image_name(cells[columns.image]) if columns.image < len(cells) else ""
        if header and name == header[columns.image].strip():  # also where files were joined end to end
            continue
        # Such as the second half of a caption that was wrapped.
        if not _SUFFIX.search(name) and (len(cells) == 1 or (named_as_files and name)):
            raise CapzooError(
                f"{path}, line {line}: expected an image name and a caption with {table.separator!r} between them, "
                f"but found {lines[line - 1][:60]!r}. Mend or remove the line."
            )
        named_as_files = named_as_files or is_image_name(name)
        cells = _fitted(cells, table, path, line)
        entry = file.image(name, line, split=None if columns.split is None else cells[columns.split])
        filled = [cells[column] for column in columns.captions if cells[column].strip()]
        for cell in filled or [""]:
            for caption in _captions(cell):
                file.add(entry, caption, line)
    return file


def _rows(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    index = start
    while index < len(lines):
        line, used = lines[index], 1
        # Flickr30k's captions are not quoted, but some open with a quotation mark and a space.
        if '"' in line and not (separator == "|" and '| " ' in line):
            cells, used = _quoted_row(path, lines, index, separator)
        else:
            cells = line.split(separator)
        if cells := _trimmed(cells):
            yield index + 1, cells
        index += used


def _quoted_row(path: Path, lines: list[str], index: int, separator: str) -> tuple[list[str], int]:
    """The cells of a row with quotation marks, and how many lines it takes."""
    line = lines[index]
    if not any(cell.lstrip().startswith('"') for cell in line.split(separator)):
        return line.split(separator), 1
    rest = (lines[i].rstrip(" ") + "\n" for i in range(index, len(lines)))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
        # A stray mark may pair up with one in a later row, and swallow the rows between.
        swallowed = lines[index + 1 : index + reader.line_num]
        if not any(is_image_name(_image_name(cell)) for row in swallowed for cell in row.split(separator)[:-1]):
            return cells, reader.line_num
    except csv.Error:
        pass
    if separator in ",;" and line.count('"') % 2:
        raise CapzooError(f'{path}, line {index + 1}: a quotation mark is never closed. Close it, or write it as "".')
    # Typed by hand: the marks belong to the caption, apart from a pair around the whole of it.
    pieces = re.findall(rf'(?:^|[{separator}])(?: *"(.*?)" *(?=[{separator}]|$)|([^{separator}]*))', line)
    return [quoted.replace('""', '"') or plain for quoted, plain in pieces], 1


def _fitted(cells: list[str], table: Table, path: Path, line: int) -> list[str]:
    """One cell per column."""
    columns, last = table.columns, table.width - 1
    if len(cells) > table.width:
        if table.header and columns.captions == (last,):  # the caption's own commas, typed without quotes
            return [*cells[:last], table.separator.join(cells[last:])]
        remedy = "Put a caption that holds one in quotes" if table.header else "Add a header such as 'image,caption'"
        raise CapzooError(
            f"{path}, line {line}: {len(cells)} cells separated by {table.separator!r}, where {table.width} were "
            f"expected. {remedy}."
        )
    if columns.number == len(cells) - 1 == last - 1 and columns.captions == (last,):
        # One row of Kaggle's Flickr30k lacks the separator after its number.
        lost = re.fullmatch(r"\s*(\d+)\s+(\S.*)", cells[-1])
        if lost:
            return [*cells[:-1], lost[1], lost[2]]
    if len(cells) <= columns.captions[0] and not all(_is_number(cell) for cell in cells[columns.image + 1 :]):
        raise CapzooError(f"{path}, line {line}: the row ends before its caption column. Add the missing cells.")
    return cells + [""] * (table.width - len(cells))


def _captions(cell: str) -> list[object]:
    """pandas and Hugging Face write a list of captions into one cell."""
    if cell.lstrip().startswith(('["', "['")) and cell.rstrip().endswith("]"):
        try:
            # NumPy leaves the commas out, and Python would then join the strings.
            return list(ast.literal_eval(re.sub(r"""(?<!\\)(['"])\s*\n\s*(['"])""", r"\1, \2", cell.strip())))
        except (ValueError, SyntaxError, TypeError):
            pass
    return [cell]


def _loose_cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit() - 1]], delimiter=separator, skipinitialspace=True), [])


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _image_name(cell: str) -> str:
    name, mark, number = cell.strip().rpartition("#")
    return name if mark and number.isdigit() else cell.strip()


def _is_number(cell: str) -> bool:
    return cell.strip().isdigit()
