"""N-grams of whole batches of sentences as integer arrays: the core that BLEU, CIDEr-D and the reward share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from capzoo.metrics.arrays import find, owners, run_starts, sort_pairs, spans

ORDERS = 4


class Sentences(NamedTuple):
    """Sentence i is words[starts[i]:starts[i + 1]]. Word ids are below 2**31."""

    words: np.ndarray
    starts: np.ndarray


class Counts(NamedTuple):
    """One entry for each distinct n-gram of each sentence, sorted by sentence."""

    sentence: np.ndarray
    gram: np.ndarray  # ORDERS * (its number among the n-grams of its order) + n - 1
    times: np.ndarray
    idf: np.ndarray
    norms: np.ndarray  # (sentences, ORDERS): the length of each tf-idf vector
    lengths: np.ndarray  # (sentences,): words


class NgramTable:
    """Numbers the n-grams of a set of references exactly, with no hashing, and holds their document frequencies.

    An n-gram's key is the number of its first n - 1 words beside its last word, so it always fits in 64 bits.
    Image j owns sentences image_starts[j]:image_starts[j + 1]. Sentences after the last image's get numbers too, but
    do not count towards the frequencies.
    """

    def __init__(self, references: Sentences, image_starts: np.ndarray) -> None:
        self._starts = references.starts
        self._keys: list[np.ndarray] = []
        self._grams = self._number(references, self._learn)

        images = len(image_starts) - 1
        self._log_images = np.log(images)
        image_of_word = owners(references.starts[image_starts])
        # Indexed by gram. The last entry stays 0, and stands for all the n-grams that are not in the table.
        self._frequencies = np.zeros(ORDERS * max(map(len, self._keys)) + 1, np.int32)
        for grams in self._grams[: len(image_of_word)].T:
            pairs = (grams.astype(np.int64) << 32 | image_of_word)[grams >= 0]
            pairs.sort()
            once_an_image = pairs[run_starts(pairs)[:-1]] >> 32
            runs = run_starts(once_an_image)
            self._frequencies[once_an_image[runs[:-1]]] = np.diff(runs)

    def count_references(self, chosen: np.ndarray) -> Counts:
        places, starts = spans(self._starts, chosen)
        return self._count(self._grams.take(places, axis=0), starts)

    def count(self, sentences: Sentences) -> Counts:
        return self._count(self._number(sentences, self._look_up), sentences.starts)

    def _count(self, grams: np.ndarray, starts: np.ndarray) -> Counts:
        entries = (owners(starts).astype(np.int64)[:, None] << 32 | grams)[grams >= 0]
        entries.sort()
        runs = run_starts(entries)
        entries, times = entries[runs[:-1]], np.diff(runs)
        sentence, gram = entries >> 32, entries & 0xFFFFFFFF
        idf = self._log_images - np.log(np.maximum(self._frequencies.take(gram, mode="clip"), 1))
        squares = sum_by_order(sentence, gram, (times * idf) ** 2, len(starts) - 1)
        return Counts(sentence, gram, times, idf, np.sqrt(squares), np.diff(starts))

    def _number(self, sentences: Sentences, numbering: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        """(words, ORDERS): the gram of each order that starts at each word, or -1 where the sentence ends too soon."""
        words = sentences.words
        grams = np.full((len(words), ORDERS), -1, np.int32)
        is_start = np.zeros(len(words) + 1, bool)
        is_start[sentences.starts] = True
        places, numbers = np.arange(len(words), dtype=np.int32), np.zeros(len(words), np.int32)
        for order in range(ORDERS):
            if order:
                goes_on = ~is_start[places + order]
                places, numbers = places[goes_on], numbers[goes_on]
            by_key, keys = sort_pairs(numbers, words[places + order])
            runs = run_starts(keys)
            numbers[by_key] = np.repeat(numbering(order, keys[runs[:-1]]).astype(np.int32), np.diff(runs))
            grams[places, order] = numbers * ORDERS + order
        return grams

    def _learn(self, order: int, keys: np.ndarray) -> np.ndarray:
        self._keys.append(keys)
        return np.arange(len(keys))

    def _look_up(self, order: int, keys: np.ndarray) -> np.ndarray:
        """N-grams that no reference has get numbers past the table's."""
        rows, known = find(self._keys[order], keys)
        return np.where(known, rows, len(self._keys[order]) + np.arange(len(keys)))


def sum_by_order(row: np.ndarray, gram: np.ndarray, values: np.ndarray, rows: int) -> np.ndarray:
    """Add up the values of each row's n-grams: (rows, ORDERS)."""
    return np.bincount(row * ORDERS + gram % ORDERS, values, rows * ORDERS).reshape(rows, ORDERS)


class References:
    """Some of a table's references, indexed by (image, n-gram). Image j owns chosen[image_starts[j]:...[j + 1]]."""

    def __init__(self, table: NgramTable, chosen: np.ndarray, image_starts: np.ndarray) -> None:
        self.table, self.image_starts = table, image_starts
        counts = table.count_references(chosen)
        self.norms, self.lengths = counts.norms, counts.lengths
        by_key, keys = sort_pairs(owners(image_starts)[counts.sentence], counts.gram)
        # A group is one n-gram of one image. It has an entry for each of the image's references that holds it.
        self.sentence, self.times = counts.sentence[by_key].astype(np.int32), counts.times[by_key].astype(np.int32)
        self.group_starts = run_starts(keys)
        self.group_keys = keys[self.group_starts[:-1]]
        self.group_most = np.maximum.reduceat(self.times, self.group_starts[:-1])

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
