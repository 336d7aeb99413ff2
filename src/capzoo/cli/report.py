"""Compare models on one self-contained web page: scores, paired tests, training curves, captions and attention."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capzoo.cli.model_options import add_model_options, boolean, chosen_device, decoding_options
from capzoo.cli.parsing import command_parser
from capzoo.errors import CapzooError
from capzoo.files import as_text, write_text
from capzoo.metrics.names import DEFAULT_METRICS, parse_metrics
from capzoo.runs import run_of

if TYPE_CHECKING:
    from capzoo.data.datamodule import CaptionDataModule
    from capzoo.models.stored import StoredModel

MOST_MODELS, MOST_PHOTOS = 16, 10_000
DATA_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(
        ("root", "captions", "images", "splits", "features", "image_column", "caption_column", "encoding"), str
    ),
    **{"split_seed": int, "batch_size": int, "skip_bad_images": boolean},
}


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    names, metrics = list(dict.fromkeys(options.models)), parse_metrics(options.metrics)
    if len(names) > MOST_MODELS:
        raise CapzooError(f"A report takes {MOST_MODELS} models at most, not {len(names)}.")
    if not 0 <= options.photos <= MOST_PHOTOS:
        raise CapzooError(f"--photos must be from 0 to {MOST_PHOTOS:,}.")
    output = _writable(options.output)

    from capzoo.registry.load import resolve
    from capzoo.report.entry import make_entry
    from capzoo.report.page import render
    from capzoo.training.seen import warn_if_seen

    stored, device = [resolve(name) for name in names], chosen_device(options)
    modules = _data(stored, options)
    models = [each.build(trust_code=options.trust_code) for each in stored]
    for model in models:
        model.decoding = model.decoding.updated(**decoding_options(options))
    entries = [
        make_entry(as_text(name), model.to(device), data, options.split, run_of(each.path))
        for name, model, data, each in zip(names, models, modules, stored, strict=True)
    ]
    examples = [e for e in modules[0].examples[options.split] if all(e.id in each.explanations for each in entries)]
    doubts = [
        warn_if_seen(as_text(name), each.provenance, data, options.split, examples).warning
        for name, each, data in zip(names, stored, modules, strict=True)
    ]
    title = f"{as_text(modules[0].corpus.name)}, {options.split} split"
    tokenizer = models[0].vocabulary.tokenizer
    page = render(
        title,
        entries,
        examples,
        metrics=metrics,
        tokenizer=tokenizer,
        most_photos=options.photos,
        warnings=list(filter(None, doubts)),
    )
    write_text(output, page)
    print(f"Saved {as_text(output)} ({output.stat().st_size / 1e6:.1f} MB)")


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("report", __doc__)
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help="registry names, bundles, checkpoints or run folders")
    add("--output", metavar="FILE.html", default="report.html", help="default: report.html")
    add("--split", choices=("test", "val"), default="test")
    add("--photos", type=int, metavar="N", default=1000, help="in the gallery (default 1000); the scores cover all")
    add("--metrics", default=DEFAULT_METRICS, help="with commas, of bleu, rouge_l, cider_d, meteor and spice")
    data = parser.add_argument_group("data, as in `capzoo test` (default: what the first model recorded)")
    for name, kind in DATA_OPTIONS.items():
        data.add_argument(f"--data.{name}", type=kind, metavar={str: "PATH", int: "N"}.get(kind, "{true,false}"))
    add_model_options(parser)
    return parser


def _writable(name: str) -> Path:
    """A file that cannot be written should fail before the work."""
    path = Path(name).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise CapzooError(f"--output must name an .html file, and {name!r} does not.")
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()
    return path


def _data(stored: list[StoredModel], options: argparse.Namespace) -> list[CaptionDataModule]:
    """A DataModule for each model, all of the same images. Only the models that read regions get any."""
    from capzoo.cli.recorded import recorded_data, recorded_regions
    from capzoo.data.datamodule import CaptionDataModule

    given = {name: value for name in DATA_OPTIONS if (value := getattr(options, f"data.{name}")) is not None}
    shared: dict[str, Any] = recorded_data(stored[0], given) | given | {"augment": False, "also": []}
    records = [each.provenance.get("data", {}) for each in stored]
    if not (shared.get("root") or shared.get("captions") or records[0].get("scenes")):
        raise CapzooError("Say where the dataset is, with --data.root.")
    features = [None if each.backbone else given.get("features") or recorded_regions(each, shared) for each in stored]
    if "features" in given and not any(features):
        raise CapzooError("None of these models reads precomputed regions. Leave out --data.features.")
    shared["earlier_split"] = next((record["split"] for record in records if "split" in record), None)
    modules = {path: CaptionDataModule(**dict[str, Any](shared, features=path)) for path in set(features)}
    return [modules[path] for path in features]
