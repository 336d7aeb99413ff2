"""Captions to arrays of word ids, with no list of words in between."""

import zlib
from array import array
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from capzoo.metrics.arrays import Sentences, owners, starts_of
from capzoo.text.tokenizer import TokenizerName, chunk_tokens, tokenize


class WordIds(dict[str, bytes]):
    """Tokenises as `tokenize` does, and numbers the words as they first appear.

    It maps each chunk of text between spaces to its packed word ids, since captions reuse few chunks.
    """

    def __init__(self, tokenizer: TokenizerName) -> None:
        self.tokenizer = tokenizer
        self._ids: dict[str, int] = {}

    def __missing__(self, chunk: str) -> bytes:
        if (tokens := chunk_tokens(chunk, self.tokenizer)) is None:
            raise KeyError(chunk)  # its tokens depend on what follows it
        self[chunk] = packed = self._packed(tokens)
        return packed

    def encode(self, texts: Iterable[str]) -> Sentences:
        rows, look_up = [], self.__getitem__
        for text in texts:
            try:
                rows.append(b"".join(map(look_up, text.split())))
            except KeyError:
                rows.append(self._packed(tokenize(text, self.tokenizer)))
        return _unpacked(rows)

    def decode(self, sentences: Sentences) -> list[list[str]]:
        words = np.array(list(self._ids), object)[sentences.words].tolist()
        return [words[first:end] for first, end in pairwise(sentences.starts.tolist())]

    def split_at_spaces(self, sentences: Sentences) -> Sentences:
        """The tokenizer joins "1 1/2" with a no-break space. pycocoevalcap splits it again for all but ROUGE-L."""
        if "\xa0" not in "".join(self._ids):
            return sentences
        parts = _unpacked([self._packed(word.split()) for word in list(self._ids)])
        words, offsets = parts.take(sentences.words)
        return Sentences(words, offsets[sentences.starts])

    def checksum(self, sentences: Sentences, image_starts: np.ndarray) -> str:
        """Identifies each image's words and their places, whatever the order of the images or of their sentences."""
        codes = np.array([zlib.crc32(word.encode(errors="surrogatepass")) for word in self._ids], np.int64)
        places = 1 + np.arange(len(sentences.words)) - sentences.starts[owners(sentences.starts)]
        sums = np.diff(starts_of(codes[sentences.words] * places)[sentences.starts[image_starts]])
        return f"{zlib.crc32(np.sort(sums).astype('<i8').tobytes()):08x}"

    def _packed(self, words: Iterable[str]) -> bytes:
        return array("i", [self._ids.setdefault(word, len(self._ids)) for word in words]).tobytes()


def _unpacked(rows: list[bytes]) -> Sentences:
    return Sentences(np.frombuffer(b"".join(rows), np.int32), starts_of(list(map(len, rows))) // 4)
