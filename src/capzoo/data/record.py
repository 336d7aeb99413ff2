"""What a stored model keeps of its dataset."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypedDict

from capzoo.data.identity import pack, unpack
from capzoo.datasets.corpus import Corpus, Example, ImageId

PATH_OPTIONS = ("root", "captions", "images", "splits", "features", "vocabulary")
READING_OPTIONS = ("image_column", "caption_column", "encoding")  # they describe one dataset's files
ALSO_OPTIONS = ("also", "also_weights")

StoredSplit = Mapping[str, list[ImageId] | str]  # the ids, in the order that a resume needs; in a bundle, their hashes


class DataRecord(TypedDict, total=False):
    name: str
    scenes: bool
    options: dict[str, Any]  # the DataModule's
    images: str  # see `images_digest`
    contents: dict[str, str]  # digests of the "photos" and the "captions" that a fit reads, wherever they lie
    also: list[dict[str, Any]]  # each further dataset's name, number of photos, weight and digest of ids
    split: StoredSplit  # only one that capzoo drew


def data_record(corpus: Corpus, further: Sequence[Any], options: dict[str, Any], *, scenes: bool) -> DataRecord:
    record = DataRecord(name=corpus.name, scenes=scenes, options=dict(options), images=images_digest(corpus))
    for part in further:
        sizes = {"photos": len(part.examples), "weight": part.weight}
        record.setdefault("also", []).append({"name": part.name, **sizes, "images": _ids_digest(part.examples)})
    if corpus.made_split:
        record["split"] = {name: [example.id for example in split] for name, split in corpus.splits.items()}
    return record


def data_difference(then: DataRecord, now: DataRecord) -> str | None:
    """What keeps a run on the data of `then` from going on with that of `now`. What either lacks is not compared."""
    also = [[(each["images"], each["weight"]) for each in record.get("also", [])] for record in (then, now)]
    if then.get("images") not in (None, now["images"]) or also[0] != also[1]:
        return "other images"
    before = then.get("contents", {})
    changed = [name for name, value in now.get("contents", {}).items() if before.get(name, value) != value]
    return f"changed {' and '.join(changed)}" if changed else None


def images_digest(corpus: Corpus) -> str:
    """Tells one split of a dataset from another."""
    return _ids_digest(corpus.splits["train"], corpus.splits["val"])


def _ids_digest(*splits: list[Example]) -> str:
    ids = [[example.id for example in split] for split in splits]
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]


def digest(values: Iterable[object]) -> str:
    """Of plain values, taken one at a time, so that millions of them need no memory."""
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(f"{value!a}\n".encode())
    return hashed.hexdigest()[:32]


def hashed_split(split: StoredSplit) -> StoredSplit:
    """For sharing: it names no photo, and takes a few bytes for each."""
    return {
        name: ids if isinstance(ids, str) else pack({_id_hash(image, name) for image in ids})
        for name, ids in split.items()
    }


def split_ids(split: StoredSplit, corpus: Corpus) -> dict[str, list[ImageId]]:
    """A stored split as ids. Hashes give those of this corpus that match."""

    def matching(name: str, hashes: set[int]) -> list[ImageId]:
        return [each.id for each in chain(*corpus.splits.values()) if _id_hash(each.id, name) in hashes]

    return {name: matching(name, unpack(ids)) if isinstance(ids, str) else ids for name, ids in split.items()}


def _id_hash(image: ImageId, split: str) -> int:
    """The many training photos get short hashes: a chance match only sends a new photo to training."""
    return int.from_bytes(hashlib.sha256(ascii(image).encode()).digest()[: 4 if split == "train" else 5])
