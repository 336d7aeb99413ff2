"""Grouping and finding integer keys, whole arrays at a time.

Sorting would do the same, but NumPy's sort is five times slower on some processors with AVX-512 than on others.
"""

import numpy as np

MISSING = -1
_FEWEST_BITS = 13
_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


def pair_keys(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """One key for each pair of numbers from 0 to 2**31."""
    keys = np.left_shift(high, 32, dtype=np.int64)
    keys |= low
    return keys


class HashTable:
    """Gives each distinct key a slot of its own, below `size`. Keys are int64, and not negative.

    All keys are written to a level at once. Those that another key overwrote go on to the next level, which is smaller.
    """

    def __init__(self) -> None:
        self.size = 0
        self._levels: list[tuple[np.ndarray, np.ndarray]] = []  # each slot's key, and whether another key lost it

    def fill(self, keys: np.ndarray) -> np.ndarray:
        """Store the keys, which may repeat, in an empty table. Returns their slots."""
        width = _width(keys)
        held, contested = np.full(width, MISSING, np.int64), np.zeros(width, bool)
        slots = _hash(keys, width, len(self._levels))
        held[slots] = keys
        lost = np.flatnonzero(held[slots] != keys)
        contested[slots[lost]] = True
        slots += self.size
        self.size += width
        self._levels.append((held, contested))
        if len(lost):
            slots[lost] = self.fill(keys[lost])
        return slots

    def find(self, keys: np.ndarray, level: int = 0, first_slot: int = 0) -> np.ndarray:
        """The slot of each key, or MISSING."""
        held, contested = self._levels[level]
        slots = _hash(keys, len(held), level)
        absent = held[slots] != keys
        further = np.flatnonzero(absent & contested[slots])
        slots += first_slot
        slots[np.flatnonzero(absent)] = MISSING
        if len(further):
            slots[further] = self.find(keys[further], level + 1, first_slot + len(held))
        return slots


def distinct(keys: np.ndarray, level: int = 0) -> np.ndarray:
    """Each key once, in no particular order."""
    held = np.full(_width(keys), MISSING, np.int64)
    slots = _hash(keys, len(held), level)
    held[slots] = keys
    lost = keys[np.flatnonzero(held[slots] != keys)]
    held = held[np.flatnonzero(held != MISSING)]
    return np.concatenate([held, distinct(lost, level + 1)]) if len(lost) else held


def _width(keys: np.ndarray) -> int:
    return 1 << max(len(keys).bit_length(), _FEWEST_BITS)


def _hash(keys: np.ndarray, width: int, level: int) -> np.ndarray:
    """The top bits of the product with an odd number, which is another at each level."""
    product = keys.view(np.uint64) * np.uint64(pow(_MULTIPLIER, level + 1, 2**64))
    product >>= np.uint64(65 - width.bit_length())
    return product.view(np.int64)
