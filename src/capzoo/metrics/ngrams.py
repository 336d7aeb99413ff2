"""N-grams of whole batches of sentences as integer arrays: the core that BLEU, CIDEr-D and the reward share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

ORDERS = 4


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


def find(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of `wanted` in the sorted `keys`, and which of them are really there."""
    if not len(keys):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), bool)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return places, keys[places] == wanted


class Sentences(NamedTuple):
    """Sentence i is words[starts[i]:starts[i + 1]]. Word ids are below 2**31."""

    words: np.ndarray
    starts: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def take(self, chosen: np.ndarray) -> "Sentences":
        places, starts = spans(self.starts, chosen)
        return Sentences(self.words[places], starts)


class Counts(NamedTuple):
    """One entry for each distinct n-gram of each sentence, sorted by sentence."""

    sentence: np.ndarray
    gram: np.ndarray  # ORDERS * (its number among the n-grams of its order) + n - 1
    count: np.ndarray  # type: ignore[assignment]
    idf: np.ndarray
    norms: np.ndarray  # (sentences, ORDERS): the length of each tf-idf vector
    lengths: np.ndarray  # (sentences,): words


class NgramTable:
    """Numbers the n-grams of a set of references exactly, with no hashing, and holds their document frequencies.

    Image j owns sentences image_starts[j]:image_starts[j + 1]. Sentences after the last image's get numbers too, but
    do not count towards the frequencies.
    """

    def __init__(self, sentences: Sentences, image_starts: np.ndarray) -> None:
        images = len(image_starts) - 1
        self._log_images = np.log(images)
        self._keys: list[np.ndarray] = []
        image_of_word = owners(sentences.starts[image_starts])
        frequencies = []
        for places, numbers in self._number(sentences, learn=True):
            counted = np.searchsorted(places, len(image_of_word))
            pairs = numbers[:counted] * images + image_of_word[places[:counted]]
            pairs.sort()
            frequencies.append(np.bincount(pairs[run_starts(pairs)[:-1]] // images).astype(np.int32))
        # Indexed by gram. The last entry stays 0, and stands for all the n-grams that are not in the table.
        self._frequencies = np.zeros(ORDERS * max(map(len, frequencies)) + 1, np.int32)
        for order, counts in enumerate(frequencies):
            self._frequencies[order::ORDERS][: len(counts)] = counts

    def count(self, sentences: Sentences) -> Counts:
        sentence_of_word = owners(sentences.starts).astype(np.int64) << 32
        entries = np.concatenate(
            [
                sentence_of_word[places] | (numbers * ORDERS + order)
                for order, (places, numbers) in enumerate(self._number(sentences))
            ]
        )
        entries.sort()
        runs = run_starts(entries)
        entries, count = entries[runs[:-1]], np.diff(runs)
        sentence, gram = entries >> 32, entries & 0xFFFFFFFF
        idf = self._log_images - np.log(np.maximum(self._frequencies.take(gram, mode="clip"), 1))
        lengths = sentences.lengths
        squares = sum_by_order(sentence, gram, (count * idf) ** 2, len(lengths))
        return Counts(sentence, gram, count, idf, np.sqrt(squares), lengths)

    def _number(self, sentences: Sentences, learn: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each order, where its n-grams start and their numbers. Unknown n-grams get numbers past the table's.

        An n-gram's key is the number of its first n - 1 words beside its last word, so it always fits in 64 bits.
        """
        words = sentences.words
        is_start = np.zeros(len(words) + 1, bool)
        is_start[sentences.starts] = True
        places, numbers = np.arange(len(words)), np.zeros(len(words), np.int64)
        for order in range(ORDERS):
            if order:
                goes_on = ~is_start[places + order]
                places, numbers = places[goes_on], numbers[goes_on]
            keys, numbers = np.unique(numbers << 32 | words[places + order], return_inverse=True)
            if learn:
                self._keys.append(keys)
            else:
                rows, known = find(self._keys[order], keys)
                numbers = np.where(known, rows, len(self._keys[order]) + np.arange(len(keys)))[numbers]
            yield places, numbers


def sum_by_order(row: np.ndarray, gram: np.ndarray, values: np.ndarray, rows: int) -> np.ndarray:
    """Add up the values of each row's n-grams: (rows, ORDERS)."""
    return np.bincount(row * ORDERS + gram % ORDERS, values, rows * ORDERS).reshape(rows, ORDERS)


class References:
    """The references of some images, indexed by (image, n-gram). `table` must know all of their n-grams."""

    def __init__(self, table: NgramTable, sentences: Sentences, image_starts: np.ndarray) -> None:
        self.table, self.image_starts = table, image_starts
        counts = table.count(sentences)
        self.norms, self.lengths = counts.norms, counts.lengths
        keys = owners(image_starts).astype(np.int64)[counts.sentence] << 32 | counts.gram
        order = np.argsort(keys)
        keys = keys[order]
        # A group is one n-gram of one image. It has an entry for each of the image's references that holds it.
        self.sentence, self.count = counts.sentence[order].astype(np.int32), counts.count[order].astype(np.int32)
        self.group_starts = run_starts(keys)
        self.group_keys = keys[self.group_starts[:-1]]
        self.group_most = np.maximum.reduceat(self.count, self.group_starts[:-1])

    def match(self, candidates: Sentences, images: np.ndarray) -> "Matches":
        """Find each candidate's n-grams among the references of its image. images: (candidates,)."""
        counts = self.table.count(candidates)
        groups, found = find(self.group_keys, images[counts.sentence] << 32 | counts.gram)
        return Matches(self, counts, np.flatnonzero(found), groups[found], *spans(self.image_starts, images))


class Matches(NamedTuple):
    """What candidates share with their references. A pair is one candidate with one of its references."""

    references: References
    candidates: Counts
    entries: np.ndarray  # the candidates' entries that some reference of their image has too
    groups: np.ndarray  # the references' group for each of those
    pair_reference: np.ndarray
    pair_starts: np.ndarray  # candidate i owns pairs pair_starts[i]:pair_starts[i + 1]
