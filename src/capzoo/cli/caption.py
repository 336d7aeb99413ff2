"""Describe photos."""

from __future__ import annotations

import argparse
import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capzoo.cli.model_options import add_model_options, chosen_device, decoding_options
from capzoo.cli.parsing import command_parser
from capzoo.decoding.options import Decoding
from capzoo.errors import CapzooError
from capzoo.files import as_text
from capzoo.progress import progress_bar

if TYPE_CHECKING:
    from capzoo.encoders.base import Features
    from capzoo.models.module import Candidate, CaptionModule
    from capzoo.report.explanation import Explanation
    from capzoo.report.figure_folder import FigureFolder

log = logging.getLogger(__name__)

MOST_ROWS = 1024  # of captions being decoded at once, which bounds the memory that a wide beam takes


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    photos, failures = _find_photos(options.images)
    if not photos:
        raise CapzooError("There is nothing to caption. Give image files, or folders that hold some.")
    paths = _model_paths(options.model)  # a wrong name fails before the slow imports, and before a folder is made
    figures = None if options.attention is None else _figure_folder(options.attention)
    photos = [photo for photo in photos if not (figures and figures.made(photo))]
    model = _model(paths, options)
    decoding = model.decoding.updated(**decoding_options(options))
    records: list[dict[str, Any]] = []
    try:
        for photo, candidates, explanation in _captions(model, photos, decoding, options):
            records.append({"image": photo, "caption": candidates[0].caption})
            if decoding.n_best > 1:
                records[-1]["n_best"] = [candidate._asdict() for candidate in candidates]
            if not options.json:
                _show(photo, candidates, with_scores=decoding.n_best > 1)
            if figures and explanation and (path := figures.save(explanation, photo)):
                records[-1]["attention"] = str(path)
    finally:  # an interruption keeps what is done
        if options.json:
            print(json.dumps(records, indent=1))
    if failures := failures + len(photos) - len(records):
        raise CapzooError(f"{failures:,} of the {failures + len(records):,} inputs got no caption, as said above.")


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("caption", __doc__)
    add = parser.add_argument
    add("images", metavar="IMAGE_OR_FOLDER", nargs="+", help="folders are searched with their subfolders")
    add("--model", action="append", help="several make an ensemble (default: the best on validation in `capzoo list`)")
    add("--json", action="store_true", help='print [{"image": ..., "caption": ...}]')
    add("--attention", metavar="DIR", help="save a figure for each photo here, of what the model weighed at each word")
    add("--data.features", dest="features", metavar="PATH", help="the photos' regions, for a model that reads those")
    add_model_options(parser)
    return parser


def _figure_folder(name: str) -> FigureFolder:
    from capzoo.report.figure_folder import FigureFolder

    if not name:
        raise CapzooError("--attention is empty. Give a folder for the figures.")
    return FigureFolder(Path(name).expanduser())


def _find_photos(names: list[str]) -> tuple[list[str], int]:
    """The files, and how many of the names gave none."""
    from capzoo.datasets.images import find_images

    photos, failures = [], 0
    for name in map(os.path.expanduser, names):
        is_folder = os.path.isdir(name)
        found = [str(path) for path in find_images(Path(name))] if is_folder else [name] * os.path.exists(name)
        photos += found
        if not found:
            failures += 1
            log.error(f"{name}: {'no images in this folder' if is_folder else 'no such file or folder'}")
    return photos, failures


def _model_paths(names: list[str] | None) -> list[Path]:
    from capzoo.registry.catalogue import best_for_photos, locate

    return [locate(name) for name in names] if names else [best_for_photos()]


def _model(paths: list[Path], options: argparse.Namespace) -> CaptionModule:
    device = chosen_device(options)

    from capzoo.registry.load import load

    return load(paths, trust_code=options.trust_code).to(device)


def _captions(
    model: CaptionModule, photos: list[str], decoding: Decoding, options: argparse.Namespace
) -> Iterator[tuple[str, list[Candidate], Explanation | None]]:
    """The result for each photo that can be read. The others are named."""
    from capzoo.data.photos import PHOTOS_AT_ONCE, PhotoReader

    reader = PhotoReader(model.sources, options.features)
    size = min(PHOTOS_AT_ONCE, max(1, MOST_ROWS // max(decoding.beam_size, decoding.n_best)))
    with progress_bar("Captioning", len(photos), leave=False, show=len(photos) > size) as bar:
        for batch in (photos[start : start + size] for start in range(0, len(photos), size)):
            readable, contents, problems = [], [], []
            for photo in batch:
                try:
                    contents.append(reader.read(photo))
                    readable.append(photo)
                except CapzooError as error:
                    problems.append(error)
            layers = reader.collate(contents, model.device) if contents else []
            found = _decoded(model, layers, decoding, explained=options.attention is not None) if layers else ([], [])
            with bar.external_write_mode():
                for problem in problems:
                    log.error(problem)
                yield from zip(readable, *found, strict=True)
            bar.update(len(batch))


def _decoded(
    model: CaptionModule, layers: list[Features], decoding: Decoding, *, explained: bool
) -> tuple[list[list[Candidate]], Sequence[Explanation | None]]:
    from capzoo.decoding.decode import decode
    from capzoo.report.explanation import decode_and_explain

    with model.evaluating():
        if explained:
            decoded, explanations = decode_and_explain(model, layers, decoding)
            return model.candidates(decoded), explanations
        decoded = decode(model, model.see(layers), decoding)
    return model.candidates(decoded), [None] * len(decoded.words)


def _show(photo: str, candidates: list[Candidate], *, with_scores: bool) -> None:
    for caption, score in candidates:
        print(f"{as_text(photo)}: {caption}" + (f" ({score:.2f})" if with_scores else ""), flush=True)
