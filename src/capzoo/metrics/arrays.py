"""Operations on flat arrays that are cut into runs: run i is values[starts[i]:starts[i + 1]]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Sentences(NamedTuple):
    """Sentence i is words[starts[i]:starts[i + 1]]. Word ids are below 2**31."""

    words: np.ndarray
    starts: np.ndarray

    def take(self, chosen: np.ndarray) -> "Sentences":
        places, starts = spans(self.starts, chosen)
        return Sentences(self.words[places], starts)


def starts_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """(N,) lengths -> (N + 1,) offsets."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def spans(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the indices in starts[i]:starts[i + 1] for each chosen i, end to end, and the offsets of those runs."""
    first = starts[chosen]
    lengths = starts[chosen + 1] - first
    offsets = starts_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], lengths), offsets


def owners(starts: np.ndarray) -> np.ndarray:
    """For each element, the number of the run that holds it."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def pair_keys(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """One key for each pair of numbers from 0 to 2**31."""
    return np.left_shift(high, 32, dtype=np.int64) | low


def ranked(high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `pair_keys` in order, and each pair's place among them."""
    width, bits = int(low.max(initial=0)) + 1, len(low).bit_length()
    if (int(high.max(initial=0)) + 1) * width << bits >= 2**63:
        return np.unique(pair_keys(high, low), return_inverse=True)
    # The same, but each value carries its place in its low bits, as `sort` is several times as fast as `argsort`.
    packed = np.sort((high.astype(np.int64) * width + low) << bits | np.arange(len(low)))
    order, is_new = packed & (2**bits - 1), np.diff(packed >> bits, prepend=-1) > 0
    ranks, firsts = np.empty(len(low), np.int64), order[is_new]
    ranks[order] = np.cumsum(is_new) - 1
    return pair_keys(high[firsts], low[firsts]), ranks


def find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the wanted are among the sorted keys, and where."""
    places = np.searchsorted(keys, wanted)
    found = np.flatnonzero(keys.take(places, mode="clip") == wanted) if len(keys) else places[:0]
    return found, places[found]
