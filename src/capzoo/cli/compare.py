"""Put results in one table: the mean and standard deviation over seeds, and a test against a baseline."""

import argparse
from pathlib import Path

from capzoo.cli.named_paths import named_paths
from capzoo.cli.parsing import command_parser, reading_options
from capzoo.cli.score import add_scoring_options
from capzoo.files import absolute_path, as_text
from capzoo.metrics.names import parse_metrics, require_computed

FORMATS = ("markdown", "latex", "csv", "json")


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    images = options.images or (options.references if options.references and options.references.is_dir() else None)
    named, metrics = named_paths(options.results), parse_metrics(options.metrics, photos=bool(images))

    from capzoo.metrics.chair import find_objects
    from capzoo.metrics.comparison import Comparison, chosen_baseline
    from capzoo.metrics.image_text import PhotoScorer
    from capzoo.metrics.saved import SavedResults, read_alike, references_for, shared_tokenizer
    from capzoo.metrics.scorer import Scorer
    from capzoo.report import table_formats
    from capzoo.text.suitability import choose_tokenizer

    baseline = chosen_baseline(list(named), options.baseline and as_text(options.baseline))
    objects = find_objects(metrics, options.objects, options.captions, options.references)
    saved = {name: [SavedResults.find(Path(p).expanduser(), options.split) for p in own] for name, own in named.items()}
    every = [each for own in saved.values() for each in own]
    recorded = shared_tokenizer(every, options.tokenizer)
    references = references_for(
        every, options.references, options.split, images=options.images, **reading_options(options)
    )
    captions = read_alike(every, references, options.results_column)
    texts = [text for entry in references.entries for text in entry.captions]
    written = [text for own in captions.values() for text in own.values()]
    tokenizer = choose_tokenizer(texts, options.tokenizer, results=written, usual=recorded)
    file_names = {str(entry.id): entry.name for entry in references.entries}
    photos = PhotoScorer(images or {}, options.clip_model, options.siglip_model, file_names)
    comparison = Comparison(
        Scorer(references.by_id(), tokenizer, photos=photos, objects=objects),
        {name: [captions[each.path] for each in own] for name, own in saved.items()},
        metrics,
        {name: [each.record for each in own] for name, own in saved.items()},
    )
    print(getattr(table_formats, f"as_{options.format}")(comparison, baseline))
    require_computed(metrics, comparison.keys)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("compare", __doc__)
    add = parser.add_argument
    paths = "a row's name, and a results file or an output folder of `capzoo test` for each of its seeds"
    add("results", metavar="NAME=PATH[,PATH...]", nargs="+", help=paths)
    add("--references", type=absolute_path, help="a caption file or a dataset folder; the built-in scenes need none")
    add("--format", type=str.lower, choices=FORMATS, default=FORMATS[0], help="how to print it (default: %(default)s)")
    add("--baseline", metavar="NAME", help="the model that the others are tested against (default: the first)")
    add_scoring_options(parser)
    return parser
