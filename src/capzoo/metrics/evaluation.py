"""From per-image statistics to corpus scores, confidence intervals and significance."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from capzoo.datasets.corpus import ImageId
from capzoo.metrics.bleu import bleu
from capzoo.metrics.inputs import require_same_images
from capzoo.metrics.meteor import meteor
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
    _draws: dict[tuple[int, int], dict[str, np.ndarray]] = field(default_factory=dict, init=False, repr=False)

    def scores(self) -> dict[str, float]:
        return {key: float(value) for key, value in _scores(_weighted(self.rows, np.ones(len(self.ids)))).items()}

    def summary(self, *, intervals: bool = False, statistics: bool = False) -> dict[str, Any]:
        summary: dict[str, Any] = {**self.scores(), "signature": self.signature}
        summary |= {"intervals": self.intervals()} if intervals else {}
        return summary | ({"statistics": describe(self.captions)} if statistics else {})

    def per_image(self) -> dict[ImageId, dict[str, float]]:
        columns = {key: values.tolist() for key, values in _scores(self.rows).items()}
        return {image: {key: columns[key][row] for key in columns} for row, image in enumerate(self.ids)}

    def intervals(self, resamples: int = RESAMPLES, seed: int = 0) -> dict[str, list[float]]:
        """95% percentile intervals, from drawing images with replacement. Document frequencies stay as they are."""
        return {key: _interval(values) for key, values in self._resampled(resamples, seed).items()}

    def paired_test(
        self, baseline: "Evaluation", resamples: int = RESAMPLES, seed: int = 0
    ) -> dict[str, dict[str, Any]]:
        """The gap in each score, with its interval from drawing the same images for both systems.

        The p-value is by approximate randomisation: how often swapping their captions at random gives a gap this wide.
        """
        require_same_images(self.ids, baseline.ids)
        random, images = np.random.default_rng(seed), len(self.ids)
        shared = [name for name in self.rows if name in baseline.rows]
        changes = {name: baseline.rows[name] - self.rows[name] for name in shared}
        moved = [_weighted(changes, np.zeros(images))]  # draw 0 swaps nothing
        moved += [_weighted(changes, random.integers(2, size=images)) for _ in range(resamples)]
        shifts = _stack(moved)
        ours = _scores({name: self.rows[name].sum(axis=0) + shifts[name] for name in shared})
        theirs = _scores({name: baseline.rows[name].sum(axis=0) - shifts[name] for name in shared})
        own_draws, their_draws = self._resampled(resamples, seed), baseline._resampled(resamples, seed)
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

    def _resampled(self, resamples: int, seed: int) -> dict[str, np.ndarray]:
        """The intervals and every paired test share these draws."""
        if (resamples, seed) not in self._draws:
            random, images = np.random.default_rng(seed), len(self.ids)
            counts = (np.bincount(random.integers(images, size=images), minlength=images) for _ in range(resamples))
            self._draws[resamples, seed] = _scores(_stack([_weighted(self.rows, each) for each in counts]))
        return self._draws[resamples, seed]


def averaged(scores: np.ndarray) -> np.ndarray:
    """The rows of a metric whose corpus score is the mean over images: each score, and a count of 1."""
    return np.column_stack([scores, np.ones(len(scores))])


def _interval(draws: np.ndarray) -> list[float]:
    return np.percentile(draws, [2.5, 97.5]).tolist()


def _weighted(rows: dict[str, np.ndarray], weights: np.ndarray) -> dict[str, np.ndarray]:
    return {name: weights.astype(np.float64) @ values for name, values in rows.items()}


def _stack(draws: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}


def _scores(totals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    scores: dict[str, np.ndarray] = {}
    for name, values in totals.items():
        formula = {"bleu": bleu, "meteor": meteor}.get(name)
        columns = formula(values) if formula else values[..., :1] / values[..., 1:].clip(min=1)
        scores.update(zip(SCORE_KEYS.get(name, [name]), np.moveaxis(columns, -1, 0), strict=True))
    return scores
