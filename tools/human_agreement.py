"""How well each metric agrees with the Flickr8k experts, as Kendall's tau-c by the protocol of Hessel et al. (2021).

Three experts rated each pair of a photo and a caption from 1 to 4. A pair whose caption is one of the photo's own
references is left out, and each rating of the others is an observation of its own.
"""

import argparse
import logging
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capzoo.datasets.readers.assemble import read_references
from capzoo.errors import CapzooError
from capzoo.metrics.image_text import PhotoScorer
from capzoo.metrics.names import DEFAULT_METRICS, IMAGE_METRICS, MODEL_HELP, parse_metrics
from capzoo.metrics.scorer import Scorer
from capzoo.metrics.table import LABELS

References = Mapping[Any, Sequence[str]]


class Pair(NamedTuple):
    photo: str
    caption: str
    ratings: tuple[int, ...]


def read_pairs(path: Path, references: References) -> list[Pair]:
    """Each line has a photo, a caption's id such as `other.jpg#2`, and the ratings."""
    pairs = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        try:
            photo, caption_id, first, second, third = line.split()
            owner, index = caption_id.split("#")
            pair = Pair(photo, references[owner][int(index)], (int(first), int(second), int(third)))
            if pair.caption not in references[photo]:
                pairs.append(pair)
        except (ValueError, LookupError):
            raise CapzooError(
                f"{path}, line {number}: expected a Flickr8k photo, a caption's id and three ratings, between tabs."
            ) from None
    if not pairs:
        raise CapzooError(f"{path} rates no captions. Name Flickr8k's ExpertAnnotations.txt.")
    return pairs


def pair_scores(
    pairs: Sequence[Pair], references: References, metrics: Sequence[str], photos: PhotoScorer | None = None
) -> list[dict[str, float]]:
    """Each pair's scores. Results have one caption for an image, so pairs get ids of their own, or take turns."""
    scores: list[dict[str, float]] = [{} for _ in pairs]
    if of_text := [name for name in metrics if name not in IMAGE_METRICS]:
        # CIDEr-D's word weights count each rating as a document, so there is a row for each.
        rated = dict(enumerate(number for number, pair in enumerate(pairs) for _ in pair.ratings))
        scorer = Scorer({row: references[pairs[number].photo] for row, number in rated.items()})
        evaluation = scorer.evaluate({row: pairs[number].caption for row, number in rated.items()}, of_text)
        for row, found in evaluation.per_image().items():
            scores[rated[row]] |= found
    by_photo = defaultdict(list)
    for number, pair in enumerate(pairs):
        by_photo[pair.photo].append(number)
    of_photos = [name for name in metrics if name in IMAGE_METRICS]
    for turn in range(max(map(len, by_photo.values())) if of_photos else 0):  # a photo is encoded once for all turns
        numbers = {photo: own[turn] for photo, own in by_photo.items() if turn < len(own)}
        scorer = Scorer({photo: references[photo] for photo in numbers}, photos=photos)
        evaluation = scorer.evaluate({photo: pairs[number].caption for photo, number in numbers.items()}, of_photos)
        for photo, found in evaluation.per_image().items():
            scores[numbers[photo]] |= found
    return scores


def tau_c(scores: np.ndarray, ratings: np.ndarray) -> float:
    """Stuart's tau-c: concordant minus discordant pairs, over the most that a table of this shape could have."""
    balance = 0
    for rating in np.unique(ratings):
        lower, own = np.sort(scores[ratings < rating]), scores[ratings == rating]
        balance += (np.searchsorted(lower, own, "left") - (len(lower) - np.searchsorted(lower, own, "right"))).sum()
    classes = min(len(np.unique(scores)), len(np.unique(ratings)))
    return float(2 * balance * classes / (len(scores) ** 2 * (classes - 1))) if classes > 1 else float("nan")


def agreement(pairs: Sequence[Pair], scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    ratings, times = np.concatenate([pair.ratings for pair in pairs]), [len(pair.ratings) for pair in pairs]
    keys = [key for key in LABELS if all(key in each for each in scores)]
    return {key: tau_c(np.repeat([each[key] for each in scores], times), ratings) for key in keys}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the Flickr8k folder")
    parser.add_argument("ratings", type=Path, help="its ExpertAnnotations.txt")
    parser.add_argument("--metrics", default=",".join(DEFAULT_METRICS), help="any that `capzoo score` takes")
    for name, text in MODEL_HELP.items():
        parser.add_argument(f"--{name}", metavar="NAME", help=text)
    options = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    try:
        metrics, references = parse_metrics(options.metrics, photos=True), read_references(options.root)
        pairs = read_pairs(options.ratings, references)
        scores = pair_scores(
            pairs, references, metrics, PhotoScorer(options.root, options.clip_model, options.siglip_model)
        )
    except (CapzooError, OSError, UnicodeError) as error:
        sys.exit(f"error: {error}")
    print(f"{len(pairs):,} pairs\n\n| Metric | Tau-c x 100 |\n|---|--:|")
    for key, tau in agreement(pairs, scores).items():
        print(f"| {LABELS[key]} | {100 * tau:.1f} |")


if __name__ == "__main__":
    main()
