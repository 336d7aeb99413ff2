"""`capzoo.score`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from capzoo.metrics.inputs import checked_results, require_same_images
from capzoo.metrics.names import DEFAULT_METRICS, parse_metrics
from capzoo.metrics.results import read_results, result_pairs
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.statistics import describe
from capzoo.metrics.tokenizer import TokenizerName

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
) -> dict[str, Any]:
    """Score captions. Returns the scores by name, on pycocoevalcap's scale, and their `signature`.

    Args:
        results: {id: caption}, a list of COCO results records, or the path of a JSON file of either.
        references: {id: [captions]}, or the path of a caption file or dataset folder.
        metrics: any of bleu, rouge_l, cider_d, meteor and spice. The last two need Java. If one of them fails while
            it runs, the reason is logged and its key is missing.
        tokenizer: `ptb`, `none` for text that is already tokenised, or `characters`.
        frequencies_from: other references that fix CIDEr-D's document frequencies.
        baseline: other results for the same images. Adds `comparison`, a paired significance test.
        intervals: add `intervals`, the 95% bootstrap interval of each score.
        statistics: add `statistics`: mean length, share of distinct captions, vocabulary and dangling endings.
        per_image: add `per_image`, each image's scores by id.
    """
    metrics = parse_metrics(metrics)
    ours = _results(results)
    theirs = None if baseline is None else _results(baseline)
    corpus = None if frequencies_from is None else _references(frequencies_from)
    scorer = Scorer(_references(references), tokenizer, corpus)
    if theirs is not None:
        require_same_images(ours, theirs)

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


def _results(source: ResultsSource) -> dict[str, str]:
    if isinstance(source, str | PathLike):
        return read_results(Path(source).expanduser())
    return checked_results(source.items() if isinstance(source, Mapping) else result_pairs(source))


def _references(source: ReferencesSource) -> Mapping[Any, Sequence[str]]:
    if not isinstance(source, str | PathLike):
        return source
    from capzoo.datasets.readers import read_references

    return read_references(Path(source).expanduser())
