"""Where captions are saved as they come: one file for all photos, or a text file beside each.

Each knows which photos it `has`, so that the same command goes on where it stopped.
"""

import hashlib
import logging
import os
import re
import shutil
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from capzoo.captioning.output_formats import BOM, FORMATS, Fields, Record
from capzoo.datasets.formats.names import base_name, clean_name, is_image_name
from capzoo.errors import CapzooError
from capzoo.files import atomic_path, file_stamp, utf8, write_text, writing
from capzoo.terminal import escaped

log = logging.getLogger(__name__)


class OutputFile:
    """Each record takes one write, after which the file is whole: a JSON array too has its closing bracket."""

    def __init__(self, path: Path, fields: Fields, overwrite: bool) -> None:
        self.path, self._format = path, FORMATS[path.suffix.lower()](path, fields)
        self._folder = os.path.abspath(path.parent)
        self._real_folder = cache(os.path.realpath)
        self._photos: dict[bytes, str] = {}  # the name that the file gives each
        self._end: int | None = None  # of the last record, in bytes; None until the file is begun
        self._size = 0  # as this process left it
        self._lacks_mark = False
        with writing(path):  # a file that cannot be written should fail before the work
            if not path.exists():
                tempfile.TemporaryFile(dir=path.parent).close()
                return
            path.open("r+b").close()
        if not overwrite:
            self._resume()

    def has(self, photo: str) -> bool:
        return any(key in self._photos for key in self._keys(os.path.abspath(photo)))

    def check_for_moves(self, photos: list[str]) -> None:
        """After their folder has moved, photos would all be captioned again, and the file would list them twice."""
        new = [photo for photo in photos if not self.has(photo)] if self._photos else []
        by_name = {base_name(clean_name(photo)): photo for photo in new}
        for name in self._photos.values():
            photo = by_name.get(base_name(clean_name(name)))
            if photo and not os.path.lexists(os.path.normpath(os.path.join(self._folder, name))):
                problem = escaped(f"{self.path} lists {name}, which is not there, and {photo} has the same name.")
                if len(new) < len(photos):
                    return log.warning(f"{problem} If the photo was moved, remove its old row.")
                raise CapzooError(
                    f"{problem} If the photos or the file were moved, move them back or correct the paths in the "
                    "file. Otherwise, name another file."
                )

    def add(self, record: Record) -> None:
        if self._end is not None and file_stamp(self.path)[0] != self._size:  # the user has saved it meanwhile
            self._resume()
        record = record | {key: self._name(record[key]) for key in ("image", "attention") if key in record}
        line = self._format.line(record)
        if self._lacks_mark and not line.isascii():
            self._add_mark()
        before = self._format.between if self._photos else self._format.before_first
        self._append((self._format.opening if self._end is None else "") + before + line)
        name: str = record["image"]
        self._photos |= dict.fromkeys(self._keys(name), name)

    def _append(self, text: str) -> None:
        data, start = utf8(text), self._end or 0
        with writing(self.path), self.path.open("wb" if self._end is None else "r+b") as file:
            file.seek(start)
            file.write(data + self._format.ending.encode())
            self._size = file.truncate()
        self._end = start + len(data)

    def _add_mark(self) -> None:
        """Excel's plain "CSV" drops the byte-order mark, without which it would garble the first accent."""
        with atomic_path(self.path.resolve()) as temporary:
            temporary.write_bytes(BOM.encode() + self.path.read_bytes())
            shutil.copymode(self.path, temporary)
        self._resume()

    def _resume(self) -> None:
        """Keep every whole record. A last one that a kill or a full disk cut short is dropped."""
        with writing(self.path):
            data = self.path.read_bytes()
        form = self._format = type(self._format)(self.path, self._format.fields)
        text = data.decode(errors="surrogateescape")
        self._photos, self._end, self._size, self._lacks_mark = {}, None, len(data), False
        if form.opening.encode().startswith(data.rstrip()):
            return
        last_line = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]
        try:
            if data.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise UnicodeError
            form.adopt(_plain_lines(text))
            cut = last_line if form.is_cut(last_line) else ""
            kept = form.without_ending(text.removesuffix(cut))
            end, names = len(kept.encode()), form.images(_plain_lines(kept))
        except (CapzooError, UnicodeError) as error:
            remedy = 'Save it as UTF-8, which Excel calls "CSV UTF-8".'
            reason = error if isinstance(error, CapzooError) else f"{self.path} is not UTF-8. {remedy}"
            raise CapzooError(
                f"Cannot add captions: {escaped(reason)} To start afresh, name another file, or add --overwrite."
            ) from None
        if cut:
            log.warning(escaped(f"Dropped the last line of {self.path}, which was cut short: {cut[:1000]}"))
        self._photos, self._end = {key: name for name in names for key in self._keys(name)}, end
        self._lacks_mark = form.opening.startswith(BOM) and not text.startswith(BOM)
        if not text.endswith("\n") or text[len(kept) :].strip() != form.ending.strip():
            self._append("")

    def _name(self, photo: str) -> str:
        """A path starts at the file's folder, where `fit` looks for it. One outside that folder may stay absolute."""
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            name = os.path.relpath(photo, self._folder).replace(os.sep, "/")
            if not (os.path.isabs(photo) and name.startswith("../")):
                return name
        return os.path.abspath(photo)

    def _keys(self, name: str) -> Iterator[bytes]:
        """The photo's path as it is written, and with any links to folders followed."""
        folder, file = os.path.split(os.path.normpath(os.path.join(self._folder, name)))
        folders = {folder}
        with suppress(ValueError):  # a name that no folder can have
            folders.add(self._real_folder(folder))
        for path in (os.path.normcase(os.path.join(each, file)) for each in folders):
            yield utf8(unicodedata.normalize("NFC", _plain_lines(path)))


def _plain_lines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text.removeprefix(BOM))


class Sidecars:
    """`dog.jpg` gets `dog.txt`. Where `dog.png` lies beside it, they get `dog.jpg.txt` and `dog.png.txt`."""

    def __init__(self, overwrite: bool) -> None:
        self.overwrite = overwrite
        self._stems: dict[Path, Counter[str]] = {}

    def has(self, photo: str) -> bool:
        return not self.overwrite and os.path.lexists(self._path(Path(photo)))

    def add(self, record: Record) -> None:
        photo = Path(record["image"])
        path, short = self._path(photo), photo.with_suffix(".txt")
        write_text(path, record["caption"] + "\n")
        if path != short and os.path.lexists(short):
            log.warning(escaped(f"Wrote {path}, which `fit` reads in place of {short.name}. Keep the one you want."))

    def _path(self, photo: Path) -> Path:
        if photo.parent not in self._stems:  # whole names count too, since dog.jpg is the stem of dog.jpg.webp
            names = [name.casefold() for name in os.listdir(photo.parent) if is_image_name(name)]
            self._stems[photo.parent] = Counter([*names, *(Path(name).stem for name in names)])
        long = photo.with_name(f"{photo.name}.txt")
        shared = self._stems[photo.parent][photo.stem.casefold()] > 1
        return long if shared or not is_image_name(photo.name) or os.path.exists(long) else photo.with_suffix(".txt")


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
