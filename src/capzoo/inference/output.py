"""Where captions are saved as they come: one file for all photos, or a text file beside each.

Each knows which photos it `has`, so that the same command goes on where it stopped.
"""

import csv
import hashlib
import io
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from capzoo.caption_files.names import is_image_name
from capzoo.errors import CapzooError, some
from capzoo.files import utf8, write_text, writing
from capzoo.terminal import escaped

Record = dict[str, Any]  # image and caption, and any of match, n_best and attention
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet would run such a cell, unless an apostrophe precedes it


class Fields(NamedTuple):
    """What each record holds besides its image and caption."""

    match: bool = False
    n_best: int = 1
    attention: bool = False


class _JsonLines:
    """A file is the `opening`, then its records with `between` them, then the `ending`."""

    opening, before_first, between, ending = "", "", "\n", "\n"

    def __init__(self, fields: Fields) -> None:
        self.keys = {"image", "caption", *["match"] * fields.match, *["n_best"] * (fields.n_best > 1)}

    def line(self, record: Record) -> str:
        return json.dumps(record, ensure_ascii=False)

    def without_ending(self, text: str) -> str:
        return text.rstrip("\r\n")

    def is_cut(self, line: str) -> bool:
        """Whether this is only the start of a line that `line` would give."""
        with suppress(ValueError, RecursionError):
            json.JSONDecoder().raw_decode(line)
            return False
        return bool(line) and '{"image": "'.startswith(line[:11])

    def images(self, text: str) -> list[str]:
        """Those of a text without its ending. A ValueError says why records cannot be added to it."""
        records = self._records(text.removeprefix("\ufeff"))
        for record in records:
            if not isinstance(record, dict) or record.keys() - {"attention"} != self.keys:
                raise ValueError(f"its records do not have just the keys {some(sorted(self.keys))}")
        return [str(record["image"]) for record in records]

    def _records(self, text: str) -> list[Any]:
        return [json.loads(line) for line in text.split("\n") if line.strip()]


class _Json(_JsonLines):
    opening, before_first, between, ending = "[", "\n", ",\n", "\n]\n"

    def without_ending(self, text: str) -> str:
        return text.rstrip().removesuffix("]").rstrip(" \r\n,")

    def _records(self, text: str) -> list[Any]:
        return json.loads(f"{text}]")


class _Csv(_JsonLines):
    """Excel needs the byte-order mark to read UTF-8. Every cell is quoted, so a row that was cut short shows."""

    before_first = between = ending = "\r\n"

    def __init__(self, fields: Fields) -> None:
        self.alternatives = [f"alternative_{number}" for number in range(1, fields.n_best)]
        self.columns = ["image", "caption", *["match"] * fields.match, *self.alternatives]
        self.columns += ["attention"] * fields.attention
        self.opening = "\ufeff" + ",".join(self.columns)

    def line(self, record: Record) -> str:
        others = (candidate["caption"] for candidate in record.get("n_best", [])[1:])
        values = record | dict(zip(self.alternatives, others, strict=False))
        cells = (str(values.get(column, "")) for column in self.columns)
        row = io.StringIO()
        csv.writer(row, quoting=csv.QUOTE_ALL).writerow(f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells)
        return self.without_ending(row.getvalue())

    def is_cut(self, line: str) -> bool:
        return line.startswith('"')

    def images(self, text: str) -> list[str]:
        rows = [row for row in csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), strict=True) if row]
        if rows[:1] != [self.columns]:
            raise ValueError(f"its first line is not {','.join(self.columns)}")
        if len(rows[-1]) < len(self.columns) or text.endswith('",'):
            raise ValueError("its last row is incomplete")
        return [row[0].removeprefix("'") if _FORMULA.match(row[0]) else row[0] for row in rows[1:]]


FORMATS = {".csv": _Csv, ".jsonl": _JsonLines, ".json": _Json}


class OutputFile:
    """Each record takes one write, after which the file is whole: a JSON array too has its closing bracket."""

    def __init__(self, path: Path, fields: Fields, overwrite: bool) -> None:
        self.path, self._format = path, FORMATS[path.suffix.lower()](fields)
        self._folder = os.path.abspath(path.parent)
        self._photos: set[bytes] = set()
        self._end: int | None = None  # of the last record, in bytes; None until the file is begun
        with writing(path):  # a file that cannot be written should fail before the work
            if not path.exists():
                tempfile.TemporaryFile(dir=path.parent).close()
                return
            with path.open("r+b") as file:
                earlier = b"" if overwrite else file.read()
        if not self._format.opening.encode().startswith(earlier):
            self._resume(earlier.decode(errors="surrogateescape"))

    def has(self, photo: str) -> bool:
        return self._key(self._name(photo)) in self._photos

    def add(self, record: Record) -> None:
        name = self._name(record["image"])
        before = self._format.between if self._photos else self._format.before_first
        opening = self._format.opening if self._end is None else ""
        self._append(opening + before + self._format.line(record | {"image": name}))
        self._photos.add(self._key(name))

    def _append(self, text: str) -> None:
        data, start = utf8(text), self._end or 0
        with writing(self.path), self.path.open("wb" if self._end is None else "r+b") as file:
            file.seek(start)
            file.write(data + self._format.ending.encode())
            file.truncate()
        self._end = start + len(data)

    def _resume(self, text: str) -> None:
        """Keep every whole record. A last one that a kill or a full disk cut short is dropped."""
        form, (whole_lines, _, last_line) = self._format, text.rpartition("\n")
        cut = form.is_cut(last_line)
        for kept in map(form.without_ending, [text, whole_lines] if cut else [text]):
            try:
                self._end, names = len(kept.encode()), form.images(kept)
                break
            except UnicodeError:
                reason = "it is not UTF-8"
            except (ValueError, csv.Error, RecursionError) as error:
                reason = str(error)
        else:
            raise CapzooError(
                f"{escaped(self.path)} exists, and these captions cannot be added to it ({reason}). "
                "Name another file, or replace it with --overwrite."
            )
        self._photos = set(map(self._key, names))
        if not text.endswith("\n") or text[len(kept) :].strip() != form.ending.strip():
            self._append("")

    def _name(self, photo: str) -> str:
        """A relative path starts at the file's folder, which is where `fit` looks for the photo."""
        if not os.path.isabs(photo):
            with suppress(ValueError):  # on Windows, no relative path leads to another drive
                return Path(os.path.relpath(photo, self._folder)).as_posix()
        return os.path.abspath(photo)

    def _key(self, name: str) -> bytes:
        return utf8(os.path.normcase(os.path.normpath(os.path.join(self._folder, name))))


class Sidecars:
    """`dog.jpg` gets `dog.txt`. Where `dog.png` lies beside it, they get `dog.jpg.txt` and `dog.png.txt`."""

    def __init__(self, overwrite: bool) -> None:
        self.overwrite = overwrite
        self._stems: dict[Path, Counter[str]] = {}

    def has(self, photo: str) -> bool:
        return not self.overwrite and os.path.lexists(self._path(Path(photo)))

    def add(self, record: Record) -> None:
        write_text(self._path(Path(record["image"])), record["caption"] + "\n")

    def _path(self, photo: Path) -> Path:
        if photo.parent not in self._stems:
            names = filter(is_image_name, os.listdir(photo.parent))
            self._stems[photo.parent] = Counter(Path(name).stem.casefold() for name in names)
        long = photo.with_name(f"{photo.name}.txt")
        shared = self._stems[photo.parent][photo.stem.casefold()] > 1
        return long if shared or not is_image_name(photo.name) or long.exists() else photo.with_suffix(".txt")


def output_path(name: str) -> Path:
    path = Path(name).expanduser()
    if path.suffix.lower() not in FORMATS or (path.exists() and not path.is_file()):
        raise CapzooError(f"--output must name a .csv, .jsonl or .json file, and {name!r} does not.")
    return path


@contextmanager
def output_file(path: Path, fields: Fields, overwrite: bool) -> Iterator[OutputFile]:
    """The file, for this process alone. The lock lies elsewhere, so that a kill leaves no litter among the photos."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    try:
        held = FileLock(Path(tempfile.gettempdir(), f"capzoo-{digest}.lock")).acquire(timeout=0)
    except Timeout:
        raise CapzooError(f"Another capzoo is writing {escaped(path)}. Wait for it, or name another file.") from None
    with held:
        yield OutputFile(path, fields, overwrite)
