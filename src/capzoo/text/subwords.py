"""A pretrained language model's tokenizer, as a model's vocabulary."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from capzoo.text.tokenizer import TokenizerName
from capzoo.text.tokens import END, FIRST_WORD, is_content
from capzoo.text.vocabulary import Vocabulary


class Subwords(Vocabulary):
    """Its "words" are the tokens of a `transformers` tokenizer, whose ids follow capzoo's four special ones.

    It can spell any caption, so it is never extended, and none of it is stored: the model's constructor brings it.
    """

    def __init__(self, pretrained: Any, tokenizer: TokenizerName = "ptb", keep_case: bool = False) -> None:
        super().__init__(pretrained.convert_ids_to_tokens(range(len(pretrained))), tokenizer, keep_case)
        self.pretrained, self._as_written = pretrained, keep_case or tokenizer == "characters"
        special = [i for i, token in pretrained.added_tokens_decoder.items() if token.special]
        self.unsaid = [*self.unsaid, *(FIRST_WORD + i for i in special)]

    @property
    def splitting(self) -> tuple[object, ...]:
        return self.pretrained.name_or_path, len(self), self._as_written

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"words": []}

    def split(self, caption: str) -> list[str]:
        """After a space, so that a word has the same tokens at a caption's start as anywhere else."""
        text = " ".join(caption.split())
        text = text if self._as_written else text.lower().removesuffix(".").rstrip()
        return self.pretrained.tokenize(f" {text}".encode(errors="replace").decode(), split_special_tokens=True)

    def phrase(self, text: str) -> tuple[int, ...]:
        return tuple(self.ids[token] for token in self.split(text))

    def text(self, ids: Iterable[int]) -> str:
        return " ".join(self.pretrained.convert_tokens_to_string(self._tokens(ids)).split())

    def word_starts(self, ids: Sequence[int]) -> list[int]:
        return [t for t, i in enumerate(ids) if i > END and (t == 0 or self._pieces[i][:1].isspace())]

    def spell(self, ids: Sequence[int]) -> list[str]:
        return [self.text(ids[start:stop]) for start, stop in pairwise([*self.word_starts(ids), len(ids)])]

    @cached_property
    def content(self) -> np.ndarray:
        """A content word counts by its first token, unless that is so short that many words share it."""
        return np.array([piece[:1] == " " and len(piece) > 3 and is_content(piece[1:]) for piece in self._pieces])

    @cached_property
    def continuations(self) -> np.ndarray:
        return np.array([piece[:1].isalnum() for piece in self._pieces])

    @cached_property
    def _pieces(self) -> list[str]:
        """What each token adds to a text. Some tokenizers drop the first token's space, so each follows an "a"."""
        join, first = self.pretrained.convert_tokens_to_string, self.pretrained.tokenize("a")
        start = len(join(first))
        return [""] * FIRST_WORD + [join([*first, token])[start:] for token in self.words[FIRST_WORD:]]
