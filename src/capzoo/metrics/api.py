"""`capzoo.score`."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from capzoo.datasets.formats.entries import Options
from capzoo.errors import CapzooError, some
from capzoo.metrics.chair import find_objects
from capzoo.metrics.image_text import Images, PhotoScorer
from capzoo.metrics.names import DEFAULT_METRICS, NEED_REFERENCES, Metrics, parse_metrics
from capzoo.metrics.results import ReferencesSource, ResultsSource, load_references, load_results
from capzoo.metrics.saved import SavedResults
from capzoo.metrics.scorer import Scorer
from capzoo.text.suitability import choose_tokenizer
from capzoo.text.tokenizer import TokenizerName


def score(
    results: ResultsSource,
    references: ReferencesSource | None = None,
    metrics: Metrics = DEFAULT_METRICS,
    *,
    tokenizer: TokenizerName | None = None,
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
    results_column: str | None = None,
    objects: str | PathLike[str] | None = None,
    images: Images | None = None,
    clip_model: str | None = None,
    siglip_model: str | None = None,
) -> dict[str, Any]:
    """Score captions, and return the scores by name (not multiplied by 100), with a `signature` of the settings.

    Args:
        results: The captions to score: {id: caption}, a list of COCO results records, or a caption file's path.
        references: The true captions: {id: [captions]}, or the path of a caption file or dataset folder.
        metrics: Any of bleu, rouge_l, cider_d and chair; meteor and spice, which need Java; clip_score, ref_clip_score
            and siglip_score, which need the photos; and your own, f(captions, references, **others), which gives a
            number for each caption. If Java or an image-text model fails, the reason is logged and its key is missing.
        tokenizer: `ptb` for English, `unicode` for other languages, `characters` for those without spaces, or `none`
            for text that is already tokenised. The default is one that suits the captions.
        frequencies_from: Other references from which to take CIDEr-D's document frequencies, which weight its n-grams.
        baseline: Another model's captions of the same images. This adds `comparison`, a paired significance test.
        intervals: Add `intervals`, the 95% bootstrap interval of each score.
        statistics: Add `statistics`: the mean length, the number of different words, and the shares of captions that
            are distinct, that end on a word such as "with", and that repeat themselves.
        per_image: Add `per_image`, each image's scores by id.
        split: `train`, `val` or `test`. Only that split's references are used, as `capzoo test` uses them.
        captions, splits, restval, split_seed, image_column, caption_column, encoding: How the references are read,
            as in `CaptionDataModule`.
        results_column: The column of the results, and of the baseline, that holds the model's captions.
        objects: COCO's instances file, for chair. The default is the one beside the references.
        images: The folder of the photos, or {id: photo}. The default is the dataset folder that holds the references.
        clip_model, siglip_model: Other models for the image-text scores, by their Hub names or folders.
    """
    layout = {"captions": captions, "splits": splits, "restval": restval, "split_seed": split_seed}
    layout["images"] = images if isinstance(images, str | PathLike) else None  # a drawn split keeps copies together
    if images is None and isinstance(references, str | PathLike) and Path(references).expanduser().is_dir():
        images = references
    metrics = parse_metrics(metrics, photos=images is not None)
    columns: dict[str, Any] = {"image_column": image_column, "caption_column": caption_column, "encoding": encoding}
    needing = [name for name in NEED_REFERENCES if name in metrics]
    needing += ["--split"] * bool(split) + ["--frequencies_from"] * bool(frequencies_from)
    if references is None and needing:
        raise CapzooError(
            f"{needing[0]} needs references. Name them after the results, or score against the photos alone with "
            "--metrics siglip_score --images DIR."
        )
    labels = find_objects(metrics, objects, captions, references)
    known = None if references is None else load_references(references, split, **columns, **layout)
    of_results = Options(image_column, results_column, encoding)
    ours = load_results(results, known, of_results)
    theirs = {} if baseline is None else load_results(baseline, known, of_results)
    if theirs and (odd := sorted(ours.keys() ^ theirs.keys())):
        raise CapzooError(f"A paired test needs the same images in results and baseline, but only one has {some(odd)}.")
    entries, written = known.entries if known else [], [*ours.values(), *theirs.values()]
    tokenizer = choose_tokenizer([text for entry in entries for text in entry.captions], tokenizer, results=written)
    photos = PhotoScorer(images or {}, clip_model, siglip_model, {str(entry.id): entry.name for entry in entries})
    photos.warn_if_related(_record(results).get("backbones", ()), metrics)
    corpus = None if frequencies_from is None else load_references(frequencies_from, **columns).by_id()
    scorer = Scorer(known.by_id() if known else None, tokenizer, corpus, photos, labels)

    evaluation = scorer.evaluate(ours, metrics)
    scores = evaluation.summary(intervals=intervals, statistics=statistics) | _seen(results)
    if theirs:
        tests = evaluation.paired_test(scorer.evaluate(theirs, metrics))
        scores["comparison"] = {key: test | _seen(baseline) for key, test in tests.items()}
    if per_image:
        scores["per_image"] = evaluation.per_image()
    return scores


def _record(results: ResultsSource | None) -> dict[str, Any]:
    """What is known of the model that wrote the results, where they lie in a folder of `capzoo test`."""
    if isinstance(results, str | PathLike):
        with suppress(CapzooError):  # the record is of other captions
            return SavedResults.find(Path(results).expanduser(), None).record
    return {}


def _seen(results: ResultsSource | None) -> dict[str, int]:
    return {"seen_in_training": seen} if (seen := _record(results).get("seen_in_training")) else {}
