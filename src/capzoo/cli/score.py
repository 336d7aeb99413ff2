"""Score a results file against references. Needs neither torch nor, for the default metrics, Java."""

import json
from pathlib import Path

from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError
from capzoo.files import write_json
from capzoo.metrics.names import DEFAULT_METRICS, JAVA_METRICS, metric_names


def main(argv: list[str]) -> None:
    parser = command_parser("score", __doc__)
    add = parser.add_argument
    add("results", metavar="RESULTS", type=Path, help="JSON: COCO's results format, or {id: caption}")
    add("references", metavar="REFERENCES", type=Path, help="a caption file or a dataset folder")
    add("--metrics", default=",".join(DEFAULT_METRICS), help="meteor and spice may be added (default: %(default)s)")
    add("--tokenizer", default="ptb", choices=["ptb", "none", "characters"], help="none suits tokenised text")
    add("--frequencies_from", metavar="REFERENCES", type=Path, help="fix CIDEr-D's document frequencies from these")
    add("--baseline", metavar="RESULTS", type=Path, help="test whether the difference from these results is chance")
    add("--intervals", action="store_true", help="add 95%% bootstrap confidence intervals")
    add("--statistics", action="store_true", help="add length, variety and dangling endings to the JSON too")
    add("--per_image", metavar="FILE", type=Path, help="write each image's scores to this JSON file")
    add("--json", action="store_true", help="print JSON on pycocoevalcap's scale, not a table")
    options = parser.parse_args(argv)
    inputs = (options.results, options.references, options.baseline, options.frequencies_from)
    if options.per_image and options.per_image.resolve() in [path.resolve() for path in inputs if path]:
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
    )
    per_image = scores.pop("per_image", None)
    print(json.dumps(scores, indent=1) if options.json else format_table(scores))
    if options.per_image:
        write_json(options.per_image, per_image)
    complete = scores.get("comparison", scores)
    if failed := [name for name in metric_names(options.metrics) if name in JAVA_METRICS and name not in complete]:
        raise CapzooError(f"{' and '.join(failed)} failed, for the reason above. The other scores are complete.")
