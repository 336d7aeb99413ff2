"""N-grams of whole batches of sentences as integer arrays: the core that BLEU, CIDEr-D and the reward share.

An array of shape (ORDERS, words) has an entry for the n-gram of each order that starts at each word.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from capzoo.metrics.arrays import Sentences, batches, owners, spans
from capzoo.metrics.hashing import MISSING, HashTable, distinct, pair_keys

ORDERS = 4
BATCH_WORDS = 2**15  # of references. The arrays for this many stay in the processor's cache, and bound the memory.
_NO_GRAM = 0  # where the sentence ends too soon


class Counts(NamedTuple):
    sentence: np.ndarray  # (words,)
    gram: np.ndarray  # (ORDERS, words)
    times: np.ndarray  # (ORDERS, words): how often the sentence holds that n-gram
    idf: np.ndarray  # (ORDERS, words)
    norms: np.ndarray  # (ORDERS, sentences): the length of each tf-idf vector
    lengths: np.ndarray  # (sentences,): words


class Shared(NamedTuple):
    """For one order, each occurrence in a pair's reference of an n-gram that the pair's candidate has too."""

    pair: np.ndarray
    place: np.ndarray  # the candidates' word at which it starts; always the same one, if the candidate repeats it
    times: np.ndarray  # how often the reference holds it


class Matches(NamedTuple):
    """What candidates share with their references. A pair is one candidate with one of its references."""

    candidates: Counts
    references: Counts
    pair_reference: np.ndarray
    pair_starts: np.ndarray  # candidate i owns pairs pair_starts[i]:pair_starts[i + 1]
    shared: list[Shared]  # by order


class NgramTable:
    """Gives each n-gram of a set of references a number of its own, its gram, and holds their document frequencies.

    An n-gram's key is the gram of its first n - 1 words beside its last word, so it always fits in 64 bits.
    Image j owns sentences image_starts[j]:image_starts[j + 1]. Sentences after the last image's get numbers too, but
    do not count towards the frequencies.
    """

    def __init__(self, references: Sentences, image_starts: np.ndarray) -> None:
        self._starts, self._size = references.starts, _NO_GRAM + 1
        self._tables: list[tuple[HashTable, int]] = []  # for each order, with the gram of its first slot
        self._grams = _number(references, self._learn)

        # Indexed by gram. The last entry stays 0, and stands for all the n-grams that are not in the table.
        self._frequencies = np.zeros(self._size + 1, np.int32)
        word_starts = references.starts[image_starts]
        for first, end in batches(word_starts, BATCH_WORDS):
            image = owners(word_starts[first : end + 1])
            for grams in self._grams[:, word_starts[first] : word_starts[end]]:
                np.add.at(self._frequencies, distinct(pair_keys(image, grams)) & 0xFFFFFFFF, np.int32(1))
        self._frequencies[_NO_GRAM] = 0
        self._idf = np.log(len(image_starts) - 1) - np.log(np.arange(len(image_starts)).clip(min=1))  # by frequency

    def match(self, candidates: Sentences, images: np.ndarray, chosen: np.ndarray, image_starts: np.ndarray) -> Matches:
        """Find each candidate's n-grams in the references of its image.

        Args:
            images: (candidates,): the image of each.
            chosen, image_starts: image j owns the table's sentences chosen[image_starts[j]:image_starts[j + 1]].
        """
        places, starts = spans(self._starts, chosen)
        theirs = self._count(self._grams.take(places, axis=1), starts)
        ours = self._count(_number(candidates, self._look_up), candidates.starts)
        pair_reference, pair_starts = spans(image_starts, images)
        pair_candidate = owners(pair_starts)

        places, offsets = spans(starts, pair_reference)
        pair, shared = owners(offsets), []
        for order in range(ORDERS):
            own, index = np.flatnonzero(ours.times[order]), HashTable()
            slots = index.fill(pair_keys(ours.sentence[own], ours.gram[order][own]))
            place_by_slot = np.empty(index.size, np.int64)
            place_by_slot[slots] = own
            slots = index.find(pair_keys(pair_candidate[pair], theirs.gram[order][places]))
            found = np.flatnonzero(slots != MISSING)
            pair, places = pair[found], places[found]  # only these can start a longer match
            shared.append(Shared(pair, place_by_slot[slots[found]], theirs.times[order][places]))
        return Matches(ours, theirs, pair_reference, pair_starts, shared)

    def _count(self, grams: np.ndarray, starts: np.ndarray) -> Counts:
        sentence, lengths = owners(starts), np.diff(starts)
        times = _times(grams, sentence)
        idf = self._idf.take(self._frequencies.take(grams, mode="clip"))
        # An n-gram has `times` entries, which add up to (times * idf) ** 2.
        squares = [np.bincount(sentence, row, len(lengths)) for row in times * idf**2]
        return Counts(sentence, grams, times, idf, np.sqrt(squares), lengths)

    def _learn(self, order: int, keys: np.ndarray) -> np.ndarray:
        table, first = HashTable(), self._size
        table.fill(distinct(keys))  # repeated keys would make the table larger
        self._tables.append((table, first))
        self._size += table.size
        return first + table.find(keys)

    def _look_up(self, order: int, keys: np.ndarray) -> np.ndarray:
        """N-grams that no reference has get numbers past the table's."""
        table, first = self._tables[order]
        slots = table.find(keys)
        grams, new = first + slots, np.flatnonzero(slots == MISSING)
        grams[new] = self._size + HashTable().fill(keys[new])
        return grams


def _number(sentences: Sentences, numbering: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """(ORDERS, words): the grams."""
    words = sentences.words
    grams = np.full((ORDERS, len(words)), _NO_GRAM, np.int32)
    grams[0] = numbering(0, words.astype(np.int64))
    goes_on = np.ones(len(words) + 1, bool)
    goes_on[sentences.starts] = False
    places = np.arange(len(words))
    for order in range(1, ORDERS):
        places = places[goes_on[order:][places]]
        grams[order][places] = numbering(order, pair_keys(grams[order - 1][places], words[order:][places]))
    return grams


def _times(grams: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """(ORDERS, words): how often each n-gram occurs among the words of the same owner, or 0 where there is none."""
    times, places = (grams != _NO_GRAM).astype(np.int64), np.arange(len(owner))
    for order in range(ORDERS):
        places = places[grams[order][places] != _NO_GRAM]
        slots = HashTable().fill(pair_keys(owner[places], grams[order][places]))
        times[order][places] = counts = np.bincount(slots)[slots]
        places = places[np.flatnonzero(counts > 1)]  # only these can start a longer n-gram that is repeated
    return times
