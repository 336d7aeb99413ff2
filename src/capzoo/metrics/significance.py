"""Whether two models differ by more than the luck of their training seeds and of the test images.

Every run is scored on the same images, so seeds and images are crossed random effects (Clark, 1973). The variance of a
difference of means has a part from each, and Satterthwaite's formula gives the degrees of freedom of their sum.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capzoo.metrics.evaluation import Evaluation, scores_of

LEVEL = 0.05


class Spread(NamedTuple):
    """An estimated variance, and its degrees of freedom."""

    variance: float
    freedom: float


class Gap(NamedTuple):
    difference: float  # a model's mean score minus a baseline's
    interval: list[float]
    p_value: float


def image_shares(evaluation: Evaluation) -> dict[str, np.ndarray]:
    """For each score, a value for each image, whose mean is the score. It needs two images or more.

    For a mean over images, such as CIDEr-D, these are the images' own scores. BLEU and METEOR are not means, so all
    are computed as jackknife pseudo-values, from how the score moves when an image is left out.
    """
    without = scores_of({name: rows.sum(axis=0) - rows for name, rows in evaluation.rows.items()})
    others = len(evaluation.ids) - 1
    return {key: score + others * (without[key].mean() - without[key]) for key, score in evaluation.scores().items()}


def gap(ours: np.ndarray, theirs: np.ndarray) -> Gap:
    """Compare two models by their `image_shares`, each (runs, images).

    A model with one run is taken to vary between seeds as the other does. If both have one, only the images count.
    """
    from scipy.stats import t  # slow to import

    differences = ours.mean(axis=0) - theirs.mean(axis=0)
    images = Spread(differences.var(ddof=1) / len(differences), len(differences) - 1)
    seeded = [runs for runs in (ours, theirs) if len(runs) > 1]
    weights = [1 / len(ours), 1 / len(theirs)] if len(seeded) == 2 else [1 / len(ours) + 1 / len(theirs)]
    parts, counted_twice = [], 0.0
    for runs, weight in zip(seeded, weights, strict=False):
        parts.append(Spread(weight * runs.mean(axis=1).var(ddof=1), len(runs) - 1))
        counted_twice += weight * _residual_variance(runs) / len(differences)
    # A run's luck on single images widens both the spread of the runs and that of the images.
    parts.append(Spread(max(0.0, images.variance - counted_twice), images.freedom))
    # A few seeds may agree by chance, so the test is never surer than one of the images alone.
    noises = [(each.freedom, math.sqrt(each.variance)) for each in (_sum(parts), images) if each.variance > 1e-24]
    mean = float(differences.mean())
    margin = float(max((t.isf(LEVEL / 2, freedom) * error for freedom, error in noises), default=0))
    p_value = float(max((2 * t.sf(abs(mean), freedom, scale=error) for freedom, error in noises), default=0))
    return Gap(mean, [mean - margin, mean + margin], 1.0 if abs(mean) < 1e-12 else p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: below 0.05, the chance that any true null hypothesis among these is rejected is 5% at most."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def _residual_variance(runs: np.ndarray) -> float:
    """What is left of (runs, images) after each run's mean and each image's."""
    residuals = runs - runs.mean(axis=0) - runs.mean(axis=1, keepdims=True) + runs.mean()
    return float((residuals**2).sum() / ((runs.shape[0] - 1) * (runs.shape[1] - 1)))


def _sum(parts: Sequence[Spread]) -> Spread:
    total = sum(part.variance for part in parts)
    return Spread(total, 1 / sum((part.variance / total) ** 2 / part.freedom for part in parts) if total else 1)
