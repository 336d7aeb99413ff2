"""Add a model to a registry folder."""

import hashlib
import logging
import re
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock

from capzoo.errors import CapzooError
from capzoo.files import cache_folder, remove_abandoned
from capzoo.metrics.table import LABELS
from capzoo.models.stored import StoredModel
from capzoo.registry.bundle import write_bundle
from capzoo.registry.card import SPLITS, architecture, score_cell
from capzoo.registry.index import Entry, read_index, write_index
from capzoo.registry.layout import BUNDLE_FILES, DESCRIPTION, INDEX, is_name, read_object
from capzoo.runs import run_of

log = logging.getLogger(__name__)

_DETAILS = ("split", "dataset", "decoding", "signature", "intervals", "statistics", "seen_in_training")


def publish(stored: StoredModel, registry: Path, name: str | None = None, **options: Any) -> Path:
    """Write the bundle `registry/name` with the options of `write_bundle`, and list it in the index."""
    name = _default_name(stored) if name is None else name
    if not is_name(name):
        raise CapzooError(f"A model cannot be called {name!r}. Give a --name of letters, digits and inner . _ or -")
    if (registry / DESCRIPTION).exists():
        raise CapzooError(f"{registry} is a bundle. Give the folder of the registry, which holds the bundles.")
    with _lock(registry):
        _clear_abandoned(registry)
        index = read_index(registry / INDEX) if (registry / INDEX).exists() else {}
        if twins := [other for other in index if other != name and other.lower() == name.lower()]:
            raise CapzooError(f"{registry} has {twins[0]}, and some disks ignore letter case. Give another --name.")
        description = write_bundle(stored, registry / name, **options)
        write_index(registry / INDEX, index | {name: Entry.of_bundle(registry / name, description)})
    log.info(f"{'Replaced' if name in index else 'Added'} {name} in {registry / INDEX}")
    return registry / name


def read_scores(paths: Sequence[Path]) -> dict[str, dict[str, Any]]:
    """By split, what `capzoo test` and `capzoo validate` left in their output folders."""
    found: dict[str, dict[str, Any]] = {}
    for path in (each / "scores.json" if each.is_dir() else each for each in paths):
        if not path.is_file():
            raise CapzooError(f"--scores: there is no {path}. Give an output folder of `capzoo test` or `validate`.")
        scores = read_object(path)
        if not _is_measurement(scores):
            raise CapzooError(f"{path} is not from `capzoo test` or `validate`: it lacks a split, dataset or scores.")
        if scores["split"] in found:
            raise CapzooError(f"--scores: {path} is a second result for the {scores['split']} split. Give one.")
        found[scores["split"]] = {key: scores[key] for key in (*LABELS, *_DETAILS) if key in scores}
    return found


def _is_measurement(scores: dict[str, Any]) -> bool:
    try:
        named = scores["split"] in SPLITS and isinstance(scores["dataset"], str)
        shown = [score_cell(scores, key) for key in LABELS]
        return named and any(shown) and isinstance(scores.get("decoding", {}), dict)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        return False


def _default_name(stored: StoredModel) -> str:
    """A bundle keeps its name. A run is called after its config and its data, as in xlan-flickr8k."""
    if stored.path.is_dir() and is_name(name := stored.path.resolve().name):
        return name
    run = run_of(stored.path)
    parts = [
        run.parent.name if run else architecture(stored.description),
        stored.provenance.get("data", {}).get("name"),
    ]
    return "-".join(re.findall(r"[a-z0-9]+", " ".join(filter(None, parts)).lower()))


def _clear_abandoned(registry: Path) -> None:
    """Delete the temporary files of an export that was killed, whichever model it was writing."""
    remove_abandoned(registry / INDEX)
    for bundle in {path.parent for path in registry.glob("*/.*.tmp")}:
        for file in BUNDLE_FILES:
            remove_abandoned(bundle / file)


def _lock(registry: Path) -> AbstractContextManager[Any]:
    """Exports that run at once must not lose each other's entries. The lock lies outside the folder that is served."""
    folder, name = cache_folder() / "locks", f"{hashlib.sha256(bytes(registry.resolve())).hexdigest()[:16]}.lock"
    try:
        return FileLock(folder / name).acquire()
    except OSError:  # the cache is read-only
        return FileLock(Path(tempfile.gettempdir(), f"capzoo-{name}")).acquire()
