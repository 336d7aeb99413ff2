"""From per-image statistics to corpus scores, confidence intervals and significance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from capzoo.datasets.corpus import ImageId
from capzoo.metrics.formulas import bleu, meteor
from capzoo.metrics.names import SCORE_KEYS
from capzoo.metrics.statistics import describe

RESAMPLES = 1000


@dataclass(frozen=True)
class Evaluation:
    """One set of results, measured. Each metric has a row for each image, and the sum of any rows gives their score."""

    ids: list[ImageId]
    captions: list[list[str]]  # tokenised
    rows: dict[str, np.ndarray]
    signature: str

    def scores(self) -> dict[str, float]:
        totals = {name: rows.sum(axis=0) for name, rows in self.rows.items()}
        return {key: float(value) for key, value in scores_of(totals).items()}

    def summary(self, *, intervals: bool = False, statistics: bool = False) -> dict[str, Any]:
        summary: dict[str, Any] = {**self.scores(), "signature": self.signature}
        summary |= {"intervals": self.intervals()} if intervals else {}
        return summary | ({"statistics": describe(self.captions)} if statistics else {})

    def per_image(self) -> dict[ImageId, dict[str, float]]:
        columns = {key: values.tolist() for key, values in scores_of(self.rows).items()}
        return {image: {key: columns[key][row] for key in columns} for row, image in enumerate(self.ids)}

    def intervals(self) -> dict[str, list[float]]:
        """95% percentile intervals, from drawing images with replacement. Document frequencies stay as they are."""
        return {key: _interval(values) for key, values in self._resampled().items()}

    def paired_test(self, baseline: "Evaluation") -> dict[str, dict[str, Any]]:
        """The gap in each score, with its interval from drawing the same images for both systems.

        The p-value is by approximate randomisation: how often swapping their captions at random gives a gap this wide.
        """
        random, images = np.random.default_rng(0), len(self.ids)
        changes = {name: baseline.rows[name] - self.rows[name] for name in self.rows if name in baseline.rows}
        swaps = (random.integers(2, size=images) if draw else np.zeros(images) for draw in range(RESAMPLES + 1))
        shifts = _totals(changes, swaps)  # draw 0 swaps nothing
        ours = scores_of({name: self.rows[name].sum(axis=0) + shifts[name] for name in shifts})
        theirs = scores_of({name: baseline.rows[name].sum(axis=0) - shifts[name] for name in shifts})
        own_draws, their_draws = self._resampled(), baseline._resampled()
        tests = {}
        for key in ours:
            gaps = ours[key] - theirs[key]
            p_value = np.mean(np.abs(gaps) >= abs(gaps[0]) - 1e-12)  # rounding must not break a tie
            tests[key] = {
                "baseline": float(theirs[key][0]),
                "difference": float(gaps[0]),
                "interval": _interval(own_draws[key] - their_draws[key]),
                "p_value": float(p_value),
            }
        return tests

    def _resampled(self) -> dict[str, np.ndarray]:
        """The draws are always the same, so those of two systems are paired."""
        random, images = np.random.default_rng(0), len(self.ids)
        counts = (np.bincount(random.integers(images, size=images), minlength=images) for _ in range(RESAMPLES))
        return scores_of(_totals(self.rows, counts))


def averaged(scores: np.ndarray | list[float]) -> np.ndarray:
    """The rows of a metric whose corpus score is the mean over images: each score, and a count of 1."""
    return np.column_stack([scores, np.ones(len(scores))])


def _interval(draws: np.ndarray) -> list[float]:
    return np.percentile(draws, [2.5, 97.5]).tolist()


def _totals(rows: dict[str, np.ndarray], draws: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """(draws, columns) for each metric. A draw has a weight for each image."""
    totals = [{name: weights.astype(np.float64) @ own for name, own in rows.items()} for weights in draws]
    return {name: np.stack([draw[name] for draw in totals]) for name in rows}


def scores_of(totals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """(..., columns) for each metric -> (...) for each score."""
    scores: dict[str, np.ndarray] = {}
    for name, values in totals.items():
        formula = {"bleu": bleu, "meteor": meteor}.get(name)
        columns = formula(values) if formula else values[..., :1] / values[..., 1:].clip(min=1)
        scores.update(zip(SCORE_KEYS.get(name, [name]), np.moveaxis(columns, -1, 0), strict=True))
    return scores
