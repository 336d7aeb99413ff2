"""The formats of `capzoo caption --output`: how a record is written, and which photos an earlier file holds."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.datasets.formats.nested import plain
from capzoo.datasets.formats.read import MOST_TITLE_LINES
from capzoo.datasets.formats.rows import QUOTED_CELL, guarded, loose_cells, read_rows, unguarded
from capzoo.datasets.formats.table import SEPARATORS
from capzoo.datasets.formats.text import parse_json, parse_json_values
from capzoo.errors import CapzooError

Record = dict[str, Any]  # image and caption, and any of match, n_best and attention
BOM = "\ufeff"


class Fields(NamedTuple):
    """What each record holds besides its image and caption."""

    match: bool = False
    n_best: int = 1
    attention: bool = False

    def options(self) -> str:
        given = ["--match"] * self.match + [f"--n_best {self.n_best}"] * (self.n_best > 1)
        return " ".join(given + ["--attention"] * self.attention) or "none of --match, --n_best and --attention"


class _JsonLines:
    """A file is the `opening`, then its records with `between` them, then the `ending`."""

    opening, before_first, between, ending = "", "", "\n", "\n"

    def __init__(self, path: Path, fields: Fields) -> None:
        self.path, self.fields = path, fields

    def line(self, record: Record) -> str:
        return json.dumps(record, ensure_ascii=False)

    def without_ending(self, text: str) -> str:
        return text.rstrip("\r\n")

    def adopt(self, text: str) -> None:
        """Take on the layout of an earlier file, so that new records are written like its own."""

    def is_cut(self, line: str) -> bool:
        """Whether this is only the start of a line that `line` would give."""
        with suppress(ValueError, RecursionError):
            json.JSONDecoder().raw_decode(line)
            return False
        return bool(line) and '{"image": "'.startswith(line[:11])

    def images(self, text: str) -> list[str]:
        """Those of a text without its ending. A CapzooError says why records cannot be added to it."""
        records = self._records(text)
        for number, record in enumerate(records, 1):
            if not isinstance(record, dict) or not isinstance(record.get("image"), str) or "caption" not in record:
                raise CapzooError(f'{self.path}: record {number} lacks an "image" or a "caption".')
        if records:  # a record may have fewer alternatives than were asked for, and no figure
            lists = [each["n_best"] for each in records if isinstance(each.get("n_best"), list)]
            n_best = max(2, self.fields.n_best, *map(len, lists)) if lists else 1
            self._check(Fields(any("match" in each for each in records), n_best, self.fields.attention))
        return [record["image"] for record in records]

    def _records(self, text: str) -> list[Any]:
        return [value for _, value in parse_json_values(text, self.path)]

    def _check(self, found: Fields) -> None:
        if found != self.fields:
            raise CapzooError(
                f"{self.path} holds the results of {found.options()}, and this command has {self.fields.options()}. "
                "Give the same options as before."
            )


class _Json(_JsonLines):
    opening, before_first, between, ending = "[", "\n", ",\n", "\n]\n"

    def without_ending(self, text: str) -> str:
        return text.rstrip().removesuffix("]").rstrip(" \r\n,")

    def _records(self, text: str) -> list[Any]:
        if not text.lstrip().startswith("["):
            raise CapzooError(f"{self.path}: not a JSON list.")
        return parse_json(f"{text}]", self.path)


class _Csv(_JsonLines):
    """Excel needs the byte-order mark to read UTF-8. Every cell is quoted, so a row that was cut short shows."""

    before_first = between = ending = "\r\n"

    def __init__(self, path: Path, fields: Fields) -> None:
        super().__init__(path, fields)
        columns = ["image", "caption", *["match"] * fields.match]
        columns += [f"alternative_{number}" for number in range(1, fields.n_best)] + ["attention"] * fields.attention
        self.opening = BOM + ",".join(columns)
        self.separator, self.columns, self.header_line = ",", list(map(plain, columns)), 0

    def line(self, record: Record) -> str:
        values = record | {f"alternative{n}": each["caption"] for n, each in enumerate(record.get("n_best", []))}
        cells = (guarded(str(values.pop(column, ""))).replace('"', '""') for column in self.columns)
        return self.separator.join(f'"{cell}"' for cell in cells)

    def adopt(self, text: str) -> None:
        """A spreadsheet may save it with semicolons, and with the user's own columns among ours."""
        for number, line in enumerate(text.split("\n", MOST_TITLE_LINES + 1)[: MOST_TITLE_LINES + 1]):
            for separator in SEPARATORS:
                columns = list(map(plain, loose_cells(line, separator)))
                if {"image", "caption"} <= set(columns):
                    self.separator, self.columns, self.header_line = separator, columns, number
                    alternatives = sum(bool(re.fullmatch(r"alternative\d+", column)) for column in columns)
                    return self._check(Fields("match" in columns, 1 + alternatives, "attention" in columns))
        raise CapzooError(f"{self.path}: found no header with the columns image and caption.")

    def is_cut(self, line: str) -> bool:
        whole_cells = rf"(?:{QUOTED_CELL}[{self.separator}])"
        if last := re.fullmatch(rf"{whole_cells}{{{len(self.columns) - 1}}}({QUOTED_CELL})", line):
            # A cut inside a doubled quotation mark leaves a cell that looks closed: "a sign says "
            return last[1].endswith(' "') or bool(re.search(r'(^| )""', last[1][1:-1]) and last[1].count('"') % 4 == 0)
        return bool(line and re.fullmatch(rf'{whole_cells}{{,{len(self.columns) - 1}}}("([^"]|"")*+"?)?', line))

    def images(self, text: str) -> list[str]:
        column = self.columns.index("image")
        rows = read_rows(self.path, text.split("\n"), self.header_line + 1, self.separator)
        names = (cells[column] if quoted else cells[column].strip() for _, cells, quoted in rows if column < len(cells))
        return [unguarded(name) for name in names if name]


FORMATS = {".csv": _Csv, ".jsonl": _JsonLines, ".json": _Json}
