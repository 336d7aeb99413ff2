"""What a report is about: its images, and the saved results that stand beside models or in their place."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.record import READING_OPTIONS
from capzoo.datasets.corpus import Example
from capzoo.datasets.formats.entries import Options
from capzoo.datasets.formats.names import id_order
from capzoo.datasets.formats.read import BINARY, JSON
from capzoo.datasets.readers.assemble import Captions, read_captions
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.locate import Locator
from capzoo.datasets.scenes import scenes_corpus
from capzoo.errors import CapzooError, some
from capzoo.files import absolute_path
from capzoo.metrics.saved import CAPTIONS, SavedResults, read_alike, references_for, scene_references, shared_tokenizer
from capzoo.report.entry import Entry, saved_entry
from capzoo.runs import best_checkpoint
from capzoo.text.tokenizer import TokenizerName

NamedResults = Sequence[tuple[str, SavedResults]]

_RESULTS_SUFFIXES = (*JSON, *BINARY, ".csv", ".tsv", ".txt")
_READING = ("captions", "splits", "split_seed", *READING_OPTIONS)


class Subject(NamedTuple):
    title: str
    entries: list[Entry]
    examples: list[Example]
    tokenizer: TokenizerName
    warnings: list[str]


def find_results(text: str, split: str | None) -> SavedResults | None:
    """None for a model: a registry name, an address, a checkpoint, a run folder, or a bundle or its model.json."""
    path = Path(text).expanduser()
    if path.is_dir():
        is_results = (path / CAPTIONS).is_file() and not best_checkpoint(path) and not any(path.glob("*.safetensors"))
    else:
        of_bundle = os.path.exists(path.parent / f"{path.stem}.safetensors")
        is_results = "://" not in text and path.suffix.lower() in _RESULTS_SUFFIXES and not of_bundle
    return SavedResults.find(path, split) if is_results else None


def subject_of_results(
    saved: NamedResults, data: Mapping[str, Any], split: str | None, tokenizer: TokenizerName | None
) -> Subject:
    """Without a model, the report is of the images that the results have, as in `capzoo compare`."""
    results = [each for _, each in saved]
    tokenizer = shared_tokenizer(results, tokenizer)
    source = _source(data)
    references = references_for(results, source, split, **{name: data[name] for name in _READING if name in data})
    captions = read_alike(results, references, tokenizer)
    scored = sorted(
        (e for e in references.entries if str(e.id) in captions[results[0].path]), key=lambda e: id_order(e.id)
    )
    if source is None:
        where = {each.id: each.path for split in scenes_corpus(train=0).splits.values() for each in split}
        paths = [where[each.id] for each in scored]
    else:
        folder = absolute_path(data.get("images") or (source if source.is_dir() else source.parent))
        paths = Locator(Listing(folder), beside_captions=not data.get("images"), strict=False).paths(scored)
    examples = [Example(each.id, path, tuple(each.captions)) for each, path in zip(scored, paths, strict=True)]
    title = (source.name if source else "scenes") + (f", {split} split" if split else "")
    return Subject(title, _entries(saved, captions, examples), examples, tokenizer, warnings_of(saved))


def entries_beside(saved: NamedResults, data: CaptionDataModule, split: str, tokenizer: TokenizerName) -> list[Entry]:
    """Results that stand beside models must have the images that the models will caption."""
    if not saved:
        return []
    results, examples = [each for _, each in saved], data.corpus.splits[split]
    shared_tokenizer(results, tokenizer)
    references = scene_references(split) if data.is_scenes else _read_again(data.options, split)
    ids, every = {example.id for example in examples}, [*references.entries, *references.others]
    # A model brings the split that was drawn for it, which need not be the one that the references give.
    references = Captions([e for e in every if e.id in ids], [e for e in every if e.id not in ids], [], "")
    captions = read_alike(results, references, tokenizer)
    found = captions[results[0].path]
    if (missing := [e.id for e in examples if str(e.id) not in found]) and not data.options["skip_bad_images"]:
        raise CapzooError(
            f"The signatures differ: the {split} split has {len(examples):,} images, and {results[0].path} lacks "
            f"{some(missing, 3)}.\nCompare results for the same images."
        )
    return _entries(saved, captions, [example for example in examples if str(example.id) in found])


def warnings_of(saved: NamedResults) -> list[str]:
    return [each.warning for _, each in saved if each.warning]


def _source(data: Mapping[str, Any]) -> Path | None:
    return absolute_path(path) if (path := data.get("root") or data.get("captions")) else None


def _read_again(data: Mapping[str, Any], split: str) -> Captions:
    """The DataModule's references, with the names and the order by which results are matched to them."""
    options = Options(**dict[str, Any]({name: str(data[name]) for name in READING_OPTIONS if data[name] is not None}))
    layout = {name: data[name] for name in ("captions", "splits", "restval", "split_seed")}
    return read_captions(Path(data["root"] or data["captions"]), options, split, **layout)


def _entries(
    saved: NamedResults, captions: Mapping[Path, Mapping[str, str]], examples: Sequence[Example]
) -> list[Entry]:
    return [
        saved_entry(name, each, {example.id: captions[each.path][str(example.id)] for example in examples})
        for name, each in saved
    ]
