"""Find the caption files in a dataset folder as it was downloaded."""

import filecmp
import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from capzoo.datasets.folders import file_start
from capzoo.datasets.formats.entries import CaptionFile, NotCaptions, Options
from capzoo.datasets.formats.names import base_name, dataset_of, is_image_name, split_named, split_within
from capzoo.datasets.formats.read import ALIGNED_REMEDY, ARCHIVES, BINARY, JSON, NoImages, read_caption_file
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.regions import starts_as_features
from capzoo.datasets.readers.sidecars import SUFFIXES as SIDECARS
from capzoo.datasets.readers.sidecars import find_sidecars, read_sidecars
from capzoo.errors import CapzooError, some

# The files of public datasets. Within a dataset the first kind that is present is read.
_PUBLISHED = (
    ("coco", r"dataset_coco\.json"),
    ("coco", r"captions_(train|val)2014\.json"),
    ("coco", r"captions_(train|val)2017\.json"),
    ("flickr8k", r"dataset_flickr8k\.json"),
    ("flickr8k", r"flickr8k\.token(\.txt)?"),
    ("flickr30k", r"dataset_flickr30k\.json"),
    ("flickr30k", r"results_20130124\.token(\.txt)?"),
)
_SUFFIXES = (*JSON, ".csv", ".tsv", ".txt", ".token", *BINARY)
_NEVER_CAPTIONS = re.compile(
    r"readme|licen[cs]e|requirements|splits?\.json|dataset[-_](metadata|infos?|dict)\.json"
    r"|instances_|person_keypoints_|image_info|(expert|crowdflower)annotations|.*\.lemma\."
)
_LIKELY_CAPTIONS = re.compile(r"caption|metadata|annotation|token|results|dataset")
OUTPUT_FOLDERS = {"runs", "lightning_logs", "wandb"}
_SHARD = re.compile(r"\d+-of-\d+(-[0-9a-f]{8,})?|^0\d+(?=\.)|^part-\d+")
MOST_FILES_TRIED = 20
LARGE_FILE = 5_000_000  # bytes; a larger file is not read merely to say that it was passed over


def read_folder(listing: Listing, options: Options) -> list[CaptionFile]:
    """The one caption file of a folder, or its files for train, val and test, each marked with its split."""
    sidecars = find_sidecars(listing)
    beside = {text for texts in sidecars.values() for text in texts}
    candidates = [path for path in listing.files(_SUFFIXES) if str(path) not in beside]
    candidates = [path for path in candidates if not _NEVER_CAPTIONS.match(path.name.lower())]
    captioned = sum(any(text.lower().endswith(SIDECARS) for text in texts) for texts in sidecars.values())
    if captioned:  # img2dataset's records of its downloads
        candidates = [path for path in candidates if not re.fullmatch(r"\d+(\.parquet|_stats\.json)", path.name)]
    published = [] if options.image_column or options.caption_column else _published(candidates, listing)
    search = _Search(listing, options, candidates)
    files = [read_caption_file(path, options) for path in published] or search.best(enough=captioned > 1)
    if not files and captioned:
        files = [read_sidecars(listing, sidecars, options)]
    elif not files:
        raise search.refusal()
    elif captioned > 1:
        files[0].notes.append(f"Reading {files[0].path}, not the text files beside {captioned:,} of the photos.")
    files[0].notes += search.passed_over(files, published=bool(published))
    for file in files:
        split = None if file.layout == "sidecars" else _split_of(file.path, listing.root, by_name=len(files) > 1)
        for entry in file.entries.values() if split else ():
            entry.split = entry.split or split
    return files


class _Search:
    """Tries files by their content, each at most once."""

    def __init__(self, listing: Listing, options: Options, candidates: list[Path]) -> None:
        self.listing, self.options, root = listing, options, listing.root
        paths = [path for path in candidates if OUTPUT_FOLDERS.isdisjoint(path.relative_to(root).parts)]
        if len(paths) > MOST_FILES_TRIED:
            paths = [p for p in paths if _LIKELY_CAPTIONS.search(p.name.lower()) or split_within(p.name)]
        self.candidates = list(filter(_may_be_captions, paths))
        self.tried: dict[Path, CaptionFile | CapzooError] = {}

    def best(self, enough: bool) -> list[CaptionFile]:
        """The files nearest the top, so that results further down do not get in the way.

        Files that only look like captions are the last resort, and none if sidecars are `enough`.
        """
        guessed: list[CaptionFile] = []
        for depth in sorted({len(path.parts) for path in self.candidates}):
            level = [path for path in self.candidates if len(path.parts) == depth]
            if len({path.with_name(_SHARD.sub("0", path.name)) for path in level}) > MOST_FILES_TRIED:
                raise _ambiguous(self.listing.root, level)
            for kind in (False, True):  # a spreadsheet is usually the source of the text file beside it
                outcomes = [self._read(path) for path in level if (path.suffix.lower() in BINARY) == kind]
                if mistakes := [error for error in outcomes if type(error) is CapzooError]:
                    raise mistakes[0]
                files = [file for file in outcomes if isinstance(file, CaptionFile) and self._names_images(file)]
                if sure := [file for file in files if not file.guessed and _looks_like_captions(file.path)]:
                    return _one_dataset(sure, self.listing.root)
                guessed = guessed or files
        return [] if enough else _one_dataset(guessed, self.listing.root)

    def _names_images(self, file: CaptionFile) -> bool:
        """A log or a file of settings also reads as ids with text, so such ids must be those of photos."""
        names = [entry.name for entry in islice(file.entries.values(), 20)]
        if any(map(is_image_name, names)) or _LIKELY_CAPTIONS.search(file.path.name.lower()):
            return True
        if not file.guessed and _looks_like_captions(file.path):
            return True
        photos = {
            n.rpartition(".")[0] for folder in self.listing.folders.values() for n in filter(is_image_name, folder)
        }
        return not photos.isdisjoint(map(base_name, names)) or (not photos and all(re.search(r"\d", n) for n in names))

    def passed_over(self, files: list[CaptionFile], published: bool) -> list[str]:
        root, used = self.listing.root, [file.path for file in files]
        notes = [] if published else [f"Ignored {path}, in which no captions were found." for path in self._refusals()]
        others = []
        for path in self.candidates:
            if path in used:
                continue
            if path not in self.tried and path.stat().st_size > LARGE_FILE:
                others += [path] * bool(_LIKELY_CAPTIONS.search(path.name.lower()))
            elif isinstance(outcome := self._read(path), CaptionFile):
                others += [path] * self._names_images(outcome)
            elif not isinstance(outcome, NotCaptions):  # captions with a mistake in them
                others.append(path)
        if others := [path.relative_to(root) for path in _distinct([*used, *others]) if path not in used]:
            notes.append(f"Reading {used[0]}, not {some(others)}; --data.captions chooses another file.")
        return notes

    def refusal(self) -> CapzooError:
        if refusals := self._refusals():
            return next(iter(refusals.values()))
        root = self.listing.root
        paths = [Path(top, name) for top, names in self.listing.folders.items() for name in sorted(names)]
        paths = [path for path in paths if not is_image_name(path.name)]
        considered = some([path.relative_to(root) for path in paths], 10)
        remedy = "Name the folder that holds both the images and their captions, or the file with --data.captions."
        if any(path.suffix.lower() in ARCHIVES for path in paths):
            remedy = "Unpack the archives, with `tar xf` or `unzip` for example, and name the folder."
        elif len(paths) > 1 and any(isinstance(outcome, NoImages) for outcome in self.tried.values()):
            remedy += f" {ALIGNED_REMEDY}"
        return CapzooError(f"{root}: no caption file found{f' among {considered}' if paths else ''}. {remedy}")

    def _refusals(self) -> dict[Path, CapzooError]:
        """Why those files were refused that were probably meant as captions."""
        refused = {path: error for path, error in self.tried.items() if isinstance(error, NotCaptions)}
        lists = {path for path, error in refused.items() if isinstance(error, NoImages) and path.suffix == ".txt"}
        lists -= {path for path in lists if _LIKELY_CAPTIONS.search(path.name.lower())}
        return {path: error for path, error in refused.items() if path not in lists and _looks_like_captions(path)}

    def _read(self, path: Path) -> CaptionFile | CapzooError:
        if path not in self.tried:
            try:
                self.tried[path] = read_caption_file(path, self.options)
            except CapzooError as error:
                # A mistake counts as one in captions only if the file looks like them.
                is_own = isinstance(error, NotCaptions) or _looks_like_captions(path)
                self.tried[path] = error if is_own else NotCaptions(str(error))
        return self.tried[path]


def _published(candidates: list[Path], listing: Listing) -> list[Path]:
    found: dict[str, list[Path]] = {}
    for dataset, pattern in _PUBLISHED:
        paths = _distinct([path for path in candidates if re.fullmatch(pattern, path.name.lower())])
        earlier = found.get(dataset, [])
        if len(paths) > len(earlier) and not any(path.name.lower().startswith("dataset_") for path in earlier):
            found[dataset] = paths
    if len(found) > 1:  # Karpathy's archive has the JSON of all three datasets, and the images tell which is meant
        pictured = found.keys() & {_pictured(names) for names in listing.folders.values()}
        if len(pictured) != 1:
            raise _ambiguous(listing.root, [paths[0] for paths in found.values()])
        return found[pictured.pop()]
    paths = next(iter(found.values()), [])
    if len({path.name.lower() for path in paths}) < len(paths):
        raise _ambiguous(listing.root, paths)
    return paths


def _pictured(names: list[str]) -> str | None:
    kinds = Counter(dataset_of(name) for name in names[:100] if is_image_name(name))
    return kinds.most_common(1)[0][0] if kinds else None


def _one_dataset(files: list[CaptionFile], root: Path) -> list[CaptionFile]:
    if len(files) < 2:
        return files
    splits = [_split_of(file.path, root, by_name=True) for file in files]
    # A split may have several shards, or one metadata file in each of its folders.
    kinds = {(split, _SHARD.sub("", file.path.name)) for split, file in zip(splits, files, strict=True)}
    sharded = len(kinds) == 1 and all(_SHARD.search(file.path.name) for file in files)
    if sharded or (None not in splits and len(set(splits)) == len(kinds)):
        return files
    contents = [{id: (entry.split, entry.captions) for id, entry in file.entries.items()} for file in files]
    if all(content == contents[0] for content in contents):
        return files[:1]
    raise _ambiguous(root, [file.path for file in files])


def _may_be_captions(path: Path) -> bool:
    """Look at the start of a file, so as not to load gigabytes of region features or of other data."""
    if not path.is_file() or starts_as_features(start := file_start(path)):
        return False
    return path.stat().st_size < LARGE_FILE or _looks_like_captions(path) or bool(re.match(rb"\S*\d\S*\s\w", start))


def _looks_like_captions(path: Path) -> bool:
    if _LIKELY_CAPTIONS.search(path.name.lower()) or path.suffix.lower() not in (".txt", ".json"):
        return True
    signs = rb"(?i)\.(jpe?g|png|webp|tiff?|heic)|caption|sentences|\"annotations\"|\"images?\""
    return bool(re.search(signs, file_start(path).replace(b"\0", b"")))


def _split_of(path: Path, root: Path, by_name: bool) -> str | None:
    """Hugging Face names the folder, others the file. A lone file's name proves nothing: test.csv may be a trial."""
    folders = Path(os.path.relpath(path.parent, root)).parts
    by_folder = next(filter(None, map(split_named, reversed(folders))), None)
    if by_folder or not (by_name or _SHARD.search(path.name)):
        return by_folder
    return next(filter(None, map(split_within, [path.name, *reversed(folders)])), None)


def _distinct(paths: list[Path]) -> list[Path]:
    """Without copies, which archives that were unpacked twice leave behind."""
    kept: list[Path] = []
    for path in paths:
        if not any(path.name == other.name and filecmp.cmp(path, other, shallow=False) for other in kept):
            kept.append(path)
    return kept


def _ambiguous(root: Path, paths: list[Path]) -> CapzooError:
    names = some([os.path.relpath(path, root) for path in paths])
    return CapzooError(
        f"{root} holds several caption files ({names}). "
        "Point --data.root at one dataset's folder, or choose a file with --data.captions."
    )
