"""Captions in one text file, which a person may edit even while it is being written."""

import logging
import os
import shutil
import time
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

from capzoo.captioning.output_formats import FORMATS
from capzoo.captioning.remote import is_url
from capzoo.captioning.rows import UNKNOWN, Row, full_name, put_away
from capzoo.errors import CapzooError
from capzoo.files import atomic_path, file_stamp, utf8, writing

log = logging.getLogger(__name__)

_SAVED = ("caption", "match", "n_best", "attention", "model", "fingerprint")


class OutputFile:
    """A new row is appended, after which the file is whole: a JSON array too has its closing bracket.

    Any other change rewrites the file. For a large one that waits, so that it takes a twentieth of the time at most.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._folder, self._real_folder = path, os.path.abspath(path.parent), cache(os.path.realpath)
        self._unsaved: list[tuple[str, Row, object]] = []  # each change, and the caption that it found
        self._next_rewrite = 0.0
        self._read()

    def close(self) -> None:
        self._notice_edits()
        if self._unsaved:
            self._rewrite()

    def get(self, photo: str) -> Row | None:
        self._notice_edits()
        return self._find(photo)

    def put(self, photo: str, changes: Row) -> None:
        if changes.get("error"):
            return
        row = self.get(photo)
        self._unsaved.append((photo, changes, row and row["caption"]))
        new = self._apply(photo, changes)
        self._appendable &= not self._format.make_room(new) and row is None
        if self._appendable:
            self._append(new)
        elif time.monotonic() >= self._next_rewrite:
            self._rewrite()

    def attic(self, photo: str = "") -> Path:
        return Path(f"{self.path}.replaced")

    def check_for_move(self, photo: str) -> None:
        """After their folder has moved, photos would all be captioned again, and the file would list them twice."""
        name = self._base_names.get(os.path.basename(photo))
        if name and not self._find(photo) and not self._exists(name):
            problem = f"{self.path} lists {name}, which is not there, and {photo} has the same name."
            if self._any_exists():
                return log.warning(f"{problem} If the photo was moved, remove its old row.")
            raise CapzooError(
                f"{problem} If the photos or the file were moved, move them back or correct the paths in the "
                "file. Otherwise, name another file."
            )

    def _read(self) -> None:
        self._stamp, self._appendable, self._dropped = file_stamp(self.path), False, b""
        self._format, self._rows = FORMATS[self.path.suffix.lower()](), []
        data = b""
        with writing(self.path), suppress(FileNotFoundError), self.path.open("r+b") as file:  # fails before the work
            data = file.read()
        last_line = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :]
        if last_line and self._format.is_cut(last_line.decode(errors="ignore")):  # by a full disk or a power cut
            self._dropped = last_line
        try:
            text = data.removesuffix(self._dropped).decode("utf-8-sig")
            self._rows = self._format.read(text) if text.strip() else []
        except (ValueError, RecursionError) as error:
            reason = 'it is not UTF-8, which Excel calls "CSV UTF-8"' if isinstance(error, UnicodeError) else error
            raise CapzooError(f"Cannot add to {self.path}: {reason}. Correct it, or name another file.") from None
        if not any("fingerprint" in row for row in self._rows):
            self._rows = [row | {"model": row.get("model") or UNKNOWN} for row in self._rows]
        self._index = {self._key(row["image"]): row for row in self._rows}
        self._base_names = {os.path.basename(row["image"]): row["image"] for row in self._rows}
        self._any_exists = cache(lambda: any(map(self._exists, self._base_names.values())))

    def _notice_edits(self) -> None:
        if file_stamp(self.path) != self._stamp:
            self._read()
            for photo, changes, caption in self._unsaved:
                if ((row := self._find(photo)) and row["caption"]) == caption:
                    self._apply(photo, changes)

    def _apply(self, photo: str, changes: Row) -> Row:
        if (row := self._find(photo)) is None:
            self._rows.append(row := {"image": self._name(photo)})
            self._index[self._key(full_name(photo))] = row
        if "caption" in changes:  # what went with the old caption goes with it
            for key in [key for key in row if key in _SAVED[1:] or key.startswith("alternative_")]:
                del row[key]
        for key in _SAVED:
            if changes.get(key) is not None:
                row[key] = self._name(changes[key]) if key == "attention" else changes[key]
        return row

    def _append(self, row: Row) -> None:
        form = self._format
        with writing(self.path), self.path.open("r+b") as file:
            file.seek(-len(form.ending), os.SEEK_END)
            file.write(utf8(form.between + form.line(row) + form.ending))
        self._stamp, self._unsaved = file_stamp(self.path), []

    def _rewrite(self) -> None:
        start, form = time.monotonic(), self._format
        if self._dropped:
            put_away(self.attic(), self._dropped)
        for row in self._rows:
            form.make_room(row)
        with atomic_path(self.path.resolve()) as temporary:
            temporary.write_bytes(utf8(form.opening + form.between.join(map(form.line, self._rows)) + form.ending))
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, temporary)
        self._stamp, self._unsaved, self._appendable, self._dropped = file_stamp(self.path), [], True, b""
        self._next_rewrite = start + 20 * (time.monotonic() - start)

    def _find(self, photo: str) -> Row | None:
        return self._index.get(self._key(full_name(photo)))

    def _name(self, photo: str) -> str:
        """A path starts at the file's folder, where `fit` looks for it. One outside that folder may stay absolute."""
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            name = os.path.relpath(photo, self._folder).replace(os.sep, "/")
            if not (is_url(photo) or (os.path.isabs(photo) and name.startswith("../"))):
                return name
        return full_name(photo)

    def _full(self, name: str) -> str:
        return name if is_url(name) else os.path.normpath(os.path.join(self._folder, name))

    def _exists(self, name: str) -> bool:
        return is_url(name) or os.path.lexists(self._full(name).partition("::")[0])

    def _key(self, name: str) -> bytes:
        """The same for each way to name a photo: through a link to its folder, or with its accents decomposed."""
        folder, file = os.path.split(self._full(name))
        path = name if is_url(name) else os.path.normcase(os.path.join(self._real_folder(folder), file))
        return utf8(unicodedata.normalize("NFC", path))
