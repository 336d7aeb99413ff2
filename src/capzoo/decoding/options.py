"""The decoding options, which have the same names in every command and in Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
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
    beam_groups: int = 1
    diversity_penalty: float = 0.5
    must_include: Sequence[str] = field(default_factory=list, hash=False)

    def __post_init__(self) -> None:
        words = [self.must_include] if isinstance(self.must_include, str) else list(self.must_include)
        object.__setattr__(self, "must_include", [str(word) for word in words])  # a list, as JSON gives it back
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
            (
                "beam_groups",
                self.beam_groups >= 1 and self.beam_size % self.beam_groups == 0,
                f"a divisor of --beam_size ({self.beam_size})",
            ),
            ("diversity_penalty", 0 <= self.diversity_penalty <= 1000, "from 0 to 1000"),
        ):
            if not valid:
                raise CapzooError(f"--{name} must be {wanted}, not {getattr(self, name)}.")
        ways = {"sample": self.sample, "beam_groups": self.beam_groups > 1, "must_include": self.must_include}
        if len(chosen := [name for name, used in ways.items() if used]) > 1:
            raise CapzooError(f"--{chosen[0]} and --{chosen[1]} are two ways of decoding. Choose one.")

    @property
    def rows(self) -> int:
        """About how many captions of one image are decoded at once. Each required word doubles them."""
        return min(max(self.beam_size << len(self.must_include), self.n_best), MAX_BEAM)

    def updated(self, **explicit: Any) -> "Decoding":
        """With the options that were given, which are those that are not None."""
        if unknown := explicit.keys() - HELP.keys():
            raise CapzooError(f"There is no decoding option {min(unknown)!r}. They are: {', '.join(HELP)}.")
        given = {name: value for name, value in explicit.items() if value is not None}
        stored: dict[str, Any] = {"sample": False} if "beam_size" in given else {}
        if given.get("sample") or given.get("must_include") or given.get("beam_groups", 1) > 1:
            stored = {"sample": False, "beam_groups": 1, "must_include": []}  # an explicit way beats a stored one
        options = replace(self, **stored | given)
        if "diversity_penalty" in given and options.beam_groups == 1:
            raise CapzooError(
                "--diversity_penalty only affects diverse beam search. Add --beam_groups, or leave it out."
            )
        if not options.sample and (idle := [n for n in ("temperature", "top_k", "top_p") if n in given]):
            raise CapzooError(f"--{idle[0]} only affects sampling. Add --sample true, or leave it out.")
        return options


HELP = {
    "beam_size": "How many partial captions beam search keeps at each step; 1 is greedy decoding.",
    "n_best": "How many captions to return for each image.",
    "max_length": "The most tokens that a caption may have, counting the end token.",
    "min_length": "The fewest words that a caption may have.",
    "length_penalty": "Rank captions by log-probability / length ** this, so higher favours longer ones; 0 is off.",
    "no_repeat_ngram_size": "Forbid any sequence of this many words to occur twice in a caption; 0 is off.",
    "no_repeat_words": "Forbid any word to occur twice, except English function words such as 'a' and 'with'.",
    "beam_groups": "Diverse beam search: split the beam into this many groups, which avoid each other's words.",
    "diversity_penalty": "Diverse beam search: the penalty on a word for each beam of an earlier group that chose it.",
    "must_include": "Constrained beam search: words, or quoted phrases, that every caption must contain.",
    "sample": "Sample each word from the model's probabilities, instead of using beam search.",
    "temperature": "Sampling: divide the logits by this. Values below 1 favour the likeliest words.",
    "top_k": "Sampling: choose only among this many likeliest words; 0 allows all.",
    "top_p": "Sampling: choose only among the likeliest words whose probabilities add up to this.",
}
TYPES = {each.name: each.type for each in fields(Decoding)} | {"must_include": list[str]}
