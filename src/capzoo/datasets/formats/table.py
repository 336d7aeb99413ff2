"""Tables of captions, with or without a header: CSV, TSV, spreadsheets, and Kaggle's captions.txt and results.csv."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from capzoo.datasets.formats import columns
from capzoo.datasets.formats.columns import is_file_name, is_prose
from capzoo.datasets.formats.entries import CaptionFile, Options
from capzoo.datasets.formats.names import image_name, is_url
from capzoo.datasets.formats.nested import plain
from capzoo.datasets.formats.records import Record, add_records
from capzoo.datasets.formats.rows import Row, loose_cells, read_rows, unguarded

SEPARATORS = "\t|;,"
_SUFFIX = re.compile(r"\.\w{1,5}$")
_MANGLED = re.compile(r"\d[.,]\d+[Ee]\+\d+|#[A-Z/0]+[!?]|#N/A")
_NUMBER = re.compile(r"\s*-?[\d.]*\s*")


class Table(NamedTuple):
    separator: str
    start: int  # the index of its first line
    names: list[str]  # of the columns; empty where the header has none
    has_header: bool = True


def table_at(lines: list[str], index: int, above: int | None, options: Options) -> Table | None:
    """The table whose header this line is, or whose first row: one with an image's file name and some text."""
    rows = {separator: loose_cells(lines[index], separator) for separator in SEPARATORS}
    for separator, cells in rows.items():
        if columns.is_header(cells, options) and not any(map(is_file_name, cells)):
            return Table(separator, index, cells)
    for separator, cells in rows.items():
        images = [i for i, cell in enumerate(cells) if is_file_name(cell) or is_url(cell)]
        if images and (table := _without_header(separator, index, cells, images[0])):
            header = [] if above is None else loose_cells(lines[above], separator)
            fits = len(header) >= len(table.names) and header[table.names.index("caption")].strip()
            return Table(separator, above or 0, header) if fits and not is_file_name(header[images[0]]) else table
    return None


def table_of_ids(lines: list[str], filled: list[int], options: Options) -> Table | None:
    """The table that has no file name and no known header to go by, so that most of its first rows must agree."""
    for separator in SEPARATORS:
        rows = {index: cells for index in filled if len(cells := loose_cells(lines[index], separator)) > 1}
        if not rows or len(rows) * 2 < len(filled):
            continue
        start, first = next(iter(rows.items()))
        if any(columns.names_captions(cell, options.results) for cell in first if cell.count(" ") < 2):
            return Table(separator, start, first)
        for image in (0, 1) if separator == "\t" else (0,):
            ids = sum(len(row[image].split()) == 1 and not is_prose(row[image]) for row in rows.values())
            if ids > 0.6 * len(rows) and sum(any(map(is_prose, row)) for row in rows.values()) * 2 >= len(rows) - 1:
                is_data = re.search(r"\d", first[image]) or any(map(columns.is_sentence, first))
                return _without_header(separator, start, first, image) if is_data else Table(separator, start, first)
    return None


def _without_header(separator: str, start: int, cells: list[str], image: int) -> Table | None:
    text = next((i for i, cell in enumerate(cells) if i != image and not _NUMBER.fullmatch(cell)), None)
    if text is None:
        return None
    names = {image: "url" if is_url(cells[image]) else "image", text: "caption"}
    return Table(separator, start, [names.get(i, "") for i in range(max(names) + 1)], has_header=False)


def read_table(file: CaptionFile, lines: list[str], table: Table) -> None:
    file.skipped_title(lines[: table.start])
    rows = list(read_rows(file.path, lines, table.start, table.separator))
    if table.has_header:  # it comes again where files were joined end to end
        header = [cell.strip() for cell in rows[0].cells]
        rows = [row for row in rows if [cell.strip(" \ufeff") for cell in row.cells] != header]
    if not rows:
        return
    given = {option: getattr(file.options, option) or "" for option in ("image_column", "caption_column")}
    numbers = {option: int(text) for option, text in given.items() if text.isdigit() and text not in table.names}
    if numbers and not table.has_header:
        table = table._replace(names=[*table.names, *[""] * (len(rows[0].cells) - len(table.names))])
    keys: list[str] = []
    for number, name in enumerate(map(str.strip, table.names), 1):  # a second `caption` is numbered, as pandas does
        keys.append(f"{name or 'column'} {number}" if not name or name in keys else name)
    known = {option: keys[number - 1] for option, number in numbers.items() if 0 < number <= len(keys)}
    file.options = replace(file.options, **known)  # type: ignore[arg-type]
    sample = [dict(zip(keys, [*row.cells, *[""] * len(keys)], strict=False)) for row in columns.sampled(rows)]
    chosen = columns.choose_columns(file, sample)
    if not table.has_header:
        file.columns += ", with no header"
        file.guessed = not is_file_name(sample[0].get(chosen.image, ""))
    elif table.separator == "|" and "commentnumber" in map(plain, keys):
        file.dataset = "flickr30k"
    add_records(file, _RowReader(file, table, keys, chosen).records(rows), chosen)


class _RowReader:
    """Gives each column one cell, or names the line that does not fit."""

    def __init__(self, file: CaptionFile, table: Table, keys: list[str], chosen: columns.Columns) -> None:
        self.file, self.table, self.keys = file, table, keys
        self.image, self.captions = self._index(chosen.image), list(map(self._index, chosen.captions or keys[-1:]))
        self.width = 1 + max(self.image, *self.captions, *(i for i, name in enumerate(table.names) if name.strip()))

    def _index(self, path: str) -> int:
        heads = (plain(path), plain(path.partition(".")[0]))
        found = (i for head in heads for i, key in enumerate(self.keys) if plain(key) == head)
        return self.keys.index(path) if path in self.keys else next(found, 0)

    def records(self, rows: list[Row]) -> Iterator[Record]:
        """It empties `rows` as it goes, so that a large table is not in memory twice."""
        unnamed = next((row.line for row in rows if self.width < len(row.cells) <= len(self.keys)), None)
        names = [image_name(row.cells[self.image]) if self.image < len(row.cells) else "" for row in rows]
        # Merged cells are saved with the name in their first row. A stray gap among names is something else.
        named = list(filter(None, names))
        merged = len(set(named)) == len(named) <= 3 * names.count("")
        if merged and names[0]:
            self.file.note(f"{names.count(''):,} rows name no image, and continue the one above.")
        above = ""
        rows.reverse()
        for name in names:
            row, is_file = rows.pop(), _SUFFIX.search(name) or is_url(name)
            if name and not is_file and (is_file_name(above) or (" " in name and len(row.cells) == 1)):
                problem = f"expected an image name, {self.table.separator!r} and a caption, but found {name[:60]!r}"
                raise self.file.error(row.line, f"{problem}. Mend or remove the line.")
            if _MANGLED.fullmatch(name):
                raise self.file.error(row.line, f"a spreadsheet has turned the id into {name}. Store ids as text.")
            cells = list(self._fitted(row._replace(cells=list(map(unguarded, row.cells)))))
            # pandas writes 42.0 in a column that has a gap.
            cells[self.image] = above = re.sub(r"^(\d+)\.0+$", r"\1", unguarded(name)) or (above if merged else "")
            yield Record(dict(zip(self.keys, cells, strict=False)), row.line)
        if unnamed:
            self.file.note(f"ignored the cells in a column that has no name (line {unnamed}).")

    def _fitted(self, row: Row) -> Sequence[object]:
        separator, cells, last = self.table.separator, row.cells, self.captions[-1]
        tail, distinct = cells[last:], row.quoted or separator == "\t"
        runs_on = not distinct and len(tail) > 1 and all(_runs_on(*pair) for pair in pairwise(tail))
        if len(cells) > self.width and last == self.width - 1:
            plural = plain(self.keys[last]).endswith("s")
            if plural and distinct:
                return [*cells[:last], [cell for cell in tail if cell.strip()]]
            if runs_on and not plural and len(cells) > len(self.keys):
                return [*cells[:last], separator.join(tail)]
        if len(cells) > len(self.keys):
            problem = f"{len(cells)} cells separated by {separator!r}, for {self.width} columns"
            raise self.file.error(row.line, f"{problem}. Put each caption in quotes, or add a header for each column.")
        if runs_on and separator == "," and not tail[0].startswith(" ") and tail[1].startswith(" "):
            raise self.file.error(row.line, f"{tail[1].strip()[:30]!r} may be the caption's end. Put it in quotes.")
        # One row of Kaggle's Flickr30k lacks the separator after its number.
        if self.file.dataset == "flickr30k" and not tail and (lost := re.fullmatch(r"\s*(\d+)\s+(\S.*)", cells[-1])):
            return [*cells[:-1], lost[1], lost[2]]
        return [*cells, *[""] * (len(self.keys) - len(cells))]


def _runs_on(before: str, after: str) -> bool:
    """Whether the separator between two pieces reads as punctuation: "a dog, running" or "1,000 birds"."""
    if before[-1:].isdigit() and after[:1].isdigit():
        return bool(re.match(r"\d{3}\b", after))
    return after.startswith(" ") and not before.rstrip().endswith((".", "!", "?"))
