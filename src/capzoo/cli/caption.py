"""Caption photos. For example, `capzoo caption photos --output captions.csv` captions a whole folder."""

import argparse
import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

from capzoo.cli.model_options import add_engine_options, engine_for
from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError
from capzoo.files import as_text
from capzoo.terminal import escaped

log = logging.getLogger(__name__)

_PRINTED = ("image", "caption", "match", "n_best", "attention")


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)

    from capzoo.captioning.cluster import outcomes_on_ray
    from capzoo.captioning.run import caption_all, open_places

    engine = engine_for(options, features=options.features)  # first, so that a wrong model leaves no folder
    engine.figures = figures = None if options.attention is None else _figure_folder(options)
    captioner = partial(outcomes_on_ray, engine, options.ray) if options.ray else engine.outcomes
    records: list[dict[str, Any]] = []
    show = records.append if options.json else _show if options.output is None else None
    with open_places(options.output, options.sidecars) as places:
        try:
            counts = caption_all(options.images, captioner, places, options.overwrite, figures and figures.made, show)
        finally:  # an interruption keeps what is done
            if options.json:
                print(json.dumps([{key: each[key] for key in _PRINTED if key in each} for each in records], indent=1))
    total = counts["captioned"] + counts["kept"] + counts["failed"]
    if counts["kept"]:
        which = "were edited by someone" if options.overwrite else "were done before (--overwrite would redo them)"
        log.info(f"{counts['kept']:,} of the {total:,} photos {which}, and stay as they are.")
    if counts["gone"]:
        log.info(f"{counts['gone']:,} photos are no longer there. Their rows are kept, and marked as gone.")
    if counts["captioned"] and options.output:
        log.info(f"Saved {counts['captioned']:,} caption{'s' * (counts['captioned'] > 1)} in {options.output}")
    if counts["failed"]:
        raise CapzooError(f"{counts['failed']:,} of the {total:,} inputs got no caption, as said above.")


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("caption", __doc__)
    add = parser.add_argument
    inputs = "a photo, a folder, a URL, a .tar or .parquet shard, @FILE for a list of those, or - for a list on stdin"
    add("images", metavar="INPUT", nargs="+", help=inputs)
    add("--json", action="store_true", help='print JSON, as [{"image": ..., "caption": ...}]')
    add("--output", metavar="FILE", help="save new and changed photos' captions in this .csv, .jsonl, .json or .db")
    add("--sidecars", action="store_true", help="write each caption to NAME.txt beside its photo")
    add("--overwrite", action="store_true", help="redo these photos' saved captions, except those that were edited")
    add("--ray", metavar="ADDRESS", nargs="?", const="local", help="run on this Ray cluster, or else on a local one")
    add("--attention", metavar="DIR", help="save figures here that show where the model looked for each word")
    add("--data.features", dest="features", metavar="PATH", help="precomputed region features, if the model needs them")
    add_engine_options(parser)
    return parser


def _figure_folder(options: argparse.Namespace) -> Any:
    from capzoo.report.figure_folder import FigureFolder

    if not options.attention:
        raise CapzooError("--attention is empty. Give a folder for the figures.")
    continues = options.output is not None or options.sidecars  # rows that are kept refer to their figures
    return FigureFolder(Path(options.attention).expanduser(), keep=continues)


def _show(record: dict[str, Any]) -> None:
    lines = [f"{each['caption']} ({each['score']:.2f})" for each in record.get("n_best", ())] or [record["caption"]]
    if "match" in record:
        lines[0] += f" (match {record['match']:.3f})"
    for line in lines:
        print(escaped(f"{as_text(record['image'])}: {line}"), flush=True)
