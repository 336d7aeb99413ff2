"""Operations on flat arrays that are cut into runs: run i is values[starts[i]:starts[i + 1]]."""

from collections.abc import Sequence

import numpy as np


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
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))


def run_starts(values: np.ndarray) -> np.ndarray:
    """The offsets of the runs of equal values, with the end of the last."""
    edges = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=edges[1:-1])
    return np.flatnonzero(edges)


def sort_pairs(high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts pairs of numbers below 2**31, and the sorted pairs as keys: high << 32 | low."""
    high_bits, low_bits = (int(values.max(initial=0)).bit_length() for values in (high, low))
    place_bits = len(high).bit_length()
    if high_bits + low_bits + place_bits > 63:
        keys = high.astype(np.int64) << 32 | low
        order = np.argsort(keys)
        return order, keys[order]
    # Sorting values is several times faster than argsort, so each pair carries its own place in its lowest bits.
    packed = (high.astype(np.int64) << low_bits | low) << place_bits | np.arange(len(high))
    packed.sort()
    order = packed & (1 << place_bits) - 1
    packed >>= place_bits
    return order, packed >> low_bits << 32 | packed & (1 << low_bits) - 1


def find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of `wanted` in the sorted `keys`, and which of them are really there."""
    if not len(keys):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), bool)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return places, keys[places] == wanted
