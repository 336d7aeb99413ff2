"""Describe photos."""

from __future__ import annotations

import argparse
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capzoo.cli.parsing import command_parser
from capzoo.decoding.options import HELP, TYPES, Decoding
from capzoo.errors import CapzooError
from capzoo.progress import progress_bar

if TYPE_CHECKING:
    from capzoo.models.module import Candidate, CaptionModule

log = logging.getLogger(__name__)

MOST_ROWS = 1024  # of captions being decoded at once, which bounds the memory that a wide beam takes


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    photos, failures = _find_photos(options.images)
    if not photos:
        raise CapzooError("There is nothing to caption. Give image files, or folders that hold some.")
    model = _model(options.model, options.device, options.trust_code)
    decoding = model.decoding.updated(**{name: getattr(options, name) for name in HELP})
    records: list[dict[str, Any]] = []
    try:
        for photo, candidates in _captions(model, photos, decoding):
            records.append({"image": photo, "caption": candidates[0].caption})
            if decoding.n_best > 1:
                records[-1]["n_best"] = [candidate._asdict() for candidate in candidates]
            if not options.json:
                _show(photo, candidates, with_scores=decoding.n_best > 1)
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
    add("--device", help="such as cpu, cuda:1 or mps (default: a GPU if there is one)")
    add("--trust_code", action="store_true", help="import the class that a model names, if it is not capzoo's")
    decoding = parser.add_argument_group("decoding (default: as the model stores it)")
    for name, text in HELP.items():
        kind: Any = boolean if TYPES[name] is bool else TYPES[name]
        decoding.add_argument(f"--{name}", type=kind, metavar="{true,false}" if kind is boolean else "N", help=text)
    return parser


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "yes")


def _find_photos(names: list[str]) -> tuple[list[str], int]:
    """The files, and how many of the names gave none."""
    from capzoo.data.images import find_images

    photos, failures = [], 0
    for name in map(os.path.expanduser, names):
        is_folder = os.path.isdir(name)
        found = [str(path) for path in find_images(Path(name))] if is_folder else [name] * os.path.exists(name)
        photos += found
        if not found:
            failures += 1
            log.error(f"{name}: {'no images in this folder' if is_folder else 'no such file or folder'}")
    return photos, failures


def _model(names: list[str] | None, device: str | None, trust_code: bool) -> CaptionModule:
    from capzoo.registry.catalogue import best_for_photos, locate

    paths = [locate(name) for name in names] if names else [best_for_photos()]  # a wrong name fails before the imports

    import torch

    from capzoo.registry.load import load

    try:
        chosen = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        torch.zeros(1, device=chosen).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise CapzooError(f"--device {device or ''} cannot be used here. Try --device cpu.") from error
    model = load(paths, trust_code=trust_code)
    for inputs in model.sources:
        _ = inputs.backbone  # refuses a model of precomputed regions once, and not for every photo
    return model.to(chosen)


def _captions(model: CaptionModule, photos: list[str], decoding: Decoding) -> Iterator[tuple[str, list[Candidate]]]:
    """The candidates of each photo that can be read. The others are named."""
    from capzoo.models.module import PHOTOS_AT_ONCE

    size = min(PHOTOS_AT_ONCE, max(1, MOST_ROWS // max(decoding.beam_size, decoding.n_best)))
    with progress_bar("Captioning", len(photos), leave=False, show=len(photos) > size) as bar:
        for batch in (photos[start : start + size] for start in range(0, len(photos), size)):
            readable, pixels, problems = [], [], []
            for photo in batch:
                try:
                    pixels.append(model.pixels(photo))
                    readable.append(photo)
                except CapzooError as error:
                    problems.append(error)
            found = model.caption_pixels(pixels, decoding) if pixels else []
            with bar.external_write_mode():
                for problem in problems:
                    log.error(problem)
                yield from zip(readable, found, strict=True)
            bar.update(len(batch))


def _show(photo: str, candidates: list[Candidate], *, with_scores: bool) -> None:
    name = os.fsencode(photo).decode(errors="replace")  # a file's name need not be valid text
    for caption, score in candidates:
        print(f"{name}: {caption}" + (f" ({score:.2f})" if with_scores else ""), flush=True)
