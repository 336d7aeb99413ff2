"""Compare models on one offline web page: scores, significance tests, training curves, captions and attention."""

import argparse

from capzoo.cli.model_options import add_model_options, boolean
from capzoo.cli.named_paths import named_paths
from capzoo.cli.parsing import command_parser
from capzoo.cli.score import add_metric_options
from capzoo.files import as_text
from capzoo.report.names import short_names
from capzoo.terminal import escaped


def main(argv: list[str]) -> None:
    parsed = _parser().parse_intermixed_args(argv)
    named, baseline = named_paths(parsed.models), parsed.baseline and as_text(parsed.baseline)
    short = {path: name for path, name in short_names(list(named)).items() if path in map(as_text, parsed.models)}
    given = {name: value for name, value in vars(parsed).items() if value is not None}
    data = {name.removeprefix("data."): given.pop(name) for name in list(given) if name.startswith("data.")}
    given["models"] = {short.get(name, name): paths for name, paths in named.items()}

    from capzoo.captioning.engine import choose_device
    from capzoo.report.api import write_report

    given |= {"baseline": short.get(baseline, baseline), "device": choose_device(parsed.device)}
    output = write_report(data=data, **given)
    print(f"Saved {escaped(output)} ({output.stat().st_size / 1e6:.1f} MB)")


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("report", __doc__)
    add = parser.add_argument
    paths = "a model's name or path, or saved results as in `capzoo compare`; commas join the seeds of one model"
    add("models", metavar="[NAME=]MODEL[,MODEL...]", nargs="+", help=paths)
    add("--output", metavar="FILE.html", help="the page to write (default: report.html)")
    add("--split", choices=("test", "val"), help="the split to show (default: test, or the images of saved results)")
    add("--baseline", metavar="NAME", help="the model that the others are tested against (default: the first)")
    add("--photos", type=int, metavar="N", help="photos to show (default: 1000); all are scored")
    add("--include_seen", action="store_true", help="also score the photos that a model trained on, and mark it")
    add_metric_options(parser)
    add = parser.add_argument_group("data, as in `capzoo test` (default: what the first model recorded)").add_argument
    add("--data.root", "--references", metavar="PATH")
    for name in ("captions", "images", "splits", "features", "image_column", "caption_column", "encoding"):
        add(f"--data.{name}", metavar="PATH" if name.endswith("s") else "NAME")
    for name in ("split_seed", "batch_size"):
        add(f"--data.{name}", type=int, metavar="N")
    add("--data.skip_bad_images", type=boolean, metavar="{true,false}")
    add_model_options(parser)
    return parser
