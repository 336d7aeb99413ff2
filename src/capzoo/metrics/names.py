"""The metrics that can be asked for, and the scores that each gives."""

import math
import pkgutil
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from capzoo.errors import CapzooError, first_line

Metric = str | Callable[..., Any]  # a name, a dotted path, or f(captions, references, **others) -> a float for each
Metrics = Metric | Sequence[Metric]

SCORE_KEYS = {
    "bleu": ("bleu1", "bleu2", "bleu3", "bleu4"),
    **{name: (name,) for name in ("rouge_l", "cider_d", "meteor", "spice")},
    "chair": ("chair_s", "chair_i"),
    **{name: (name,) for name in ("clip_score", "ref_clip_score", "siglip_score")},
}
DEFAULT_METRICS = ("bleu", "rouge_l", "cider_d")
JAVA_METRICS = ("meteor", "spice")
IMAGE_METRICS = {"clip_score": "clip", "ref_clip_score": "clip", "siglip_score": "siglip"}  # with their kind of model
NEED_REFERENCES = (*DEFAULT_METRICS, *JAVA_METRICS, "ref_clip_score")
CLIP, SIGLIP = "openai/clip-vit-base-patch32", "google/siglip-base-patch16-224"
METRICS_HELP = f"any of {', '.join(SCORE_KEYS)} or your own module.function (default: {','.join(DEFAULT_METRICS)})"
MODEL_HELP = {
    "clip_model": f"the Hub name or folder of clip_score's model (default: {CLIP})",
    "siglip_model": f"the Hub name or folder of siglip_score's model (default: {SIGLIP})",
}
METRIC_OPTIONS = {"objects": "COCO's instances file, for chair (default: the one beside the references)", **MODEL_HELP}


def parse_metrics(metrics: Metrics, *, photos: bool = False) -> tuple[Metric, ...]:
    """As `listed_metrics`, and check that whatever they need is there. Call before long work."""
    listed = listed_metrics(metrics)
    for name in listed:
        if name in JAVA_METRICS:
            from capzoo.metrics import java  # it brings NumPy, which `--help` and `list` do not need

            java.require(str(name))
        if name in IMAGE_METRICS and not photos:
            raise CapzooError(f"{name} needs the photos. Name their folder with --images, or use `capzoo test`.")
    return listed


def listed_metrics(metrics: Metrics) -> tuple[Metric, ...]:
    """From a list, or from text with commas: capzoo's metrics by name, and then the user's as functions."""
    asked: list[Metric] = []
    for each in [metrics] if isinstance(metrics, str) or callable(metrics) else metrics:
        asked += each.replace(",", " ").split() if isinstance(each, str) else [each]
    names = [each.lower().replace("-", "_") for each in asked if isinstance(each, str) and "." not in each]
    if (unknown := [name for name in names if name not in SCORE_KEYS]) or not asked:
        problem = f"There is no metric called {unknown[0]!r}" if unknown else "No metric was named"
        raise CapzooError(f"{problem}. Choose from {', '.join(SCORE_KEYS)}, or give your own as module.function.")
    own = [imported(each) for each in dict.fromkeys(asked) if callable(each) or "." in each]
    taken = [*SCORE_KEYS, *score_keys(list(SCORE_KEYS)), "loss", "signature", "statistics"]
    for key in score_keys(own):
        if key in taken:
            raise CapzooError(f"There is already a score called {key}. Give your metric's function another name.")
        taken.append(key)
    return (*(name for name in SCORE_KEYS if name in names), *own)


def imported(function: Metric) -> Callable[..., Any]:
    """A user's function, which may be given by its dotted path. A class is built without arguments."""
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        raise CapzooError(f"Cannot import {function}: {first_line(error)}. Put its folder on PYTHONPATH.") from error
    if not callable(found := found() if isinstance(found, type) else found):
        raise CapzooError(f"{function} cannot be called. Name a function, or a class that has __call__.")
    return found


def own_scores(
    function: Callable[..., Any], captions: Sequence[str], references: Iterable[Sequence[str]], **others: Any
) -> list[float]:
    """Call a user's metric or reward. It gets copies, so that it cannot change another score."""
    answer = function(list(captions), list(map(list, references)), **others)
    with suppress(TypeError, ValueError):
        if len(scores := list(map(float, answer))) == len(captions) and all(map(math.isfinite, scores)):
            return scores
    (name,) = score_keys([function])
    raise CapzooError(f"{name} gave {answer!r:.60} for {len(captions):,} captions. Return a finite number for each.")


def score_keys(metrics: Sequence[Metric]) -> list[str]:
    """A user's metric has one score, under the name of its function or class."""
    keys = [SCORE_KEYS[m] if isinstance(m, str) else [getattr(m, "__name__", type(m).__name__)] for m in metrics]
    return [key for own in keys for key in own]


def lower_is_better(metrics: Sequence[Metric]) -> list[str]:
    return score_keys([each for each in metrics if each == "chair" or not getattr(each, "higher_is_better", True)])


def require_computed(metrics: Sequence[Metric], scores: Container[str]) -> None:
    if failed := [key for key in score_keys(metrics) if key not in scores]:
        raise CapzooError(f"{' and '.join(failed)} failed, for the reason above. The other scores are complete.")
