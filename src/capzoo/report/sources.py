"""What a report is made from: the models' data, and the saved results that stand beside models or in their place."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from capzoo.data.datamodule import CaptionDataModule
from capzoo.data.record import READING_OPTIONS
from capzoo.datasets.corpus import Example
from capzoo.datasets.formats.names import id_order
from capzoo.datasets.formats.read import BINARY, JSON
from capzoo.datasets.readers.assemble import Captions
from capzoo.datasets.readers.listing import Listing
from capzoo.datasets.readers.locate import Locator
from capzoo.errors import CapzooError, some
from capzoo.files import absolute_path
from capzoo.metrics.saved import CAPTIONS, SavedResults, read_alike, references_for, scene_references
from capzoo.models.recorded import recorded_data, recorded_regions
from capzoo.models.stored import StoredModel
from capzoo.runs import best_checkpoint

_RESULTS_SUFFIXES = (*JSON, *BINARY, ".csv", ".tsv", ".txt")
_READING = ("captions", "images", "splits", "split_seed", "restval", *READING_OPTIONS)
Subject = tuple[str, list[Example], dict[Path, dict[str, str]]]  # a title, the photos, and each file's captions


def find_results(text: str, split: str | None) -> SavedResults | None:
    """None for a model: a registry name, an address, a checkpoint, a run folder, or a bundle or its model.json."""
    path = Path(text).expanduser()
    if path.is_dir():
        is_results = (path / CAPTIONS).is_file() and not best_checkpoint(path) and not any(path.glob("*.safetensors"))
    else:
        of_bundle = os.path.exists(path.parent / f"{path.stem}.safetensors")
        is_results = "://" not in text and path.suffix.lower() in _RESULTS_SUFFIXES and not of_bundle
    return SavedResults.find(path, split) if is_results else None


def data_modules(stored: Sequence[StoredModel], given: dict[str, Any]) -> list[CaptionDataModule]:
    """A DataModule for each model, all of the same images. Only the models that read regions get any."""
    shared: dict[str, Any] = recorded_data(stored[0], given) | given | {"augment": False, "also": []}
    records = [each.provenance.get("data", {}) for each in stored]
    if not (_dataset_path(shared) or records[0].get("scenes")):
        raise CapzooError("Say where the dataset is, with --data.root.")
    features = [None if each.backbone else given.get("features") or recorded_regions(each, shared) for each in stored]
    if "features" in given and not any(features):
        raise CapzooError("None of these models reads precomputed regions. Leave out --data.features.")
    modules = {path: CaptionDataModule(**dict[str, Any](shared, features=path)) for path in set(features)}
    for module in modules.values():
        module.keep_split_of(next((record for record in records if "split" in record), records[0]))
    return [modules[path] for path in features]


def _dataset_path(data: Mapping[str, Any]) -> Path | None:
    return absolute_path(path) if (path := data.get("root") or data.get("captions")) else None


def read_alone(
    results: Sequence[SavedResults], data: Mapping[str, Any], split: str | None, column: str | None
) -> Subject:
    """Without a model, the report is of the images that the results have, as in `capzoo compare`."""
    captions = read_alike(results, references := _references(results, data, split), column)
    found = [entry for entry in references.entries if str(entry.id) in captions[results[0].path]]
    found.sort(key=lambda entry: id_order(entry.id))
    source = _dataset_path(data) or found[0].source  # a scene's source is its picture
    folder = absolute_path(data.get("images") or (source if source.is_dir() else source.parent))
    paths = Locator(Listing(folder), beside_captions=not data.get("images"), strict=False).paths(found)
    examples = [Example(each.id, path, tuple(each.captions)) for each, path in zip(found, paths, strict=True)]
    return source.name if _dataset_path(data) else "scenes", examples, captions


def read_beside(results: Sequence[SavedResults], data: CaptionDataModule, split: str, column: str | None) -> Subject:
    """Results that stand beside models must have the images that the models will caption."""
    examples = data.corpus.splits[split]
    if not results:
        return data.corpus.name, examples, {}
    references = scene_references(split) if data.is_scenes else _references(results, data.options, split)
    ids, every = {example.id for example in examples}, [*references.entries, *references.others]
    # A model brings the split that was drawn for it, which need not be the one that the references give.
    references = Captions([e for e in every if e.id in ids], [e for e in every if e.id not in ids], [], "")
    captions = read_alike(results, references, column)
    missing = set(map(str, ids)).difference(captions[results[0].path], *(each.left_out for each in results))
    if missing and not data.options["skip_bad_images"]:
        raise CapzooError(
            f"The signatures differ: the {split} split has {len(ids):,} images, and {results[0].path} lacks "
            f"{some(sorted(missing), 3)}.\nCompare results for the same images."
        )
    return data.corpus.name, examples, captions


def _references(results: Sequence[SavedResults], data: Mapping[str, Any], split: str | None) -> Captions:
    reading = {name: data[name] for name in _READING if data.get(name) is not None}
    return references_for(results, _dataset_path(data), split, **reading)
