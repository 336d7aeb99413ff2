"""Further datasets to train on, beside the root's: `--data.also`."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.data.extraction import Checked, check_images_at_once
from capzoo.data.identity import Identity, identify, keys_of, look_alike
from capzoo.data.memo import remembered_corpus
from capzoo.datasets.corpus import Corpus, Example
from capzoo.errors import CapzooError, some
from capzoo.files import absolute_path

log = logging.getLogger(__name__)

MOST_WEIGHT = 1000


class Part(NamedTuple):
    """One dataset's share of a split."""

    name: str
    examples: list[Example]
    found: list[Checked | CapzooError]  # for each example
    weight: float = 1.0

    def usable(self) -> list[tuple[Example, Checked]]:
        pairs = zip(self.examples, self.found, strict=True)
        return [(example, found) for example, found in pairs if isinstance(found, Checked)]

    def identities(self) -> list[Identity]:
        """Of the usable examples."""
        return [identify(e, found.key if found.thumbnail else None, self.name) for e, found in self.usable()]


def also_options(options: dict[str, Any]) -> dict[str, Any]:
    """`also` and `also_weights` as lists of one length, or as None. An empty `also` leaves its weights unused."""
    folders, weights = (_listed(options[name]) for name in ("also", "also_weights"))
    if not folders and (not weights or options["also"] is not None):
        return {"also": None, "also_weights": None}
    if weights and len(weights) != len(folders):
        raise CapzooError(
            f"--data.also_weights has {len(weights)} values, and --data.also {len(folders)}. Give one each."
        )
    if not all(0 < weight <= MOST_WEIGHT for weight in weights):
        raise CapzooError(f"--data.also_weights must be above 0 and at most {MOST_WEIGHT:,}, not {some(weights)}.")
    if "" in folders or not (options["root"] or options["captions"]):
        raise CapzooError("--data.also adds a dataset's folder to --data.root, so give a path for both.")
    if options["features"]:
        raise CapzooError("--data.also needs the images, and --data.features replaces them. Drop one of them.")
    paths = [str(absolute_path(folder)) for folder in folders]
    if twice := [path for i, path in enumerate(paths) if path in paths[:i]]:
        raise CapzooError(f"--data.also names {twice[0]} twice. To see it more often, set --data.also_weights.")
    return {"also": paths, "also_weights": [float(weight) for weight in weights] or None}


def read_also(options: dict[str, Any], root: Corpus) -> list[Part]:
    """The training photos of each further dataset, less those that the root holds out."""
    folders = options["also"] or []
    corpora = [_read(Path(folder), options["restval"]) for folder in folders]  # a wrong path fails before the long work
    held_out = [_checked(root.name, root.splits[split]) for split in ("val", "test") if folders]
    keys = keys_of(identity for part in held_out for identity in part.identities())
    missing = [
        (part.name, e) for part in held_out for e, f in zip(*part[1:3], strict=True) if isinstance(f, CapzooError)
    ]
    keys |= keys_of(identify(example, None, name) for name, example in missing)  # their names still count
    thumbnails = [found.thumbnail for part in held_out for _, found in part.usable()]
    parts = []
    for number, (folder, corpus) in enumerate(zip(folders, corpora, strict=True)):
        part = _checked(corpus.name, corpus.splits["train"])
        alike = look_alike([found.thumbnail for _, found in part.usable()], thumbnails)
        leaks = {
            example.id: None
            for (example, _), identity, same in zip(part.usable(), part.identities(), alike, strict=True)
            if same or not keys.isdisjoint(identity.matches)
        }
        if leaks:
            log.warning(
                f"{folder}: left out {len(leaks):,} of its {len(part.examples):,} photos, which are in the validation "
                f"or test split of {root.name}: {some(list(leaks))}."
            )
        kept = [i for i, example in enumerate(part.examples) if example.id not in leaks]
        examples = [part.examples[i]._replace(id=f"also {number + 1}/{part.examples[i].id}") for i in kept]
        weight = options["also_weights"][number] if options["also_weights"] else 1.0
        parts.append(Part(corpus.name, examples, [part.found[i] for i in kept], weight))
    return parts


def _read(folder: Path, restval: bool) -> Corpus:
    if not folder.exists():
        raise CapzooError(f"--data.also {folder}: no such file or folder. Check the path.")
    try:
        corpus = remembered_corpus(folder, restval=restval, split_seed=None)
    except CapzooError as error:
        raise CapzooError(f"--data.also {folder} must be readable with no other option. {error}") from error
    if not corpus.splits["train"]:
        raise CapzooError(f"--data.also {folder} has only validation or test photos, and those are never trained on.")
    for note in corpus.notes:
        log.warning(f"{folder}: {note}")
    return corpus


def _checked(name: str, examples: list[Example]) -> Part:
    return Part(name, examples, check_images_at_once([example.path for example in examples]))


def _listed(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | os.PathLike | int | float) else list(value)
