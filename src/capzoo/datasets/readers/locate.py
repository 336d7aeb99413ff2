"""Match the image names in caption files to photos, from folder listings and with no call to the disk per image."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import OTHER_PICTURES, base_name, split_within
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.matching import Match, Name, closest
from capzoo.errors import CapzooError, some

_ABSOLUTE = re.compile(r"/|~|[A-Za-z]:/")
_ANY_PHOTOS = re.compile(r"(im(age|g)|photo|pic(ture)?|file|upload|data(set)?|media)s?|\.\.")  # say no more than that


class Locator:
    """Finds images under one folder. With `beside_captions`, a path relative to the caption file comes first."""

    def __init__(self, listing: Listing, beside_captions: bool, strict: bool = True) -> None:
        self.listing, self.beside_captions = listing, beside_captions
        self.strict = strict  # whether a name that fits several files is an error
        self.found = 0
        self._stated, self._names_in = cache(self._stated_folders), cache(_file_names)
        self._copies: set[tuple[str, ...]] = set()

    def paths(self, entries: Iterable[CaptionedImage]) -> list[str]:
        """Where each image is or, if it is missing, where it should be."""
        entries = list(entries)
        paths = [entry.path or self._as_stated(entry) for entry in entries]
        # Where most of a file's photos are in their place, the others are missing, unless a folder was named to search.
        lead: Counter[tuple[Path, bool]] = Counter()
        for entry, path in zip(entries, paths, strict=True):
            lead[_group(entry)] += 1 if path and self.beside_captions else -1
        moved = {i: entry for i, entry in enumerate(entries) if not paths[i] and lead[_group(entry)] <= 0}
        anchored = {_group(entry) for entry, path in zip(entries, paths, strict=True) if path and "/" in entry.name}
        taken = set(paths)
        for index, path in self._moved(moved, anchored).items():
            paths[index] = None if path in taken else path
        self.found = sum(map(bool, paths))
        return [path or self._expected(entry) for entry, path in zip(entries, paths, strict=True)]

    def _stated_folders(self, source: Path, inner: str) -> list[str]:
        bases = [source.parent, self.listing.root] if self.beside_captions else [self.listing.root]
        if not inner and len(self.listing.photo_folders) == 1:  # which saves indexing a million photos
            bases += self.listing.photo_folders
        return [os.path.normpath(os.path.join(base, inner)) for base in bases]

    def _as_stated(self, entry: CaptionedImage) -> str | None:
        name = base_name(entry.name)
        folders = self._stated(entry.source, entry.name.removesuffix(name))
        for folder in folders:
            if name in self._names_in(folder):
                return folder + os.sep + name
        if not any(map(self._names_in, folders)):
            return None
        near = [m for m in self.listing.photos.matches(entry.name) if os.path.dirname(m.image.path) in folders]
        first = [match for match in near if os.path.dirname(match.image.path) == folders[0]]
        return self._choose(closest(first or near), entry) if near else None

    def _moved(self, entries: dict[int, CaptionedImage], anchored: set[tuple[Path, bool]]) -> dict[int, str]:
        """A dataset moves as a whole, so all the names of a file lose the same number of outer folders."""
        fitting, lost = {}, dict.fromkeys(anchored, 0)
        for index, entry in entries.items():
            folders, group = Name.of(entry.name).folders, _group(entry)
            free = _ABSOLUTE.match(entry.name) or not self.beside_captions or not self.strict
            matches = self.listing.photos.matches(entry.name)
            matches = [m for m in matches if free or not m.conflict or _ANY_PHOTOS.fullmatch(folders[m.shared])]
            if best := closest(matches):
                own = len(folders) - best[0].shared
                fitting[index] = best, group, own
                if folders:
                    lost[group] = min(own, lost.get(group, own))
        return {
            i: self._choose(best, entries[i]) for i, (best, group, own) in fitting.items() if own <= lost.get(group, 0)
        }

    def _choose(self, matches: list[Match], entry: CaptionedImage) -> str:
        paths = [match.image.path for match in matches]
        if len(paths) > 1 and entry.split:
            paths = [path for path in paths if split_within(Path(path).parent.name) == entry.split] or paths
        if len(paths) > 1 and self.strict and (folders := tuple(map(os.path.dirname, paths))) not in self._copies:
            # Kaggle's Flickr30k holds every image twice, so one comparison speaks for all of two folders.
            if not all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:]):
                raise CapzooError(
                    f"{entry.where()}: {entry.name} could be {some(paths, 3)}. "
                    "Name the image folder with --data.images, or put folders and suffixes into the image names."
                )
            self._copies.add(folders)
        return paths[0]

    def _expected(self, entry: CaptionedImage) -> str:
        name = base_name(entry.name)
        stated = self._stated(entry.source, entry.name.removesuffix(name))
        return os.path.join(next((one for one in stated if Path(one) in self.listing.photo_folders), stated[0]), name)


def _group(entry: CaptionedImage) -> tuple[Path, bool]:
    """A file's relative names have one fate, and its absolute ones another."""
    return entry.source, bool(_ABSOLUTE.match(entry.name))


def _file_names(folder: str) -> set[str]:
    """Without the pictures that are not read, so that a raw file's name finds the JPEG beside it."""
    try:
        return {name for name in os.listdir(folder) if "." in name and not name.lower().endswith(OTHER_PICTURES)}
    except (OSError, ValueError):
        return set()
