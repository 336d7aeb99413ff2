"""CIDEr-D (Vedantam, Zitnick and Parikh, 2015), as coco-caption computes it."""

import numpy as np

from capzoo.metrics.arrays import owners, spans
from capzoo.metrics.ngrams import Matches, sum_by_order

SIGMA = 6.0


def cider_d(matches: Matches) -> np.ndarray:
    """The score of each candidate, from 0 to 10."""
    references, candidates = matches.references, matches.candidates
    pair_candidate, pair_reference = owners(matches.pair_starts), matches.pair_reference

    # One term for each n-gram that a candidate shares with one of its references.
    theirs, offsets = spans(references.group_starts, matches.groups)
    ours = matches.entries[owners(offsets)]
    times = references.times[theirs]
    terms = np.minimum(candidates.times[ours], times) * times * candidates.idf[ours] ** 2
    first_pair = matches.pair_starts[candidates.sentence[ours]]
    pair = first_pair + references.sentence[theirs] - pair_reference[first_pair]
    dots = sum_by_order(pair, candidates.gram[ours], terms, len(pair_reference))

    norms = candidates.norms[pair_candidate] * references.norms[pair_reference]
    similarity = (dots / np.where(norms > 0, norms, 1)).mean(axis=1)
    # coco-caption compares numbers of bigrams. That differs from words only beside an empty sentence, which scores 0.
    gap = candidates.lengths[pair_candidate] - references.lengths[pair_reference]
    penalty = np.exp(-(gap**2) / (2 * SIGMA**2))
    return 10 * np.add.reduceat(similarity * penalty, matches.pair_starts[:-1]) / np.diff(matches.pair_starts)
