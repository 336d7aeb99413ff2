"""The parts of a split: the root dataset's photos and, in training, those of the further datasets of `--data.also`."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capzoo.data.checks import CheckedPhotos
from capzoo.data.identity import Identity, identify, keys_of, look_alike
from capzoo.data.memo import remembered_corpus
from capzoo.datasets.corpus import Corpus, Example
from capzoo.errors import CapzooError, some
from capzoo.terminal import escaped

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """One dataset's share of a split. `CheckedPhotos` describes `contents`, `keys` and `problems`."""

    name: str
    examples: list[Example]
    contents: np.ndarray
    keys: np.ndarray
    problems: dict[int, CapzooError]
    weight: float = 1.0

    def without(self, positions: Any) -> "Part":
        kept = np.delete(np.arange(len(self.examples)), list(positions))
        problems = {int(kept.searchsorted(i)): error for i, error in self.problems.items() if i not in positions}
        examples = [self.examples[i] for i in kept]
        return Part(self.name, examples, self.contents[kept], self.keys[kept], problems, self.weight)

    def digest(self) -> str:
        return hashlib.sha256(self.contents.tobytes()).hexdigest()

    def identities(self) -> Iterator[Identity]:
        return (identify(example, each, self.name) for example, each in zip(self.examples, self.contents, strict=True))


def checked_part(name: str, examples: list[Example], dataset: object) -> tuple[Part, CheckedPhotos]:
    photos = CheckedPhotos([example.path for example in examples], dataset)
    return Part(name, examples, photos.contents, photos.keys, photos.problems), photos


def report_problems(parts: Sequence[Part], *, skip: bool) -> None:
    """Name all the photos that cannot be used at once, so that one round of mending is enough."""
    problems = [part.problems[i] for part in parts for i in sorted(part.problems)]
    if problems and not skip:
        listing = "".join(f"\n  {escaped(problem)}" for problem in problems)
        remedy = "Mend them, or leave them out with --data.skip_bad_images true"
        raise CapzooError(f"{len(problems):,} of the images cannot be used. {remedy}:{listing}")
    if problems:
        log.warning(f"Leaving out {len(problems):,} of the images:")
    for problem in problems:
        log.warning(f"  {problem}")


def further_parts(options: dict[str, Any], root: Corpus) -> list[Part]:
    """The training photos of each further dataset, less those that the root holds out."""
    folders = options["also"]
    corpora = [_read(Path(folder), options["restval"]) for folder in folders]  # a wrong path fails before the long work
    held_out, photos = checked_part(root.name, root.splits["val"] + root.splits["test"], options["root"])
    keys, thumbnails, parts = keys_of(held_out.identities()), photos.thumbnails(), []
    for number, (folder, corpus) in enumerate(zip(folders, corpora, strict=True)):
        part, photos = checked_part(corpus.name, corpus.splits["train"], folder)
        pairs = enumerate(zip(part.identities(), look_alike(photos.thumbnails(), thumbnails), strict=True))
        found = (i for i, (identity, alike) in pairs if alike or not keys.isdisjoint(identity.matches))
        if leaks := {i: part.examples[i].id for i in found if i not in part.problems}:
            log.warning(
                f"{folder}: left out {len(leaks):,} of its {len(part.examples):,} photos, which are in the validation "
                f"or test split of {root.name}: {some(list(leaks.values()))}."
            )
        examples = [example._replace(id=f"also {number + 1}/{example.id}") for example in part.examples]
        weight = options["also_weights"][number] if options["also_weights"] else 1.0
        parts.append(part._replace(examples=examples, weight=weight).without(leaks))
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
