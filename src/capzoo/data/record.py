"""What a stored model keeps of its dataset."""

import hashlib
import json
from typing import TYPE_CHECKING, Any, TypedDict

from capzoo.datasets.corpus import Corpus, Example, ImageId

if TYPE_CHECKING:
    from capzoo.data.also import Part

PATH_OPTIONS = ("root", "captions", "images", "splits", "features", "vocabulary")
READING_OPTIONS = ("image_column", "caption_column", "encoding")  # they describe one dataset's files
ALSO_OPTIONS = ("also", "also_weights")


class DataRecord(TypedDict, total=False):
    name: str
    scenes: bool
    options: dict[str, Any]  # the DataModule's
    images: str  # see `images_digest`
    also: list[dict[str, Any]]  # each further dataset's name, number of photos, weight and digest of ids
    split: dict[str, list[ImageId]]  # only one that capzoo made


def data_record(corpus: Corpus, also: "list[Part]", options: dict[str, Any], *, scenes: bool) -> DataRecord:
    record = DataRecord(name=corpus.name, scenes=scenes, options=dict(options), images=images_digest(corpus))
    if also:
        record["also"] = [
            {"name": part.name, "photos": len(part.examples), "weight": part.weight, "images": _digest(part.examples)}
            for part in also
        ]
    if corpus.made_split:
        record["split"] = {name: [example.id for example in split] for name, split in corpus.splits.items()}
    return record


def images_digest(corpus: Corpus) -> str:
    """Tells one split of a dataset from another."""
    return _digest(corpus.splits["train"], corpus.splits["val"])


def _digest(*splits: list[Example]) -> str:
    ids = [[example.id for example in split] for split in splits]
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]
