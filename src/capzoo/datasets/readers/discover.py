"""Find the caption files in a dataset folder as it was downloaded."""

import filecmp
import os
import re
from itertools import groupby, islice
from pathlib import Path

from capzoo.datasets.folders import file_start
from capzoo.datasets.formats import read
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.names import SPLIT_HINT, dataset_of, is_picture_name, split_named, split_within
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.regions import starts_as_features
from capzoo.datasets.readers.sidecars import read_sidecars
from capzoo.errors import CapzooError, some

# The files of public datasets. Karpathy's is preferred, and then the kind that is most complete.
_PUBLISHED = {
    "coco": ("dataset_coco.json", "captions_(train|val)2014.json", "captions_(train|val)2017.json"),
    "flickr8k": ("dataset_flickr8k.json", "flickr8k.token(.txt)?"),
    "flickr30k": ("dataset_flickr30k.json", "results_20130124.token(.txt)?"),
}
NEVER_CAPTIONS = re.compile(
    r"readme|licen[cs]e|requirements|dataset[-_](metadata|infos?|dict)\.json|\d+_stats\.json|sample_submission"
    r"|instances_|person_keypoints_|.*image_info|(expert|crowdflower)annotations|.*\.lemma\."
)
_LIKELY_CAPTIONS = re.compile(r"caption|metadata|annotation|token|results|dataset")
_SIGNS = re.compile(rb'(?i)\.(jpe?g|png|webp|tiff?|heic).*[ \t,;|]\S|caption|sentences|"(annotations|images?)"')
_SHARD = re.compile(r"\d+-of-\d+(-[0-9a-f]{8,})?|(?<!\d)0\d{2,}(?=\.)|^part-\d+")
MOST_GUESSES = 20  # files that are tried although they show no sign of captions
LARGE_FILE = 5_000_000  # bytes; a larger file is not tried without such a sign


def read_folder(
    listing: Listing, photos: Listing, sidecars: list[Path], options: Options, together: bool
) -> list[CaptionFile]:
    """The caption files of the one dataset in a folder. With `together`, they may name the same photos."""
    suffixes, beside = (*read.JSON, *read.BINARY, ".csv", ".tsv", ".txt", ".token"), set(sidecars)
    paths = [path for path in listing.files(suffixes) if path not in beside and not _is_other(path)]
    tars = [path for path in paths if path.suffix.lower() == ".tar"]
    likely = [path for path in paths if path.suffix.lower() != ".tar" and _has_signs(path)]
    search = _Search(photos, options)
    published = [] if options.image_column or options.caption_column else _published(paths, listing)
    files = [read.read_caption_file(path, options) for path in published] or search.nearest(likely)
    if sidecars and all(file.guessed for file in files):
        return [read_sidecars(sidecars, listing, photos, options)]
    unlikely = (path for path in paths if not _has_signs(path) and path.stat().st_size < LARGE_FILE)
    # A tar may be the download that was unpacked beside it, so it is the last resort.
    if not (files := files or search.read(list(islice(unlikely, MOST_GUESSES))) or search.read(tars)):
        raise next(iter(search.refusals.values()), None) or _nothing_found(listing)
    files = _one_dataset(files, listing.root, photos, together)
    used, notes = [file.path for file in files], files[0].notes
    notes += [f"Passed over {path}, which has no captions." for path in search.refusals]
    others = _distinct([*used, *(path for path in likely if path not in search.failed)])[len(used) :]
    unused = [f"the text files beside {len(sidecars):,} of the photos"] * (len(sidecars) > 1)
    if unused := unused + [os.path.relpath(path, listing.root) for path in others]:
        notes.append(f"Reading {used[0]}, not {some(unused)}; --data.captions chooses another file.")
    return files


class _Search:
    def __init__(self, photos: Listing, options: Options) -> None:
        self.photos, self.options = photos, options
        self.failed: set[Path] = set()
        self.refusals: dict[Path, CapzooError] = {}  # of the files that were probably meant as captions

    def nearest(self, paths: list[Path]) -> list[CaptionFile]:
        """The files nearest the top, so that results further down do not get in the way, with their namesakes."""
        guessed: list[CaptionFile] = []
        for _, level in groupby(sorted(paths, key=_level), _level):
            names = {_SHARD.sub("", path.name) for path in level}
            files = self.read([path for path in paths if _SHARD.sub("", path.name) in names])
            if sure := [file for file in files if not file.guessed]:
                return sure
            guessed = guessed or files
        return guessed

    def read(self, paths: list[Path]) -> list[CaptionFile]:
        files = []
        for path in _distinct(paths):
            try:
                files.append(read.read_caption_file(path, self.options))
            except CapzooError as error:
                if _has_signs(path) and not isinstance(error, NotCaptions):  # captions with a mistake in them
                    raise
                self.failed.add(path)
                is_list = path.suffix.lower() == ".txt" or SPLIT_HINT.search(path.name)
                if _LIKELY_CAPTIONS.search(path.name.lower()) or (_has_signs(path) and not is_list):
                    self.refusals[path] = error
        return list(filter(self._names_photos, files))

    def _names_photos(self, file: CaptionFile) -> bool:
        """A log or a file of settings also reads as ids with text, so such ids must be those of photos."""
        names = [entry.name for entry in islice(file.entries.values(), 20)]
        if any(map(is_picture_name, names)) or (_has_signs(file.path) and not file.guessed):
            return True
        photos = self.photos.photos
        return any(map(photos.matches, names)) or (not photos.entries and all(re.search(r"\d", n) for n in names))


def _one_dataset(files: list[CaptionFile], root: Path, photos: Listing, together: bool) -> list[CaptionFile]:
    """Files belong together if they are shards or splits, or of one form and about different photos."""
    splits = {file.path: _split_of(file.path, root, by_name=len(files) > 1) for file in files}
    if not all(splits.values()):
        if len({(file.columns, file.path.suffix) for file in files}) > 1 or len(set(splits.values())) == 2:
            raise _ambiguous(root, list(splits))
        files = [file for file in files if splits[file.path]] or files
    homes = {home for own in photos.photo_folders for home in (own, *own.parents)}  # each may have a 1.jpg
    owners: dict[object, CaptionFile] = {}
    for file in files:
        may_repeat = together or len(files) == 1 or file.layout == "shard" or _SHARD.search(file.path.name)
        scope = splits[file.path], file.path.parent in homes and file.path.parent
        for entry in file.entries.values():
            entry.split = entry.split or scope[0]
            if not may_repeat and owners.setdefault((scope, entry.name), file) is not file:
                raise _ambiguous(root, list(splits))
    return files


def _level(path: Path) -> tuple[int, bool]:
    """A spreadsheet is usually the source of the text file beside it."""
    return len(path.parts), path.suffix.lower() in read.BINARY


def _is_other(path: Path) -> bool:
    """Region features, and img2dataset's table of its downloads beside each shard or folder."""
    if path.suffix == ".parquet" and path.stem.isdigit():
        return path.with_suffix(".tar").exists() or path.with_suffix("").is_dir()
    return bool(NEVER_CAPTIONS.match(path.name.lower())) or not path.is_file() or starts_as_features(file_start(path))


def _has_signs(path: Path) -> bool:
    if _LIKELY_CAPTIONS.search(path.name.lower()) or path.suffix.lower() not in (".txt", ".json"):
        return True
    return bool(_SIGNS.search(file_start(path).replace(b"\0", b"")))


def _published(paths: list[Path], listing: Listing) -> list[Path]:
    found: dict[str, list[Path]] = {}
    for dataset, patterns in _PUBLISHED.items():
        karpathy, *own = (_distinct([p for p in paths if re.fullmatch(name, p.name.lower())]) for name in patterns)
        found[dataset] = karpathy or max(own, key=len)
    # Karpathy's archive has the JSON of all three datasets, and the images tell which is meant.
    pictured = {dataset_of(name) for names in listing.folders.values() for name in names[:100]}
    meant = [own for dataset, own in found.items() if own and dataset in pictured] or [*filter(None, found.values())]
    if len(meant) > 1 or any(len({path.name.lower() for path in own}) < len(own) for own in meant):
        raise _ambiguous(listing.root, [path for own in meant for path in own])
    return meant[0] if meant else []


def _split_of(path: Path, root: Path, by_name: bool) -> str | None:
    """Hugging Face names the folder, others the file. A lone file's name proves nothing: test.csv may be a trial."""
    folders = path.parent.relative_to(root).parts
    by_folder = next(filter(None, map(split_named, reversed(folders))), None)
    if by_folder or not (by_name or _SHARD.search(path.name)):
        return by_folder
    return next(filter(None, map(split_within, [path.name, *reversed(folders)])), None)


def _distinct(paths: list[Path]) -> list[Path]:
    """Without the copies that an archive leaves when it is unpacked into itself."""
    kept: dict[Path, None] = {}
    for path in paths:
        above = (folder / path.name for folder in path.parents)
        if not any(other in kept and filecmp.cmp(path, other, shallow=False) for other in above):
            kept[path] = None
    return list(kept)


def _ambiguous(root: Path, paths: list[Path]) -> CapzooError:
    return CapzooError(
        f"{root} holds several caption files ({some([os.path.relpath(path, root) for path in paths])}) that differ in "
        "form or name the same photos. Name one with --data.captions, or their folder to read those of one form."
    )


def _nothing_found(listing: Listing) -> CapzooError:
    paths = [path for path in listing.files(("",)) if not is_picture_name(path.name)]
    among = f" among {some([path.relative_to(listing.root) for path in paths], 10)}" if paths else ""
    remedy = next(filter(None, map(read.unread_format, paths)), None) or (
        f"Name the folder of both the images and their captions, or the file with --data.captions. {read.ALIGNED}"
    )
    return CapzooError(f"{listing.root}: no caption file found{among}. {remedy}")
