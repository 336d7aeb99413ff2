"""ROUGE-L (Lin, 2004), as coco-caption computes it."""

import numpy as np

from capzoo.metrics.arrays import Sentences, find, owners, pair_keys, ranked

BETA = 1.2


def rouge_l(candidates: Sentences, references: Sentences, image_starts: np.ndarray) -> np.ndarray:
    """The F-measure of the best precision and the best recall, which may come from different references.

    Candidate i has the references image_starts[i]:image_starts[i + 1].
    """
    common = _longest_common(candidates, references, image_starts)
    precision = np.maximum.reduceat(common, image_starts[:-1]) / np.maximum(np.diff(candidates.starts), 1)
    recall = np.maximum.reduceat(common / np.maximum(np.diff(references.starts), 1), image_starts[:-1])
    return (1 + BETA**2) * precision * recall / np.where(recall > 0, recall + BETA**2 * precision, 1)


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
