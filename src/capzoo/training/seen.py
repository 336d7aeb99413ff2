"""The photos that a model trained on, which would flatter its scores."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from capzoo.data.identity import unpack
from capzoo.data.record import images_digest, split_ids
from capzoo.datasets.corpus import Example, ImageId
from capzoo.errors import CapzooError
from capzoo.metrics.table import SEEN_MARK

log = logging.getLogger(__name__)

Seen = set[ImageId] | None  # None if none is known to be seen, but a model's record of its photos is not whole


def seen_photos(provenances: Sequence[Mapping[str, Any]], data: Any, split: str) -> Seen:
    """Those in a prepared split of the DataModule that any of these models trained on."""
    seen: set[ImageId] = set()
    for model in provenances:
        there, examples = model.get("data", {}), data.examples[split]
        if "trained_on" in model:
            keys, photos = unpack(model["trained_on"]), zip(examples, data.identities(split), strict=True)
            seen |= {example.id for example, identity in photos if not keys.isdisjoint(identity.matches)}
        elif there.get("name") == data.corpus.name and there.get("images") not in (None, images_digest(data.corpus)):
            ids = {example.id for example in examples}  # it had another split, so any of them may have been in it
            seen |= ids & set(split_ids(there["split"], data.corpus)["train"]) if "split" in there else ids
    whole = all("trained_on" in model and not model.get("unrecorded_photos") for model in provenances)
    return seen if seen or whole else None


def require_unseen(examples: Sequence[Example], seen: set[ImageId]) -> None:
    if all(example.id in seen for example in examples):
        raise CapzooError(
            f"All {len(examples):,} photos count as training data, so none is left to score. Choose other photos with "
            "--data.root or --data.splits, or add --include_seen for a score that is marked as flattered."
        )


def without_seen(examples: Sequence[Example], seen: Mapping[str, Seen], include: bool) -> tuple[list[Example], str]:
    """The examples to score all these models on, and a note on those that any has seen, which is also logged."""
    ids = {example.id for example in examples}
    found = {name: ids & own for name, own in seen.items() if own and ids & own}
    if not (every := set().union(*found.values())):
        return list(examples), ""
    if not include:
        require_unseen(examples, every)
    fate = f"They are scored, and marked {SEEN_MARK}." if include else "They are left out; --include_seen keeps them."
    log.warning(
        note := f"{len(every):,} of {len(ids):,} photos were in the training data of {' or '.join(found)}. {fate}"
    )
    return [example for example in examples if include or example.id not in every], note
