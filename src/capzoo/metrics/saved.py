"""Results that are to stand in one table: any results files, and the folders that `capzoo test` writes."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capzoo.datasets.formats.entries import CaptionedImage, Options
from capzoo.datasets.formats.names import split_named
from capzoo.datasets.readers.assemble import Captions
from capzoo.errors import CapzooError, some
from capzoo.metrics.results import load_references, load_results
from capzoo.metrics.scorer import digest

logger = logging.getLogger(__name__)

CAPTIONS, SCORES = "captions.json", "scores.json"


@dataclass(frozen=True)
class SavedResults:
    path: Path
    record: dict[str, Any]  # the scores.json beside them, if capzoo wrote one

    @classmethod
    def find(cls, path: Path, split: str | None) -> "SavedResults":
        """From a file, an output folder, or a run folder that has been tested."""
        command = "validate" if split_named(split or "") == "val" else "test"
        if not path.exists():
            raise CapzooError(f"{path}: no such file or folder. Name a results file, or a folder of `capzoo test`.")
        if found := next((each for each in (path / CAPTIONS, path / command / CAPTIONS) if each.is_file()), None):
            path = found
        elif path.suffix == ".ckpt" or any(path.glob("*.ckpt")) or (path / "checkpoints").is_dir():
            raise CapzooError(f"{path} is a model, and has no captions. Run `capzoo {command} --ckpt_path {path}`.")
        return cls(path, read_record(path.with_name(SCORES)) if path.name == CAPTIONS else {})

    @property
    def basis(self) -> dict[str, Any]:
        """What these captions were first scored on, so far as it was recorded and holds for the whole split."""
        fields = dict(field.split(":", 1) for field in str(self.record.get("signature", "")).split("|") if ":" in field)
        kept = ("tok", "df") if self.left_out else ("tok", "df", "images", "refs")
        return {"references": self.record.get("references")} | {name: fields.get(name) for name in kept}

    @property
    def left_out(self) -> set[str]:
        """The photos that have no caption here, because the model trained on them."""
        return set(map(str, self.record.get("left_out", ())))

    def read(self, references: Captions, column: str | None) -> dict[str, str]:
        """One caption for each image, under the references' ids."""
        try:
            captions = load_results(self.path, references, Options(caption_column=None if self.record else column))
        except CapzooError as error:
            raise CapzooError(str(error) if str(self.path) in str(error) else f"{self.path}: {error}") from error
        known = {str(entry.id) for entry in references.entries}
        if unknown := [image for image in captions if image not in known]:
            raise CapzooError(f"{self.path}: the references have no image {some(unknown, 3)}. Check the dataset.")
        return captions


def shared_tokenizer(results: Sequence[SavedResults], tokenizer: Any = None) -> Any:
    """The tokenizer that was asked for, or else the one that the results record. Unlike signatures are refused.

    Everything is scored again, so the version of capzoo may differ, and so may the tokenizer if one was asked for.
    """
    recorded: dict[str, tuple[Any, SavedResults]] = {}
    for each in results:
        for field, value in each.basis.items():
            if value is None or (field == "tok" and tokenizer):
                continue
            expected, first = recorded.setdefault(field, (value, each))
            if value != expected:
                remedy = "Choose one with --tokenizer." if field == "tok" else "Test them on the same data and split."
                raise CapzooError(
                    f"The signatures differ: {first.path} has {field}:{expected}, and {each.path} has {field}:{value}. "
                    + remedy
                )
    return tokenizer or recorded.get("tok", [None])[0]


def references_for(results: Sequence[SavedResults], source: Path | None, split: str | None, **reading: Any) -> Captions:
    """Read the references, with the keywords of `capzoo.score`. Results of the built-in scenes need no `source`."""
    if source is not None:
        return load_references(source, split, **reading)
    records = [each.record for each in results if each.record]
    if {record.get("dataset") for record in records} != {"scenes"}:
        raise CapzooError("Say where the references are, with --references FILE_OR_FOLDER.")
    return scene_references("val" if records[0].get("split") == "val" else "test")


def scene_references(split: str) -> Captions:
    from capzoo.datasets.scenes import scenes_corpus  # it brings Pillow

    examples = scenes_corpus(train=0).splits[split]
    entries = [CaptionedImage(e.id, str(e.id), Path(e.path), None, captions=list(e.captions)) for e in examples]
    return Captions(entries, [], [], "")


def read_alike(
    results: Sequence[SavedResults], references: Captions, column: str | None = None
) -> dict[Path, dict[str, str]]:
    """Each file's captions, under the references' ids, less the photos that any of the models trained on."""
    seen = set().union(*(each.left_out for each in results))
    whole = {each.path: each.read(references, column) for each in results}
    captions = {path: {image: own[image] for image in own if image not in seen} for path, own in whole.items()}
    if not any(captions.values()):
        raise CapzooError("One model or another trained on every photo. Test on others, or with --include_seen.")
    if seen:
        logger.warning("%s photos were in a model's training data, and are left out for all.", f"{len(seen):,}")
    (first, ours), *others = captions.items()
    for other, theirs in others:
        if odd := sorted(ours.keys() ^ theirs.keys()):
            raise CapzooError(
                f"The signatures differ: {first} has {len(ours):,} images and {other} has {len(theirs):,}, and only "
                f"one of them has {some(odd, 3)}.\nCompare results for the same images."
            )
    return captions


def read_record(path: Path) -> dict[str, Any]:
    """A scores.json. Another program may have left a file of that name, and then there is no record."""
    try:
        record = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    captions = path.with_name(CAPTIONS)
    if "captions" in record and captions.exists() and record["captions"] != captions_digest(captions):
        raise CapzooError(f"{captions} has changed since {path.name} was written. Test again, or delete {path}.")
    return record


def captions_digest(path: Path) -> str:
    """Of the file's lines, so that another system's line endings do not change it."""
    return digest([[" ".join(path.read_text("utf-8", "replace").splitlines())]])
