"""Results that are to stand in one table: any results files, and the folders that `capzoo test` writes."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capzoo.datasets.formats.entries import Entry, Options
from capzoo.datasets.formats.names import split_named
from capzoo.datasets.readers.assemble import Captions
from capzoo.datasets.scenes import scenes_corpus
from capzoo.errors import CapzooError, some
from capzoo.metrics.api import load_references, load_results
from capzoo.runs import best_checkpoint
from capzoo.text.suitability import text_warnings
from capzoo.text.tokenizer import TokenizerName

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
        elif path.suffix == ".ckpt" or best_checkpoint(path):
            raise CapzooError(f"{path} is a model, and has no captions. Run `capzoo {command} --ckpt_path {path}`.")
        return cls(path, _record(path.with_name(SCORES)) if path.name == CAPTIONS else {})

    @property
    def signature(self) -> dict[str, str]:
        """The fields of the signature with which these captions were first scored."""
        return dict(field.split(":", 1) for field in str(self.record.get("signature", "")).split("|") if ":" in field)

    @property
    def backbones(self) -> list[str]:
        return list(map(str, self.record.get("backbones") or ()))

    @property
    def warning(self) -> str:
        seen = self.record.get("seen_in_training")
        return f"{self.path}: {seen} photos were in this model's training data, which flatters it." if seen else ""

    def read(self, references: Captions) -> dict[str, str]:
        """One caption for each image, under the references' ids."""
        try:
            captions = load_results(self.path, references, Options())
        except CapzooError as error:
            raise CapzooError(str(error) if str(self.path) in str(error) else f"{self.path}: {error}") from error
        known = {str(entry.id) for entry in references.entries}
        if unknown := [image for image in captions if image not in known]:
            raise CapzooError(f"{self.path}: the references have no image {some(unknown, 3)}. Check the dataset.")
        if self.warning:
            logger.warning("%s", self.warning)
        return captions


def shared_tokenizer(results: Sequence[SavedResults], tokenizer: Any = None) -> Any:
    """The tokenizer that was asked for, or else the one that the results record. Unlike signatures are refused.

    Everything is scored again, so the version of capzoo may differ, and so may the tokenizer if one was asked for.
    """
    signed = [each for each in results if each.signature]
    fields = ["images", "refs", "df", *([] if tokenizer else ["tok"])]
    for other in signed[1:]:
        if unlike := [field for field in fields if other.signature.get(field) != signed[0].signature.get(field)]:
            remedy = "Choose one with --tokenizer." if unlike == ["tok"] else "Test them on the same data and split."
            raise CapzooError(
                f"The signatures differ: {signed[0].path} has {signed[0].record['signature']}, and {other.path} has "
                f"{other.record['signature']}.\n{remedy}"
            )
    return tokenizer or (signed[0].signature.get("tok", "ptb") if signed else "ptb")


def references_for(
    results: Sequence[SavedResults],
    source: Path | None,
    split: str | None,
    *,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
    **layout: Any,
) -> Captions:
    """Read the references, with the keywords of `capzoo.score`. Results of the built-in scenes need no `source`."""
    if source is not None:
        return load_references(source, Options(image_column, caption_column, encoding), split, **layout)
    records = [each.record for each in results if each.record]
    if {record.get("dataset") for record in records} != {"scenes"}:
        raise CapzooError("Say where the references are, with --references FILE_OR_FOLDER.")
    return scene_references("val" if records[0].get("split") == "val" else "test")


def scene_references(split: str) -> Captions:
    examples = scenes_corpus(train=0).splits[split]
    entries = [Entry(e.id, str(e.id), Path(e.path), None, captions=list(e.captions)) for e in examples]
    return Captions(entries, [], [], "")


def read_alike(
    results: Sequence[SavedResults], references: Captions, tokenizer: TokenizerName
) -> dict[Path, dict[str, str]]:
    """Each file's captions, under the references' ids. Files that are not for the same images are refused."""
    captions = {each.path: each.read(references) for each in results}
    (first, ours), *others = captions.items()
    for other, theirs in others:
        if odd := sorted(ours.keys() ^ theirs.keys()):
            raise CapzooError(
                f"The signatures differ: {first} has {len(ours):,} images and {other} has {len(theirs):,}, and only "
                f"one of them has {some(odd, 3)}.\nCompare results for the same images."
            )
    texts = {"references": [text for entry in references.entries for text in entry.captions]}
    texts |= {f"captions of {path}": list(own.values()) for path, own in captions.items()}
    for warning in text_warnings(texts, tokenizer, "--tokenizer"):
        logger.warning("%s", warning)
    return captions


def _record(path: Path) -> dict[str, Any]:
    """Another program may have left a file of this name, and the captions can be scored without it."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}
