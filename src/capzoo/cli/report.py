"""Compare models on one offline web page: scores, significance tests, training curves, captions and attention."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capzoo.cli.model_options import add_model_options, boolean, chosen_device, decoding_options, prompting
from capzoo.cli.named_paths import named_paths
from capzoo.cli.parsing import command_parser
from capzoo.cli.score import TOKENIZERS
from capzoo.errors import CapzooError
from capzoo.files import as_text, write_text
from capzoo.metrics.names import DEFAULT_METRICS, MODEL_HELP, SCORE_KEYS, parse_metrics
from capzoo.runs import run_of
from capzoo.terminal import escaped

if TYPE_CHECKING:
    from capzoo.data.datamodule import CaptionDataModule
    from capzoo.models.stored import StoredModel
    from capzoo.report.sources import NamedResults, Subject

MOST_MODELS, MOST_PHOTOS = 16, 10_000
DATA_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(
        ("root", "captions", "images", "splits", "features", "image_column", "caption_column", "encoding"), str
    ),
    **{"split_seed": int, "batch_size": int, "skip_bad_images": boolean},
}


def main(argv: list[str]) -> None:
    options = _parser().parse_intermixed_args(argv)
    named, metrics = named_paths(options.models), parse_metrics(options.metrics, photos=True)
    if len(named) > MOST_MODELS:
        raise CapzooError(f"A report takes {MOST_MODELS} models at most, not {len(named)}.")
    if not 0 <= options.photos <= MOST_PHOTOS:
        raise CapzooError(f"--photos must be from 0 to {MOST_PHOTOS:,}.")
    output = _writable(options.output)

    from capzoo.metrics.comparison import chosen_baseline
    from capzoo.metrics.image_text import PhotoScorer, warn_if_trained_on
    from capzoo.report.page import render
    from capzoo.report.sources import find_results, subject_of_results

    baseline = chosen_baseline(list(named), options.baseline and as_text(options.baseline))
    runs = [(name, find_results(path, options.split) or path) for name, paths in named.items() for path in paths]
    saved = [(name, run) for name, run in runs if not isinstance(run, str)]
    if models := [(name, run) for name, run in runs if isinstance(run, str)]:
        subject = _subject_of_models(models, saved, options)
    else:
        subject = subject_of_results(saved, _given(options), options.split, options.tokenizer)
    judges = options.clip_model, options.siglip_model
    warn_if_trained_on([backbone for entry in subject.entries for backbone in entry.backbones], metrics, *judges)
    page = render(
        subject.title,
        sorted(subject.entries, key=lambda entry: list(named).index(entry.name)),
        subject.examples,
        metrics=metrics,
        tokenizer=subject.tokenizer,
        most_photos=options.photos,
        warnings=subject.warnings,
        baseline=baseline,
        photos=PhotoScorer({example.id: example.path for example in subject.examples}, *judges),
    )
    write_text(output, page)
    print(f"Saved {escaped(output)} ({output.stat().st_size / 1e6:.1f} MB)")


def _subject_of_models(named: list[tuple[str, str]], saved: NamedResults, options: argparse.Namespace) -> Subject:
    """Run the models. Saved results are read first, so that a mistake in them costs no captioning."""
    from capzoo.registry.load import resolve_all
    from capzoo.report.entry import make_entry
    from capzoo.report.sources import Subject, entries_beside, warnings_of
    from capzoo.training.seen import warn_if_seen

    names, split = [name for name, _ in named], options.split or "test"
    stored, device = resolve_all([path for _, path in named], **prompting(options)), chosen_device(options)
    modules = _data(stored, options)
    models = [each.build(trust_code=options.trust_code) for each in stored]
    for model in models:
        model.decoding = model.decoding.updated(**decoding_options(options))
    tokenizer = options.tokenizer or models[0].vocabulary.tokenizer
    beside = entries_beside(saved, modules[0], split, tokenizer)
    entries = beside + [
        make_entry(name, model.to(device), data, split, run_of(each.path))
        for name, model, data, each in zip(names, models, modules, stored, strict=True)
    ]
    examples = [e for e in modules[0].examples[split] if all(e.id in each.explanations for each in entries)]
    doubts = [
        warn_if_seen(name, each.provenance, data, split, examples).warning
        for name, each, data in zip(names, stored, modules, strict=True)
    ]
    warnings = [*dict.fromkeys(filter(None, doubts)), *warnings_of(saved)]
    return Subject(f"{modules[0].corpus.name}, {split} split", entries, examples, tokenizer, warnings)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("report", __doc__)
    add = parser.add_argument
    paths = "a model's name or path, or saved results as in `capzoo compare`; commas join the seeds of one model"
    add("models", metavar="[NAME=]MODEL[,MODEL...]", nargs="+", help=paths)
    add("--output", metavar="FILE.html", default="report.html", help="the page to write (default: report.html)")
    add("--split", choices=("test", "val"), help="the split to show (default: test, or the images of saved results)")
    add("--baseline", metavar="NAME", help="the model that the others are tested against (default: the first)")
    add("--tokenizer", choices=TOKENIZERS, help="how to split captions into words (default: as recorded, or ptb)")
    add("--photos", type=int, metavar="N", default=1000, help="photos to show (default: 1000); all are scored")
    add("--metrics", default=DEFAULT_METRICS, help=f"a comma-separated choice of {', '.join(SCORE_KEYS)}")
    for name, text in MODEL_HELP.items():
        add(f"--{name}", metavar="NAME", help=text)
    data = parser.add_argument_group("data, as in `capzoo test` (default: what the first model recorded)")
    for name, kind in DATA_OPTIONS.items():
        flags = [f"--data.{name}", *["--references"] * (name == "root")]
        data.add_argument(*flags, type=kind, metavar={str: "PATH", int: "N"}.get(kind, "{true,false}"))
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


def _given(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in DATA_OPTIONS if (value := getattr(options, f"data.{name}")) is not None}


def _data(stored: list[StoredModel], options: argparse.Namespace) -> list[CaptionDataModule]:
    """A DataModule for each model, all of the same images. Only the models that read regions get any."""
    from capzoo.cli.recorded import recorded_data, recorded_regions
    from capzoo.data.datamodule import CaptionDataModule

    given = _given(options)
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
