"""A dataset's caption files, read and merged. Training and scoring both start here, so they see the same splits."""

import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from capzoo.datasets.formats import names
from capzoo.datasets.formats.entries import CaptionedImage, CaptionFile, Options, two_splits
from capzoo.datasets.formats.read import read_caption_file
from capzoo.datasets.readers.discover import read_folder
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.locate import Locator
from capzoo.datasets.readers.matching import Finder
from capzoo.datasets.readers.sidecars import find_sidecars
from capzoo.datasets.readers.split_lists import find_split_lists, read_split_lists
from capzoo.datasets.readers.splitting import Splitter
from capzoo.datasets.shards import photo_bytes, photo_size
from capzoo.errors import CapzooError, some

FLICKR30K_IMAGES = 31_783
RANDOM_SPLIT = Path("random")  # as --data.splits: read no file as a split, and ask about none
CHANCE_REPEATS = 4  # so many photos of a tiny dataset may have one caption without its being a mistake


class Source:
    """`root` and `captions` are each a caption file or a folder to look for them in. One is enough."""

    def __init__(self, root: Path | None, captions: Path | None, images: Path | None, options: Options) -> None:
        if (path := captions or root) is None:
            raise CapzooError("No captions were named. Give --data.root, or --data.captions with --data.images.")
        self.listing = Listing(root if root and root.is_dir() else _dataset_folder(path))
        self.photos, self.sidecars = Listing(images) if images else self.listing, list[Path]()
        if path.is_dir():
            folder = self.listing if path == self.listing.root else Listing(path)
            photos = folder if folder is not self.photos and folder.photo_folders else self.photos
            self.sidecars = find_sidecars(folder, photos)
            self.files = read_folder(folder, photos, self.sidecars, options, together=captions is not None)
        else:
            self.files = [read_caption_file(path, options)]
        noted = [file.notes for file in self.files if file.notes]  # a thousand shards would each say the same
        self.notes = [note for own in noted[:3] for note in own]
        self.notes += [f"{len(noted) - 3:,} more files have such notices."] * (len(noted) > 3)
        self.entries = _merged(self.files, self.notes)
        # Karpathy's file settles the split, whatever lies beside it.
        self.settled = self.files[0].layout == "karpathy" and any(entry.split for entry in self.entries.values())
        if not options.results:
            self._check_captions(path, insist=bool(options.caption_column))
        if not options.results and not options.image_column:
            self._check_spelling()

    def _check_spelling(self) -> None:
        """A.JPG and a.jpg are two images only where two such photos exist."""
        spellings: dict[str, CaptionedImage] = {}
        locator = Locator(self.photos, beside_captions=self.photos is self.listing, strict=False)
        for entry in self.entries.values():
            other = spellings.setdefault(str(entry.id).lower(), entry)
            if other is not entry and (len(set(locator.paths([other, entry]))) < 2 or locator.found < 2):
                raise CapzooError(
                    f"{entry.where()}: {other.id} and {entry.id} differ only in case. Spell each image in one way. "
                    f"If they are two, say so with --data.image_column {self.files[0].image_column}."
                )

    def _check_captions(self, path: Path, insist: bool) -> None:
        """Stop where most photos have no caption or the same one, unless the user has named the column."""
        first, entries = self.files[0], self.entries.values()
        where = f"{path} ({first.columns})" if first.columns else path
        remedy = f"Name another column, or insist on this one, with --data.caption_column {first.caption_column}."
        if bare := [entry for entry in entries if not entry.captions]:
            said = f"{len(bare):,} of the {len(entries):,} images have no caption ({some([e.name for e in bare], 3)})"
            splits = [entry.split or names.split_of_folders(entry.name) for entry in entries]
            labelled = {split for entry, split in zip(entries, splits, strict=True) if entry.captions}
            counted = sum(split in labelled for split in splits)  # a test split may have none by design
            if (len(entries) - len(bare)) * 2 < counted and not insist:
                raise CapzooError(" ".join([f"{where}: {said}.", *self.notes[:2], remedy]))
            self.notes.append(f"{said}, and are left out.")
        captions = [entry.captions[0] for entry in entries if len(set(entry.captions)) == 1]
        for caption, count in Counter(captions).most_common(1):
            said = f"{count:,} of the {len(entries):,} images have the same caption, {caption[:60]!r}"
            if count > CHANCE_REPEATS and count * 2 > len(entries) - len(bare) and not insist:
                raise CapzooError(f"{where}: {said}. {remedy}")
            if count > 2 and count * 5 > len(entries):
                self.notes.append(f"{said}. If it is a placeholder, clear it, and they are left out.")

    def locate(self, strict: bool) -> int:
        """Give each captioned image its path, and say how many photos were found."""
        entries = [entry for entry in self.entries.values() if entry.captions]
        locator = Locator(self.photos, beside_captions=self.photos is self.listing, strict=strict)
        for entry, path in zip(entries, locator.paths(entries), strict=True):
            entry.path = path
        return locator.found

    def split(self, splits: Path | None, restval: bool, seed: int | None, may_draw: bool = False) -> Splitter:
        first, find = self.files[0], Finder(self.entries.values())
        splitter = Splitter(self.entries, _dataset_name(first, self.listing.root.absolute()), restval, seed, self.notes)
        stated = {entry.split for entry in self.entries.values()} - {None}
        lists, unread = [], list[Path]()
        if splits and splits != RANDOM_SPLIT:
            lists = read_split_lists(splits, find, first.options.encoding)
        elif not splits and not self.settled:
            skip = frozenset([*self.sidecars, *(file.path for file in self.files)])
            tables = first.layout != "coco" or not stated  # all of COCO's other annotations are named after splits
            lists, unread = find_split_lists(self.listing, find, first.options.encoding, skip, tables)
            if lists and stated and first.layout != "coco":
                unread, lists = [*unread, *dict.fromkeys(one.path for one in lists)], []
                self.notes.append(f"The split comes from the captions, not from {some(unread)}; --data.splits chooses.")
        if lists:
            splitter.from_lists(lists)
        else:
            if len(self.files) == 1 and not stated and (own := names.split_named(first.path.stem)) in ("val", "test"):
                for entry in self.entries.values():  # a lone test.csv is that split, and not a dataset to be divided
                    entry.split = own
            splitter.from_captions(first.layout, None if splits else self.photos.root)
        doubts = list(dict.fromkeys(hint for file in self.files for hint in file.split_hints))
        doubts += [os.path.relpath(path, self.listing.root) for path in (*map(str, unread), *splitter.unread)]
        if splitter.made and doubts and not splits and not may_draw:
            raise CapzooError(
                f"{self.listing.root}: {some(doubts)} may hold a split, but not in a form that is read. Name a table "
                "of the columns image and split (train, val or test) with --data.splits, or give --data.splits random."
            )
        return splitter

    def summary(self, splitter: Splitter | None = None) -> str:
        """One line on which files, columns and split were used."""
        first, *others = self.files
        details = [first.columns] if first.columns else []
        details += [f"passed over {some(first.other_columns)}"] if first.other_columns else []
        files = some([first.path, *(os.path.relpath(other.path, first.path.parent) for other in others)])
        read = f"Read {files} ({'; '.join(details)})" if details else f"Read {files}"
        return f"{read}, with {splitter.source}." if splitter and splitter.source else f"{read}."


def _dataset_folder(path: Path) -> Path:
    """COCO and Flickr8k keep their text in a folder of its own, next to the images."""
    folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
    return folder.parent if folder.name.lower() in ("annotations", "flickr8k_text") else folder


def _merged(files: list[CaptionFile], notes: list[str]) -> dict[names.ImageId, CaptionedImage]:
    """The images of several files. Folders and shards may each have a 1.jpg of their own."""
    if len(files) == 1:
        return files[0].entries
    merged: dict[names.ImageId, CaptionedImage] = {}
    entries = []
    for entry in (entry for file in files for entry in file.entries.values()):
        other = merged.setdefault(entry.id, entry)
        if other is entry or not _same_photo(entry, other):
            entries.append(entry)
        elif other.split != entry.split:
            raise two_splits(entry.where(), entry.name, entry.split, f"{other.split} ({other.where()})")
        else:  # the next shard goes on with the same image
            other.captions += entry.captions
    if len(entries) == len(merged):
        return merged
    notes.append("The files reuse image names or ids, so images are known by split or folder too, as in train/1.jpg.")
    counts, top = Counter((entry.split, entry.name) for entry in entries), os.path.commonpath([f.path for f in files])
    homes = {f.path: (f.path.with_suffix("") if f.layout == "shard" else f.path.parent).relative_to(top) for f in files}
    for entry in entries:
        home = homes[entry.source]
        folders = [entry.split, home.name * (counts[entry.split, entry.name] > 1)] if entry.split else home.parts
        entry.id = "/".join([*filter(None, folders), entry.name])
    if len(merged := {entry.id: entry for entry in entries}) < len(entries):
        raise CapzooError(f"{some([file.path for file in files], 3)} name the same images. Keep one for each split.")
    return merged


def _same_photo(entry: CaptionedImage, other: CaptionedImage) -> bool:
    if entry.path and other.path:
        return photo_size(entry.path) == photo_size(other.path) and photo_bytes(entry.path) == photo_bytes(other.path)
    repeated = entry.split != other.split and entry.captions == other.captions
    return entry.name == other.name and (entry.source.parent == other.source.parent or repeated)


def _dataset_name(file: CaptionFile, root: Path) -> str:
    kinds = {names.dataset_of(names.base_name(entry.name)) for entry in islice(file.entries.values(), 100)}
    # Many own datasets number their images as Flickr30k does, so its names alone are no proof.
    named = re.search(r"flickr30k|results_20130124", f"{root.name}/{file.path.name}".lower())
    certain = kinds != {"flickr30k"} or named or len(file.entries) == FLICKR30K_IMAGES
    return file.dataset or (kinds.pop() if len(kinds) == 1 and certain else None) or root.name
