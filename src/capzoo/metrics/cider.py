"""CIDEr-D (Vedantam, Zitnick and Parikh, 2015), as coco-caption computes it."""

import numpy as np

from capzoo.metrics.arrays import owners
from capzoo.metrics.ngrams import ORDERS, Matches

SIGMA = 6.0


def cider_d(matches: Matches) -> np.ndarray:
    """The score of each candidate, from 0 to 10."""
    references, candidates = matches.references, matches.candidates
    pair_candidate, pair_reference = owners(matches.pair_starts), matches.pair_reference

    # An n-gram adds min(ours, theirs) * theirs * idf ** 2, and `shared` lists it `theirs` times.
    dots = [
        np.bincount(pair, np.minimum(ours[place], theirs) * idf[place] ** 2, len(pair_reference))
        for ours, idf, (pair, place, theirs) in zip(candidates.times, candidates.idf, matches.shared, strict=True)
    ]
    norms = candidates.norms[:, pair_candidate] * references.norms[:, pair_reference]
    similarity = sum(dots / np.where(norms > 0, norms, 1)) / ORDERS
    # coco-caption compares numbers of bigrams. That differs from words only beside an empty sentence, which scores 0.
    gap = candidates.lengths[pair_candidate] - references.lengths[pair_reference]
    penalty = np.exp(-(gap**2) / (2 * SIGMA**2))
    return 10 * np.add.reduceat(similarity * penalty, matches.pair_starts[:-1]) / np.diff(matches.pair_starts)
