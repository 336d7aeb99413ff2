"""Score a model's captions against reference captions or photos. The default metrics need neither torch nor Java."""

import argparse
import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError
from capzoo.metrics.names import DEFAULT_METRICS, MODEL_HELP, SCORE_KEYS, metric_names

TOKENIZERS = ("ptb", "unicode", "characters", "none")
_TOKENIZER_HELP = "use ptb for English, unicode for other languages, characters for unspaced ones, none for split text"
_DATA_OPTIONS = {
    "captions": ("FILE", "the caption file to use, if the folder has several"),
    "image_column": ("NAME", "the column, or dotted path, that names the image"),
    "caption_column": ("NAME", "the column, or dotted path, that holds the references"),
    "encoding": ("NAME", "the references' encoding, such as cp1251"),
    "splits": ("PATH", "for --split: a folder of split lists, or a JSON file of ids by split"),
}


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Importing and reading make many objects and no garbage, and the collector would walk them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_rare_collections()
def main(argv: list[str]) -> None:
    parser = command_parser("score", __doc__)
    add = parser.add_argument
    add("results", metavar="RESULTS", type=Path, help="the captions to score: a caption file, or one caption per line")
    add("references", metavar="REFERENCES", type=Path, nargs="?", help="the true captions: a file or a dataset folder")
    add("--metrics", default=",".join(DEFAULT_METRICS), help=f"any of {', '.join(SCORE_KEYS)} (default: %(default)s)")
    add("--images", metavar="DIR", type=Path, help="the photos, for the metrics that compare captions with them")
    for name, text in MODEL_HELP.items():
        add(f"--{name}", metavar="NAME", help=text)
    add("--tokenizer", default="ptb", choices=TOKENIZERS, help=_TOKENIZER_HELP)
    add("--split", metavar="train|val|test", help="use only this split of the references, as `capzoo test` does")
    add("--frequencies_from", metavar="REFERENCES", type=Path, help="take CIDEr-D's n-gram weights from this corpus")
    add("--baseline", metavar="RESULTS", type=Path, help="test whether the difference from these results is chance")
    add("--intervals", action="store_true", help="add 95%% bootstrap confidence intervals")
    add("--statistics", action="store_true", help="add caption length, variety, repeats and broken endings to --json")
    add("--per_image", metavar="FILE", type=Path, help="write each image's scores to this JSON file")
    add("--json", action="store_true", help="print JSON, whose scores are not multiplied by 100")
    add_data_options(parser)
    options = parser.parse_intermixed_args(argv)
    inputs = (options.results, options.references, options.baseline, options.frequencies_from, options.captions)
    if options.per_image and options.per_image.resolve() in [Path(path).resolve() for path in inputs if path]:
        parser.error(f"--per_image would overwrite the input {options.per_image}; name a new file")

    from capzoo.metrics.api import score
    from capzoo.metrics.table import format_table

    scores = score(
        options.results,
        options.references,
        options.metrics,
        tokenizer=options.tokenizer,
        frequencies_from=options.frequencies_from,
        baseline=options.baseline,
        intervals=options.intervals,
        statistics=options.statistics or not options.json,
        per_image=options.per_image is not None,
        split=options.split,
        images=options.images,
        clip_model=options.clip_model,
        siglip_model=options.siglip_model,
        **data_options(options),
    )
    per_image = scores.pop("per_image", None)
    print(json.dumps(scores, indent=1) if options.json else format_table(scores))
    if options.per_image:
        from capzoo.files import write_json

        write_json(options.per_image, per_image)
    complete = scores.get("comparison", scores)
    if failed := [name for name in metric_names(options.metrics) if SCORE_KEYS[name][0] not in complete]:
        raise CapzooError(f"{' and '.join(failed)} failed, for the reason above. The other scores are complete.")


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """The options of `fit` that say how references are read."""
    add = parser.add_argument_group("reading the references").add_argument
    for name, (metavar, text) in _DATA_OPTIONS.items():
        add(f"--data.{name}", dest=name, metavar=metavar, help=text)
    add("--data.split_seed", dest="split_seed", metavar="N", type=int, default=0, help="the seed of a random split")
    add("--data.restval", dest="restval", type=str.lower, choices=["true", "false"], help="count restval as train")


def data_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those options, as keywords of `capzoo.score`."""
    chosen = {name: getattr(options, name) for name in (*_DATA_OPTIONS, "split_seed")}
    return chosen | {"restval": options.restval != "false"}
