"""Splits that are given apart from the captions: a list for each split, or one table or JSON file for all."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capzoo.datasets.folders import file_start
from capzoo.datasets.formats import read
from capzoo.datasets.formats.columns import is_file_name
from capzoo.datasets.formats.entries import NotCaptions, Options, place, two_splits
from capzoo.datasets.formats.names import SPLIT_HINT, ImageId, image_name, split_named, split_within
from capzoo.datasets.formats.text import parse_json, read_text
from capzoo.datasets.readers.discover import NEVER_CAPTIONS
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.matching import Finder
from capzoo.errors import CapzooError, some

_LISTS = (".txt", ".lst", ".list")
_TABLES = (".csv", ".tsv", ".parquet", *read.JSON, *read.SPREADSHEETS)
_WORD = r"restval|train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?"
# A name that says no more than the split, as train_ids.json does and train_log.txt does not.
_BARE_NAME = re.compile(rf"(?:{_WORD})[-_ .]?(?:ids?|idx|indices|list|im(?:age|g)s|files|(?:file)?names|set)?|.*train")
_SPLIT_CELL = re.compile(rb'(?im)(^|[,;\t"])(split|subset|partition|is_\w+|train)["\r]?([,;\t:]|$)')
# Karpathy's lists are of a whole dataset, and are also used with a part of it.
_KARPATHY_LIST = re.compile(r"(coco_(train|restval|val|test)|.*karpathy.*)\.txt")


class SplitList(NamedTuple):
    path: Path
    split: str
    names: list[tuple[int | None, ImageId]]  # line, and name or id

    def images(self, find: Finder) -> set[ImageId]:
        return {entry.id for _, name in self.names if (entry := find(name))}


def read_split_lists(path: Path, find: Finder, encoding: str | None) -> list[SplitList]:
    """What --data.splits names."""
    lists = find_split_lists(Listing(path, 1), find, encoding)[0] if path.is_dir() else _read(path, find, encoding)
    if not lists:
        raise CapzooError(
            f"--data.splits {path}: has no split for these images. Name a folder of train.txt, val.txt and test.txt, "
            'a table with the columns image and split, or JSON such as {"train": [ids], "val": [ids], "test": [ids]}.'
        )
    return lists


def find_split_lists(
    listing: Listing, find: Finder, encoding: str | None, skip: frozenset[Path] = frozenset(), tables: bool = True
) -> tuple[list[SplitList], list[Path]]:
    """The lists in a folder that are about these images, and the files that look like a split and cannot be read."""
    lists, unread = [], []
    for path in listing.files((*_LISTS, *_TABLES, *read.UNREAD) if tables else _LISTS):
        among_splits = path.parent.name.lower() in ("split", "splits") and path.parent != listing.root
        stems = (path.stem.lower(), f"{path.parent.name}_{path.stem}".lower())  # train_ids.pkl, or train/ids.pkl
        named = among_splits or SPLIT_HINT.search(path.name) or any(map(_BARE_NAME.fullmatch, stems))
        is_list = path.suffix.lower() in _LISTS and split_within(path.name)
        is_table = path.suffix.lower() in _TABLES and path not in skip and _SPLIT_CELL.search(file_start(path))
        if path in skip or NEVER_CAPTIONS.match(path.name.lower()) or not (named or is_list or is_table):
            continue
        own = []
        with suppress(CapzooError):
            own = _read(path, find, encoding)
        if named or is_list or sum(len(one.names) for one in own) * 2 > len(find.entries):
            lists += own
        # File names that the captions lack are another dataset's, or those of unlabelled photos.
        if named and not any(find(name) or is_file_name(str(name)) for one in own for _, name in one.names):
            unread.append(path)
    # An empty or mistyped list still belongs with its siblings, and must be reported rather than replaced.
    families = {_family(one.path) for one in lists if one.images(find)}
    lists = [one for one in lists if _family(one.path) in families]
    chosen: dict[str, SplitList] = {}
    for one in [one for one in lists if one.path.suffix.lower() in _LISTS] or lists:
        other = chosen.setdefault(one.split, one)
        if other is not one and other.images(find) != one.images(find):
            raise CapzooError(f"{other.path} and {one.path} both list the {one.split} split. Give --data.splits.")
    return list(chosen.values()), [path for path in unread if _family(path) not in families]


def assign(lists: list[SplitList], find: Finder, notes: list[str]) -> dict[ImageId, str]:
    """The split of each listed image."""
    assigned: dict[ImageId, SplitList] = {}
    for one in lists:
        unknown = []
        for line, name in one.names:
            if (entry := find(name)) is None:
                unknown.append(name)
            elif (other := assigned.setdefault(entry.id, one)).split != one.split:
                raise two_splits(place(one.path, line), name, one.split, f"{other.split} ({other.path.name})")
        said = f"{one.path}: {len(unknown):,} of its {len(one.names):,} {one.split} images are not in the captions"
        partial = _KARPATHY_LIST.fullmatch(one.path.name.lower()) or one.split not in ("train", "val")
        if len(unknown) * 2 > len(one.names) and not partial:
            raise CapzooError(f"{said} ({some(unknown)}). Name them as the captions do, or take them off the list.")
        if unknown:
            notes.append(f"{said}, and are left out ({some(unknown, 3)}).")
    return {id: one.split for id, one in assigned.items()}


def _read(path: Path, find: Finder, encoding: str | None) -> list[SplitList]:
    named, suffix = split_within(path.name), path.suffix.lower()
    if named == "eval" and SPLIT_HINT.search(path.name):  # list_eval_partition.txt holds every split
        named = None
    if suffix == ".json":
        document = parse_json(read_text(path, encoding), path)
        parts = document if isinstance(document, dict) else {named or "": document}
        ids = {key: part for key, part in parts.items() if type(part) is list and {*map(type, part)} <= {int, str}}
        if any(map(split_within, ids)):
            splits = {key: split_named(re.sub(r"[-_ ](ids|images|files|set)$", "", key)) or key for key in ids}
            return [SplitList(path, splits[key], [(None, name) for name in names]) for key, names in ids.items()]
    if not named or suffix not in _LISTS:
        with suppress(NotCaptions):
            lists: dict[str, SplitList] = {}
            for entry in read.read_caption_file(path, Options(encoding=encoding, split_only=True)).entries.values():
                if split := entry.split or named or next((split_named(text) or text for text in entry.captions), None):
                    lists.setdefault(split, SplitList(path, split, [])).names.append((entry.line, entry.id))
            return list(lists.values()) if any(map(split_named, lists)) else []
    if not named or suffix not in (*_LISTS, ".csv", ".tsv"):
        return []
    names = [(n, _listed(line)) for n, line in enumerate(read_text(path, encoding).split("\n"), 1) if _listed(line)]
    # Above the first image there may be a title or a header.
    first = next((i for i, (_, name) in enumerate(names[:5]) if is_file_name(name) or find(name)), 0)
    return [SplitList(path, named, list(names[first:]))]


def _listed(line: str) -> str:
    """The image on a list's line, which may hold a number or a label too."""
    whole = image_name(line.strip(' \t,;"'))
    cells = [cell.strip(' "') for cell in re.split(r"[\t,;]", whole)] + whole.split()
    return whole if is_file_name(whole) and "\t" not in whole else next(filter(is_file_name, cells), whole)


def _family(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(_WORD, "", path.name.lower())
