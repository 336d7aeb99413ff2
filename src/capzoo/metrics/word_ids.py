"""Captions to arrays of word ids, with no list of words in between."""

from array import array
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from capzoo.metrics.arrays import Sentences, spans
from capzoo.text.tokenizer import TokenizerName, chunk_tokens, tokenize


class WordIds:
    """Tokenises as `tokenize` does, and numbers the words as they first appear."""

    def __init__(self, tokenizer: TokenizerName) -> None:
        self._chunks = _Chunks(tokenizer)

    def encode(self, texts: Iterable[str]) -> Sentences:
        return _unpacked(map(self._chunks.caption, texts))

    def decode(self, sentences: Sentences) -> list[list[str]]:
        words = np.array(list(self._chunks.ids), object)[sentences.words].tolist()
        return [words[first:end] for first, end in pairwise(sentences.starts.tolist())]

    def split_at_spaces(self, sentences: Sentences) -> Sentences:
        """The tokenizer joins "1 1/2" with a no-break space. pycocoevalcap splits it again for all but ROUGE-L."""
        words = list(self._chunks.ids)
        if "\xa0" not in "".join(words):
            return sentences
        parts = _unpacked(self._chunks.packed(word.split()) for word in words)
        places, offsets = spans(parts.starts, sentences.words)
        return Sentences(parts.words[places], offsets[sentences.starts])


class _NeedsContext(Exception):
    """A chunk's tokens depend on what follows it."""


class _Chunks(dict[str, bytes]):
    """The packed word ids of each chunk of text between spaces. Captions reuse few chunks."""

    def __init__(self, tokenizer: TokenizerName) -> None:
        self.tokenizer = tokenizer
        self.ids: dict[str, int] = {}

    def __missing__(self, chunk: str) -> bytes:
        if (tokens := chunk_tokens(chunk, self.tokenizer)) is None:
            raise _NeedsContext
        self[chunk] = packed = self.packed(tokens)
        return packed

    def caption(self, text: str) -> bytes:
        try:
            return b"".join(map(self.__getitem__, text.split()))
        except _NeedsContext:
            return self.packed(tokenize(text, self.tokenizer))

    def packed(self, words: Iterable[str]) -> bytes:
        return array("i", [self.ids.setdefault(word, len(self.ids)) for word in words]).tobytes()


def _unpacked(rows: Iterable[bytes]) -> Sentences:
    words, ends = bytearray(), [0]
    for row in rows:
        words += row
        ends.append(len(words))
    return Sentences(np.frombuffer(words, np.int32), np.array(ends) // 4)
