"""Add a model to a registry folder."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError
from capzoo.files import locked, remove_abandoned
from capzoo.metrics.saved import SCORES, read_record
from capzoo.metrics.table import LABELS
from capzoo.models.stored import StoredModel
from capzoo.registry.bundle import write_bundle
from capzoo.registry.card import SPLITS, architecture, backbone
from capzoo.registry.index import Listing, read_index, write_index
from capzoo.registry.layout import BUNDLE_FILES, DESCRIPTION, INDEX, Checksum, is_name
from capzoo.registry.portable import only
from capzoo.runs import run_of

log = logging.getLogger(__name__)

_LISTED = (*LABELS, "seen_in_training")
_RECORDED = (*_LISTED, "split", "dataset", "decoding", "signature", "intervals", "statistics")


def publish(stored: StoredModel, registry: Path, name: str | None = None, **options: Any) -> Path:
    """Write the bundle `registry/name` with the options of `write_bundle`, and list it in the index."""
    name = _default_name(stored) if name is None else name
    if not is_name(name):
        raise CapzooError(f"A model cannot be called {name!r}. Give a --name of letters, digits and inner . _ or -")
    if (registry / DESCRIPTION).exists():
        raise CapzooError(f"{registry} is a bundle. Give the folder of the registry, which holds the bundles.")
    with locked(registry / ".lock"):  # exports that run at once must not lose each other's entries
        for path in (registry / INDEX, *(each / file for each in registry.glob("*/") for file in BUNDLE_FILES)):
            remove_abandoned(path)
        index = read_index(registry / INDEX) if (registry / INDEX).exists() else {}
        if twins := [other for other in index if other != name and other.lower() == name.lower()]:
            raise CapzooError(f"{registry} has {twins[0]}, and some disks ignore letter case. Give another --name.")
        description = write_bundle(stored, registry / name, **options)
        write_index(registry / INDEX, index | {name: _listing(registry / name, description)})
    log.info(f"{'Replaced' if name in index else 'Added'} {name} in {registry / INDEX}")
    return registry / name


def read_scores(paths: Sequence[Path], stored: StoredModel) -> dict[str, dict[str, Any]]:
    """By split, what `capzoo test` and `capzoo validate` left in their output folders for this very model."""
    found: dict[str, dict[str, Any]] = {}
    for path in (each / SCORES if each.is_dir() else each for each in paths):
        if (scores := read_record(path)).get("split") not in list(SPLITS):
            raise CapzooError(f"--scores: {path} is not from `capzoo test` or `validate`. Give their output folders.")
        if scores.get("fingerprint") != stored.fingerprint:
            raise CapzooError(
                f"--scores: {path} is not known to be of these weights (--half changes them too). "
                "Export without --scores, test the bundle, and export that with its scores."
            )
        if scores["split"] in found:
            raise CapzooError(f"--scores: {path} is a second result for the {scores['split']} split. Give one.")
        found[scores["split"]] = only(scores, _RECORDED) | {"left_out": len(scores.get("left_out", ()))}
    return found


def _listing(bundle: Path, description: dict[str, Any]) -> Listing:
    provenance = description["provenance"]
    measured = {"val": provenance.get("validation")} | description["scores"]  # training's own, if there is no other
    return Listing(
        {name: Checksum.of(bundle / name) for name in BUNDLE_FILES},
        architecture(description),
        backbone(description),
        description["parameters"],
        provenance["data"].get("name"),
        description["licence"],
        {split: {k: each[k] for k in _LISTED if each.get(k) is not None} for split, each in measured.items() if each},
        description["licences"],
    )


def _default_name(stored: StoredModel) -> str:
    """A bundle keeps its name. A run is called after its config and its data, as in xlan-flickr8k."""
    if stored.path.is_dir() and is_name(name := stored.path.resolve().name):
        return name
    model = run.parent.name if (run := run_of(stored.path)) else architecture(stored.description)
    return "-".join(re.findall(r"[a-z0-9]+", f"{model} {stored.provenance['data'].get('name', '')}".lower()))
