"""Splits that are given apart from the captions: text files of image names, or one JSON file."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from capzoo.datasets.corpus import ImageId
from capzoo.datasets.folders import file_start
from capzoo.datasets.formats.entries import place
from capzoo.datasets.formats.names import clean_name, image_name, is_image_name, split_named, split_within
from capzoo.datasets.formats.text import parse_json, read_text
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.matching import Finder
from capzoo.errors import CapzooError, some

LISTS = (".txt", ".lst", ".list")
# Karpathy's lists are of a whole dataset, and are also used with a part of it.
_KARPATHY_LIST = re.compile(r"coco_(train|restval|val|test)\.txt|.*karpathy.*")
_FLICKR8K_LIST = re.compile(r"flickr_8k\.(train|dev|test)images\.txt")
_SPLIT_WORD = re.compile(r"restval|train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?")
_HEADER = re.compile(r"(image|file|img)?[ _]?(name|id|path)?s?", re.IGNORECASE)


@dataclass
class SplitList:
    path: Path
    split: str
    names: list[tuple[int | None, ImageId]]  # line, and name or id

    @property
    def is_karpathy(self) -> bool:
        return bool(_KARPATHY_LIST.fullmatch(self.path.name.lower())) and self.path.suffix.lower() == ".txt"

    @property
    def is_published(self) -> bool:
        return self.is_karpathy or bool(_FLICKR8K_LIST.fullmatch(self.path.name.lower()))


def read_split_lists(path: Path, find: Finder, encoding: str | None) -> list[SplitList]:
    """What --data.splits names."""
    if path.is_dir():
        if lists := find_split_lists(Listing(path, depth=1), find, encoding):
            return lists
        raise CapzooError(
            f"--data.splits {path}: no list here names these images. Expected train.txt, val.txt and test.txt."
        )
    if path.suffix.lower() in LISTS and (split := split_within(path.name)) and split != "eval":
        return [_read_list(path, split, encoding)]
    return _read_json(path)


def _read_json(path: Path) -> list[SplitList]:
    text = read_text(path)
    document = parse_json(text, path) if text.lstrip().startswith("{") else {}
    lists = [
        SplitList(path, split, [(None, name) for name in names])
        for key, names in document.items()
        if (split := split_named(key))
        and split != "eval"
        and isinstance(names, list)
        and all(type(name) in (int, str) for name in names)
    ]
    if not lists or len(lists) < len(document):
        raise CapzooError(
            f'{path}: a split file must be {{"train": [ids], "val": [ids], "test": [ids]}}, or a list such as '
            "val.txt with one image on each line."
        )
    return lists


def named_lists(listing: Listing, skip: frozenset[Path]) -> list[tuple[Path, str]]:
    """The text files that are named after a split, and look like lists.

    A split's word may be glued to another, as in cocotrain.txt, if a sibling shows that it is no accident: latest.txt.
    """
    paths = [path for path in listing.files(LISTS) if _SPLIT_WORD.search(path.name.lower()) and path not in skip]
    families = Counter(map(_family, paths))
    named = []
    for path in paths:
        words = _SPLIT_WORD.findall(path.name.lower())
        glued = split_named(words[0]) if len(words) == 1 and families[_family(path)] > 1 else None
        if (split := split_within(path.name) or glued) and split != "eval" and _may_be_list(path):
            named.append((path, split))
    return named


def find_split_lists(
    listing: Listing, find: Finder, encoding: str | None, skip: frozenset[Path] = frozenset()
) -> list[SplitList]:
    """The lists in a folder that are about these images, as opposed to another dataset's."""
    lists = [_read_list(path, split, encoding) for path, split in named_lists(listing, skip)]
    used = [one for one in lists if any(find(name) for _, name in one.names)]
    # An empty or mistyped list still belongs with its siblings, and must be reported rather than replaced.
    families = {_family(one.path) for one in used}
    chosen: dict[str, SplitList] = {}
    for one in lists:
        if _family(one.path) in families or _FLICKR8K_LIST.fullmatch(one.path.name.lower()):
            other = chosen.setdefault(one.split, one)
            if {name for _, name in other.names} != {name for _, name in one.names}:
                raise CapzooError(
                    f"{other.path} and {one.path} both list the {one.split} split. "
                    "Put one set of lists in a folder, and name it with --data.splits."
                )
    files = [path for path in listing.files((".json",)) if path.name.lower() in ("split.json", "splits.json")]
    return list(chosen.values()) or (_read_json(files[0]) if files and files[0].parent == listing.root else [])


def assign(lists: list[SplitList], find: Finder, notes: list[str]) -> dict[ImageId, str]:
    """The split of each listed image."""
    assigned: dict[ImageId, SplitList] = {}
    for one in lists:
        unknown = []
        for line, name in one.names:
            entry = find(name)
            if entry is None:
                unknown.append((line, name))
            elif (other := assigned.setdefault(entry.id, one)).split != one.split:
                raise CapzooError(
                    f"{place(one.path, line)}: {name} is in two splits, {one.split} and {other.split} "
                    f"({other.path.name}). Keep each image in one."
                )
        if unknown and one.is_karpathy:
            notes.append(f"{one.path}: {len(unknown):,} of its {len(one.names):,} images are not in the captions.")
        elif unknown:
            raise CapzooError(
                f"{place(one.path, unknown[0][0])}: no captions for {some([name for _, name in unknown])}, listed "
                f"in {one.split}. Add their captions, or take them off the list."
            )
    return {id: one.split for id, one in assigned.items()}


def _may_be_list(path: Path) -> bool:
    """Logs and captions may be called train.txt too."""
    lines = [line.strip() for line in file_start(path).replace(b"\0", b"").splitlines()[:20] if line.strip()]
    return not lines or any(re.search(rb"^\S+$|\.\w{3,4}\W?$", line) for line in lines)


def _read_list(path: Path, split: str, encoding: str | None) -> SplitList:
    lines = enumerate(read_text(path, otherwise=encoding).split("\n"), 1)
    names = [(line, name) for line, text in lines if (name := clean_name(image_name(text.strip(' \t,;"'))))]
    # Above the first image there may be a title or a header.
    first = next((i for i, (_, name) in enumerate(names[:5]) if is_image_name(name)), 0)
    kept = [(line, name) for i, (line, name) in enumerate(names) if i >= first and (i or not _HEADER.fullmatch(name))]
    return SplitList(path, split, list(kept))


def _family(path: Path) -> tuple[Path, str]:
    return path.parent, _SPLIT_WORD.sub("", path.name.lower())
