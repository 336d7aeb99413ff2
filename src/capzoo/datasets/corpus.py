"""What every reader gives: images with their captions, by split."""

from dataclasses import dataclass, field
from typing import NamedTuple

from capzoo.datasets.formats.names import ImageId as ImageId

SPLITS = ("train", "val", "test")


class Example(NamedTuple):
    id: ImageId  # COCO's integer where there is one, else the file name
    path: str  # where the image is, or should be
    captions: tuple[str, ...]


@dataclass
class Corpus:
    name: str
    splits: dict[str, list[Example]]  # every name in SPLITS is a key
    notes: list[str] = field(default_factory=list)  # what the user should be told, one line each
    made_split: bool = False  # the download had no split, so this one is ours and is saved with the run
    summary: str = field(default="", compare=False)  # one line on which files, columns and split were read
