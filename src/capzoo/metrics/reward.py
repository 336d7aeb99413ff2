"""The reward of self-critical training, on token ids."""

import numpy as np

from capzoo.errors import CapzooError
from capzoo.metrics.arrays import Sentences, spans, starts_of
from capzoo.metrics.bleu import bleu, bleu_statistics
from capzoo.metrics.cider import cider_d
from capzoo.metrics.ngrams import NgramTable
from capzoo.text.tokens import PAD


class Reward:
    """CIDEr-D plus, if asked, sentence BLEU-4, with document frequencies fixed from all the training references.

    The end token counts as a word, so that a caption gains nothing by stopping at "with a" (Hu et al., 2023).

    Args:
        words: the ids of all references, end to end, without end tokens.
        caption_starts: caption i is words[caption_starts[i]:caption_starts[i + 1]].
        image_starts: image j owns captions image_starts[j]:image_starts[j + 1].
        end: the id of the end token.
    """

    def __init__(
        self,
        words: np.ndarray,
        caption_starts: np.ndarray,
        image_starts: np.ndarray,
        *,
        end: int,
        cider_weight: float = 1.0,
        bleu_weight: float = 0.0,
    ) -> None:
        self.end, self.cider_weight, self.bleu_weight = end, cider_weight, bleu_weight
        self._image_starts = np.asarray(image_starts, np.int64)
        if len(self._image_starts) < 2 or not np.diff(self._image_starts).all():
            raise CapzooError("Self-critical training needs at least one reference caption for every training image.")
        starts = np.asarray(caption_starts, np.int64)
        ended = np.insert(np.asarray(words, np.int32), starts[1:], end)
        self._table = NgramTable(Sentences(ended, starts + np.arange(len(starts))), self._image_starts)

    def __call__(self, images: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """images: (R,) numbers; samples: (R, T) ids, padded with 0 -> (R,) rewards. Ids after `end` are ignored."""
        is_end = samples == self.end
        kept = (np.cumsum(is_end, axis=1) == is_end) & (samples != PAD)
        candidates = Sentences(samples[kept].astype(np.int32), starts_of(kept.sum(axis=1)))

        # Indexing only this batch's references is quick, and saves holding an index of the whole training set.
        distinct, images = np.unique(np.asarray(images, np.int64), return_inverse=True)
        captions, image_starts = spans(self._image_starts, distinct)
        matches = self._table.match(candidates, images, captions, image_starts)

        rewards = self.cider_weight * cider_d(matches)
        if self.bleu_weight:
            rewards += self.bleu_weight * bleu(bleu_statistics(matches))[:, -1]
        return rewards
