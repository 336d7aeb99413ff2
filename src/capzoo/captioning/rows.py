"""What a saved caption was made from, and so whether to make it again. This holds for every kind of output."""

import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from capzoo.captioning.remote import is_url
from capzoo.captioning.sources import Photo, fetch
from capzoo.files import utf8, writing

log = logging.getLogger(__name__)

Row = dict[str, Any]
UNKNOWN = "unknown"  # the model of a caption that was saved with no record, and so may be a person's


class Place(Protocol):
    def get(self, photo: str) -> Row | None: ...

    def put(self, photo: str, changes: Row) -> None:
        """Add a row, or change some values of one. A value that the place has no use for is dropped."""

    def attic(self, photo: str) -> Path:
        """The file that keeps a replaced caption of an unknown model."""


class Fingerprint(NamedTuple):
    """Short hashes of the photo's content, of its stamp, and of the caption as the model wrote it."""

    content: str = ""
    stamp: str = ""
    caption: str = ""

    def __str__(self) -> str:
        return "-".join(self)

    @classmethod
    def of(cls, photo: Photo, caption: str) -> "Fingerprint":
        return cls(photo.digest[:16], _hash(photo.stamp), caption)

    @classmethod
    def of_row(cls, row: Row) -> "Fingerprint":
        return cls(*str(row.get("fingerprint") or "").split("-")[:3])


def needs_caption(place: Place, photo: Photo, overwrite: bool) -> bool:
    """Whether the place wants a new caption for the photo. If not, its row is brought up to date."""
    row = place.get(photo.name)
    if row is None or photo.error:
        return True
    if row.get("gone"):
        place.put(photo.name, {"gone": 0})
    made, caption = Fingerprint.of_row(row), row.get("caption")
    if row.get("model") == UNKNOWN:
        return overwrite
    edited = caption is not None and _hash(caption) != made.caption
    if not edited and (overwrite or not made.content or (caption is None and not row.get("error"))):
        return True
    if not made.content or (photo.stamp and _hash(photo.stamp) == made.stamp):
        return False
    photo = fetch(photo)  # a copy or a restored backup has a new stamp, and is still the same photo
    now = Fingerprint.of(photo, made.caption)
    if photo.error or (now.content != made.content and not edited):
        return True
    if now.content != made.content:
        log.warning(f"{photo.name} has changed since its caption was edited. The caption is kept, so check it.")
    if now != made:
        place.put(photo.name, {"fingerprint": str(now)})
    return False


def save(place: Place, photo: Photo, record: Row) -> None:
    row = place.get(photo.name) or {}
    if row.get("model") == UNKNOWN and row["caption"] != record["caption"]:
        put_away(place.attic(photo.name), json.dumps({"image": photo.name, "caption": row["caption"]}).encode())
    cleared = dict.fromkeys(("match", "n_best", "attention", "error"))
    place.put(photo.name, cleared | record | {"fingerprint": str(Fingerprint.of(photo, _hash(record["caption"])))})


def save_error(place: Place, photo: Photo) -> bool:
    """Record why a photo got no caption, and say whether that is news. A passing fault leaves a caption's row alone."""
    row = place.get(photo.name) or {}
    if photo.digest:
        fingerprint = Fingerprint.of(photo, Fingerprint.of_row(row).caption)
        place.put(photo.name, {"error": photo.error, "fingerprint": str(fingerprint)})
    elif row.get("caption") is None:
        place.put(photo.name, {"error": photo.error, "fingerprint": None, "gone": 0})
        return row.get("error") != photo.error
    return True


def put_away(attic: Path, content: bytes) -> None:
    if not attic.exists():
        log.warning(f"What is replaced might hold someone's corrections, so it is kept in {attic}.")
    with writing(attic), attic.open("ab") as file:
        file.write(content + b"\n")


def full_name(photo: str) -> str:
    """One name for a photo, whatever the current folder."""
    return photo if is_url(photo) else os.path.abspath(photo)


def _hash(value: object) -> str:
    return hashlib.sha256(utf8(str(value).strip())).hexdigest()[:10]
