"""Settle each image's split: take what is given, make what is missing, and say which is which."""

import hashlib
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from capzoo.datasets.corpus import SPLITS, ImageId
from capzoo.datasets.formats.entries import CaptionedImage
from capzoo.datasets.formats.names import split_of_folders, split_within
from capzoo.datasets.readers.matching import Finder
from capzoo.datasets.readers.split_lists import SplitList, assign
from capzoo.datasets.shards import photo_bytes, photo_size
from capzoo.errors import CapzooError, some

KARPATHY_SIZES = {
    "flickr8k": (6_000, 1_000, 1_000),
    "flickr30k": (29_000, 1_014, 1_000),
    "coco": (113_287, 5_000, 5_000),
}
COCO_TRAIN_WITHOUT_RESTVAL = 82_783
COCO_HELD_OUT = 5_000
_PARTS = (*SPLITS, "restval")


@dataclass
class Splitter:
    entries: dict[ImageId, CaptionedImage]
    dataset: str
    restval: bool
    seed: int | None  # None draws no split: what the files do not hold out is all for training
    notes: list[str]
    made: bool = False
    source: str = "the split that the captions give"
    unread: list[str] = field(default_factory=list)  # folders that look like a split, and were not read as one
    members: dict[str, list[CaptionedImage]] = field(default_factory=lambda: {name: [] for name in _PARTS})

    def from_lists(self, lists: list[SplitList]) -> None:
        listed = assign(lists, Finder(self.entries.values()), self.notes)
        # A test list none of whose images has a caption is no split to score on.
        captioned = {split for id, split in listed.items() if self.entries[id].captions}
        given = {one.split for one in lists if one.split != "test" or not one.names or "test" in captioned}
        self.source = f"the split in {some(sorted({one.path.name for one in lists}))}"
        placed = [(self.entries[id], split) for id, split in listed.items()]
        rest = [entry for id, entry in self.entries.items() if id not in listed and entry.captions]
        if "train" not in given:  # Karpathy calls the part of COCO's val2014 that he trains on restval
            placed += [(entry, "restval" if "COCO_val2014" in entry.name else "train") for entry in rest]
            if self.dataset == "coco" and not self.restval and not any("2014" in entry.name for entry in rest):
                raise CapzooError("--data.restval false needs dataset_coco.json or the 2014 annotations. Add either.")
        elif rest:
            self.notes.append(f"{len(rest):,} captioned images are in no split, and are left out.")
        self._complete(self._take(placed, given))

    def from_captions(self, layout: str, root: Path | None) -> None:
        """`root` is the photos' folder, if the folders inside it may give the split."""
        entries = [entry for entry in self.entries.values() if entry.captions]
        splits = [entry.split for entry in entries]
        if not any(splits):  # Hugging Face's other layout: one file, whose images are in train/ and test/
            splits, self.source = _splits_of_folders(entries, root), "the split that the folders' names give"
            if not all(splits):
                held_out = (entry for entry, own in zip(entries, splits, strict=True) if own not in (None, "train"))
                self.unread = sorted({os.path.dirname(entry.path) for entry in held_out})
                splits, layout, self.source = ["train"] * len(entries), "unsplit", ""
        if lacking := [entry for entry, split in zip(entries, splits, strict=True) if not split]:
            names = some([entry.name for entry in lacking])
            raise CapzooError(f"{lacking[0].where()}: no split for {names}. Give each image train, val or test.")
        given = self._take(zip(entries, map(str, splits), strict=True), set(map(str, splits)))
        if layout == "coco" and given == {"train", "val"} and self.seed is not None:
            # COCO's test captions are secret. Do as Karpathy did: val and test from val, and the remainder is restval.
            val = self.members["val"]
            sizes = {"val": min((len(val) + 1) // 2, COCO_HELD_OUT), "test": min(len(val) // 2, COCO_HELD_OUT)}
            self.members["restval"] = self._draw(val, sizes, "test split, so its validation images are divided")
        else:
            self._complete(set(SPLITS) if layout == "karpathy" else given)

    def _take(self, placed: Iterable[tuple[CaptionedImage, str]], given: set[str]) -> set[str]:
        """Put each image into its split, and return the splits that were given."""
        meant = {"eval": "val" if "test" in given and "val" not in given else "test"}
        others: Counter[str] = Counter()
        for entry, split in placed:
            if (split := meant.get(split, split)) not in self.members:
                others[split] += 1
            elif entry.captions:
                self.members[split].append(entry)
        if others:
            names = some(list(others))
            self.notes.append(f"Left out {others.total():,} images whose split is not train, val or test ({names}).")
        return {meant.get(split, split) for split in given}

    def result(self) -> dict[str, list[CaptionedImage]]:
        splits = {name: self.members[name] for name in SPLITS}
        if self.restval:
            splits["train"] = splits["train"] + self.members["restval"]
        sizes = tuple(len(splits[name]) for name in SPLITS)
        standard = KARPATHY_SIZES.get(self.dataset, sizes)
        if self.dataset == "coco" and not self.restval:
            standard = (COCO_TRAIN_WITHOUT_RESTVAL, *standard[1:])
        if sizes != standard and any(sizes[1:]):  # data that is only trained on is compared with nothing
            own, usual = (" / ".join(f"{size:,}" for size in three) for three in (sizes, standard))
            self.notes.append(f"The splits have {own} images, not the standard {usual} of {self.dataset}.")
        return splits

    def _complete(self, given: set[str]) -> None:
        """Training needs a validation split. A test split is made only where nothing at all was held out."""
        train = self.members["train"]
        if "val" in given or len(train) < 2 or self.seed is None:
            return
        wanted = ["val"] if "test" in given or len(train) == 2 else ["val", "test"]
        size = min(max(len(train) // 8, 1), 1_000 if len(train) < 50_000 else COCO_HELD_OUT)
        lacking = f"{'validation ' * ('test' in given)}split, so images are held out"
        self.members["train"] = self._draw(train, dict.fromkeys(wanted, size), lacking)

    def _draw(self, pool: list[CaptionedImage], sizes: dict[str, int], lacking: str) -> list[CaptionedImage]:
        """Fill splits from a pool, and return the rest. Hashes ignore row order and the version of Python."""
        ranked = sorted(pool, key=lambda entry: hashlib.sha256(f"{self.seed}:{str(entry.id)!a}".encode()).digest())
        copies, drawn = _copies(pool), dict[ImageId, str]()
        for name, size in sizes.items():
            start = len(drawn)
            # A photo's copies overfill a split only where nothing else fits, and never take all that is left.
            for room, entry in product((start + size, len(pool) - 1), ranked):
                if len(drawn) < start + size and entry.id not in drawn:
                    group = copies.get(entry.id, {entry.id})
                    drawn |= dict.fromkeys(group, name) if len(drawn) + len(group) <= room else {}
            if size and len(drawn) == start:
                drawn |= dict.fromkeys([entry.id for entry in ranked if entry.id not in drawn][:size], name)
                self.notes.append(f"Nearly all the photos are copies of one another, so {name} repeats one of train.")
            self.members[name] = [entry for entry in pool if drawn.get(entry.id) == name]
        self.made, self.source = True, f"{self.source}, completed at random" if self.source else "a random split"
        chosen = " and ".join(f"{len(self.members[name]):,} for {name}" for name in sizes)
        self.notes.append(
            f"The data has no {lacking} at random: {chosen}. The same seed ({self.seed}) always gives the same split. "
            "It is not Karpathy's standard split, so scores do not compare with published ones."
        )
        return [entry for entry in pool if entry.id not in drawn]


def _copies(images: list[CaptionedImage]) -> dict[ImageId, set[ImageId]]:
    """Copies have the same bytes, or the same captions and a path that differs only in its suffix."""
    same = _alike([images], lambda image: photo_size(image.path))
    same = _alike(same, lambda image: _digest(image.path, 4096))  # so few photos are read, and fewer in full
    same = _alike(same, lambda image: _digest(image.path))
    groups: dict[ImageId, set[ImageId]] = {}
    for copies in same + _alike([images], lambda image: hash((os.path.splitext(image.path)[0], *image.captions))):
        joined = {id for image in copies for id in groups.get(image.id, [image.id])}
        groups |= dict.fromkeys(joined, joined)
    return groups


def _alike(groups: list[list[CaptionedImage]], key: Callable[[CaptionedImage], Hashable]) -> list[list[CaptionedImage]]:
    """The groups divided further by a key, without the images that are then alone."""
    divided: dict[Hashable, list[CaptionedImage]] = {}
    for number, group in enumerate(groups):
        for image in group:
            divided.setdefault((number, key(image)), []).append(image)
    return [group for group in divided.values() if len(group) > 1]


def _digest(path: str, most: int | None = None) -> Hashable:
    """A photo that is missing or empty is like no other."""
    with suppress(OSError):
        if photo_size(path) != 0:
            return hashlib.sha256(photo_bytes(path, most)).digest()
    return object()


def _splits_of_folders(entries: list[CaptionedImage], root: Path | None) -> list[str | None]:
    """By the images' names, or else by where their photos are, if that is in more than one split's folder."""
    named = [split_of_folders(entry.name) if root else None for entry in entries]
    if all(named) or root is None:
        return named
    paths = [entry.path.removeprefix(f"{root}{os.sep}").replace(os.sep, "/") for entry in entries]
    if all(found := list(map(split_of_folders, paths))) and len(set(found)) > 1:
        return found
    from_root = (posixpath.relpath(path, root.as_posix()) if os.path.isabs(path) else path for path in paths)
    folders = [path.rpartition("/")[0] for path in from_root]
    shared = len(posixpath.commonpath([*set(folders)]))  # the folders above all the photos tell none apart
    outermost = {own: next(filter(None, map(split_within, own[shared:].split("/"))), None) for own in set(folders)}
    return [outermost[folder] for folder in folders]
