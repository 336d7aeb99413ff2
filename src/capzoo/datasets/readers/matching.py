"""Look an image up by name, as a caption file, a split list or a results file may write it."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import ImageId, base_name, clean_name, coco_id, is_image_name, is_picture_name

_SITE = re.compile(r"^\s*\w{2,5}://.*/")  # of a URL, only the file's name is kept


class Name(NamedTuple):
    folders: tuple[str, ...]  # innermost first
    stem: str
    suffix: str  # empty where any will do

    @classmethod
    def of(cls, text: str) -> "Name":
        """Case, slashes and the form of accents make no difference. A COCO image has one stem under all its names."""
        *folders, last = clean_name(_SITE.sub("", text)).lower().replace("\r", "\n").split("/")
        if (number := coco_id(last)) is not None:
            return cls((), str(number), "coco")
        stem, _, suffix = last.rpartition(".") if is_picture_name(last) else (last, "", "")
        inward = (folder.removesuffix("_images") for folder in reversed(folders) if folder)  # TextCaps omits that
        return cls(tuple(inward), stem, suffix if is_image_name(last) else "")


class Match(NamedTuple):
    image: CaptionedImage
    shared: int  # how many of the innermost folders agree
    conflict: bool  # whether the next ones differ, as in cats/1.jpg and dogs/1.jpg
    closeness: tuple[int, ...]


class Finder:
    """Finds by id or by name, with or without folders and suffix, where only one image fits."""

    def __init__(self, entries: Iterable[CaptionedImage]) -> None:
        self.entries = {str(entry.id): entry for entry in entries}

    def __call__(self, name: ImageId) -> CaptionedImage | None:
        found = self.candidates(name)
        return found[0] if len(found) == 1 else None

    def candidates(self, name: ImageId) -> list[CaptionedImage]:
        text = str(name)
        if entry := self.entries.get(text):
            return [entry]
        found = [match.image for match in closest([match for match in self.matches(text) if not match.conflict])]
        by_id = self.entries.get(str(coco_id(text)))
        return [entry for entry in found if entry.name == text] or found or ([by_id] if by_id else [])

    def matches(self, text: str) -> list[Match]:
        """The images with that file name, in whatever folder."""
        name, found = Name.of(text), []
        for entry in self._by_stem.get(name.stem, ()):
            own = Name.of(_longest_name(entry))
            if not name.suffix or own.suffix in ("", "coco", name.suffix):
                same = [a == b for a, b in zip(name.folders, own.folders, strict=False)]
                shared = [*same, False].index(False)
                exact = base_name(clean_name(entry.name)) == base_name(text)
                found.append(Match(entry, shared, not all(same), (shared, shared == len(own.folders), exact)))
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[CaptionedImage]]:
        index: dict[str, list[CaptionedImage]] = {}
        for entry in self.entries.values():
            index.setdefault(Name.of(entry.name).stem, []).append(entry)
        return index


def closest(matches: list[Match]) -> list[Match]:
    best = max((match.closeness for match in matches), default=None)
    return [match for match in matches if match.closeness == best]


def _longest_name(entry: CaptionedImage) -> str:
    """An id such as train/1.jpg says more than the name 1.jpg."""
    return entry.id if isinstance(entry.id, str) and entry.id.endswith(entry.name) else entry.name
