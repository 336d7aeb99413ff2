"""`capzoo.score`."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from capzoo.datasets.formats.entries import Entry, Options
from capzoo.datasets.readers.assemble import Captions, read_captions
from capzoo.errors import CapzooError
from capzoo.metrics.evaluation import Evaluation
from capzoo.metrics.image_text import Images, PhotoScorer, warn_if_trained_on
from capzoo.metrics.inputs import checked_references, checked_results, id_key, require_same_images
from capzoo.metrics.names import DEFAULT_METRICS, WITHOUT_REFERENCES, parse_metrics
from capzoo.metrics.results import matched, read_matched, read_results, results_of_records
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.statistics import describe
from capzoo.text.suitability import text_warnings
from capzoo.text.tokenizer import TokenizerName

logger = logging.getLogger(__name__)

ResultsSource = Mapping[Any, str] | list[dict[str, Any]] | str | PathLike[str]
ReferencesSource = Mapping[Any, Sequence[str]] | str | PathLike[str]


def score(
    results: ResultsSource,
    references: ReferencesSource | None = None,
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
    images: Images | None = None,
    clip_model: str | None = None,
    siglip_model: str | None = None,
) -> dict[str, Any]:
    """Score captions, and return the scores by name (not multiplied by 100), with a `signature` of the settings.

    Args:
        results: The captions to score: {id: caption}, a list of COCO results records, or a caption file's path.
        references: The true captions: {id: [captions]}, or the path of a caption file or dataset folder. clip_score and
            siglip_score need none.
        metrics: Any of bleu, rouge_l and cider_d; meteor and spice, which need Java; and clip_score, ref_clip_score
            and siglip_score, which need the photos. If one of the last five fails while it runs, the reason is logged
            and its key is missing.
        tokenizer: Use `ptb` for English, `unicode` for other languages, `characters` for those without spaces, or
            `none` for text that is already tokenised.
        frequencies_from: Other references from which to take CIDEr-D's document frequencies, which weight its n-grams.
        baseline: Another model's captions of the same images. This adds `comparison`, a paired significance test.
        intervals: Add `intervals`, the 95% bootstrap interval of each score.
        statistics: Add `statistics`: the mean length, the number of different words, and the shares of captions that
            are distinct, that end on a word such as "with", and that repeat themselves.
        per_image: Add `per_image`, each image's scores by id.
        split: `train`, `val` or `test`. Only that split's references are used, as `capzoo test` uses them.
        captions, splits, restval, split_seed, image_column, caption_column, encoding: How the references are read,
            as in `CaptionDataModule`.
        images: The folder of the photos, or {id: photo}. The default is the dataset folder that holds the references.
        clip_model, siglip_model: Other models for the image-text scores, by their Hub names or folders.
    """
    if images is None and isinstance(references, str | PathLike) and Path(references).expanduser().is_dir():
        images = references
    metrics = parse_metrics(metrics, photos=images is not None)
    options = Options(image_column, caption_column, encoding)
    layout = {"captions": captions, "splits": splits, "restval": restval, "split_seed": split_seed}
    if references is None:
        _require_no_references(metrics, split=split, frequencies_from=frequencies_from)
    known = None if references is None else load_references(references, options, split, **layout)
    ours = load_results(results, known, options)
    theirs = None if baseline is None else load_results(baseline, known, options)
    if theirs is not None:
        require_same_images(ours, theirs)
    file_names = {str(entry.id): entry.name for entry in known.entries} if known else {}
    photos = PhotoScorer({} if images is None else images, clip_model, siglip_model, file_names)
    warn_if_trained_on(_recorded_backbones(results), metrics, clip_model, siglip_model)

    evaluate: Callable[[dict[str, str], Sequence[str]], Evaluation]
    if known is None:
        evaluate = partial(photos.evaluate, tokenizer=tokenizer)
    else:
        corpus = None if frequencies_from is None else load_references(frequencies_from, options).by_id()
        scorer = Scorer(references if isinstance(references, Mapping) else known.by_id(), tokenizer, corpus, photos)
        evaluate = scorer.evaluate
        texts = {"references": [text for entry in known.entries for text in entry.captions]}
        texts |= {"results": list(ours.values())} | ({"baseline's captions": list(theirs.values())} if theirs else {})
        for warning in text_warnings(texts, tokenizer, "--tokenizer"):
            logger.warning("%s", warning)

    evaluation = evaluate(ours, metrics)
    scores: dict[str, Any] = {**evaluation.scores(), "signature": evaluation.signature}
    if intervals:
        scores["intervals"] = evaluation.intervals()
    if theirs is not None:
        scores["comparison"] = evaluation.paired_test(evaluate(theirs, metrics))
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


def load_results(source: ResultsSource, references: Captions | None, options: Options) -> dict[str, str]:
    """One caption for each image, under the references' ids if there are references."""
    if isinstance(source, str | PathLike):
        path, reading = Path(source).expanduser(), (options.image_column, options.encoding)
        return read_matched(path, references, *reading) if references else read_results(path, *reading)
    results = checked_results(source.items()) if isinstance(source, Mapping) else results_of_records(source)
    return matched(results, references) if references else results


def _require_no_references(metrics: Sequence[str], **options: Any) -> None:
    needing = [name for name in metrics if name not in WITHOUT_REFERENCES]
    if needing := needing + [f"--{name}" for name, value in options.items() if value is not None]:
        raise CapzooError(
            f"{needing[0]} needs references. Name them after the results, or score against the photos alone with "
            "--metrics siglip_score --images DIR."
        )


def _recorded_backbones(results: ResultsSource) -> list[str]:
    """Those of the model that wrote the results, where they lie in a folder of `capzoo test`."""
    if isinstance(results, str | PathLike) and Path(results).name == "captions.json":
        with suppress(OSError, ValueError, KeyError, TypeError):
            return list(
                map(str, json.loads(Path(results).expanduser().with_name("scores.json").read_bytes())["backbones"])
            )
    return []
