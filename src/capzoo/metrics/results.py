"""Reading references and results, and matching the results to the references' images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from capzoo.datasets.formats.entries import CaptionedImage, CaptionFile, Options
from capzoo.datasets.formats.names import literal_id
from capzoo.datasets.formats.read import BINARY, NoImages, text_of
from capzoo.datasets.readers.assemble import Captions, read_captions
from capzoo.datasets.readers.matching import Finder
from capzoo.errors import CapzooError, some
from capzoo.metrics.inputs import checked_references, checked_results, id_key

logger = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", *BINARY)  # never one caption on each line

ResultsSource = Mapping[Any, str] | list[dict[str, Any]] | str | PathLike[str]
ReferencesSource = Mapping[Any, Sequence[str]] | str | PathLike[str]


def load_references(source: ReferencesSource, split: str | None = None, **reading: Any) -> Captions:
    """From a mapping, or from a path with the keywords of `capzoo.score`. What was read and passed over is logged."""
    if isinstance(source, str | PathLike):
        options = Options(*(reading.pop(name, None) for name in ("image_column", "caption_column", "encoding")))
        references = read_captions(Path(source).expanduser(), options, split, **reading)
    elif split:
        raise CapzooError("A mapping of references has no splits. Give the path of a dataset, or leave out `split`.")
    else:
        references = _references_of_mapping(source)
    if references.summary:
        logger.info("%s", references.summary)
    for note in references.notes:
        logger.warning("%s", note)
    return references


def load_results(source: ResultsSource, references: Captions | None, options: Options) -> dict[str, str]:
    """One caption for each image, under the references' ids if there are references."""
    if isinstance(source, Mapping):
        results = checked_results(source.items())
    elif not isinstance(source, str | PathLike):
        results = _results_of_records(source)
    else:
        path = Path(source).expanduser()
        try:
            results = read_results(path, options)
        except NoImages:
            if not references or not path.is_file() or path.suffix.lower() in _TABLES:
                raise
            results = _results_of_lines(path, references.entries, options)
    if not references:
        return results
    results = _matched(results, references)
    if (copies := sum(results.get(str(e.id)) in e.captions for e in references.entries)) > 0.9 * len(results):
        logger.warning(
            f"{copies:,} of the {len(results):,} results equal a reference word for word. If they are not the model's "
            "captions, name its column with --results_column."
        )
    return results


def read_results(path: Path, options: Options | None = None) -> dict[str, str]:
    """One caption for each image, under the file's own ids, from any file or folder that references may be."""
    read = read_captions(path, replace(options or Options(), results=True))
    for note in read.notes:
        logger.warning("%s", note)
    try:
        return checked_results((entry.id, entry.captions) for entry in read.entries)
    except CapzooError as error:
        raise CapzooError(f"{path}: {error} If these are the references, they come second.") from None


def _references_of_mapping(references: Mapping[Any, Any]) -> Captions:
    """As in a file, a caption with no letter or digit is none, and an image that has none is left out."""
    checked, images = checked_references(references), []
    for id in references:
        texts = [text for text in checked.get(id, ()) if any(map(str.isalnum, text))]
        own_id = id if isinstance(id, str) else literal_id(id_key(id))
        images.append(CaptionedImage(own_id, id_key(id), Path(), None, captions=texts))
    bare = [image for image in images if not image.captions]
    notes = [f"Left out {len(bare):,} images that have no references: {some([e.id for e in bare], 3)}."] if bare else []
    return Captions([image for image in images if image.captions], bare, notes, "")


def _results_of_records(records: Any) -> dict[str, str]:
    try:
        return checked_results((row.get("image_id", row.get("image")), row["caption"]) for row in records)
    except (KeyError, TypeError, AttributeError):
        raise CapzooError('Results are [{"image_id": 42, "caption": "a dog"}, ...] or {42: "a dog", ...}.') from None


def _results_of_lines(path: Path, entries: list[CaptionedImage], options: Options) -> dict[str, str]:
    """A file that names no image has one line for each of the references' images, in their order."""
    lines = text_of(CaptionFile(path, replace(options, results=True))).removesuffix("\n").split("\n")
    while len(lines) > len(entries) and not lines[-1].strip():
        lines.pop()
    if len(lines) != len(entries):
        raise CapzooError(
            f"{path} names no images, and has {len(lines):,} lines for the references' {len(entries):,} images. "
            "Write one line for each, choose their split with --split, or start each line with its image and a tab."
        )
    order = some([entry.name for entry in entries], 3)
    logger.warning(f"{path} names no images, so its lines follow the order of the references: {order}.")
    return checked_results((entry.id, line) for entry, line in zip(entries, lines, strict=True))


def _matched(results: Mapping[str, str], references: Captions) -> dict[str, str]:
    """The results under the references' ids. One that fits no image keeps its own, for the scorer to refuse."""
    find, elsewhere = Finder(references.entries), Finder(references.others)
    if all(key in find.entries for key in results):
        return dict(results)
    found = {key: elsewhere.entries.get(key) or find(key) or elsewhere(key) for key in results}
    for column, by_alias in _aliases([*references.entries, *references.others]).items():
        other = {key: by_alias.get(key) for key in results}
        if all(other.values()) and not all(found.values()):
            found = other
        elif all(other.values()) and any(other[key] is not found[key] for key in results):
            logger.warning("The results' ids were matched to the images' names, and not to the column %r.", column)
    kept: dict[str, str] = {}
    outside = []
    for key, entry in found.items():
        if entry is None and len(fitting := find.candidates(key)) > 1:
            raise CapzooError(
                f"Image {key} in the results could be {some([e.id for e in fitting], 3)}. Give its folder."
            )
        id = key if entry is None else str(entry.id)
        if id in kept:
            raise CapzooError(f"Image {id} has more than one caption in the results, one as {key}. Keep one.")
        if entry is None or id in find.entries:
            kept[id] = results[key]
        else:
            outside.append(key)
    if not kept:
        raise CapzooError(f"The results are all for images, such as {outside[0]}, outside the split or the references.")
    if outside:
        logger.warning(f"Left out {len(outside):,} results of another split or without references: {some(outside, 3)}.")
    return kept


def _aliases(entries: list[CaptionedImage]) -> dict[str, dict[str, CaptionedImage | None]]:
    """For each other column of ids, the image of each value. A value that two images share names neither."""
    columns: dict[str, dict[str, CaptionedImage | None]] = {}
    for entry in entries:
        for column, value in entry.aliases:
            images = columns.setdefault(column, {})
            images[value] = entry if images.get(value, entry) is entry else None
    return columns
