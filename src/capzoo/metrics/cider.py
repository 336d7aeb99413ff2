"""CIDEr-D (Vedantam, Zitnick and Parikh, 2015), as coco-caption computes it."""

import numpy as np

from capzoo.metrics.arrays import owners
from capzoo.metrics.ngrams import Matches

SIGMA = 6.0


def cider_d(matches: Matches) -> np.ndarray:
    """The score of each candidate, from 0 to 10."""
    # coco-caption compares numbers of bigrams. That differs from words only beside an empty sentence, which scores 0.
    gap = matches.lengths[owners(matches.pair_starts)] - matches.pair_lengths
    similarity = matches.cosines.mean(axis=0) * np.exp(-(gap**2) / (2 * SIGMA**2))
    return 10 * np.add.reduceat(similarity, matches.pair_starts[:-1]) / np.diff(matches.pair_starts)
