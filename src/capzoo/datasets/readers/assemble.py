"""From paths to a corpus: captions, then splits, then images."""

import os
from pathlib import Path
from typing import NamedTuple

from capzoo.allocator import collector_paused
from capzoo.datasets.corpus import SPLITS, Corpus, Example, ImageId
from capzoo.datasets.folders import unread_pictures_note
from capzoo.datasets.formats.entries import CaptionedImage, Options
from capzoo.datasets.formats.names import OTHER_PICTURES, URL_REMEDY, id_order, is_url, split_named
from capzoo.datasets.formats.read import ARCHIVES
from capzoo.datasets.readers.regions import region_key
from capzoo.datasets.readers.source import RANDOM_SPLIT, Source
from capzoo.errors import CapzooError, some


@collector_paused()
def read_corpus(
    root: Path | None,
    *,
    captions: Path | None = None,
    images: Path | None = None,
    splits: str | Path | None = None,
    restval: bool = True,
    split_seed: int | None = 0,
    need_images: bool = True,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
    may_draw: bool = False,
) -> Corpus:
    """Read a dataset as it was downloaded. Each split is sorted by id, whatever the format.

    `root` is the dataset's folder or its caption file, and `captions`, `images` and `splits` override what is
    recognised there, as the columns and the encoding do. No image is decoded. Without `need_images`, the image folders
    may be absent. With `may_draw`, a split is drawn even while something that looks like one lies unread.
    """
    root, captions = _existing(root, "--data.root"), _existing(captions, "--data.captions")
    images = _existing(images, "--data.images") if need_images or (images and images.is_dir()) else None
    if images and not images.is_dir():
        raise CapzooError(f"--data.images {images}: not a folder. Name the folder that holds the images.")
    source = Source(root, captions, images, Options(image_column, caption_column, encoding))
    if not source.locate(strict=need_images) and need_images:
        raise _no_photos(source)
    splitter = source.split(_split_path(splits), restval, split_seed, may_draw)
    members = {name: sorted(part, key=lambda entry: id_order(entry.id)) for name, part in splitter.result().items()}
    used = [entry for part in members.values() for entry in part]
    _check_distinct(used, need_images)
    if source.files[0].layout == "sidecars" and (unread := unread_pictures_note(source.files[0].path)):
        source.notes.append(unread)
    if swapped := [entry.name for entry in used if entry.name.lower().endswith(OTHER_PICTURES) and need_images]:
        source.notes.append(f"{some(swapped, 3)}: that format is not read, so photos of the same name are used.")
    parts = {name: [Example(e.id, e.path, tuple(e.captions)) for e in part] for name, part in members.items()}
    return Corpus(splitter.dataset, parts, source.notes, splitter.made, source.summary(splitter))


class Captions(NamedTuple):
    """A caption file or dataset folder, read for scoring."""

    entries: list[CaptionedImage]  # those asked for that have captions, in the order of the file or of the split's list
    others: list[CaptionedImage]  # those of other splits, or without captions
    notes: list[str]
    summary: str  # what was read; empty where there was nothing to choose

    def by_id(self) -> dict[ImageId, list[str]]:
        return {entry.id: entry.captions for entry in sorted(self.entries, key=lambda entry: id_order(entry.id))}


@collector_paused()
def read_captions(
    path: Path,
    options: Options,
    split: str | None = None,
    *,
    captions: str | Path | None = None,
    images: str | Path | None = None,
    splits: str | Path | None = None,
    restval: bool = True,
    split_seed: int = 0,
) -> Captions:
    """Every image's captions, or those of the split that `read_corpus` gives with the same options."""
    if not path.exists():
        raise CapzooError(f"{path}: no such file or folder. Name a caption file or a dataset folder.")
    if split is not None and split_named(split) not in SPLITS:
        raise CapzooError(f"There is no split called {split!r}. Choose from {', '.join(SPLITS)}.")
    photos = Path(images) if images and Path(images).is_dir() else None
    source = Source(path, _existing(captions, "--data.captions"), photos, options)
    if split and not source.settled:  # folders may give the split, and copies share a drawn one
        source.locate(strict=False)
    splitter = source.split(_split_path(splits), restval, split_seed) if split else None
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
    found = None if path is None else Path(os.path.abspath(os.path.expanduser(path)))
    if found and not found.exists():
        raise CapzooError(f"{option} {found}: no such file or folder. Check the path.")
    return found


def _split_path(splits: str | Path | None) -> Path | None:
    if splits is not None and Path(splits).name == RANDOM_SPLIT.name and not Path(splits).exists():
        return RANDOM_SPLIT
    return _existing(splits, "--data.splits")


def _no_photos(source: Source) -> CapzooError:
    first, root = next(iter(source.entries.values())), source.photos.root
    if is_url(first.name):
        return CapzooError(f"{first.source}: {URL_REMEDY}")
    remedy = "Name their folder with --data.images, or region features with --data.features."
    if first.name.lower().endswith(OTHER_PICTURES):
        remedy = "Raw files and other such formats are not read: save each as a JPEG of the same name."
    elif not source.photos.photo_folders and source.photos.files((*ARCHIVES, ".tar")):
        remedy = "Unpack the archives there, with `tar xf` or `unzip` for example."
    wanted = f"the images that {first.source.name} names, such as {first.name}"
    return CapzooError(f"{root}: holds none of {wanted}. {remedy}")


def _check_distinct(entries: list[CaptionedImage], by_path: bool) -> None:
    """Region features are matched by file name, without folder or suffix."""
    seen: dict[str, CaptionedImage] = {}
    for entry in entries:
        if (other := seen.setdefault(entry.path if by_path else region_key(entry.id), entry)) is not entry:
            both = f"{other.name} (id {other.id}) and {entry.name} (id {entry.id})"
            target = entry.path if by_path else "the same region features"
            raise CapzooError(f"{entry.where()}: {both} both lead to {target}. Give each image one name of its own.")
