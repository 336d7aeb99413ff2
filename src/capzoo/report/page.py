"""The report: one page that holds all its pictures, styles and code."""

import base64
import hashlib
import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jinja2
import numpy as np

from capzoo.datasets.corpus import Example
from capzoo.datasets.images import load_image
from capzoo.decoding.explanation import Explanation
from capzoo.errors import CapzooError
from capzoo.files import as_text
from capzoo.metrics.comparison import Comparison
from capzoo.metrics.names import Metric
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.table import labels_of, points
from capzoo.report.curves import curve_pngs
from capzoo.report.heat import LIGHT, VEIL, shown_weights
from capzoo.report.names import photo_name
from capzoo.report.run_captions import RunCaptions
from capzoo.report.tables import MARK, Cell, Table, difference_table, score_table
from capzoo.text.tokens import SPECIAL_WORDS

log = logging.getLogger(__name__)

THUMBNAIL_SIDE = 288
MOST_ATTRIBUTES = 3  # for each word

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("capzoo.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(
    title: str,
    runs: Sequence[RunCaptions],
    examples: Sequence[Example],
    scorer: Scorer,
    metrics: Sequence[Metric],
    baseline: str,
    most_photos: int,
    notice: str = "",
) -> str:
    """Every run has a caption for every example. The scores cover them all, and the gallery the first few."""
    seeds = {first.name: [run for run in runs if run.name == first.name] for first in runs}
    comparison = Comparison(
        scorer,
        {
            name: [{e.id: run.explanations[str(e.id)].caption for e in examples} for run in own]
            for name, own in seeds.items()
        },
        [*metrics, "cider_d"],
        {name: [run.record for run in own] for name, own in seeds.items()},
    )
    shown = [own[0] for own in seeds.values()]
    per_image = [own[0].per_image() for own in comparison.evaluations.values()]
    cards = [_card(example, shown, per_image) for example in examples[:most_photos]]
    if missing := sum(card["photo"] is None for card in cards):
        log.warning(f"{missing:,} of the gallery's photos cannot be read. Name their folder with --data.images.")
    lit = {name for card in cards for name, caption in card["captions"].items() if caption["words"]}
    script = _TEMPLATES.get_template("page.js").render(light=list(LIGHT), veil=VEIL)
    page = _TEMPLATES.get_template("page.html").render(
        title=title,
        notice=notice,
        comparison=comparison,
        photo_name=photo_name,
        best_of=_best,
        about={run.name: run.about for run in shown},
        best=_best({name: points(own["cider_d"]["mean"]) for name, own in comparison.models.items()}),
        scores=_scores(comparison, baseline),
        mark=MARK,
        baseline=baseline,
        differences={name: difference_table(comparison, name) for name in seeds},
        curves={name: _base64(png) for name, png in curve_pngs(runs).items()},
        unlit={run.name: run.why_unlit for run in shown if cards and run.name not in lit},
        cards=cards,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    return as_text(page)  # half an emoji, or a stray byte in a file's name, becomes the replacement character


def _scores(comparison: Comparison, baseline: str) -> Table:
    """The table of `capzoo compare`, with each single run's intervals and two statistics of the captions."""
    table, rows = score_table(comparison, baseline), {}
    for name, (runs, *cells) in table.rows.items():
        if comparison.runs(name) == 1:
            intervals = comparison.evaluations[name][0].intervals()
            texts = (" to ".join(map(points, intervals[key])) for key in labels_of(comparison.keys))
            cells = [replace(cell, details=(text,)) for cell, text in zip(cells, texts, strict=True)]
        length, words = (comparison.statistics[name][key]["mean"] for key in ("length", "vocabulary"))
        rows[name] = [runs, *cells, Cell(f"{length:.1f}", length), Cell(f"{words:,.0f}", words)]
    note = " Under a single run's score is its 95% interval over images." * (1 in map(comparison.runs, rows))
    return Table([*table.headings, "Mean length", "Words used"], rows, table.note + note)


def _best(scores: Mapping[str, str]) -> list[str]:
    """The names with the highest of these figures as they are shown, or none if all are equal."""
    highest = max(scores.values(), key=float)
    return [name for name, score in scores.items() if score == highest and len(set(scores.values())) > 1]


def _card(example: Example, runs: Sequence[RunCaptions], per_image: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    scores = {run.name: f"{100 * own[example.id]['cider_d']:.0f}" for run, own in zip(runs, per_image, strict=True)}
    captions = {run.name: _words(run.explanations[str(example.id)]) for run in runs}
    return {"example": example, "photo": _thumbnail(example.path), "scores": scores, "captions": captions}


def _words(explanation: Explanation) -> dict[str, Any]:
    """Each word that has weights, a byte for each region, with the text before it; and the regions' grid or boxes."""
    words, rest = [], explanation.caption
    for t, row in enumerate(shown_weights(explanation) if "regions" in explanation.weights else ()):
        before, text, rest = rest.partition(explanation.words[t])
        words.append(
            {"before": before, "text": text, "weights": _bytes(row), "attributes": _attributes(explanation, t)}
        )
    boxes = _bytes(explanation.boxes) if explanation.boxes is not None and not explanation.grid else None
    return {"words": words, "rest": rest, "grid": explanation.grid, "boxes": boxes}


def _attributes(explanation: Explanation, t: int) -> str:
    """The detected attributes that weighed most for word t, as in "dog 41%, grass 12%"."""
    if "attributes" not in explanation.weights:
        return ""
    weights, names = explanation.weights["attributes"][t], explanation.attributes
    heaviest = [i for i in np.argsort(-weights) if names[i] not in SPECIAL_WORDS][:MOST_ATTRIBUTES]
    return ", ".join(f"{names[i]} {weights[i]:.0%}" for i in heaviest)


def _thumbnail(path: str) -> dict[str, Any] | None:
    """None for a photo that cannot be read, as when a dataset has only its regions."""
    try:
        photo = load_image(path)
    except CapzooError:
        return None
    photo.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    photo.save(webp := io.BytesIO(), format="WEBP", quality=65, method=2)
    return {"data": _base64(webp.getvalue()), "width": photo.width, "height": photo.height}


def _bytes(fractions: np.ndarray) -> str:
    return _base64((255 * fractions).round().astype(np.uint8).tobytes())


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
