"""How often the test of `capzoo compare` finds a difference between models that do not differ."""

import argparse
from pathlib import Path

import numpy as np
from pages import update_page

from capzoo.metrics.significance import LEVEL, gap

IMAGES = 200
RUNS = [(1, 1), (1, 2), (1, 3), (2, 2), (3, 3), (5, 5)]
# The standard deviation of each side's seeds, in standard errors of the difference between two runs.
SEEDS = {"Seeds agree": (0, 0), "Seeds differ a little": (1, 1), "Seeds differ a lot": (5, 5), "One side's do": (0, 5)}


def model(random: np.random.Generator, runs: int, seed_sd: float) -> np.ndarray:
    """(runs, images) of skewed scores. A model has its own good images, and so does each of its runs."""
    own, luck = random.gamma(2, 0.2, IMAGES), random.gamma(2, 0.2, (runs, IMAGES))
    error = np.sqrt(2 * (0.08 + 0.08) / IMAGES)  # each gamma has a variance of 0.08
    return own + luck + random.normal(0, seed_sd * error, (runs, 1))


def share_rejected(runs: tuple[int, int], seed_sds: tuple[float, float], trials: int, gain: float = 0) -> float:
    random = np.random.default_rng(0)
    pairs = ([model(random, *side) for side in zip(runs, seed_sds, strict=True)] for _ in range(trials))
    return sum(gap(ours + gain, theirs).p_value < LEVEL for ours, theirs in pairs) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--update", metavar="PAGE", type=Path, help="replace the generated part of this page")
    options = parser.parse_args()
    lines = [f"| Runs | {' | '.join(SEEDS)} |", "|---|" + "--:|" * len(SEEDS)]
    for runs in RUNS:
        shares = (f"{share_rejected(runs, sds, options.trials):.1%}" for sds in SEEDS.values())
        lines.append(f"| {runs[0]} and {runs[1]} | {' | '.join(shares)} |")
    print(table := "\n".join(lines))
    if options.update:
        update_page(options.update, "null_simulation.py", table)


if __name__ == "__main__":
    main()
