"""Find the caption files in a dataset folder as it was downloaded."""

import filecmp
import os
import re
from collections import Counter
from pathlib import Path

from capzoo.datasets.folders import is_image_name
from capzoo.datasets.readers.entries import CaptionFile, NotCaptions
from capzoo.datasets.readers.formats import read_caption_file
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.names import dataset_of, split_named, split_within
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
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".token")
_NEVER_CAPTIONS = re.compile(
    r"readme|licen[cs]e|requirements|splits?\.json|dataset[-_](metadata|infos?|dict)\.json"
    r"|instances_|person_keypoints_|image_info|(expert|crowdflower)annotations|.*\.lemma\."
)
_LIKELY_CAPTIONS = re.compile(r"caption|metadata|annotation|token|results|dataset")
MOST_FILES_TRIED = 20


def read_folder(listing: Listing) -> list[CaptionFile]:
    """The one caption file of a folder, or its files for train, val and test, each marked with its split."""
    candidates = [path for path in listing.files(_SUFFIXES) if not _NEVER_CAPTIONS.match(path.name.lower())]
    if published := _published(candidates, listing):
        files = [read_caption_file(path) for path in published]
        own = [path for path in candidates if re.fullmatch(r"captions?|metadata", path.stem.lower())]
        if own:
            files[0].notes.append(f"Reading {published[0]}, not {some(own)}; --data.captions chooses another file.")
    else:
        files = _by_content(candidates, listing)
    for file in files:
        split = _split_of(file.path, listing.root, by_name=len(files) > 1)
        for entry in file.entries.values() if split else ():
            entry.split = entry.split or split
    return files


def _published(candidates: list[Path], listing: Listing) -> list[Path]:
    found: dict[str, list[Path]] = {}
    for dataset, pattern in _PUBLISHED:
        paths = _distinct([path for path in candidates if re.fullmatch(pattern, path.name.lower())])
        if len(paths) > len(found.get(dataset, ())) and not _is_karpathy(found.get(dataset)):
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


def _is_karpathy(paths: list[Path] | None) -> bool:
    return bool(paths and paths[0].name.lower().startswith("dataset_"))


def _pictured(names: list[str]) -> str | None:
    kinds = Counter(dataset_of(name) for name in names[:100] if is_image_name(name))
    return kinds.most_common(1)[0][0] if kinds else None


def _by_content(candidates: list[Path], listing: Listing) -> list[CaptionFile]:
    """Try the files nearest the top first, so that a folder of results further down does not get in the way."""
    root = listing.root
    if len(candidates) > MOST_FILES_TRIED:
        candidates = [p for p in candidates if _LIKELY_CAPTIONS.search(p.name.lower()) or split_within(p.name)]
    refusals: list[tuple[Path, NotCaptions]] = []
    for depth in sorted({len(path.parts) for path in candidates}):
        level = [path for path in candidates if len(path.parts) == depth]
        if len(level) > MOST_FILES_TRIED:
            raise _ambiguous(root, level)
        files = []
        for path in filter(_may_be_captions, level):
            try:
                file = read_caption_file(path)
            except NotCaptions as refusal:
                if _LIKELY_CAPTIONS.search(path.name.lower()) or path.suffix.lower() in (".csv", ".tsv", ".jsonl"):
                    refusals.append((path, refusal))
            else:
                files.append(file)
        if files := _one_dataset(files, root):
            files[0].notes += [f"Ignored {path}, in which no captions were found." for path, _ in refusals]
            return files
    if refusals:
        raise refusals[0][1]
    raise CapzooError(
        f"{root}: no caption file found. Point --data.root at the folder that holds both the images and their "
        "captions (CSV, TSV, JSON, JSONL or a token file), or name the file with --data.captions."
    )


def _one_dataset(files: list[CaptionFile], root: Path) -> list[CaptionFile]:
    if len(files) < 2:
        return files
    splits = [_split_of(file.path, root, by_name=True) for file in files]
    if None not in splits and len(set(splits)) == len(splits):
        return files
    contents = [{id: (entry.split, entry.captions) for id, entry in file.entries.items()} for file in files]
    if all(content == contents[0] for content in contents):
        return files[:1]
    raise _ambiguous(root, [file.path for file in files])


def _may_be_captions(path: Path) -> bool:
    """Look at the start of a file, so as not to load gigabytes of region features or stumble on other data."""
    try:
        with path.open("rb") as stream:
            start = stream.read(4096)
    except OSError:
        return True  # reading it gives the message
    if re.match(rb"(\S+\t\d+\t\d+\t\d+\t|image_id\timage_w)", start):
        return False
    if _LIKELY_CAPTIONS.search(path.name.lower()) or path.suffix.lower() not in (".txt", ".json"):
        return True
    return bool(re.search(rb"(?i)\.(jpe?g|png|webp|tiff?)|caption|sentences|\"annotations\"|\"images\"|\0", start))


def _split_of(path: Path, root: Path, by_name: bool) -> str | None:
    """Hugging Face names the folder, others the file. A lone file's name proves nothing: test.csv may be a trial."""
    folders = Path(os.path.relpath(path.parent, root)).parts
    by_folder = next(filter(None, map(split_named, reversed(folders))), None)
    return by_folder or (split_within(path.name) if by_name else None)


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
