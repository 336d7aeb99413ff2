"""Scoring results against references that are prepared once."""

import logging
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from capzoo.errors import CapzooError, some
from capzoo.metrics.arrays import Sentences, spans, starts_of
from capzoo.metrics.chair import ObjectLabels, chair_rows
from capzoo.metrics.evaluation import Evaluation, averaged
from capzoo.metrics.formulas import bleu_statistics, cider_d, rouge_l
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.inputs import checked_references, checked_results, id_key
from capzoo.metrics.names import DEFAULT_METRICS, JAVA_METRICS, Metrics, listed_metrics, own_scores, score_keys
from capzoo.metrics.ngrams import NgramTable
from capzoo.metrics.word_ids import WordIds
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokenizer import TokenizerName, tokenize
from capzoo.version import __version__

logger = logging.getLogger(__name__)

Results = Mapping[Any, str]
_BATCH = 1000  # images. Their arrays stay in the processor's cache, and bound the memory.


class Scorer:
    """Scores captions as pycocoevalcap does. Keep one across epochs: it tokenises and indexes its references once.

    Args:
        references: each image's captions, by id, or None for metrics that need none. Id 42 and id "42" are one image.
        tokenizer: how references and results are split into words. The default is one that suits the references.
        frequencies_from: other references, such as the training split's, that fix CIDEr-D's document frequencies.
            By default they come from the references of the images being scored.
        photos: computes the metrics that read the photos.
        objects: the labels that CHAIR needs.
    """

    def __init__(
        self,
        references: Mapping[Any, Sequence[str]] | None,
        tokenizer: TokenizerName | None = None,
        frequencies_from: Mapping[Any, Sequence[str]] | None = None,
        photos: PhotoScorer | None = None,
        objects: ObjectLabels | None = None,
    ) -> None:
        self._references = {} if references is None else checked_references(references)
        self.tokenizer = tokenizer or choose_tokenizer(list(chain(*self._references.values())))
        tokenize("", self.tokenizer)  # refuses an unknown name now
        self.photos, self._objects = photos or PhotoScorer({}), objects or ObjectLabels([])
        self._ids = {id_key(image): image for image in self._references}
        self._corpus = None if frequencies_from is None else list(checked_references(frequencies_from).values())
        self._index: _Index | None = None

    def score(self, results: Results, metrics: Metrics = DEFAULT_METRICS) -> dict[str, Any]:
        """Corpus scores on pycocoevalcap's scale, and their `signature`."""
        return self.evaluate(results, metrics).summary()

    def evaluate(self, results: Results, metrics: Metrics = DEFAULT_METRICS) -> Evaluation:
        """Measure once, for all figures. A Java metric that fails is logged and left out, so the rest survive."""
        metrics, results = listed_metrics(metrics), checked_results(results.items())
        keys = self._keys_to_score(results)
        ids, texts = [self._ids.get(key, key) for key in keys], [results[key] for key in keys]
        references = [self._references.get(id, []) for id in ids]
        fields: dict[str, Any] = {"images": len(keys), "refs": 0}
        if self._references:
            index = self._indexed(references)
            candidates = index.words.encode(texts)
            captions = index.words.decode(candidates)
            rows = {name: own for name, own in index.rows(candidates).items() if name in metrics}
            share = len(keys) if len(keys) == len(self._ids) else f"{len(keys)}/{len(self._ids)}"
            fields = {"tok": self.tokenizer, "images": share, **index.signature}
        else:
            captions, rows = [tokenize(text, self.tokenizer) for text in texts], {}
        if empty := [key for key, caption in zip(keys, captions, strict=True) if not caption]:
            logger.warning("Captions with no words score 0: image %s.", some(empty))
        if "cider_d" in metrics and len(self._corpus or keys) == 1:
            logger.warning("CIDEr-D is 0 by definition for one image: its weights compare images with each other.")

        if "chair" in metrics:
            labels = self._objects.of(ids, alone=not self._references)
            rows |= chair_rows(texts, references, labels)
            fields["objects"] = digest(labels)
        for name in (name for name in JAVA_METRICS if name in metrics):
            from capzoo.metrics import java  # only now, as the other scores start no process

            try:
                rows[name] = java.rows(name, texts, references, self.tokenizer)
            except CapzooError as error:
                logger.error("%s", error)
        rows |= self.photos.rows(metrics, dict(zip(keys, texts, strict=True)), references)
        for function in filter(callable, metrics):
            (key,) = score_keys([function])
            rows[key] = averaged(own_scores(function, texts, references, image_ids=list(ids)))
        fields |= {**self.photos.signature(metrics), "capzoo": __version__}
        return Evaluation(ids, captions, rows, "|".join(f"{name}:{value}" for name, value in fields.items()))

    def _keys_to_score(self, results: Mapping[str, str]) -> list[str]:
        """The results' images in the references' order, so that the order of results never changes a score."""
        if not self._references:
            return sorted(results)
        if unknown := [key for key in results if key not in self._ids]:
            raise CapzooError(
                f"There are no references for image {some(unknown)}. The references' ids look like "
                f"{some(list(self._ids)[:2])}: check that the results are for the same split and use the same ids."
            )
        return [key for key in self._ids if key in results]

    def _indexed(self, references: list[list[str]]) -> "_Index":
        """Document frequencies depend on which images are scored, so this is kept for as long as they stay the same."""
        if self._index is None or self._index.texts != references:
            if len(references) < len(self._ids):
                share = f"{len(references):,} of the {len(self._ids):,} images that have references"
                logger.warning("Scoring a subset: %s. Compare it only with the same subset.", share)
            self._index = _Index(references, self._corpus, self.tokenizer)
        return self._index


class _Index:
    """The references of the images being scored, as word ids and as a table of n-grams."""

    def __init__(self, references: list[list[str]], corpus: list[list[str]] | None, tokenizer: TokenizerName) -> None:
        self.texts, self.words = references, WordIds(tokenizer)
        self._image_starts = starts_of(list(map(len, references)))
        sentences = self.words.encode(chain(*corpus or (), *references))
        self._first = sum(map(len, corpus or ()))  # the table holds the corpus, and then the references
        self._references = sentences.take(self._first + np.arange(self._image_starts[-1]))
        counted = starts_of(list(map(len, corpus or references)))
        self._table = NgramTable(self.words.split_at_spaces(sentences), counted)
        sizes = sorted(set(map(len, references)))
        self.signature = {
            "refs": sizes[0] if len(sizes) == 1 else f"{sizes[0]}-{sizes[-1]}",
            "hash": self.words.checksum(self._references, self._image_starts),
            "df": f"fixed-{len(corpus)}-{self.words.checksum(sentences, counted)}" if corpus else "scored",
        }

    def rows(self, candidates: Sentences) -> dict[str, np.ndarray]:
        """The rows of BLEU, ROUGE-L and CIDEr-D. Each image has one candidate."""
        split, parts = self.words.split_at_spaces(candidates), []
        for images in np.array_split(np.arange(len(self.texts)), len(self.texts) // _BATCH + 1):
            chosen, starts = spans(self._image_starts, images)
            matches = self._table.match(split.take(images), self._first + chosen, starts)
            rouge = rouge_l(candidates.take(images), self._references.take(chosen), starts)
            parts.append([bleu_statistics(matches), averaged(rouge), averaged(cider_d(matches))])
        return dict(zip(("bleu", "rouge_l", "cider_d"), map(np.concatenate, zip(*parts, strict=True)), strict=True))


def digest(groups: Iterable[Iterable[str]]) -> str:
    """Identifies groups of strings, such as each image's references, whatever the order of the groups or in them."""
    text = "\f".join(sorted("\n".join(sorted(group)) for group in groups))
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
