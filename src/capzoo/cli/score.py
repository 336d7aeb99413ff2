"""Score a model's captions against reference captions or photos. The default metrics need neither torch nor Java."""

import argparse
import json
from pathlib import Path

from capzoo.allocator import collector_paused, keep_freed_memory
from capzoo.cli.parsing import add_reading_options, command_parser, reading_options
from capzoo.metrics.names import DEFAULT_METRICS, METRIC_OPTIONS, METRICS_HELP, listed_metrics, require_computed

TOKENIZERS = ("ptb", "unicode", "characters", "none")
_TOKENIZER_HELP = "how to split captions into words (default: the one that was recorded, or one that suits them)"


def main(argv: list[str]) -> None:
    parser = command_parser("score", __doc__)
    add = parser.add_argument
    add("results", metavar="RESULTS", type=Path, help="the captions to score: a caption file, or one caption per line")
    add("references", metavar="REFERENCES", type=Path, nargs="?", help="the true captions: a file or a dataset folder")
    add("--frequencies_from", metavar="REFERENCES", type=Path, help="take CIDEr-D's n-gram weights from this corpus")
    add("--baseline", metavar="RESULTS", type=Path, help="test whether the difference from these results is chance")
    add("--intervals", action="store_true", help="add 95%% bootstrap confidence intervals")
    add("--statistics", action="store_true", help="add caption length, variety, repeats and broken endings to --json")
    add("--per_image", metavar="FILE", type=Path, help="write each image's scores to this JSON file")
    add("--json", action="store_true", help="print JSON, whose scores are not multiplied by 100")
    add_scoring_options(parser)
    options = parser.parse_intermixed_args(argv)
    inputs = (options.results, options.references, options.baseline, options.frequencies_from, options.captions)
    if options.per_image and options.per_image.resolve() in [Path(path).resolve() for path in inputs if path]:
        parser.error(f"--per_image would overwrite the input {options.per_image}; name a new file")

    keep_freed_memory()
    _score(options)


@collector_paused(freeze=True)
def _score(options: argparse.Namespace) -> None:
    from capzoo.metrics.api import score
    from capzoo.metrics.table import format_table

    metrics, keywords = listed_metrics(options.metrics), vars(options) | reading_options(options)
    del keywords["json"]
    keywords["statistics"] |= not options.json
    keywords.update(metrics=metrics, per_image=bool(options.per_image))
    scores = score(**keywords)
    per_image = scores.pop("per_image", None)
    print(json.dumps(scores, indent=1) if options.json else format_table(scores))
    if options.per_image:
        from capzoo.files import write_json

        write_json(options.per_image, per_image)
    require_computed(metrics, scores.get("comparison", scores))


def add_metric_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics", default=",".join(DEFAULT_METRICS), help=METRICS_HELP)
    for name, text in METRIC_OPTIONS.items():
        parser.add_argument(f"--{name}", metavar="FILE" if name == "objects" else "NAME", help=text)
    parser.add_argument("--tokenizer", choices=TOKENIZERS, help=_TOKENIZER_HELP)
    parser.add_argument("--results_column", metavar="NAME", help="the results' column that holds the model's captions")


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    """Those of the metrics, and those of `fit` that say how references are read."""
    add_metric_options(parser)
    add = parser.add_argument
    add("--images", metavar="DIR", type=Path, help="the photos, for image-text metrics (default: the dataset folder)")
    add("--split", metavar="train|val|test", help="use only this split of the references, as `capzoo test` does")
    add_reading_options(parser)
