"""Caption photos. For example, `capzoo caption photos --output captions.csv` captions a whole folder."""

from __future__ import annotations

import argparse
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capzoo.cli.model_options import add_model_options, chosen_device, decoding_options, prompting
from capzoo.cli.parsing import command_parser
from capzoo.cli.start_up import quick_imports
from capzoo.errors import CapzooError
from capzoo.files import as_text
from capzoo.progress import hidden, progress_bar
from capzoo.terminal import escaped

if TYPE_CHECKING:
    from capzoo.captioning.output import OutputFile, Sidecars
    from capzoo.captioning.output_formats import Record
    from capzoo.decoding.results import CaptionResult
    from capzoo.registry.foreign import Foreign
    from capzoo.report.figure_folder import FigureFolder

log = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    if options.overwrite and options.output is None and not options.sidecars:
        raise CapzooError("--overwrite applies to --output and --sidecars. Add one of them, or leave it out.")
    photos, failures = _find_photos(options.images)
    if not photos:
        raise CapzooError("There is nothing to caption. Give image files, or folders that hold some.")
    models = _locate(options)  # a wrong name fails before the slow imports, and before a folder is made
    figures = None if options.attention is None else _figure_folder(options)
    photos = [photo for photo in photos if not (figures and figures.made(photo))]
    records: list[Record] = []
    done = 0
    with ExitStack() as stack:
        places = _places(photos, options, stack)
        todo = _not_yet_saved(photos, places)
        if options.json:  # an interruption keeps what is done
            stack.callback(lambda: print(json.dumps(records, indent=1)))
        for record in _records(todo, models, figures, options) if todo else ():
            for place in places:
                if not place.has(record["image"]):
                    place.add(record)
            if options.json:
                records.append(record)
            elif options.output is None:
                _show(record)
            done += 1
    if done and options.output:
        log.info(f"Saved {done:,} captions in {escaped(options.output)}")
    if failures := failures + len(todo) - done:
        raise CapzooError(f"{failures:,} of the {failures + done:,} inputs got no caption, as said above.")


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("caption", __doc__)
    add = parser.add_argument
    add("images", metavar="IMAGE_OR_FOLDER", nargs="+", help="photos, or folders to search with their subfolders")
    add(
        "--model",
        action="append",
        help="a name from `capzoo list`, a path or hf://NAME (default: everyday); several make an ensemble",
    )
    add("--match", action="store_true", help="score how well each caption fits its photo, from 0 to 1, with SigLIP")
    add("--sentences", action="store_true", help="start each caption with a capital, and end it with a full stop")
    add("--json", action="store_true", help='print JSON, as [{"image": ..., "caption": ...}]')
    add("--output", metavar="FILE", help="save to this .csv, .jsonl or .json file, skipping photos that it already has")
    add("--sidecars", action="store_true", help="write each caption to NAME.txt beside its photo, unless that exists")
    add("--overwrite", action="store_true", help="replace an existing --output file and existing NAME.txt files")
    add("--attention", metavar="DIR", help="save figures here that show where the model looked for each word")
    add("--data.features", dest="features", metavar="PATH", help="precomputed region features, if the model needs them")
    precisions, faster = ("float32", "bfloat16"), "bfloat16 is faster on some processors, and changes some captions"
    add("--backbone.precision", dest="precision", choices=precisions, help=f"{faster} (default: the model's own)")
    add_model_options(parser)
    return parser


def _figure_folder(options: argparse.Namespace) -> FigureFolder:
    from capzoo.report.figure_folder import FigureFolder

    if not options.attention:
        raise CapzooError("--attention is empty. Give a folder for the figures.")
    continues = (options.output is not None or options.sidecars) and not options.overwrite
    return FigureFolder(Path(options.attention).expanduser(), keep=continues)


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


def _locate(options: argparse.Namespace) -> list[Path | Foreign]:
    from capzoo.registry.catalogue import best_for_photos
    from capzoo.registry.foreign import Foreign, locate_any

    models = [locate_any(name) for name in options.model or ()] or [best_for_photos()]
    if options.attention is not None and any(isinstance(model, Foreign) for model in models):
        raise CapzooError("--attention does not apply to a vision-language model. Leave it out.")
    return models


def _places(photos: list[str], options: argparse.Namespace, stack: ExitStack) -> list[OutputFile | Sidecars]:
    from capzoo.captioning.output import Sidecars, output_file, output_path
    from capzoo.captioning.output_formats import Fields

    places: list[OutputFile | Sidecars] = []
    if options.output is not None:
        fields = Fields(options.match, options.n_best or 1, options.attention is not None)
        file = stack.enter_context(output_file(output_path(options.output), fields, options.overwrite))
        file.check_for_moves(photos)
        places.append(file)
    return [*places, Sidecars(options.overwrite)] if options.sidecars else places


def _not_yet_saved(photos: list[str], places: list[OutputFile | Sidecars]) -> list[str]:
    if not places:
        return photos
    photos = list({os.path.abspath(photo): photo for photo in photos}.values())
    todo = [photo for photo in photos if not all(place.has(photo) for place in places)]
    if kept := len(photos) - len(todo):
        log.info(
            f"{kept:,} of the {len(photos):,} photos have their captions already, and keep them even if the model or "
            "its options have changed. --overwrite would replace them."
        )
    return todo


def _records(
    photos: list[str], models: list[Path | Foreign], figures: FigureFolder | None, options: argparse.Namespace
) -> Iterator[Record]:
    """Each photo's record. A photo that fails is logged. While the caller has a record, the progress bar is hidden."""
    with quick_imports(lean=not options.trust_code):  # a user's class might need any package
        device = chosen_device(options)

        from capzoo.decoding.routine import MOST_PHOTOS, caption_photos
        from capzoo.registry.load import build, resolve_all

        stored = resolve_all(models, **prompting(options))
        model = build(stored, trust_code=options.trust_code, precision=options.precision).to(device)
    decoding = model.decoding.updated(**decoding_options(options))
    extras = {"explain": figures is not None, "match": options.match, "sentences": options.sentences}
    outcomes = caption_photos(model, photos, decoding, options.features, **extras)
    several = (options.n_best or 1 if options.output else decoding.n_best) > 1  # a file's columns are fixed by now
    with progress_bar("Captioning", len(photos), leave=False, show=len(photos) > MOST_PHOTOS) as bar:
        for photo, outcome in zip(photos, outcomes, strict=True):
            with hidden(bar):
                if isinstance(outcome, CapzooError):
                    log.error(escaped(outcome))
                else:
                    yield _record(photo, outcome, several, figures)
            bar.update()


def _record(photo: str, result: CaptionResult, several: bool, figures: FigureFolder | None) -> Record:
    record: dict[str, Any] = {"image": photo, "caption": result.caption}
    if result.match is not None:
        record["match"] = round(result.match, 6)
    if several:
        record["n_best"] = [candidate._asdict() for candidate in result.n_best]
    if figures and result.explanation and (path := figures.save(result.explanation, photo)):
        record["attention"] = str(path)
    return record


def _show(record: Record) -> None:
    lines = [f"{each['caption']} ({each['score']:.2f})" for each in record.get("n_best", ())] or [record["caption"]]
    if "match" in record:
        lines[0] += f" (match {record['match']:.3f})"
    for line in lines:
        print(escaped(f"{as_text(record['image'])}: {line}"), flush=True)
