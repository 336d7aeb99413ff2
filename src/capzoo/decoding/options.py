"""The decoding options, which have the same names in every command and in Python."""

from dataclasses import dataclass, fields, replace
from typing import Any

from capzoo.errors import CapzooError

MAX_BEAM = 1000
MAX_LENGTH = 1000


@dataclass(frozen=True)
class Decoding:
    beam_size: int = 3
    n_best: int = 1
    max_length: int = 21
    min_length: int = 1
    length_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    no_repeat_words: bool = False

    def __post_init__(self) -> None:
        most_captions = MAX_BEAM if self.sample else self.beam_size
        for name, valid, wanted in (
            ("beam_size", 1 <= self.beam_size <= MAX_BEAM, f"from 1 to {MAX_BEAM}"),
            ("n_best", 1 <= self.n_best <= most_captions, f"from 1 to {most_captions} (raise --beam_size for more)"),
            ("max_length", 1 <= self.max_length <= MAX_LENGTH, f"from 1 to {MAX_LENGTH}"),
            ("min_length", 0 <= self.min_length <= self.max_length, f"from 0 to --max_length, {self.max_length}"),
            ("length_penalty", 0 <= self.length_penalty <= 10, "from 0 to 10"),
            ("no_repeat_ngram_size", self.no_repeat_ngram_size >= 0, "0 or more"),
            ("temperature", self.temperature > 0, "above 0"),
            ("top_k", self.top_k >= 0, "0 or more"),
            ("top_p", 0 < self.top_p <= 1, "above 0, and at most 1"),
        ):
            if not valid:
                raise CapzooError(f"--{name} must be {wanted}, not {getattr(self, name)}.")

    def updated(self, **explicit: Any) -> "Decoding":
        """With the options that were given, which are those that are not None."""
        if unknown := explicit.keys() - HELP.keys():
            raise CapzooError(f"There is no decoding option {min(unknown)!r}. They are: {', '.join(HELP)}.")
        given = {name: value for name, value in explicit.items() if value is not None}
        options = replace(self, **({"sample": False} if "beam_size" in given else {}) | given)
        if not options.sample and (idle := [n for n in ("temperature", "top_k", "top_p") if n in given]):
            raise CapzooError(f"--{idle[0]} only affects sampling. Add --sample true, or leave it out.")
        return options


HELP = {
    "beam_size": "Captions kept at each step; 1 is greedy decoding.",
    "n_best": "Captions to return for each image.",
    "max_length": "Steps at most, the end token included.",
    "min_length": "Words at least.",
    "length_penalty": "Rank finished captions by log-probability / length ** this; 0 is off.",
    "no_repeat_ngram_size": "No run of this many words occurs twice; 0 is off.",
    "no_repeat_words": "No word occurs twice, except English function words such as 'a' and 'with'.",
    "sample": "Draw words at random, and do not search.",
    "temperature": "Sampling: below 1 is more cautious.",
    "top_k": "Sampling: only among this many likeliest words; 0 is all.",
    "top_p": "Sampling: only among the likeliest words that hold this much probability.",
}
TYPES = {field.name: field.type for field in fields(Decoding)}
