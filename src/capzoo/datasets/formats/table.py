"""Tables of captions, with or without a header: CSV, TSV, spreadsheets, and Kaggle's captions.txt and results.csv."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from capzoo.datasets.formats.columns import Columns, caption_rank, choose_columns, is_header, is_prose, sampled
from capzoo.datasets.formats.entries import CaptionFile, Options
from capzoo.datasets.formats.names import image_name, is_image_name, is_url, split_named
from capzoo.datasets.formats.nested import plain
from capzoo.datasets.formats.records import Record, add_records
from capzoo.datasets.formats.rows import Row, loose_cells, read_rows, trimmed, unguarded
from capzoo.errors import CapzooError, some

SEPARATORS = "\t|;,"
_SUFFIX = re.compile(r"\.\w{1,5}$")
_MANGLED = re.compile(r"\d[.,]\d+[Ee]\+\d+|#[A-Z/0]+[!?]|#N/A")


class Table(NamedTuple):
    separator: str
    start: int  # the index of its first line
    names: list[str]  # of the columns; empty where the header has none
    has_header: bool


def table_at(lines: list[str], index: int, above: int | None, options: Options) -> Table | None:
    """The table whose header this line is, or whose first row: one with an image's file name and some text."""
    splits = [(separator, loose_cells(lines[index], separator)) for separator in SEPARATORS]
    for separator, cells in splits:
        if is_header(cells, options):
            return Table(separator, index, cells, has_header=True)
    for separator, cells in splits:
        images = [i for i, cell in enumerate(cells) if is_image_name(image_name(cell)) or is_url(cell)]
        if images and (table := _from_first_row(lines, index, above, separator, images[0])):
            return table
    return None


def table_of_ids(lines: list[str], filled: list[int], options: Options) -> Table | None:
    """The table that has no file name and no known header to go by, so that all its first rows must agree."""
    for separator in SEPARATORS:
        try:
            rows = list(islice(read_rows(Path(), lines, 0, separator), len(filled)))
        except CapzooError:
            continue
        rows = list(dropwhile(lambda row: len(row.cells) < 2, rows))  # a title
        if not rows or sum(separator in lines[row.line - 1] for row in rows) < max(len(rows), len(filled) / 2):
            continue
        if any(caption_rank(cell[:30], options.results) is not None for cell in rows[0].cells):
            return Table(separator, rows[0].line - 1, loose_cells(lines[rows[0].line - 1], separator), has_header=True)
        for column in (0, 1) if separator == "\t" else (0,):
            top = _first_data_row([[*row.cells, ""] for row in rows], column)
            if top is not None:
                above = rows[top - 1].line - 1 if top else None
                return _from_first_row(lines, rows[top].line - 1, above, separator, column)
    return None


def _first_data_row(rows: list[list[str]], column: int) -> int | None:
    """Where the rows with an id and a caption start. Above them is a header, whose id is unlike theirs, or a title."""
    numbered = [any(map(str.isdigit, row[column])) for row in rows]
    alike = numbered if sum(numbered) * 2 >= len(rows) else [any(map(is_prose, row)) for row in rows]
    sentences = [any(len(cell.split()) > 3 or cell.rstrip().endswith(".") for cell in row) for row in rows]
    top = next((n for n in range(len(rows)) if alike[n] or sentences[n]), len(rows))
    data = rows[top:]
    ids = sum(len(row[column].split()) == 1 and not is_prose(row[column]) for row in data)
    return top if ids > 0.7 * len(data) and sum(any(map(is_prose, row)) for row in data) * 2 >= len(data) else None


def _from_first_row(lines: list[str], index: int, above: int | None, separator: str, image: int) -> Table | None:
    cells = trimmed(loose_cells(lines[index], separator))
    texts = [i for i, cell in enumerate(cells) if i != image and cell.strip() and not _is_number(cell)]
    if not texts:
        return None
    width = max(image, texts[0]) + 1
    header = [] if above is None else loose_cells(lines[above], separator)
    if len(header) >= width and header[texts[0]].strip() and not is_image_name(image_name(header[image])):
        return Table(separator, above or 0, header, has_header=True)
    names = [{image: "image", texts[0]: "caption"}.get(i, "") for i in range(width)]
    return Table(separator, index, names, has_header=False)


def read_table(file: CaptionFile, lines: list[str], table: Table) -> None:
    file.skipped_title(lines[: table.start])
    rows = list(read_rows(file.path, lines, table.start, table.separator))
    if table.has_header:  # it comes again where files were joined end to end
        header = [cell.strip() for cell in rows[0].cells]
        rows = [row for row in rows if [cell.strip(" \ufeff") for cell in row.cells] != header]
    if not rows:
        return
    options = file.options
    numbers = {name: getattr(options, name) or "" for name in ("image_column", "caption_column")}
    numbers = {name: text for name, text in numbers.items() if text.isdigit() and text not in table.names}
    if numbers and not table.has_header:
        table = table._replace(names=[*table.names, *[""] * (len(rows[0].cells) - len(table.names))])
    keys = _keys(table.names)
    known = {name: keys[int(text) - 1] for name, text in numbers.items() if 0 < int(text) <= len(keys)}
    file.options = replace(options, **known)  # type: ignore[arg-type]
    sample = [dict(zip(keys, [*row.cells, *[""] * len(keys)], strict=False)) for row in sampled(rows)]
    columns = choose_columns(file, sample)
    if not table.has_header:
        file.columns, file.has_header = f"{file.columns}, with no header", False
        file.guessed = not is_image_name(image_name(sample[0].get(columns.image, "")))
    elif table.separator == "|" and "commentnumber" in map(plain, keys):
        file.dataset = "flickr30k"
    add_records(file, _Fitter(file, table, keys, columns).records(rows, lines), columns)


def _keys(names: list[str]) -> list[str]:
    """A different key for each column. A second `caption` is numbered, as pandas does."""
    keys: list[str] = []
    for number, name in enumerate(map(str.strip, names), 1):
        keys.append(f"{name or 'column'} {number}" if not name or name in keys else name)
    return keys


class _Fitter:
    """Gives each column one cell. Cells are joined only where the separator is plainly a caption's punctuation."""

    def __init__(self, file: CaptionFile, table: Table, keys: list[str], columns: Columns) -> None:
        self.file, self.table, self.keys = file, table, keys
        self.image, self.caption = self._index(columns.image), self._index(columns.captions[-1])
        self.first_caption = self._index(columns.captions[0])
        self.named = max(self.image, self.caption, *(i for i, name in enumerate(table.names) if name.strip())) + 1
        self.caption_last = self.caption == self.named - 1
        self.plural = self.caption_last and plain(keys[self.caption]).endswith("s")
        self.ignored: list[str] = []

    def _index(self, path: str) -> int:
        heads = (plain(path), plain(path.partition(".")[0]))
        found = (i for head in heads for i, key in enumerate(self.keys) if plain(key) == head)
        return self.keys.index(path) if path in self.keys else next(found, 0)

    def records(self, rows: list[Row], lines: list[str]) -> Iterator[Record]:
        named_as_files = False
        for row in rows:
            name = image_name(row.cells[self.image]) if self.image < len(row.cells) else ""
            wrapped = named_as_files or (not self.table.has_header and " " in name)  # the rest of a caption
            alone = len(row.cells) == 1 and self.table.separator not in lines[row.line - 1]
            if not _SUFFIX.search(name) and not is_url(name) and (alone or (wrapped and name)):
                raise self._refusal(
                    row,
                    f"expected an image name and a caption with {self.table.separator!r} between them, "
                    f"but found {lines[row.line - 1][:60]!r}. Mend or remove the line",
                )
            named_as_files = named_as_files or (is_image_name(name) and not is_url(name))
            if _MANGLED.fullmatch(name):
                raise self._refusal(row, f"a spreadsheet has turned the image's id into {name}. Store ids as text")
            if name:  # pandas writes 42.0 in a column that has a gap
                row.cells[self.image] = re.sub(r"^(\d+)\.0+$", r"\1", name) if name[-1] == "0" else name
            row = row._replace(cells=list(map(unguarded, row.cells)))
            cells = self._narrowed(row) if len(row.cells) > self.named else self._widened(row, lines)
            yield Record(dict(zip(self.keys, cells, strict=False)), row.line)
        if self.ignored:
            self.file.note(f"ignored the cells in a column that has no name ({some(self.ignored, 3)}).")

    def _narrowed(self, row: Row) -> Sequence[object]:
        separator, cells, tail = self.table.separator, row.cells, row.cells[self.named - 1 :]
        distinct = row.quoted or separator == "\t"
        if self.plural and distinct:
            return [*cells[: self.caption], [cell for cell in tail if cell.strip()]]
        punctuation = self.caption_last and not distinct and all(_runs_on(*pair) for pair in pairwise(tail))
        has_room = len(cells) <= len(self.keys)  # the header ends in empty cells
        if punctuation and not self.plural and not has_room:
            return [*cells[: self.caption], separator.join(tail)]
        if has_room and not self.plural and not punctuation:
            self.ignored.append(f"line {row.line}")
            return cells
        remedy = "Put each caption in quotes, and name every column in the header"
        if not self.table.has_header:
            remedy = "Add a header such as 'image,caption,notes', and put each caption in quotes"
        raise self._refusal(row, f"{len(cells)} cells separated by {separator!r}, for {self.named} columns. {remedy}")

    def _widened(self, row: Row, lines: list[str]) -> list[str]:
        separator, cells = self.table.separator, row.cells
        caption, after = [*cells[self.caption : self.caption + 2], "", ""][:2]
        if after.startswith(" ") and separator == "," and not row.quoted and ", " not in lines[self.table.start]:
            text = not _is_number(after) and not split_named(after) and not is_image_name(after.strip())
            if text and not caption.startswith(" ") and _runs_on(caption, after):
                raise self._refusal(
                    row, f"{after.strip()[:30]!r} may be the rest of the caption. Put captions in quotes"
                )
        if len(cells) <= self.first_caption:
            # One row of Kaggle's Flickr30k lacks the separator after its number.
            if self.file.dataset == "flickr30k" and (lost := re.fullmatch(r"\s*(\d+)\s+(\S.*)", cells[-1])):
                return [*cells[:-1], lost[1], lost[2]]
            if lines[row.line - 1].count(separator) < self.first_caption and any(map(is_prose, cells)):
                raise self._refusal(row, "the row ends before its caption column. Add the missing cells")
        return cells + [""] * (len(self.keys) - len(cells))

    def _refusal(self, row: Row, problem: str) -> CapzooError:
        return CapzooError(f"{self.file.path}, line {row.line}: {problem}.")


def _runs_on(before: str, after: str) -> bool:
    """Whether the separator between two pieces reads as punctuation: "a dog, running" or "1,000 birds"."""
    if before[-1:].isdigit() and after[:1].isdigit():
        return bool(re.match(r"\d{3}\b", after))
    return after.startswith(" ") and not before.rstrip().endswith((".", "!", "?"))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*-?[\d.]+\s*", cell))
