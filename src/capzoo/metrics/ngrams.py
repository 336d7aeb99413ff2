"""N-grams of whole batches of sentences as integer arrays: the core that BLEU, CIDEr-D and the reward share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from capzoo.metrics.arrays import Sentences, find, owners, pair_keys, ranked, spans

ORDERS = 4
_NO_GRAM = -1  # where the sentence ends too soon


class Matches(NamedTuple):
    """What candidates share with their references. A pair is one candidate with one of its references."""

    lengths: np.ndarray  # (candidates,): words
    clipped: np.ndarray  # (ORDERS, candidates): its n-grams, each counted at most as often as some reference has it
    pair_starts: np.ndarray  # candidate i owns pairs pair_starts[i]:pair_starts[i + 1]
    pair_lengths: np.ndarray  # (pairs,): the reference's words
    cosines: np.ndarray  # (ORDERS, pairs): of the tf-idf vectors, with the candidate's counts clipped likewise


class _Counts(NamedTuple):
    """The distinct n-grams of one order in each sentence, sorted by sentence."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray


class NgramTable:
    """Numbers the n-grams of a set of references, order by order, and holds their document frequencies.

    A unigram's number, or gram, is its word id. A longer one is found by the gram of its start beside its last word.
    Image j owns sentences image_starts[j]:image_starts[j + 1]. Sentences after the last image's get numbers too, but
    do not count towards the frequencies.
    """

    def __init__(self, references: Sentences, image_starts: np.ndarray) -> None:
        self._starts = references.starts
        self._keys: dict[int, np.ndarray] = {}  # by order: the sorted keys, whose places are the grams
        self._grams, self._idf = _number(references, self._learn), []
        image = owners(references.starts[image_starts])  # of each word that counts
        for grams in self._grams:
            size = grams.max(initial=0) + 2  # the last entry stands for all the n-grams that no reference has
            frequencies = np.bincount(_count(grams[: len(image)], image).gram, minlength=size)
            self._idf.append(np.log(len(image_starts) - 1) - np.log(frequencies.clip(min=1)))

    def match(self, candidates: Sentences, references: np.ndarray, pair_starts: np.ndarray) -> Matches:
        """Find candidate i's n-grams in the table's sentences references[pair_starts[i]:pair_starts[i + 1]]."""
        places, starts = spans(self._starts, references)
        lengths = np.diff(candidates.starts)
        pair_candidate, our_owners, their_owners = owners(pair_starts), owners(candidates.starts), owners(starts)
        clipped, cosines = [], []
        for our_grams, grams, idf in zip(_number(candidates, self._look_up), self._grams, self._idf, strict=True):
            ours, theirs = _count(our_grams, our_owners), _count(grams[places], their_owners)
            used = np.zeros(len(idf), bool)  # most of their n-grams are in no candidate at all, and need no search
            used.put(ours.gram, True, mode="clip")
            maybe = np.flatnonzero(used[theirs.gram])
            wanted = pair_keys(pair_candidate[theirs.sentence[maybe]], theirs.gram[maybe])
            shared, place = find(pair_keys(ours.sentence, ours.gram), wanted)
            pair, gram, times = (column[maybe[shared]] for column in theirs)
            common = np.minimum(ours.times[place], times)

            most = np.zeros_like(ours.times)
            np.maximum.at(most, place, common)
            clipped.append(np.bincount(ours.sentence, most, len(lengths)))
            norms = _norms(ours, idf, len(lengths))[pair_candidate] * _norms(theirs, idf, len(references))
            dots = np.bincount(pair, common * times * idf[gram] ** 2, len(references))
            cosines.append(dots / np.where(norms > 0, norms, 1))
        return Matches(lengths, np.array(clipped), pair_starts, np.diff(starts), np.array(cosines))

    def _learn(self, order: int, start: np.ndarray, word: np.ndarray) -> np.ndarray:
        self._keys[order], grams = ranked(start, word)
        return grams

    def _look_up(self, order: int, start: np.ndarray, word: np.ndarray) -> np.ndarray:
        """N-grams that no reference has get numbers past the table's."""
        keys, ranks = ranked(start, word)
        grams = len(self._keys[order]) + np.arange(len(keys))
        known, places = find(self._keys[order], keys)
        grams[known] = places
        return grams[ranks]


def _number(sentences: Sentences, numbering: Callable[[int, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """(ORDERS, words): the gram of the n-gram of each order that starts at each word."""
    words = sentences.words
    grams = np.full((ORDERS, len(words)), _NO_GRAM, np.int32)
    grams[0] = words
    goes_on = np.ones(len(words) + 1, bool)
    goes_on[sentences.starts] = False
    places = np.arange(len(words))
    for order in range(1, ORDERS):
        places = places[goes_on[order:][places]]
        grams[order][places] = numbering(order, grams[order - 1][places], words[order:][places])
    return grams


def _count(grams: np.ndarray, sentence: np.ndarray) -> _Counts:
    keys, times = np.unique(pair_keys(sentence, grams)[grams != _NO_GRAM], return_counts=True)
    return _Counts(keys >> 32, keys & 0xFFFFFFFF, times)


def _norms(counts: _Counts, idf: np.ndarray, sentences: int) -> np.ndarray:
    """The length of each sentence's tf-idf vector."""
    return np.sqrt(np.bincount(counts.sentence, (counts.times * idf.take(counts.gram, mode="clip")) ** 2, sentences))
