"""Several models, each with one run or more, scored on the same images."""

import json
import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from capzoo.errors import CapzooError, some
from capzoo.metrics.names import Metrics, listed_metrics, lower_is_better
from capzoo.metrics.scorer import Results, Scorer
from capzoo.metrics.significance import gap, holm, image_shares
from capzoo.metrics.statistics import describe

logger = logging.getLogger(__name__)

Record = Mapping[str, Any]  # what is known of a run, as in its scores.json
_SAME_FOR_SEEDS = ("decoding", "backbones", "settings", "revision", "precision")


class Comparison:
    """`runs` has the captions of each model's runs, by name, all for the same images, and `records` what made them."""

    def __init__(
        self,
        scorer: Scorer,
        runs: Mapping[str, Sequence[Results]],
        metrics: Metrics,
        records: Mapping[str, Sequence[Record]] | None = None,
    ) -> None:
        metrics, records = listed_metrics(metrics), records or {}
        for name, known in records.items():
            require_seeds(name, known)
        backbones = [name for known in records.values() for record in known for name in record.get("backbones", ())]
        scorer.photos.warn_if_related(backbones, metrics)
        self.seen = {name: max(r.get("seen_in_training") or 0 for r in records.get(name, [{}])) for name in runs}
        self.lower_is_better = lower_is_better(metrics)
        self.evaluations = {name: [scorer.evaluate(run, metrics) for run in own] for name, own in runs.items()}
        every = [evaluation for own in self.evaluations.values() for evaluation in own]
        self.signature, self.images = every[0].signature, len(every[0].ids)
        self.keys = [key for key in every[0].scores() if all(key in each.scores() for each in every)]
        for name, own in runs.items():
            if any(run in own[:number] for number, run in enumerate(own)):
                logger.warning("Two runs of %s have the same captions. Check that their seeds differ.", name)

    def runs(self, name: str) -> int:
        return len(self.evaluations[name])

    @cached_property
    def models(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By model and score: the `mean`, the sample standard deviation `sd` (None for one run), and the `runs`."""
        scores = {name: [run.scores() for run in own] for name, own in self.evaluations.items()}
        return {name: _summaries(own, self.keys) for name, own in scores.items()}

    @cached_property
    def statistics(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The same, for the captions' length, variety and faults."""
        described = {name: [describe(run.captions) for run in own] for name, own in self.evaluations.items()}
        return {name: _summaries(own, list(own[0])) for name, own in described.items()}

    def tests(self, baseline: str) -> list[dict[str, Any]]:
        """Each other model against the baseline. A score's p-values are corrected for the number of those models."""
        others = [name for name in self.evaluations if name != baseline and self.images > 1]
        shares = {name: list(map(image_shares, own)) for name, own in self.evaluations.items()}
        tests = []
        for key in self.keys if others else ():
            stacked = {name: np.stack([run[key] for run in own]) for name, own in shares.items()}
            gaps = [gap(stacked[name], stacked[baseline]) for name in others]
            for name, each, corrected in zip(others, gaps, holm([each.p_value for each in gaps]), strict=True):
                seeded = self.runs(name) > 1 or self.runs(baseline) > 1
                tests.append(
                    {
                        "model": name,
                        "baseline": baseline,
                        "metric": key,
                        "difference": each.difference,
                        "interval": each.interval,
                        "p_value": corrected,
                        "p_uncorrected": each.p_value,
                        "counts": "seeds and images" if seeded else "images",
                    }
                )
        return tests


def require_seeds(name: str, records: Sequence[Record]) -> None:
    """Runs are averaged only if nothing that was recorded of them differs but their weights."""
    settings = json.loads(json.dumps([{key: each[key] for key in _SAME_FOR_SEEDS if key in each} for each in records]))
    for one, other in combinations(settings, 2):
        for difference in _differences(one, other, ""):
            raise CapzooError(
                f"The runs of {name} are not seeds of one model: {difference}. Give them different names."
            )


def _differences(one: Any, other: Any, key: str) -> Iterator[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        for part in (part for part in one if part in other):  # another version may not have recorded it
            yield from _differences(one[part], other[part], f"{key}.{part}")
    elif one != other:
        yield f"{key.removeprefix('.settings')[1:]} is {one} in one and {other} in another"


def chosen_baseline(names: Sequence[str], baseline: str | None) -> str:
    if baseline is not None and baseline not in names:
        raise CapzooError(f"--baseline {baseline} is not among the names. Choose from {some(names, 16)}.")
    return names[0] if baseline is None else baseline


def _summaries(runs: Sequence[Mapping[str, float]], keys: Sequence[str]) -> dict[str, dict[str, Any]]:
    columns = {key: [run[key] for run in runs] for key in keys}
    return {
        key: {"mean": statistics.fmean(own), "sd": statistics.stdev(own) if len(own) > 1 else None, "runs": own}
        for key, own in columns.items()
    }
