"""Words and their ids."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from capzoo.datasets.corpus import Example
from capzoo.datasets.formats.text import read_text
from capzoo.errors import CapzooError, some
from capzoo.text.spelling import JOINER, JOINS, split_as_written
from capzoo.text.tokenizer import TokenizerName, tokenize
from capzoo.text.tokens import END, FIRST_WORD, PAD, SPECIAL_WORDS, START, UNKNOWN, is_content

_BRACKETS = ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-")  # the tokenizer's names for them, and no words
_SPECIAL = re.compile(r"UNK|<(?i:unk|unknown|pad|start|end|bos|sos|eos|/?s)>")
_CLITIC = re.compile(r"(?<=[a-z]) (?=(?:'s|'re|'ve|'ll|'d|'m|n't)(?: |$))")


class Vocabulary:
    """Padding, start, end and unknown, then the words. Built from captions, the commonest words come first.

    With `keep_case`, the words are those of `capzoo.text.spelling`, and `tokenizer` serves only for scoring.
    """

    def __init__(self, words: Iterable[str], tokenizer: TokenizerName = "ptb", keep_case: bool = False) -> None:
        self.words = [*SPECIAL_WORDS, *words]
        self.tokenizer, self.keep_case = tokenizer, keep_case
        self.ids = {word: i for i, word in enumerate(self.words) if i >= FIRST_WORD}
        self.unsaid = [PAD, START, UNKNOWN]  # the ids that no caption may have

    def __len__(self) -> int:
        return len(self.words)

    @property
    def splitting(self) -> tuple[object, ...]:
        """Equal for all vocabularies that split captions alike."""
        return self.tokenizer, self.keep_case

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.words, self.describe()) == (other.words, other.describe())

    def describe(self) -> dict[str, Any]:
        """The constructor's arguments, as they are stored."""
        return {"words": list(self.ids), "tokenizer": self.tokenizer} | ({"keep_case": True} if self.keep_case else {})

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """With the other's tokenizer, and its new words at the end, so that every old id keeps its meaning."""
        words = [*self.ids, *(word for word in other.ids if word not in self.ids)]
        return Vocabulary(words, other.tokenizer, other.keep_case)

    def split(self, caption: str) -> list[str]:
        """The tokens that a model learns a caption as."""
        return split_as_written(caption) if self.keep_case else tokenize(caption, self.tokenizer)

    def phrase(self, text: str) -> tuple[int, ...]:
        """The ids of an entry of `must_include`."""
        words = [text] if text in self.ids else tokenize(text, self.tokenizer)
        for word in words or [text]:
            if word not in self.ids:
                near = difflib.get_close_matches(word, self.ids, 3, 0.75)
                remedy = f"The nearest that it knows: {some(near)}." if near else "Leave it out, or use another word."
                raise CapzooError(f"--must_include: the model does not know the word {word!r}. {remedy}")
        return tuple(self.ids[word] for word in words)

    @cached_property
    def content(self) -> np.ndarray:
        """For each id, whether `no_repeat_words` forbids it to come twice."""
        return np.array([is_content(word) for word in self.words])

    @cached_property
    def continuations(self) -> np.ndarray:
        """For each id, whether it makes the word before it longer."""
        return np.zeros(len(self), bool)

    def word_starts(self, ids: Sequence[int]) -> list[int]:
        """Where in `ids` each word of `spell` starts."""
        return list(range(len(self._tokens(ids))))

    def spell(self, ids: Sequence[int]) -> list[str]:
        """The words before the end token, or before the padding."""
        return [word.strip(JOINER) for word in self._tokens(ids)]

    @property
    def joining(self) -> tuple[str, str]:
        """What goes between words, and a pattern of the spaces that are then removed. An ONNX export stores both."""
        if self.keep_case:
            return " ", JOINS
        return "" if self.tokenizer == "characters" else " ", _CLITIC.pattern if self.tokenizer == "ptb" else ""

    def text(self, ids: Iterable[int]) -> str:
        separator, remove = self.joining
        return re.sub(remove, "", separator.join(self._tokens(ids)))

    def _tokens(self, ids: Iterable[int]) -> list[str]:
        return [self.words[i] for i in takewhile(lambda i: i > END, ids)]


def read_word_list(path: Path) -> list[str]:
    """A file with one word on each line, in order."""
    words: dict[str, int] = {}
    recoded: list[str] = []
    text = read_text(path, notes=recoded)
    if recoded:  # a wrong guess would spell a model's words wrongly for good
        raise CapzooError(f"{path}: not UTF-8 text. Save the word list as UTF-8.")
    for number, line in enumerate(text.split("\n"), 1):
        if word := line.strip():
            if re.search(r"[ \t]", word):
                raise CapzooError(f"{path}, line {number}: {word[:40]!r} is not one word. Put one word on each line.")
            if words.setdefault(word, number) != number:
                raise CapzooError(f"{path}, line {number}: {word!r} is on line {words[word]} too. Remove one of them.")
    if not words:
        raise CapzooError(f"{path} has no words. Put one word on each line.")
    return list(words)


def vocabulary_from_file(path: Path, tokenizer: TokenizerName, keep_case: bool = False) -> Vocabulary:
    """From a word list, less the names that other captioning projects give their special tokens."""
    return Vocabulary((word for word in read_word_list(path) if not _SPECIAL.fullmatch(word)), tokenizer, keep_case)


@dataclass
class TokenizedCaptions:
    """A split's captions in three flat arrays, which cost a fraction of the memory of lists of strings."""

    words: list[str]  # each distinct word
    tokens: np.ndarray  # indices into `words`, caption after caption
    caption_starts: np.ndarray  # caption i is tokens[caption_starts[i] : caption_starts[i + 1]]
    image_starts: np.ndarray  # image j has captions image_starts[j] to image_starts[j + 1]

    @classmethod
    def of(cls, examples: Sequence[Example], vocabulary: Vocabulary) -> "TokenizedCaptions":
        index: dict[str, int] = defaultdict(count().__next__)
        tokens: list[int] = []
        starts = [0]
        for example in examples:
            for caption in example.captions:
                tokens += map(index.__getitem__, vocabulary.split(caption))
                starts.append(len(tokens))
        image_starts = np.cumsum([0, *(len(example.captions) for example in examples)])
        return cls(list(index), np.array(tokens, np.int32), np.array(starts), image_starts)

    def common_words(self, min_count: int) -> list[str]:
        counts = np.bincount(self.tokens, minlength=len(self.words)).tolist()
        ranked = sorted((-n, word) for word, n in zip(self.words, counts, strict=True) if n >= min_count)
        return [word for _, word in ranked if word not in (*_BRACKETS, *SPECIAL_WORDS)]

    def ids(self, vocabulary: Vocabulary) -> np.ndarray:
        """The tokens as ids. Each unknown word gets its own id past the vocabulary, so the reward tells them apart."""
        unknown = count(len(vocabulary))
        return np.array([vocabulary.ids.get(word) or next(unknown) for word in self.words], np.int32)[self.tokens]
