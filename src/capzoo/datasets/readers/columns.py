"""Which columns of a table, or keys of a JSON record, hold the image, its captions and its split."""

import re
from functools import lru_cache
from typing import NamedTuple

# In order of preference, compared without case, spaces or punctuation.
_IMAGE = (
    *("filename", "imagename", "imagefilename", "imagefile", "imagepath", "imgname", "imgpath", "filepath"),
    *("image", "img", "file", "path", "photo", "picture", "imageid", "imgid", "name", "id"),
)
_CAPTION = ("caption", "comment", "text", "sentence", "description", "reference", "raw")
_NUMBER = ("commentnumber", "captionnumber")
_SPLIT = ("split", "subset", "partition")


class Columns(NamedTuple):
    image: int
    captions: tuple[int, ...]  # caption_1, caption_2, ... are all read
    split: int | None = None
    number: int | None = None  # Flickr30k numbers each image's captions
    passed_over: tuple[str, ...] = ()  # other columns that might have been the captions


@lru_cache(maxsize=64)  # JSON records nearly all have the same keys
def find_columns(header: tuple[str, ...]) -> Columns | None:
    names = [re.sub(r"[\W_]", "", name.lower()) for name in header]

    def first(wanted: tuple[str, ...]) -> int | None:
        return next((names.index(name) for name in wanted if name in names), None)

    families = [[i for i, name in enumerate(names) if re.fullmatch(rf"{word}s?\d*", name)] for word in _CAPTION]
    families = [family for family in families if family]
    image = first(_IMAGE)
    if image is None or not families:
        return None
    passed_over = tuple(header[i].strip() for family in families[1:] for i in family)
    return Columns(image, tuple(families[0]), first(_SPLIT), first(_NUMBER), passed_over)


def passed_over_note(header: tuple[str, ...], columns: Columns) -> str:
    return f"captions come from {header[columns.captions[0]].strip()!r}, not from {', '.join(columns.passed_over)}."
