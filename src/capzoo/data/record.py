"""What a stored model keeps of its dataset."""

import hashlib
import json
from typing import Any, TypedDict

from capzoo.datasets.corpus import Corpus, ImageId

PATH_OPTIONS = ("root", "captions", "images", "splits", "features", "vocabulary")


class DataRecord(TypedDict, total=False):
    name: str
    scenes: bool
    options: dict[str, Any]  # the DataModule's
    images: str  # see `images_digest`
    split: dict[str, list[ImageId]]  # only one that capzoo made


def data_record(corpus: Corpus, options: dict[str, Any], *, scenes: bool) -> DataRecord:
    record = DataRecord(name=corpus.name, scenes=scenes, options=dict(options), images=images_digest(corpus))
    if corpus.made_split:
        record["split"] = {name: [example.id for example in split] for name, split in corpus.splits.items()}
    return record


def images_digest(corpus: Corpus) -> str:
    """Tells one split of a dataset from another."""
    ids = [[example.id for example in corpus.splits[split]] for split in ("train", "val")]
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]
