"""Captions in a text file beside each photo."""

import logging
import os
from collections import Counter
from functools import lru_cache
from pathlib import Path

from capzoo.captioning.database import Database
from capzoo.captioning.rows import UNKNOWN, Row
from capzoo.datasets.formats.names import is_image_name
from capzoo.errors import CapzooError
from capzoo.files import write_text

log = logging.getLogger(__name__)


class Sidecars:
    """`dog.jpg` gets `dog.txt`. Where `dog.png` lies beside it, they get `dog.jpg.txt` and `dog.png.txt`.

    A sidecar holds nothing but its caption, so what that was made from is kept in `records`.
    """

    def __init__(self, records: Database) -> None:
        self._records, self._stems = records, lru_cache(maxsize=64)(_stems)

    def get(self, photo: str) -> Row | None:
        if not os.path.lexists(photo):
            raise CapzooError(f"--sidecars needs photos that are files on this machine, unlike {photo}. Use --output.")
        if not (path := self._path(Path(photo))).exists():
            return None
        caption = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        return (self._records.get(photo) or {"model": UNKNOWN}) | {"caption": caption}

    def put(self, photo: str, changes: Row) -> None:
        if changes.get("error"):
            return
        if "caption" in changes:
            path, short = self._path(Path(photo)), Path(photo).with_suffix(".txt")
            write_text(path, changes["caption"] + "\n")
            if path != short and os.path.lexists(short):
                log.warning(f"Wrote {path}, which `fit` reads in place of {short.name}. Keep the one you want.")
        self._records.put(photo, changes)

    def attic(self, photo: str) -> Path:
        return Path(photo).with_name("sidecars.replaced")

    def _path(self, photo: Path) -> Path:
        long = photo.with_name(f"{photo.name}.txt")
        shared = self._stems(photo.parent)[photo.stem.casefold()] > 1
        return long if shared or not is_image_name(photo.name) or os.path.exists(long) else photo.with_suffix(".txt")


def _stems(folder: Path) -> Counter[str]:
    """Whole names count too, since dog.jpg is the stem of dog.jpg.webp."""
    names = [name.casefold() for name in os.listdir(folder) if is_image_name(name)]
    return Counter([*names, *(Path(name).stem for name in names)])
