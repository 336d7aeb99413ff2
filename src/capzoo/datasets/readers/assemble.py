"""From paths to a corpus: captions, then splits, then images."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capzoo.datasets.corpus import Corpus, Example, ImageId
from capzoo.datasets.readers.discover import read_folder
from capzoo.datasets.readers.entries import CaptionFile, Entry
from capzoo.datasets.readers.formats import read_caption_file
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.locate import Locator
from capzoo.datasets.readers.names import base_name, dataset_of, id_order, split_named
from capzoo.datasets.readers.regions import region_key
from capzoo.datasets.readers.split_lists import Finder, find_split_lists, read_split_lists
from capzoo.datasets.readers.splitting import Splitter
from capzoo.errors import CapzooError, some

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
FLICKR30K_IMAGES = 31_783


@contextmanager
def _collector_paused() -> Iterator[None]:
    """COCO makes millions of objects and no cycles, and the garbage collector would walk them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def read_corpus(
    root: Path | None,
    *,
    captions: Path | None = None,
    images: Path | None = None,
    splits: Path | None = None,
    restval: bool = True,
    split_seed: int | None = 0,
    need_images: bool = True,
) -> Corpus:
    """Read a dataset as it was downloaded. Each split is sorted by id, whatever the format.

    `root` is the dataset's folder or its caption file, and `captions`, `images` and `splits` override what is
    recognised there. No image is opened. Without `need_images`, the image folders may be absent.
    """
    root, captions = _existing(root, "--data.root"), _existing(captions, "--data.captions")
    splits = _existing(splits, "--data.splits")
    images = _existing(images, "--data.images") if need_images or (images and images.is_dir()) else None
    source = captions or root
    if source is None:
        raise CapzooError("No captions were named. Give --data.root, or --data.captions with --data.images.")
    if images and not images.is_dir():
        raise CapzooError(f"--data.images {images}: not a folder. Name the folder that holds the images.")
    listing = Listing(root if root and root.is_dir() else _dataset_folder(source))
    files = _read_files(source, listing)
    notes = [note for file in files for note in file.notes]
    entries = _merged(files, notes)

    splitter = Splitter(entries, _dataset_name(files[0], listing.root), restval, split_seed, notes)
    layout = files[0].layout
    if splits:
        lists = read_split_lists(splits, Finder(entries))
    elif layout == "coco" or not any(entry.split for entry in entries.values()):
        lists = find_split_lists(listing, Finder(entries), skip=frozenset(file.path for file in files))
    else:
        lists = []
    if lists:
        splitter.from_lists(lists)
    else:
        _mark_held_out(files)
        splitter.from_captions(layout)
    members = {name: sorted(part, key=lambda entry: id_order(entry.id)) for name, part in splitter.result().items()}

    used = [entry for part in members.values() for entry in part]
    if bare := [entry for entry in used if not entry.captions]:
        raise CapzooError(
            f"{bare[0].where()}: no captions for {some([entry.name for entry in bare])}. "
            "Add them, or remove those images from the file."
        )
    image_listing = Listing(images) if images else listing
    if need_images:
        paths = _image_paths(used, image_listing, beside_captions=images is None)
    else:
        _check_feature_keys(used)
        paths = Locator(image_listing, beside_captions=images is None, strict=False).paths(used)
    examples = (Example(entry.id, path, tuple(entry.captions)) for entry, path in zip(used, paths, strict=True))
    parts = {name: [next(examples) for _ in part] for name, part in members.items()}
    return Corpus(splitter.dataset, parts, notes, splitter.made)


@_collector_paused()
def read_references(path: Path) -> dict[ImageId, list[str]]:
    """Every image's captions, whatever its split, from a dataset folder or a caption file."""
    if not path.exists():
        raise CapzooError(f"{path}: no such file or folder. Name a caption file or a dataset folder.")
    entries = _merged(_read_files(path, Listing(path)), notes=[])
    return {id: entries[id].captions for id in sorted(entries, key=id_order) if entries[id].captions}


def _mark_held_out(files: list[CaptionFile]) -> None:
    """A lone test.csv or val.jsonl is that split, and not a dataset to be divided."""
    split, entries = split_named(files[0].path.stem), files[0].entries.values()
    if len(files) == 1 and split in ("val", "test") and not any(entry.split for entry in entries):
        for entry in entries:
            entry.split = split


def _existing(path: Path | None, option: str) -> Path | None:
    if path is None:
        return None
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise CapzooError(f"{option} {path}: no such file or folder. Check the path.")
    return path


def _dataset_folder(source: Path) -> Path:
    """COCO and Flickr8k keep their text in a folder of its own, next to the images."""
    folder = source if source.is_dir() else source.parent
    return folder.parent if folder.name.lower() in ("annotations", "flickr8k_text") else folder


def _read_files(source: Path, listing: Listing) -> list[CaptionFile]:
    if source.is_dir():
        return read_folder(listing if source == listing.root else Listing(source))
    if source.suffix.lower() in ARCHIVES:
        raise CapzooError(f"{source} is an archive. Unpack it, and name the folder.")
    if source.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise CapzooError(f"{source}: {source.suffix} files are not read. Save the table as CSV (UTF-8).")
    return [read_caption_file(source)]


def _merged(files: list[CaptionFile], notes: list[str]) -> dict[ImageId, Entry]:
    """The images of several files. Folders may each have a 1.jpg of their own; otherwise a name is in one file."""
    if len(files) == 1:
        return files[0].entries
    merged: dict[ImageId, Entry] = {}
    clash = False
    for entry in (entry for file in files for entry in file.entries.values()):
        other = merged.setdefault(entry.id, entry)
        if other is entry:
            continue
        apart = other.source.parent != entry.source.parent and other.captions != entry.captions
        if other.name == entry.name and not apart:
            raise CapzooError(
                f"{entry.where()}: {entry.name} is in two splits, {entry.split} and {other.split} ({other.where()}). "
                "Keep each image in one."
            )
        clash = True
    if not clash:
        return merged
    notes.append("The splits reuse image names or ids, so images are known by split and name, as in train/1.jpg.")
    entries = [entry for file in files for entry in file.entries.values()]
    for entry in entries:
        entry.id = f"{entry.split}/{entry.name}"
    return {entry.id: entry for entry in entries}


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


def _image_paths(entries: list[Entry], listing: Listing, beside_captions: bool) -> list[str]:
    locator = Locator(listing, beside_captions)
    paths = locator.paths(entries)
    if entries and not locator.found:
        raise CapzooError(
            f"{listing.root}: holds none of the images that {entries[0].source.name} names, such as {entries[0].name}. "
            "Name their folder with --data.images, or region features with --data.features."
        )
    if len(set(paths)) < len(paths):
        path = Counter(paths).most_common(1)[0][0]
        first, second, *_ = (entry for entry, other in zip(entries, paths, strict=True) if other == path)
        raise CapzooError(
            f"{second.where()}: {first.name} (id {first.id}) and {second.name} (id {second.id}) both lead to {path}. "
            "Name each image in one way, and check that none is missing."
        )
    return paths


def _check_feature_keys(entries: list[Entry]) -> None:
    seen: dict[str, Entry] = {}
    for entry in entries:
        if (other := seen.setdefault(region_key(entry.id), entry)) is not entry:
            raise CapzooError(
                f"{entry.where()}: {other.id} and {entry.id} would get the same region features, which are matched "
                "by file name without folder or suffix. Rename one."
            )
