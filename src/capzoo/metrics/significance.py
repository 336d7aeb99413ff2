"""Whether two models differ by more than the luck of their training seeds and of the test images.

Every run is scored on the same images, so seeds and images are crossed random effects (Clark, 1973). The variance of a
difference of means has a part from each, and Satterthwaite's formula gives the degrees of freedom of their sum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from capzoo.metrics.evaluation import Evaluation

LEVEL = 0.05


class Spread(NamedTuple):
    """An estimated variance, and its degrees of freedom."""

    variance: float
    freedom: float


@dataclass(frozen=True)
class Gap:
    """A model's mean score minus a baseline's. `spreads` estimate its variance, and the most cautious one counts."""

    difference: float
    spreads: list[Spread]

    @property
    def p_value(self) -> float:
        from scipy.stats import t  # slow to import

        tails = (2 * t.sf(abs(self.difference), each.freedom, scale=math.sqrt(each.variance)) for each in self.spreads)
        return 1.0 if abs(self.difference) < 1e-12 else float(max(tails, default=0))

    @property
    def interval(self) -> list[float]:
        from scipy.stats import t

        margin = max((t.isf(LEVEL / 2, each.freedom) * math.sqrt(each.variance) for each in self.spreads), default=0)
        return [self.difference - float(margin), self.difference + float(margin)]


def image_shares(evaluation: Evaluation) -> dict[str, np.ndarray]:
    """For each score, a value for each image, whose mean is the score. It needs two images or more.

    For a mean over images, such as CIDEr-D, these are the images' own scores. BLEU and METEOR are not means, so all
    are computed as jackknife pseudo-values, from how the score moves when an image is left out.
    """
    without = replace(evaluation, rows={name: rows.sum(axis=0) - rows for name, rows in evaluation.rows.items()})
    left_out, shares = list(without.per_image().values()), {}
    for key, score in evaluation.scores().items():
        scores = np.array([each[key] for each in left_out])
        shares[key] = score + (len(scores) - 1) * (scores.mean() - scores)
    return shares


def gap(ours: np.ndarray, theirs: np.ndarray) -> Gap:
    """Compare two models by their `image_shares`, each (runs, images).

    A model with one run is taken to vary between seeds as the other does. If both have one, only the images count.
    """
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
    return Gap(float(differences.mean()), [each for each in (_sum(parts), images) if each.variance > 1e-24])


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
