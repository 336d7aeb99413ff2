"""Scoring results against references that are prepared once."""

import logging
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from capzoo.errors import CapzooError, some
from capzoo.metrics.arrays import Sentences, batches, starts_of
from capzoo.metrics.bleu import bleu_statistics
from capzoo.metrics.cider import cider_d
from capzoo.metrics.evaluation import Evaluation, averaged
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.inputs import checked_references, checked_results, id_key
from capzoo.metrics.meteor import meteor_statistics
from capzoo.metrics.names import DEFAULT_METRICS, JAVA_METRICS, metric_names
from capzoo.metrics.ngrams import BATCH_WORDS, NgramTable
from capzoo.metrics.rouge import rouge_l
from capzoo.metrics.word_ids import WordIds
from capzoo.text.tokenizer import TokenizerName, tokenize
from capzoo.version import __version__

logger = logging.getLogger(__name__)

Results = Mapping[Any, str]
Tokens = list[str]


class Scorer:
    """Scores captions as pycocoevalcap does. Keep one across epochs: it tokenises and indexes its references once.

    Args:
        references: each image's captions, by id. Id 42 and id "42" are the same image.
        tokenizer: how references and results are split into words.
        frequencies_from: other references, such as the training split's, that fix CIDEr-D's document frequencies.
            By default they come from the references of the images being scored.
        photos: computes the metrics that read the photos.
    """

    def __init__(
        self,
        references: Mapping[Any, Sequence[str]],
        tokenizer: TokenizerName = "ptb",
        frequencies_from: Mapping[Any, Sequence[str]] | None = None,
        photos: PhotoScorer | None = None,
    ) -> None:
        tokenize("", tokenizer)  # refuses an unknown name now
        self.tokenizer, self._photos = tokenizer, photos
        self._references = checked_references(references)
        self._ids = {id_key(image): image for image in self._references}
        self._corpus = None if frequencies_from is None else list(checked_references(frequencies_from).values())
        self._prepared: tuple[list[str], _Prepared] | None = None

    def score(self, results: Results, metrics: str | Sequence[str] = DEFAULT_METRICS) -> dict[str, Any]:
        """Corpus scores on pycocoevalcap's scale, and their `signature`."""
        evaluation = self.evaluate(results, metrics)
        return {**evaluation.scores(), "signature": evaluation.signature}

    def evaluate(self, results: Results, metrics: str | Sequence[str] = DEFAULT_METRICS) -> Evaluation:
        """Measure once, for all figures. A Java metric that fails is logged and left out, so the rest survive."""
        names = metric_names(metrics)
        texts = checked_results(results.items())
        prepared = self._prepare(keys := self._keys_to_score(texts))
        candidates = prepared.words.encode(texts[key] for key in keys)
        captions = prepared.words.decode(candidates)
        self._warn_of_empty(keys, captions)

        rows = prepared.rows(candidates, names)
        if "cider_d" in names and len(self._corpus or keys) == 1:
            logger.warning("CIDEr-D is 0 by definition for one image: its weights compare images with each other.")
        for name in (name for name in names if name in JAVA_METRICS):
            try:
                rows[name] = _java_rows(name, captions, prepared.tokens())
            except CapzooError as error:
                logger.error("%s", error)
        ids = [self._ids[key] for key in keys]
        if self._photos:
            rows |= self._photos.rows(names, {key: texts[key] for key in keys}, [self._references[id] for id in ids])
        return Evaluation(ids, captions, rows, self._signature(prepared, names))

    def _keys_to_score(self, results: Mapping[str, str]) -> list[str]:
        """The results' images in the references' order, so that the order of results never changes a score."""
        if unknown := [key for key in results if key not in self._ids]:
            raise CapzooError(
                f"There are no references for image {some(unknown)}. The references' ids look like "
                f"{some(list(self._ids)[:2])}: check that the results are for the same split and use the same ids."
            )
        return [key for key in self._ids if key in results]

    def _prepare(self, keys: list[str]) -> "_Prepared":
        """Document frequencies depend on which images are scored, so this is kept for as long as they stay the same."""
        if self._prepared is None or self._prepared[0] != keys:
            if len(keys) < len(self._ids):
                logger.warning(
                    "Scoring a subset: %s of the %s images that have references. Compare it only with the same subset.",
                    f"{len(keys):,}",
                    f"{len(self._ids):,}",
                )
            references = [self._references[self._ids[key]] for key in keys]
            self._prepared = keys, _Prepared(references, self._corpus, self.tokenizer)
        return self._prepared[1]

    def _warn_of_empty(self, keys: list[str], captions: list[Tokens]) -> None:
        if empty := [key for key, caption in zip(keys, captions, strict=True) if not caption]:
            logger.warning("Captions with no words score 0: image %s.", some(empty))

    def _signature(self, prepared: "_Prepared", metrics: Sequence[str]) -> str:
        sizes = sorted(set(np.diff(prepared.image_starts).tolist()))
        scored = len(prepared.image_starts) - 1
        fields = {
            "tok": self.tokenizer,
            "images": scored if scored == len(self._ids) else f"{scored}/{len(self._ids)}",
            "refs": sizes[0] if len(sizes) == 1 else f"{sizes[0]}-{sizes[-1]}",
            "df": "scored" if self._corpus is None else f"fixed-{len(self._corpus)}",
            **(self._photos.signature(metrics) if self._photos else {}),
            "capzoo": __version__,
        }
        return "|".join(f"{name}:{value}" for name, value in fields.items())


class _Prepared:
    """The references of the images being scored, as word ids and as a table of n-grams."""

    def __init__(self, references: list[list[str]], corpus: list[list[str]] | None, tokenizer: TokenizerName) -> None:
        self.words = WordIds(tokenizer)
        self.image_starts = starts_of(list(map(len, references)))
        self._first = sum(map(len, corpus or ()))  # the table holds the corpus, and then the references
        sentences = self.words.encode(chain(*corpus or (), *references))
        self._references = sentences.part(self._first, self._first + self.image_starts[-1])
        self._table = NgramTable(self.words.split_at_spaces(sentences), starts_of(list(map(len, corpus or references))))

    def rows(self, candidates: Sentences, metrics: Sequence[str]) -> dict[str, np.ndarray]:
        """The rows of BLEU, ROUGE-L and CIDEr-D, where they are asked for. Each image has one candidate."""
        parts: dict[str, list[np.ndarray]] = {name: [] for name in metrics if name in ("bleu", "rouge_l", "cider_d")}
        split = self.words.split_at_spaces(candidates)
        for first, end in batches(self._references.starts[self.image_starts], BATCH_WORDS):
            own = self.image_starts[first : end + 1]
            starts = own - own[0]
            if "bleu" in parts or "cider_d" in parts:
                chosen = self._first + np.arange(own[0], own[-1])
                matches = self._table.match(split.part(first, end), np.arange(end - first), chosen, starts)
            if "bleu" in parts:
                parts["bleu"].append(bleu_statistics(matches))
            if "rouge_l" in parts:
                references = self._references.part(own[0], own[-1])
                parts["rouge_l"].append(averaged(rouge_l(candidates.part(first, end), references, starts)))
            if "cider_d" in parts:
                parts["cider_d"].append(averaged(cider_d(matches)))
        return {name: np.concatenate(rows) for name, rows in parts.items()}

    def tokens(self) -> list[list[Tokens]]:
        sentences = self.words.decode(self._references)
        return [sentences[first:end] for first, end in pairwise(self.image_starts)]


def _java_rows(name: str, captions: list[Tokens], references: list[list[Tokens]]) -> np.ndarray:
    from capzoo.metrics.spice import spice_scores

    ours = [" ".join(words) for words in captions]
    theirs = [[" ".join(words) for words in image] for image in references]
    return meteor_statistics(ours, theirs) if name == "meteor" else averaged(spice_scores(ours, theirs))
