"""How often the test of `capzoo compare` finds a difference between models that do not differ, and a real one."""

import argparse
from pathlib import Path

import numpy as np
from pages import update_page

from capzoo.metrics.significance import LEVEL, gap

IMAGES = 200
RUNS = [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3), (5, 5)]
# The standard deviation of each side's seeds, in standard errors of the difference between two runs.
SEEDS = {
    "Neither varies": (0, 0),
    "Both, a little": (1, 1),
    "Both, a lot": (5, 5),
    "Only the second": (0, 5),
    "Only the first": (5, 0),
}
ERROR = np.sqrt(2 * (0.08 + 0.08) / IMAGES)  # that standard error: each gamma in `model` has a variance of 0.08
REAL_GAP = 4 * ERROR


def model(random: np.random.Generator, runs: int, seed_sd: float) -> np.ndarray:
    """(runs, images) of skewed scores. A model has its own good images, and so does each of its runs."""
    own, luck = random.gamma(2, 0.2, IMAGES), random.gamma(2, 0.2, (runs, IMAGES))
    return own + luck + random.normal(0, seed_sd * ERROR, (runs, 1))


def share_rejected(runs: tuple[int, int], seed_sds: tuple[float, float], trials: int, gain: float = 0) -> float:
    random = np.random.default_rng(0)
    pairs = ([model(random, *side) for side in zip(runs, seed_sds, strict=True)] for _ in range(trials))
    return sum(gap(ours + gain, theirs).p_value < LEVEL for ours, theirs in pairs) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--update", metavar="PAGE", type=Path, help="replace the generated part of this page")
    options = parser.parse_args()
    lines = [f"| Runs | {' | '.join(SEEDS)} | A real gap |", "|---|" + "--:|" * (len(SEEDS) + 1)]
    for runs in RUNS:
        shares = (f"{share_rejected(runs, sds, options.trials):.1%}" for sds in SEEDS.values())
        power = share_rejected(runs, SEEDS["Both, a little"], options.trials, REAL_GAP)
        lines.append(f"| {runs[0]} and {runs[1]} | {' | '.join(shares)} | {power:.0%} |")
    print(table := "\n".join(lines))
    if options.update:
        update_page(options.update, "null_simulation.py", table)


if __name__ == "__main__":
    main()
