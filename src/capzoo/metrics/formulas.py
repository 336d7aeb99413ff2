"""The formulas of BLEU, CIDEr-D, ROUGE-L and METEOR, as coco-caption computes them."""

import numpy as np

from capzoo.metrics.arrays import Sentences, find, owners, pair_keys, ranked
from capzoo.metrics.ngrams import ORDERS, Matches

# coco-caption adds these above and below each of BLEU's fractions, which matters for single sentences.
_ABOVE, _BELOW = 1e-15, 1e-9
CIDER_SIGMA, ROUGE_BETA = 6.0, 1.2

# The METEOR jar's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# The columns of that jar's answer. All but the chunks come in pairs: the candidate's, then the reference's.
_LENGTHS, _FUNCTION_WORDS, _MATCHES, _CHUNKS, _MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
_COLUMNS = 23


def bleu_statistics(matches: Matches) -> np.ndarray:
    """(candidates, 9): clipped matches and n-grams of each order, and the closest reference length. Rows add up."""
    lengths, theirs = matches.lengths, matches.pair_lengths
    total = np.maximum(lengths[:, None] - np.arange(ORDERS), 0)
    gap = np.abs(theirs - lengths[owners(matches.pair_starts)])
    closest = np.minimum.reduceat(gap << 32 | theirs, matches.pair_starts[:-1]) & 0xFFFFFFFF  # the shorter wins a tie
    return np.column_stack([*matches.clipped, total, closest]).astype(np.float64)


def bleu(statistics: np.ndarray) -> np.ndarray:
    """Papineni et al., 2002. (..., 9) statistics, of a sentence or summed over a corpus -> (..., 4) scores."""
    correct, total, closest = np.split(statistics, [ORDERS, 2 * ORDERS], axis=-1)
    precision = np.cumprod((correct + _ABOVE) / (total + _BELOW), axis=-1) ** (1 / np.arange(1, ORDERS + 1))
    length = total[..., :1]
    brevity = np.exp(np.minimum(1 - (closest + _BELOW) / (length + _ABOVE), 0))
    return precision * brevity


def cider_d(matches: Matches) -> np.ndarray:
    """Vedantam, Zitnick and Parikh, 2015. The score of each candidate, from 0 to 10."""
    # coco-caption compares numbers of bigrams. That differs from words only beside an empty sentence, which scores 0.
    gap = matches.lengths[owners(matches.pair_starts)] - matches.pair_lengths
    similarity = matches.cosines.mean(axis=0) * np.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
    return 10 * np.add.reduceat(similarity, matches.pair_starts[:-1]) / np.diff(matches.pair_starts)


def rouge_l(candidates: Sentences, references: Sentences, image_starts: np.ndarray) -> np.ndarray:
    """Lin, 2004. The F-measure of the best precision and the best recall, which may come from different references.

    Candidate i has the references image_starts[i]:image_starts[i + 1].
    """
    common = _longest_common(candidates, references, image_starts)
    precision = np.maximum.reduceat(common, image_starts[:-1]) / np.maximum(np.diff(candidates.starts), 1)
    recall = np.maximum.reduceat(common / np.maximum(np.diff(references.starts), 1), image_starts[:-1])
    return (1 + ROUGE_BETA**2) * precision * recall / np.where(recall > 0, recall + ROUGE_BETA**2 * precision, 1)


def _longest_common(candidates: Sentences, references: Sentences, image_starts: np.ndarray) -> np.ndarray:
    """The length of each reference's longest common subsequence with its candidate.

    A whole row of the usual table is held as the bits of one integer (Hyyrö, 2004), one for each candidate word.
    """
    owner = owners(candidates.starts)
    places = np.arange(len(owner)) - candidates.starts[owner]
    bits = np.int64 if places.max(initial=0) < 63 else object  # Python's integers have any width

    # For each word of a reference, the places at which its candidate has that word.
    keys, ranks = ranked(owner, candidates.words)
    own, masks = np.zeros(len(keys), bits), np.zeros(len(references.words), bits)
    np.add.at(own, ranks, 1 << places.astype(bits))
    shared, where = find(keys, pair_keys(owners(references.starts[image_starts]), references.words))
    masks[shared] = own[where]

    lengths = np.diff(references.starts)
    rows, unfinished = np.full(len(lengths), -1, bits), np.arange(len(lengths))
    for place in range(lengths.max()):
        unfinished = unfinished[lengths[unfinished] > place]
        row = rows[unfinished]
        matched = row & masks[references.starts[unfinished] + place]
        rows[unfinished] = (row + matched) | (row - matched)
    return np.bitwise_count(~rows).astype(np.int64)


def meteor_statistics(answer: str, images: int) -> np.ndarray:
    """(images, 23): the counts that the jar prints when it has aligned the words. Rows add up."""
    statistics = np.array(answer.split(), np.float64).reshape(images, _COLUMNS)
    perfect = (statistics[:, _MATCHED] == statistics[:, _LENGTHS]).all(axis=1) & (statistics[:, _CHUNKS] == 1)
    statistics[perfect, _CHUNKS] = 0  # a whole match in one piece is not fragmented
    return statistics


def meteor(statistics: np.ndarray) -> np.ndarray:
    """Version 1.5 (Denkowski and Lavie, 2014). (..., 23) statistics, of a sentence or a corpus -> (..., 1) scores."""
    matches = statistics[..., _MATCHES].reshape(*statistics.shape[:-1], 4, 2, 2)  # matcher, content or function, side
    found = np.einsum("...mks,m,k->...s", matches, _MATCHER_WEIGHTS, [DELTA, 1 - DELTA])
    function_words = statistics[..., _FUNCTION_WORDS]
    possible = DELTA * (statistics[..., _LENGTHS] - function_words) + (1 - DELTA) * function_words
    with np.errstate(invalid="ignore", divide="ignore"):  # nothing matched: the score is 0
        precision, recall = np.moveaxis(found / possible, -1, 0)
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = statistics[..., _CHUNKS] / statistics[..., _MATCHED].mean(axis=-1)
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))[..., None]
