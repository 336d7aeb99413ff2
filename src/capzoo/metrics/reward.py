"""The reward of self-critical training: a weighted sum of scores of the captions' text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from capzoo.datasets.corpus import Example
from capzoo.errors import CapzooError
from capzoo.metrics.arrays import Sentences, spans, starts_of
from capzoo.metrics.formulas import bleu, bleu_statistics, cider_d
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.names import IMAGE_METRICS, imported, own_scores, require_computed
from capzoo.metrics.ngrams import NgramTable
from capzoo.metrics.word_ids import WordIds
from capzoo.text.tokenizer import TokenizerName

_BUILT_IN = ("cider_d", "bleu4", *IMAGE_METRICS)


class Reward:
    """CIDEr-D's document frequencies are fixed from all the training references.

    For it and BLEU, a caption's end counts as a word, so that stopping at "with a" gains nothing (Hu et al., 2023).

    Args:
        weights: For each term: a built-in score's name, or `f(captions, references, **others)` or its dotted path.
    """

    def __init__(self, examples: Sequence[Example], tokenizer: TokenizerName, weights: Mapping[Any, float]) -> None:
        if not examples or not all(example.captions for example in examples):
            raise CapzooError("Self-critical training needs at least one reference caption for every training image.")
        self._examples, self._weights, self._ids = examples, weights, WordIds(tokenizer)
        self._own = own_terms(weights)
        self._image_starts = starts_of([len(example.captions) for example in examples])
        references = [caption for example in examples for caption in example.captions]
        self._table = NgramTable(self._sentences(references, np.ones(len(references), bool)), self._image_starts)
        if weights.keys() & IMAGE_METRICS.keys():
            self._photos = PhotoScorer(dict(enumerate(example.path for example in examples)))

    def __call__(self, images: np.ndarray, captions: list[str], ended: np.ndarray) -> np.ndarray:
        """For R captions, with each one's place among the examples and whether it came to its end: (R,) rewards."""
        matches = self._table.match(self._sentences(captions, ended), *spans(self._image_starts, images))
        total = np.zeros(len(captions))
        for term, weight in self._weights.items():
            if term == "cider_d":
                total += weight * cider_d(matches)
            elif term == "bleu4":
                total += weight * bleu(bleu_statistics(matches))[:, -1]
            else:
                total += weight * (self._asked if term in self._own else self._judged)(term, images, captions)
        return total

    def words(self, captions: list[str]) -> list[list[str]]:
        return self._ids.decode(self._ids.encode(captions))

    def _sentences(self, captions: list[str], ended: np.ndarray) -> Sentences:
        """The end is word 0."""
        words, starts = self._ids.split_at_spaces(self._ids.encode(captions))
        return Sentences(np.insert(words + 1, starts[1:][ended], 0), starts + starts_of(ended))

    def _judged(self, name: str, images: np.ndarray, captions: list[str]) -> np.ndarray:
        """An image-text score. The scorer takes one caption for each photo at a time."""
        scores, left = np.zeros(len(captions)), set(range(len(captions)))
        while left:
            rows = {str(images[row]): row for row in sorted(left)}
            references = [self._examples[int(image)].captions for image in rows]
            found = self._photos.rows([name], {image: captions[row] for image, row in rows.items()}, references)
            require_computed([name], found)
            scores[list(rows.values())] = found[name][:, 0]
            left -= set(rows.values())
        return scores

    def _asked(self, term: Any, images: np.ndarray, captions: list[str]) -> np.ndarray:
        examples = [self._examples[image] for image in images]
        others = {"image_ids": [each.id for each in examples], "images": [each.path for each in examples]}
        return np.array(own_scores(self._own[term], captions, [each.captions for each in examples], **others))


def own_terms(weights: Mapping[Any, float]) -> dict[Any, Any]:
    """The user's functions among a reward's terms."""
    if unknown := [term for term in weights if isinstance(term, str) and "." not in term and term not in _BUILT_IN]:
        raise CapzooError(f"--scst.reward has no {unknown[0]}. Choose {', '.join(_BUILT_IN)} or module.function.")
    return {term: imported(term) for term in weights if term not in _BUILT_IN}
