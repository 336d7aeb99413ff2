"""Put results in one table: the mean and standard deviation over seeds, and a test against a baseline."""

import argparse
from pathlib import Path

from capzoo.cli.named_paths import named_paths
from capzoo.cli.parsing import command_parser
from capzoo.cli.score import TOKENIZERS, add_data_options, data_options
from capzoo.errors import CapzooError
from capzoo.files import absolute_path, as_text
from capzoo.metrics.names import DEFAULT_METRICS, IMAGE_METRICS, MODEL_HELP, SCORE_KEYS, parse_metrics

FORMATS = ("markdown", "latex", "csv", "json")


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    named, metrics = named_paths(options.results), parse_metrics(options.metrics, photos=True)
    images = options.images or (options.references if options.references and options.references.is_dir() else None)
    if not images and (needing := [name for name in metrics if name in IMAGE_METRICS]):
        raise CapzooError(f"{needing[0]} needs the photos. Name their folder with --images DIR.")

    from capzoo.metrics.comparison import Comparison, chosen_baseline
    from capzoo.metrics.image_text import PhotoScorer, warn_if_trained_on
    from capzoo.metrics.saved import SavedResults, read_alike, references_for, shared_tokenizer
    from capzoo.metrics.scorer import Scorer
    from capzoo.report import table_formats

    baseline = chosen_baseline(list(named), options.baseline and as_text(options.baseline))
    saved = {name: [SavedResults.find(Path(p).expanduser(), options.split) for p in own] for name, own in named.items()}
    every = [each for own in saved.values() for each in own]
    tokenizer = shared_tokenizer(every, options.tokenizer)
    references = references_for(every, options.references, options.split, **data_options(options))
    captions = read_alike(every, references, tokenizer)
    runs = {name: [captions[each.path] for each in own] for name, own in saved.items()}
    judges = options.clip_model, options.siglip_model
    warn_if_trained_on([backbone for each in every for backbone in each.backbones], metrics, *judges)
    photos = PhotoScorer(images or {}, *judges, {str(entry.id): entry.name for entry in references.entries})
    comparison = Comparison(Scorer(references.by_id(), tokenizer, photos=photos), runs, metrics)
    print(getattr(table_formats, f"as_{options.format}")(comparison, baseline))
    if failed := [name for name in metrics if SCORE_KEYS[name][0] not in comparison.keys]:
        raise CapzooError(f"{' and '.join(failed)} failed, for the reason above. The other scores are complete.")


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("compare", __doc__)
    add = parser.add_argument
    paths = "a row's name, and a results file or an output folder of `capzoo test` for each of its seeds"
    add("results", metavar="NAME=PATH[,PATH...]", nargs="+", help=paths)
    add("--references", type=absolute_path, help="a caption file or a dataset folder; the built-in scenes need none")
    add("--split", metavar="train|val|test", help="use only this split of the references, as `capzoo test` does")
    add("--format", type=str.lower, choices=FORMATS, default=FORMATS[0], help="how to print it (default: %(default)s)")
    add("--baseline", metavar="NAME", help="the model that the others are tested against (default: the first)")
    add("--metrics", default=",".join(DEFAULT_METRICS), help="metrics, as in `capzoo score` (default: %(default)s)")
    add("--images", metavar="DIR", type=Path, help="the photos, for image-text metrics (default: the dataset folder)")
    for name, text in MODEL_HELP.items():
        add(f"--{name}", metavar="NAME", help=text)
    add("--tokenizer", choices=TOKENIZERS, help="how to split captions into words (default: as recorded, or ptb)")
    add_data_options(parser)
    return parser
