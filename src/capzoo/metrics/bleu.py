"""BLEU-1 to 4 (Papineni et al., 2002), as coco-caption computes it."""

import numpy as np

from capzoo.metrics.arrays import owners
from capzoo.metrics.ngrams import ORDERS, Matches

# coco-caption adds these above and below each fraction, which matters for single sentences.
_ABOVE, _BELOW = 1e-15, 1e-9


def bleu_statistics(matches: Matches) -> np.ndarray:
    """(candidates, 9): clipped matches and n-grams of each order, and the closest reference length. Rows add up."""
    lengths, theirs = matches.lengths, matches.pair_lengths
    total = np.maximum(lengths[:, None] - np.arange(ORDERS), 0)
    gap = np.abs(theirs - lengths[owners(matches.pair_starts)])
    closest = np.minimum.reduceat(gap << 32 | theirs, matches.pair_starts[:-1]) & 0xFFFFFFFF  # the shorter wins a tie
    return np.column_stack([*matches.clipped, total, closest]).astype(np.float64)


def bleu(statistics: np.ndarray) -> np.ndarray:
    """(..., 9) statistics, of a sentence or summed over a corpus -> (..., 4) scores."""
    correct, total, closest = np.split(statistics, [ORDERS, 2 * ORDERS], axis=-1)
    precision = np.cumprod((correct + _ABOVE) / (total + _BELOW), axis=-1) ** (1 / np.arange(1, ORDERS + 1))
    length = total[..., :1]
    brevity = np.exp(np.minimum(1 - (closest + _BELOW) / (length + _ABOVE), 0))
    return precision * brevity
