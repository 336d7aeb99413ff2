"""From paths to a corpus: captions, then splits, then images."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from capzoo.datasets.corpus import SPLITS, Corpus, Example, ImageId
from capzoo.datasets.folders import unread_pictures_note
from capzoo.datasets.formats.binary import EMBEDDED_REMEDY
from capzoo.datasets.formats.entries import CaptionedImage, Options
from capzoo.datasets.formats.names import URL_REMEDY, id_order, is_url, split_named
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.locate import Locator
from capzoo.datasets.readers.regions import region_key
from capzoo.datasets.readers.source import Source
from capzoo.errors import CapzooError, some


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
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
) -> Corpus:
    """Read a dataset as it was downloaded. Each split is sorted by id, whatever the format.

    `root` is the dataset's folder or its caption file, and `captions`, `images` and `splits` override what is
    recognised there, as the columns and the encoding do. No image is opened. Without `need_images`, the image folders
    may be absent.
    """
    root, captions = _existing(root, "--data.root"), _existing(captions, "--data.captions")
    splits = _existing(splits, "--data.splits")
    images = _existing(images, "--data.images") if need_images or (images and images.is_dir()) else None
    if (path := captions or root) is None:
        raise CapzooError("No captions were named. Give --data.root, or --data.captions with --data.images.")
    if images and not images.is_dir():
        raise CapzooError(f"--data.images {images}: not a folder. Name the folder that holds the images.")
    source = Source(root, path, Options(image_column, caption_column, encoding))
    splitter = source.split(splits, restval, split_seed)
    members = {name: sorted(part, key=lambda entry: id_order(entry.id)) for name, part in splitter.result().items()}
    if source.files[0].layout == "sidecars" and (unread := unread_pictures_note(path)):
        source.notes.append(unread)

    used = [entry for part in members.values() for entry in part]
    if bare := [entry for entry in used if not entry.captions]:
        raise CapzooError(
            f"{bare[0].where()}: no captions for {some([entry.name for entry in bare])}. "
            "Add them, or remove those images from the file."
        )
    image_listing = Listing(images) if images else source.listing
    if need_images:
        paths = _image_paths(used, image_listing, beside_captions=images is None)
    else:
        _check_feature_keys(used)
        paths = Locator(image_listing, beside_captions=images is None, strict=False).paths(used)
    examples = (Example(entry.id, path, tuple(entry.captions)) for entry, path in zip(used, paths, strict=True))
    parts = {name: [next(examples) for _ in part] for name, part in members.items()}
    return Corpus(splitter.dataset, parts, source.notes, splitter.made, source.summary(splitter))


class Captions(NamedTuple):
    """A caption file or dataset folder, read for scoring."""

    entries: list[CaptionedImage]  # those asked for that have captions, in the order of the file or of the split's list
    others: list[CaptionedImage]  # those of other splits, or without captions
    notes: list[str]
    summary: str  # what was read; empty where there was nothing to choose

    def by_id(self) -> dict[ImageId, list[str]]:
        return {entry.id: entry.captions for entry in sorted(self.entries, key=lambda entry: id_order(entry.id))}


@_collector_paused()
def read_captions(
    path: Path,
    options: Options,
    split: str | None = None,
    *,
    captions: str | Path | None = None,
    splits: str | Path | None = None,
    restval: bool = True,
    split_seed: int = 0,
) -> Captions:
    """Every image's captions, or those of the split that `read_corpus` gives with the same options."""
    if not path.exists():
        raise CapzooError(f"{path}: no such file or folder. Name a caption file or a dataset folder.")
    if split is not None and split_named(split) not in SPLITS:
        raise CapzooError(f"There is no split called {split!r}. Choose from {', '.join(SPLITS)}.")
    source = Source(path, _existing(captions, "--data.captions") or path, options)
    splitter = source.split(_existing(splits, "--data.splits"), restval, split_seed) if split else None
    wanted = splitter.result()[str(split_named(split or ""))] if splitter else source.entries.values()
    if not wanted:
        raise CapzooError(f"The {split} split of {path} is empty. Name images for it with --data.splits.")
    kept = {entry.id: entry for entry in wanted if entry.captions}
    others = [entry for id, entry in source.entries.items() if id not in kept]
    chose = split or path.is_dir() or source.files[0].other_columns
    return Captions(list(kept.values()), others, source.notes, source.summary(splitter) if chose else "")


def read_references(path: Path) -> dict[ImageId, list[str]]:
    """Every image's captions, whatever its split, from a dataset folder or a caption file."""
    return read_captions(path, Options()).by_id()


def _existing(path: str | Path | None, option: str) -> Path | None:
    if path is None:
        return None
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise CapzooError(f"{option} {path}: no such file or folder. Check the path.")
    return path


def _image_paths(entries: list[CaptionedImage], listing: Listing, beside_captions: bool) -> list[str]:
    locator = Locator(listing, beside_captions)
    paths = locator.paths(entries)
    if entries and not locator.found:
        if is_url(entries[0].name):
            raise CapzooError(f"{entries[0].source}: {URL_REMEDY}")
        remedy = "Name their folder with --data.images, or region features with --data.features."
        if entries[0].source.suffix.lower() == ".parquet":
            remedy += f" {EMBEDDED_REMEDY}"
        raise CapzooError(
            f"{listing.root}: holds none of the images that {entries[0].source.name} names, such as {entries[0].name}. "
            + remedy
        )
    if len(set(paths)) < len(paths):
        path = Counter(paths).most_common(1)[0][0]
        first, second, *_ = (entry for entry, other in zip(entries, paths, strict=True) if other == path)
        raise CapzooError(
            f"{second.where()}: {first.name} (id {first.id}) and {second.name} (id {second.id}) both lead to {path}. "
            "Name each image in one way, and check that none is missing."
        )
    return paths


def _check_feature_keys(entries: list[CaptionedImage]) -> None:
    seen: dict[str, CaptionedImage] = {}
    for entry in entries:
        if (other := seen.setdefault(region_key(entry.id), entry)) is not entry:
            raise CapzooError(
                f"{entry.where()}: {other.id} and {entry.id} would get the same region features, which are matched "
                "by file name without folder or suffix. Rename one."
            )
