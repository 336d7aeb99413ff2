"""Which of the photos that a model is scored on were in its training data."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.identity import unpack
from capzoo.data.record import images_digest
from capzoo.datasets.corpus import Example, ImageId
from capzoo.training.provenance import Provenance

log = logging.getLogger(__name__)


class Seen(NamedTuple):
    images: set[ImageId] | None  # None for a model that has no record of its training photos
    warning: str


def warn_if_seen(name: str, model: Provenance, data: CaptionDataModule, split: str, scored: Sequence[Example]) -> Seen:
    """`scored` is the prepared `split` of the data, or a part of it."""
    ids, seen = {example.id for example in scored}, None
    warning = _of_another_split(name, model, data, ids)
    if "trained_on" in model:
        keys, photos = unpack(model["trained_on"]), zip(data.examples[split], data.identities(split), strict=True)
        seen = {example.id for example, identity in photos if not keys.isdisjoint(identity.matches)} & ids
        count = f"{len(seen):,} of {len(ids):,} photos were in this model's training data"
        warning = (
            "" if not seen else f"{warning} {count}." if warning else f"{name}: {count}, which flatters its scores."
        )
        if not seen and model.get("unrecorded_photos"):
            seen = None
    if warning:
        log.warning(warning)
    return Seen(seen, warning)


def _of_another_split(name: str, model: Provenance, data: CaptionDataModule, ids: set[ImageId]) -> str:
    there = model.get("data", {})
    if there.get("name") != data.corpus.name or there.get("images") in (None, images_digest(data.corpus)):
        return ""
    if "split" not in there:
        seen = "It may have trained on some of these images"
    elif known := ids & set(there["split"]["train"]):
        seen = f"It trained on {len(known):,} of these images"
    else:
        return ""
    return (
        f"{name} was trained with another split of {data.corpus.name}. {seen}, which would flatter its scores. "
        "Give its own split with --data.splits."
    )
