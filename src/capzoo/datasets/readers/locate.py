"""Match the image names in a caption file to files, from folder listings and with no call to the disk per image."""

import filecmp
import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import base_name, clean_name, coco_id, is_image_name, split_within
from capzoo.datasets.readers.listing import Listing
from capzoo.errors import CapzooError, some

File = tuple[str, str]  # folder, name on disk


class Locator:
    """Finds images under one folder. With `beside_captions`, a path relative to the caption file comes first."""

    def __init__(self, listing: Listing, beside_captions: bool, strict: bool = True) -> None:
        self.listing = listing
        self.root = str(listing.root)
        self.beside_captions = beside_captions
        self.strict = strict  # whether a name that fits several files is an error
        self.found = 0
        self._contents: dict[str, dict[str, str]] = {}
        self._stated: dict[tuple[Path, str, str], list[str]] = {}
        self._copies: set[tuple[str, ...]] = set()

    def paths(self, entries: Iterable[CaptionedImage]) -> list[str]:
        """Where each image is or, if it is missing, where it should be: with most of the others."""
        entries = list(entries)
        files = [self._as_stated(entry) for entry in entries]
        taken = set(files)
        for index, entry in enumerate(entries):
            # A missing train/1.jpg stays missing, rather than becoming test/1.jpg.
            if files[index] is None and (file := self._anywhere(entry)) not in taken:
                files[index] = file
        homes = Counter((entry.source, file[0]) for entry, file in zip(entries, files, strict=True) if file)
        self.found = homes.total()
        home = {source: folder for (source, folder), _ in reversed(homes.most_common())}
        return [
            file[0] + os.sep + file[1] if file else self._expected(entry, home.get(entry.source))
            for entry, file in zip(entries, files, strict=True)
        ]

    def _expected(self, entry: CaptionedImage, home: str | None) -> str:
        stated = self._stated_folders(entry)
        if home is None or entry.folder or "/" in entry.name:
            home = next((folder for folder in stated if self._names_in(folder)), home or stated[0])
        return os.path.join(home, base_name(entry.name))

    def _stated_folders(self, entry: CaptionedImage) -> list[str]:
        inner = entry.name[: entry.name.rfind("/") + 1]
        key = entry.source, entry.folder, inner
        if key not in self._stated:
            bases = [str(entry.source.parent), self.root] if self.beside_captions else [self.root]
            self._stated[key] = [os.path.normpath(os.path.join(base, entry.folder, inner)) for base in bases]
        return self._stated[key]

    def _as_stated(self, entry: CaptionedImage) -> File | None:
        name = base_name(entry.name)
        for folder in self._stated_folders(entry):
            if on_disk := self._names_in(folder).get(name):
                return folder, on_disk
        return None

    def _names_in(self, folder: str) -> dict[str, str]:
        if folder not in self._contents:
            try:
                names = os.listdir(folder)
            except (OSError, ValueError):
                names = []
            self._contents[folder] = {clean_name(name): name for name in names if "." in name}
        return self._contents[folder]

    def _anywhere(self, entry: CaptionedImage) -> File | None:
        name = base_name(entry.name).lower()
        # cats/1.jpg must never become dogs/1.jpg, but a path from another machine may find its name here.
        inner = base_name(entry.name.rpartition("/")[0]).lower()
        folder = f"{inner}/" if "/" in entry.name and inner in self._folder_names else ""
        files = self._by_name.get(folder + name)
        if not files and (not is_image_name(name) or coco_id(name) is not None):
            files = self._by_stem.get(folder + (_stem(name) if is_image_name(name) else name))
        if not files:
            return None
        return files[0] if len(files) == 1 else self._choose(files, entry)

    def _choose(self, files: list[File], entry: CaptionedImage) -> File:
        name, split = base_name(entry.name), entry.split
        preferences: list[Callable[[File], bool]] = [
            lambda file: clean_name(file[1]) == name,
            lambda file: bool(entry.folder) and file[0].replace(os.sep, "/").endswith("/" + entry.folder),
            lambda file: split is not None and split_within(os.path.basename(file[0])) == split,
        ]
        for preferred in preferences:
            files = [file for file in files if preferred(file)] or files
            if len(files) == 1:
                return files[0]
        folders = tuple(folder for folder, _ in files)
        if self.strict and folders not in self._copies:
            # Kaggle's Flickr30k holds every image twice; one comparison speaks for all
            paths = [os.path.join(*file) for file in files]
            if not all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:]):
                raise CapzooError(
                    f"{entry.where()}: {entry.name} could be {some(paths, 3)}. "
                    "Name the image folder with --data.images, or put folders into the image names."
                )
            self._copies.add(folders)
        return files[0]

    @cached_property
    def _folder_names(self) -> set[str]:
        folders = self.listing.folders.items()
        return {_folder_name(folder) for folder, names in folders if any(map(is_image_name, names))}

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        return self._index(lambda name: name)

    @cached_property
    def _by_stem(self) -> dict[str, list[File]]:
        return self._index(_stem)

    def _index(self, key: Callable[[str], str]) -> dict[str, list[File]]:
        """The files under each key, and under their folder's name and the key."""
        index: dict[str, list[File]] = {}
        for folder, names in self.listing.folders.items():
            inner = _folder_name(folder)
            for name in filter(is_image_name, names):
                own, file = key(clean_name(name).lower()), (folder, name)
                index.setdefault(own, []).append(file)
                index.setdefault(f"{inner}/{own}", []).append(file)
        return index


def _stem(name: str) -> str:
    """The same for a COCO image's 2014 name, its 2017 name and its id."""
    number = coco_id(name)
    return name.rpartition(".")[0] if number is None else str(number)


def _folder_name(folder: str) -> str:
    return clean_name(os.path.basename(folder)).lower()
