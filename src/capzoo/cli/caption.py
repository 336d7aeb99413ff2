"""Describe photos."""

from __future__ import annotations

import argparse
import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capzoo.cli.model_options import add_model_options, chosen_device, decoding_options
from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError
from capzoo.files import as_text
from capzoo.progress import progress_bar
from capzoo.terminal import escaped

if TYPE_CHECKING:
    from capzoo.inference.results import CaptionResult
    from capzoo.report.figure_folder import FigureFolder

log = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    photos, failures = _find_photos(options.images)
    if not photos:
        raise CapzooError("There is nothing to caption. Give image files, or folders that hold some.")
    paths = _model_paths(options.model)  # a wrong name fails before the slow imports, and before a folder is made
    figures = None if options.attention is None else _figure_folder(options.attention)
    photos = [photo for photo in photos if not (figures and figures.made(photo))]
    device = chosen_device(options)

    from capzoo.inference.routine import MOST_PHOTOS, caption_photos
    from capzoo.registry.load import load

    model = load(paths, trust_code=options.trust_code).to(device)
    decoding = model.decoding.updated(**decoding_options(options))
    outcomes = caption_photos(model, photos, decoding, options.features, explain=figures is not None)
    records: list[dict[str, Any]] = []
    try:
        with progress_bar("Captioning", len(photos), leave=False, show=len(photos) > MOST_PHOTOS) as bar:
            for photo, outcome in zip(photos, outcomes, strict=True):
                with bar.external_write_mode():
                    if isinstance(outcome, CapzooError):
                        log.error(outcome)
                    else:
                        records.append(_record(photo, outcome, decoding.n_best > 1, figures, show=not options.json))
                bar.update()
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
    from capzoo.datasets.folders import unread_pictures_note
    from capzoo.datasets.images import find_images

    photos, failures = [], 0
    for name in map(os.path.expanduser, names):
        is_folder = os.path.isdir(name)
        found = [str(path) for path in find_images(Path(name))] if is_folder else [name] * os.path.exists(name)
        photos += found
        if is_folder and (note := unread_pictures_note(Path(name))):
            log.warning(note)
        if not found:
            failures += 1
            log.error(f"{escaped(name)}: {'no images in this folder' if is_folder else 'no such file or folder'}")
    return photos, failures


def _model_paths(names: list[str] | None) -> list[Path]:
    from capzoo.registry.catalogue import best_for_photos, locate

    return [locate(name) for name in names] if names else [best_for_photos()]


def _record(
    photo: str, result: CaptionResult, several: bool, figures: FigureFolder | None, show: bool
) -> dict[str, Any]:
    record: dict[str, Any] = {"image": photo, "caption": result.caption}
    if several:
        record["n_best"] = [candidate._asdict() for candidate in result.n_best]
    for caption, score in result.n_best if show else ():
        print(escaped(f"{as_text(photo)}: {caption}") + (f" ({score:.2f})" if several else ""), flush=True)
    if figures and result.explanation and (path := figures.save(result.explanation, photo)):
        record["attention"] = str(path)
    return record
