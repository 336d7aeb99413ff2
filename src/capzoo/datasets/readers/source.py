"""A dataset's caption files, read and merged. Training and scoring both start here, so they see the same splits."""

import os
from collections import Counter
from pathlib import Path

from capzoo.datasets.corpus import ImageId
from capzoo.datasets.formats.entries import CaptionedImage, CaptionFile, Options
from capzoo.datasets.formats.names import base_name, dataset_of, hints_at_split, split_named
from capzoo.datasets.formats.read import BINARY, JSON, read_caption_file
from capzoo.datasets.readers.discover import OUTPUT_FOLDERS, read_folder
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.matching import Finder
from capzoo.datasets.readers.sidecars import find_sidecars
from capzoo.datasets.readers.split_lists import LISTS, find_split_lists, named_lists, read_split_lists
from capzoo.datasets.readers.splitting import Splitter
from capzoo.errors import CapzooError, some

FLICKR30K_IMAGES = 31_783


class Source:
    """`path` is a caption file or a folder to look for one in, and `root` the dataset's folder, if that is known."""

    def __init__(self, root: Path | None, path: Path, options: Options) -> None:
        self.listing = Listing(root if root and root.is_dir() else _dataset_folder(path))
        if path.is_dir():
            self.files = read_folder(self.listing if path == self.listing.root else Listing(path), options)
        else:
            self.files = [read_caption_file(path, options)]
        self.notes = [note for file in self.files for note in file.notes]
        self.entries = _merged(self.files, self.notes)

    def split(self, splits: Path | None, restval: bool, seed: int | None) -> Splitter:
        first, find = self.files[0], Finder(self.entries.values())
        splitter = Splitter(self.entries, _dataset_name(first, self.listing.root.absolute()), restval, seed, self.notes)
        skip = frozenset(file.path for file in self.files)
        if first.layout == "sidecars":  # train_1.txt is the caption of train_1.jpg
            skip |= {Path(text) for texts in find_sidecars(self.listing).values() for text in texts}
        lists = []
        if splits:
            lists = read_split_lists(splits, find, first.options.encoding)
        elif first.layout == "coco" or not any(entry.split for entry in self.entries.values()):
            lists = find_split_lists(self.listing, find, first.options.encoding, skip)
        elif first.layout != "karpathy" and (unused := [path.name for path, _ in named_lists(self.listing, skip)]):
            self.notes.append(f"The split comes from the captions, not from {some(unused)}; --data.splits chooses.")
        if lists:
            splitter.from_lists(lists)
        else:
            _mark_held_out(self.files)
            splitter.from_captions(first.layout)
        if splitter.made and not splits and (hints := self._split_hints(skip | {one.path for one in lists})):
            self.notes.append(
                f"No split was read from {some(hints)}. To use your own split, give the captions a column 'split' "
                "with the values train, val and test, or list the images in train.txt, val.txt and test.txt."
            )
        return splitter

    def _split_hints(self, used: frozenset[Path]) -> list[str]:
        """The columns and files that may hold a split, in a form that is not read."""
        first, suffixes = self.files[0], (*LISTS, *JSON, *BINARY, ".csv", ".tsv", ".yaml", ".yml", ".pkl")
        if first.layout == "coco" and len(self.files) > 1:  # all of COCO's other annotations are named after splits
            return []
        paths = [path for path in self.listing.files(suffixes) if path not in used and hints_at_split(path.name)]
        inside = [path.relative_to(self.listing.root) for path in paths]
        return [*first.split_hints, *(str(path) for path in inside if OUTPUT_FOLDERS.isdisjoint(path.parts))]

    def summary(self, splitter: Splitter | None = None) -> str:
        """One line on which files, columns and split were used."""
        first, *others = self.files
        details = [first.columns] if first.columns and first.layout != "mapping" else []
        details += [f"passed over {some(first.other_columns)}"] if first.other_columns else []
        names = some([first.path, *(os.path.relpath(other.path, first.path.parent) for other in others)])
        read = f"Read {names} ({'; '.join(details)})" if details else f"Read {names}"
        return f"{read}, with {splitter.source}." if splitter else f"{read}."


def _dataset_folder(path: Path) -> Path:
    """COCO and Flickr8k keep their text in a folder of its own, next to the images."""
    folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
    return folder.parent if folder.name.lower() in ("annotations", "flickr8k_text") else folder


def _mark_held_out(files: list[CaptionFile]) -> None:
    """A lone test.csv or val.jsonl is that split, and not a dataset to be divided."""
    split, entries = split_named(files[0].path.stem), files[0].entries.values()
    if len(files) == 1 and split in ("val", "test") and not any(entry.split for entry in entries):
        for entry in entries:
            entry.split = split


def _merged(files: list[CaptionFile], notes: list[str]) -> dict[ImageId, CaptionedImage]:
    """The images of several files. Folders may each have a 1.jpg of their own; otherwise a name is in one split."""
    if len(files) == 1:
        return files[0].entries
    merged: dict[ImageId, CaptionedImage] = {}
    entries = []
    for entry in (entry for file in files for entry in file.entries.values()):
        other = merged.setdefault(entry.id, entry)
        together = other.source.parent == entry.source.parent
        if other is entry or other.name != entry.name or (not together and other.captions != entry.captions):
            entries.append(entry)
        elif other.split != entry.split:
            raise CapzooError(
                f"{entry.where()}: {entry.name} is in two splits, {entry.split} and {other.split} ({other.where()}). "
                "Keep each image in one."
            )
        elif together:  # the next shard goes on with the same image
            other.captions += entry.captions
        else:
            entries.append(entry)
    if len(entries) == len(merged):
        return merged
    notes.append("The splits reuse image names or ids, so images are known by split and name, as in train/1.jpg.")
    counts = Counter((entry.split, entry.name) for entry in entries)
    for entry in entries:
        folder = f"{entry.source.parent.name}/" if counts[entry.split, entry.name] > 1 else ""
        entry.id = f"{entry.split}/{folder}{entry.name}"
    if len(merged := {entry.id: entry for entry in entries}) < len(entries):
        raise CapzooError(f"{some([file.path for file in files], 3)} name the same images. Keep one for each split.")
    return merged


def _dataset_name(file: CaptionFile, root: Path) -> str:
    if file.dataset:
        return file.dataset
    kinds = {dataset_of(base_name(entry.name)) for _, entry in zip(range(100), file.entries.values(), strict=False)}
    if kinds in ({"coco"}, {"flickr8k"}):
        return str(kinds.pop())
    # Many own datasets number their images as Flickr30k does, so its names alone are no proof.
    named = (
        file.path.name.lower().startswith("results_20130124") or "flickr30k" in f"{root.name}/{file.path.name}".lower()
    )
    if kinds == {"flickr30k"} and (named or len(file.entries) == FLICKR30K_IMAGES):
        return "flickr30k"
    return "flickr8k" if file.path.name.lower().startswith("flickr8k.token") else root.name
