"""What captioning gives for one photo."""

from dataclasses import dataclass
from typing import NamedTuple

from capzoo.datasets.corpus import ImageId
from capzoo.decoding.explanation import Explanation


class Candidate(NamedTuple):
    caption: str
    score: float  # what ranks it: its log-probability, after any length penalty


@dataclass
class CaptionResult:
    caption: str
    log_probability: float  # of its words and the end token
    n_best: list[Candidate]  # best first, so the first is `caption`
    image: ImageId = ""  # the photo's path, or its id in a dataset
    explanation: Explanation | None = None  # only where attention was asked for
    match: float | None = None  # from 0 to 1, how well `caption` fits the photo; only where that was asked for
