"""The text formats of `capzoo caption --output`. A file is `opening`, its rows with `between` them, and `ending`."""

import csv
import io
import json
import re
from itertools import islice

from capzoo.captioning.rows import Row
from capzoo.datasets.formats.rows import guarded, unguarded

_MOST_TITLE_LINES = 10


class JsonLines:
    opening, between, ending = "", "\n", "\n"

    def read(self, text: str) -> list[Row]:
        """A ValueError says why rows cannot be added to this text."""
        rows = json.loads(self._as_list(text))
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict) or not isinstance(row.get("image"), str) or "caption" not in row:
                raise ValueError(f'record {number} lacks an "image" or a "caption"')
        return rows

    def is_cut(self, line: str) -> bool:
        """Whether this is only the start of a line that `line` would give."""
        try:
            json.JSONDecoder().raw_decode(line)
        except (ValueError, RecursionError):
            return '{"image": "'.startswith(line[:11])
        return False

    def make_room(self, row: Row) -> bool:
        """Prepare to write this row, and say whether that changes the `opening`."""
        return False

    def line(self, row: Row) -> str:
        return json.dumps(row, ensure_ascii=False)

    def _as_list(self, text: str) -> str:
        return "[" + re.sub(r"}(?=[ \t]*[\r\n]\s*{)", "},", text) + "]"


class Json(JsonLines):
    opening, between, ending = "[\n", ",\n", "\n]\n"

    def _as_list(self, text: str) -> str:
        if not text.lstrip().startswith("["):
            raise ValueError("it is not a JSON list")
        return text.rstrip().removesuffix("]").rstrip(" \r\n,") + "]"


class Csv(JsonLines):
    """A spreadsheet may save it with a title, another separator, and the user's own columns among ours."""

    between = ending = "\r\n"

    def __init__(self) -> None:
        self._title, self._separator, self._header, self._keys = "", ",", ["image", "caption"], ["image", "caption"]

    @property
    def opening(self) -> str:  # type: ignore[override]
        header = io.StringIO()
        csv.writer(header, delimiter=self._separator).writerow(self._header)
        return f"\ufeff{self._title}{header.getvalue()}"  # Excel needs the byte-order mark to read UTF-8

    def read(self, text: str) -> list[Row]:
        lines = io.StringIO(text, newline="")
        self._find_header(lines)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            table = [cells for cells in reader if any(cells)]
        except csv.Error:
            number = reader.line_num + len(self._title.splitlines()) + 1
            raise ValueError(f'a quotation mark is unpaired at or before line {number}; write it as ""') from None
        self._header += [""] * (max(map(len, table), default=0) - len(self._header))
        self._keys = []
        for number, key in enumerate(name.strip().lower() for name in self._header):
            self._keys.append(f"{key} {number}" if key in self._keys else key)
        rows = [{"image": "", "caption": ""} | dict(zip(self._keys, cells, strict=False)) for cells in table]
        return [row | {key: unguarded(row[key].rstrip(" ")) for key in ("image", "caption")} for row in rows]

    def is_cut(self, line: str) -> bool:
        # A cut inside a doubled quotation mark leaves a cell that looks closed: "a sign says "
        in_a_quotation = re.search(r' (""[^"]*)?"$', line)
        return line.startswith('"') and bool(line.count('"') % 2 or line.count('"') == 2 or in_a_quotation)

    def make_room(self, row: Row) -> bool:
        new = [key for key in self._cells(row) if key not in self._keys]
        self._header, self._keys = self._header + new, self._keys + new
        return bool(new)

    def line(self, row: Row) -> str:
        cells = self._cells(row)
        return self._separator.join('"' + cells.get(key, "").replace('"', '""') + '"' for key in self._keys)

    def _cells(self, row: Row) -> dict[str, str]:
        cells: dict[str, str] = {}
        for key, value in row.items():
            if key == "n_best" and isinstance(value, list):
                cells |= {f"alternative_{n}": guarded(each["caption"]) for n, each in enumerate(value) if n}
            else:  # the user's own columns may hold formulas
                cells[key] = guarded(value) if key in ("image", "caption", "attention", "model") else str(value)
        return cells

    def _find_header(self, lines: io.StringIO) -> None:
        for line in islice(lines, _MOST_TITLE_LINES + 1):
            for separator in ",;\t|":
                cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
                if {"image", "caption"} <= {cell.strip().lower() for cell in cells}:
                    self._separator, self._header = separator, cells
                    return
            self._title += line
        raise ValueError("it has no header with the columns image and caption")


FORMATS = {".csv": Csv, ".jsonl": JsonLines, ".json": Json}
