"""The report: one page that holds all its pictures, styles and code."""

import base64
import hashlib
import io
import logging
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import jinja2
import numpy as np

from capzoo.datasets.corpus import Example, ImageId
from capzoo.datasets.images import load_image
from capzoo.errors import CapzooError
from capzoo.files import as_text
from capzoo.inference.explanation import Explanation
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.statistics import describe
from capzoo.metrics.table import LABELS
from capzoo.metrics.tokenizer import TokenizerName
from capzoo.report.curves import curves_png
from capzoo.report.entry import Entry
from capzoo.report.heat import LIGHT, VEIL, shown_weights

log = logging.getLogger(__name__)

THUMBNAIL_SIDE = 288

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("capzoo.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(
    title: str,
    entries: Sequence[Entry],
    examples: Sequence[Example],
    *,
    metrics: Sequence[str],
    tokenizer: TokenizerName,
    most_photos: int,
    warnings: Sequence[str] = (),
) -> str:
    """Every entry has a caption for every example. The scores cover them all, and the gallery the first few."""
    scorer = Scorer({example.id: example.captions for example in examples}, tokenizer)
    evaluations = [
        scorer.evaluate({example.id: captions[example.id] for example in examples}, [*metrics, "cider_d"])
        for captions in (entry.captions for entry in entries)
    ]
    scores = [each.scores() for each in evaluations]
    models = [
        {"entry": entry, "scores": own, "intervals": each.intervals(), "style": describe(each.captions)}
        for entry, each, own in zip(entries, evaluations, scores, strict=True)
    ]
    pairs = [
        {"names": (entries[i].name, entries[j].name), "tests": evaluations[i].paired_test(evaluations[j])}
        for i, j in combinations(range(len(entries)), 2)
    ]
    per_image, curves = [each.per_image() for each in evaluations], curves_png(entries)
    cards = [_card(example, entries, per_image) for example in examples[:most_photos]]
    if missing := sum(card["photo"] is None for card in cards):
        log.warning(f"{missing:,} of the gallery's photos cannot be read. Name their folder with --data.images.")
    script = _TEMPLATES.get_template("page.js").render(light=list(LIGHT), veil=VEIL)
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        warnings=warnings,
        images=len(examples),
        signature=evaluations[0].signature,
        labels={key: label for key, label in LABELS.items() if all(key in own for own in scores)},
        models=models,
        pairs=pairs,
        curves=curves and _base64(curves),
        cards=cards,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _card(
    example: Example, entries: Sequence[Entry], per_image: Sequence[Mapping[ImageId, Mapping[str, float]]]
) -> dict[str, Any]:
    captions = [
        {"model": entry.name, "score": scores[example.id]["cider_d"], **_words(entry.explanations[example.id])}
        for entry, scores in zip(entries, per_image, strict=True)
    ]
    name = as_text(str(example.id))
    return {"name": name, "photo": _thumbnail(example.path), "captions": captions, "references": example.captions}


def _words(explanation: Explanation) -> dict[str, Any]:
    """Each word with the text before it and its weights, a byte for each; and the grid or boxes that they belong to."""
    placed = "regions" in explanation.weights
    weights = shown_weights(explanation) if placed else [None] * len(explanation.words)
    words, rest = [], explanation.caption
    for word, row in zip(explanation.words, weights, strict=True):
        before, _, rest = rest.partition(word)
        words.append({"before": before, "text": word, "weights": None if row is None else _bytes(row)})
    boxes = _bytes(explanation.boxes) if explanation.boxes is not None and not explanation.grid else None
    return {"words": words, "grid": explanation.grid, "boxes": boxes}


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
