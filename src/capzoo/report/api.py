"""`capzoo.write_report`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from capzoo.errors import CapzooError
from capzoo.files import write_text
from capzoo.metrics.chair import find_objects
from capzoo.metrics.comparison import chosen_baseline
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.names import DEFAULT_METRICS, Metrics, parse_metrics
from capzoo.metrics.saved import shared_tokenizer
from capzoo.metrics.scorer import Scorer
from capzoo.report.page import render
from capzoo.report.subject import Subject
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokenizer import TokenizerName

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
    device: Any = "cpu",
    trust_code: bool = False,
    prompt: str | None = None,
    tiles: bool = False,
    **decoding: Any,
) -> Path:
    """Write the page of `capzoo report`, whose options these are, and return its path.

    Args:
        models: By name, a stored model or saved results, or a list of them for a model's seeds.
        data: The `--data` options, such as `{"root": "path/to/flickr8k"}`.
    """
    if not 0 < len(models) <= MOST_MODELS or not 0 <= photos <= MOST_PHOTOS:
        raise CapzooError(f"A report takes 1 to {MOST_MODELS} models, and --photos from 0 to {MOST_PHOTOS:,}.")
    metrics, baseline = parse_metrics(metrics, photos=True), chosen_baseline(list(models), baseline)
    output = _writable(output)
    paths = [(name, str(p)) for name, own in models.items() for p in ([own] if isinstance(own, str | Path) else own)]
    subject = Subject(paths, dict(data or {}), split, prompt, tiles)
    usual = shared_tokenizer(subject.results, tokenizer or subject.data.get("tokenizer"))
    texts = [text for example in subject.examples for text in example.captions]
    tokenizer = choose_tokenizer(texts, tokenizer, usual=usual)
    if labels := find_objects(metrics, objects, subject.data.get("captions") or subject.data.get("root")):
        labels.of([example.id for example in subject.examples])  # a photo without labels should cost no captioning

    subject.run_models(device, trust_code, decoding, include_seen)
    judge = PhotoScorer({example.id: example.path for example in subject.examples}, clip_model, siglip_model)
    scorer = Scorer({e.id: e.captions for e in subject.examples}, tokenizer, photos=judge, objects=labels)
    runs = sorted(subject.runs, key=lambda run: list(models).index(run.name))
    page = render(subject.title, runs, subject.examples, scorer, metrics, baseline, photos, subject.notices)
    write_text(output, page)
    return output


def _writable(name: str | Path) -> Path:
    """A file that cannot be written should fail before the work."""
    path = Path(name).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise CapzooError(f"--output must name an .html file, and {name} does not.")
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()
    return path
