"""`capzoo.score`."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from capzoo.caption_files.entries import Entry, Options
from capzoo.datasets.readers.assemble import Captions, read_captions
from capzoo.errors import CapzooError
from capzoo.metrics.inputs import checked_references, checked_results, id_key, require_same_images
from capzoo.metrics.names import DEFAULT_METRICS, parse_metrics
from capzoo.metrics.results import matched, read_matched, results_of_records
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.statistics import describe
from capzoo.metrics.suitability import text_warnings
from capzoo.metrics.tokenizer import TokenizerName

logger = logging.getLogger(__name__)

ResultsSource = Mapping[Any, str] | list[dict[str, Any]] | str | PathLike[str]
ReferencesSource = Mapping[Any, Sequence[str]] | str | PathLike[str]


def score(
    results: ResultsSource,
    references: ReferencesSource,
    metrics: str | Sequence[str] = DEFAULT_METRICS,
    *,
    tokenizer: TokenizerName = "ptb",
    frequencies_from: ReferencesSource | None = None,
    baseline: ResultsSource | None = None,
    intervals: bool = False,
    statistics: bool = False,
    per_image: bool = False,
    split: str | None = None,
    captions: str | PathLike[str] | None = None,
    splits: str | PathLike[str] | None = None,
    restval: bool = True,
    split_seed: int = 0,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Score captions. Returns the scores by name, on pycocoevalcap's scale, and their `signature`.

    Args:
        results: {id: caption}, a list of COCO results records, or the path of a file in any form that references take.
        references: {id: [captions]}, or the path of a caption file or dataset folder.
        metrics: any of bleu, rouge_l, cider_d, meteor and spice. The last two need Java. If one of them fails while
            it runs, the reason is logged and its key is missing.
        tokenizer: `ptb` for English, `unicode` for other languages, `characters` for those without spaces, or `none`
            for text that is already tokenised.
        frequencies_from: other references that fix CIDEr-D's document frequencies.
        baseline: other results for the same images. Adds `comparison`, a paired significance test.
        intervals: add `intervals`, the 95% bootstrap interval of each score.
        statistics: add `statistics`: mean length, vocabulary, and shares of distinct, dangling and repeating captions.
        per_image: add `per_image`, each image's scores by id.
        split: `train`, `val` or `test`. Only that split's references are used, as `capzoo test` uses them.
        captions, splits, restval, split_seed, image_column, caption_column, encoding: how the references are read,
            as in `CaptionDataModule`.
    """
    metrics, options = parse_metrics(metrics), Options(image_column, caption_column, encoding)
    layout = {"captions": _path(captions), "splits": _path(splits), "restval": restval, "split_seed": split_seed}
    known = load_references(references, options, split, **layout)
    ours = load_results(results, known, options)
    theirs = None if baseline is None else load_results(baseline, known, options)
    corpus = None if frequencies_from is None else load_references(frequencies_from, options).by_id()
    scorer = Scorer(references if isinstance(references, Mapping) else known.by_id(), tokenizer, corpus)
    if theirs is not None:
        require_same_images(ours, theirs)
    texts = {"references": [text for entry in known.entries for text in entry.captions], "results": list(ours.values())}
    texts |= {"baseline's captions": list(theirs.values())} if theirs else {}
    for warning in text_warnings(texts, tokenizer, "--tokenizer"):
        logger.warning("%s", warning)

    evaluation = scorer.evaluate(ours, metrics)
    scores: dict[str, Any] = {**evaluation.scores(), "signature": evaluation.signature}
    if intervals:
        scores["intervals"] = evaluation.intervals()
    if theirs is not None:
        scores["comparison"] = evaluation.paired_test(scorer.evaluate(theirs, metrics))
    if statistics:
        scores["statistics"] = describe(evaluation.captions)
    if per_image:
        scores["per_image"] = evaluation.per_image()
    return scores


def load_references(source: ReferencesSource, options: Options, split: str | None = None, **layout: Any) -> Captions:
    """From a mapping, or from a path with the keywords of `read_captions`. What was read and passed over is logged."""
    if not isinstance(source, str | PathLike):
        if split:
            raise CapzooError(
                "A mapping of references has no splits. Give the path of a dataset, or leave out `split`."
            )
        images = checked_references(source).items()
        return Captions(
            [Entry(id_key(id), id_key(id), Path(), None, captions=texts) for id, texts in images], [], [], ""
        )
    references = read_captions(Path(source).expanduser(), options, split, **layout)
    if references.summary:
        logger.info("%s", references.summary)
    for note in references.notes:
        logger.warning("%s", note)
    return references


def load_results(source: ResultsSource, references: Captions, options: Options) -> dict[str, str]:
    """One caption for each image, under the references' ids."""
    if isinstance(source, str | PathLike):
        return read_matched(Path(source).expanduser(), references, options.image_column, options.encoding)
    results = checked_results(source.items()) if isinstance(source, Mapping) else results_of_records(source)
    return matched(results, references)


def _path(path: str | PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path)
