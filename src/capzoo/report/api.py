"""`capzoo.write_report`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError
from capzoo.files import write_text
from capzoo.metrics.chair import find_objects
from capzoo.metrics.comparison import chosen_baseline, require_seeds
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.names import DEFAULT_METRICS, Metrics, parse_metrics
from capzoo.metrics.saved import shared_tokenizer
from capzoo.metrics.scorer import Scorer
from capzoo.registry.load import resolve_all
from capzoo.report.page import render
from capzoo.report.run_captions import common_examples, model_run, saved_run
from capzoo.report.sources import data_modules, find_results, read_alone, read_beside
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokenizer import TokenizerName
from capzoo.training.scoring import run_record

MOST_MODELS, MOST_PHOTOS = 16, 10_000


def write_report(
    models: Mapping[str, str | Path | Sequence[str | Path]],
    output: str | Path = "report.html",
    data: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    baseline: str | None = None,
    photos: int = 1000,
    include_seen: bool = False,
    metrics: Metrics = DEFAULT_METRICS,
    objects: str | Path | None = None,
    clip_model: str | None = None,
    siglip_model: str | None = None,
    tokenizer: TokenizerName | None = None,
    results_column: str | None = None,
    device: Any = "cpu",
    trust_code: bool = False,
    prompt: str | None = None,
    tiles: bool = False,
    **decoding: Any,
) -> Path:
    """Write the page of `capzoo report`. `models` has its names and paths, and `data` its `--data` options."""
    if not 0 < len(models) <= MOST_MODELS or not 0 <= photos <= MOST_PHOTOS:
        raise CapzooError(f"A report takes 1 to {MOST_MODELS} models, and --photos from 0 to {MOST_PHOTOS:,}.")
    metrics, baseline = parse_metrics(metrics, photos=True), chosen_baseline(list(models), baseline)
    output, data = _writable(output), dict(data or {})
    paths = [(name, str(p)) for name, own in models.items() for p in ([own] if isinstance(own, str | Path) else own)]
    saved = {(name, path): found for name, path in paths if (found := find_results(path, split))}
    live, results = [each for each in paths if each not in saved], list(saved.values())

    # The dataset, the saved results and the labels are read first, so that a mistake in them costs no captioning.
    stored = resolve_all([path for _, path in live], prompt, tiles)
    if modules := data_modules(stored, data) if stored else []:
        data, split = modules[0].options, split or "test"
        title, examples, captions = read_beside(results, modules[0], split, results_column)
    else:
        title, examples, captions = read_alone(results, data, split, results_column)
    usual = shared_tokenizer(results, tokenizer or data.get("tokenizer"))
    tokenizer = choose_tokenizer([text for example in examples for text in example.captions], tokenizer, usual=usual)
    if labels := find_objects(metrics, objects, data.get("captions"), data.get("root")):
        labels.of([example.id for example in examples])

    runs = [saved_run(name, each, captions[each.path]) for (name, _), each in saved.items()]
    built = [each.build(trust_code=trust_code) for each in stored]
    for (name, _), each, model, module in zip(live, stored, built, modules, strict=True):
        model.decoding = model.decoding.updated(**decoding)
        require_seeds(name, [run_record([each], model), *(run.record for run in runs if run.name == name)])
        runs.append(model_run(name, each, model.to(device), module, str(split), include_seen))
    runs.sort(key=lambda run: list(models).index(run.name))

    examples, notice = common_examples(examples, runs, include_seen)
    judge = PhotoScorer({example.id: example.path for example in examples}, clip_model, siglip_model)
    scorer = Scorer({example.id: example.captions for example in examples}, tokenizer, photos=judge, objects=labels)
    title += f", {split} split" if split else ""
    write_text(output, render(title, runs, examples, scorer, metrics, baseline, photos, notice))
    return output


def _writable(name: str | Path) -> Path:
    """A file that cannot be written should fail before the work."""
    path = Path(name).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise CapzooError(f"--output must name an .html file, and {name} does not.")
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()
    return path
