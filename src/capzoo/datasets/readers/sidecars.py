"""A caption file for each photo, such as dog.txt, dog.jpg.txt or dog.json: beside it, or in a parallel tree."""

import os
from pathlib import Path

from capzoo.datasets.formats.columns import KEY
from capzoo.datasets.formats.entries import CaptionedImage, CaptionFile, Options
from capzoo.datasets.formats.names import clean_name, is_image_name
from capzoo.datasets.formats.records import Record, read_records
from capzoo.datasets.formats.samples import PLAIN_TEXT, sidecar_values
from capzoo.datasets.formats.text import read_bytes
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.locate import Locator
from capzoo.errors import CapzooError, some

SUFFIXES = (*PLAIN_TEXT, "json", "jsonl", "csv", "tsv")  # in order of preference


def find_sidecars(listing: Listing, photos: Listing) -> list[Path]:
    """The files that are named after a photo. A lone one among many photos, such as captions.csv, is so by chance."""
    found = listing.files(tuple(f".{suffix}" for suffix in SUFFIXES))
    if len(found) == 1 and found[0].suffix.lower()[1:] not in PLAIN_TEXT:
        return []
    stems = {_folded(path.stem) for path in found}
    names = (_folded(name) for names in photos.folders.values() for name in names if is_image_name(name))
    pictured = {stem for name in names for stem in (name, name.rpartition(".")[0]) if stem in stems}
    return [path for path in found if _folded(path.stem) in pictured]


def read_sidecars(sidecars: list[Path], listing: Listing, photos: Listing, options: Options) -> CaptionFile:
    file, wanted = CaptionFile(listing.root, options, layout="sidecars"), options.caption_column
    kinds = {path: path.suffix.lower()[1:] for path in sidecars}
    usable = [path for path, kind in kinds.items() if kind in PLAIN_TEXT and wanted in (None, kind)]
    usable = usable or [path for path, kind in kinds.items() if kind not in PLAIN_TEXT]
    usable.sort(key=lambda path: SUFFIXES.index(kinds[path]))
    paired = _beside(usable, photos) or _in_parallel(usable, listing, photos)
    records, long = [], []
    for photo in photos.photos.entries.values():
        own = sidecar_values(file, read_bytes(path), path, kinds[path]) if (path := paired.get(photo.path)) else []
        records += [Record(values | {KEY: photo.name}, path=photo.path) for values in own or [{}]]
        if path and kinds[path] in PLAIN_TEXT and len(own[0][wanted or "caption"]) > 1:
            long.append(path.name)
    if len(file.notes) > 1:  # each is about one file's encoding or title
        file.notes = [f"{file.notes[0]} There are {len(file.notes) - 1:,} more notes on encodings or titles."]
    read_records(file, records, KEY)
    if usable and kinds[usable[0]] in PLAIN_TEXT:
        file.caption_column, file.columns = kinds[usable[0]], "a text file beside each photo"
    if long:
        file.note(f"{len(long):,} text files have several lines, and each line is one caption ({some(long, 3)}).")
    firsts = {path: photo for photo, path in paired.items()}
    if shared := sorted({path.name for photo, path in paired.items() if firsts[path] != photo}):
        file.note(f"{len(shared):,} text files each serve several photos, which stay in one split ({some(shared)}).")
    return file.finished()


def _beside(sidecars: list[Path], photos: Listing) -> dict[str, Path]:
    """The sidecar of each photo's path. Dog.txt and dog.txt may both exist, so the exact name comes first."""
    by_stem = {os.path.splitext(path)[0]: path for path in reversed(sidecars)}
    folded = {_folded(stem): path for stem, path in by_stem.items()}
    paired = {}
    for photo in photos.photos.entries.values():
        stems = (photo.path, os.path.splitext(photo.path)[0])
        if path := next(filter(None, [*map(by_stem.get, stems), *(folded.get(_folded(s)) for s in stems)]), None):
            paired[photo.path] = path
    return paired


def _folded(path: str) -> str:
    return clean_name(path).lower()


def _in_parallel(sidecars: list[Path], listing: Listing, photos: Listing) -> dict[str, Path]:
    names = [path.relative_to(listing.root).with_suffix("").as_posix() for path in sidecars]
    found = Locator(photos, beside_captions=False).paths(CaptionedImage(n, n, listing.root, None) for n in names)
    paired: dict[str, Path] = {}
    for photo, path in zip(found, sidecars, strict=True):
        if paired.setdefault(photo, path).parent != path.parent:
            raise CapzooError(f"{paired[photo]} and {path} both fit {photo}. Name one folder with --data.captions.")
    return paired
