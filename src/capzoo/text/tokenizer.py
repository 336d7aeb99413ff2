"""Captions to words, for scoring and for vocabularies."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, get_args

from capzoo.errors import CapzooError
from capzoo.text import ptb

TokenizerName = Literal["ptb", "none", "characters", "unicode"]
TOKENIZERS: tuple[str, ...] = get_args(TokenizerName)

# Over a string of kinds: l is a letter, d a digit, m a mark, - joins letters, and . joins digits.
_WORD = re.compile(r"[ld](?:[ldm]|-(?=[ld])|(?<=d)\.(?=d))*")
_KINDS = {
    **dict.fromkeys("'-·\u055b\u055e\u05f3\u05f4\u2010\u2011", "-"),  # with Catalan's, Armenian's and Hebrew's
    **dict.fromkeys(".,:\u066b\u066c", "."),
    **dict.fromkeys("\u200c\u200d", "m"),  # Persian and the scripts of India spell with these
}
_INVISIBLE = re.compile("[\xad\u061c\u200e\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f]")


def tokenize(text: str, tokenizer: TokenizerName = "ptb") -> list[str]:
    """Split one caption. Any kind of space or line break counts as a space.

    `ptb` gives what pycocoevalcap's PTBTokenizer gives: lower case, with punctuation dropped. `none` splits at spaces
    and changes nothing else. `characters` makes a token of every character but spaces. `unicode` keeps the words of
    every script whole, in lower case, and drops punctuation and symbols.
    """
    chunks = text.replace("\u200b", " ").replace("\ufeff", " ").split()  # Python's split misses the zero-width spaces
    if tokenizer == "ptb":
        tokens: list[str] = []
        for found in map(_ptb_tokens, chunks):
            if found is None:
                return ptb.scan(" ".join(chunks))
            tokens += found
        return tokens
    if tokenizer == "none":
        return chunks
    if tokenizer == "characters":
        return list("".join(chunks))
    if tokenizer == "unicode":
        return [word for chunk in chunks for word in _unicode_words(chunk)]
    raise CapzooError(f"There is no tokenizer called {tokenizer!r}. Choose one of {', '.join(TOKENIZERS)}.")


def chunk_tokens(chunk: str, tokenizer: TokenizerName) -> Sequence[str] | None:
    """The tokens of one piece of `caption.split()`, or None if they depend on the rest of the caption."""
    if tokenizer != "ptb":
        return tokenize(chunk, tokenizer)
    return None if "\u200b" in chunk or "\ufeff" in chunk else ptb.scan_chunk(chunk)


_ptb_tokens = lru_cache(maxsize=2**16)(ptb.scan_chunk)  # captions reuse few chunks


@lru_cache(maxsize=2**16)
def _unicode_words(chunk: str) -> tuple[str, ...]:
    """Runs of letters, digits and marks. Python's own class of word characters lacks the marks, such as vowel signs."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", chunk).replace("’", "'").replace("İ", "i").lower())
    kinds = "".join(_KINDS.get(c) or {"L": "l", "N": "d", "M": "m"}.get(unicodedata.category(c)[0], " ") for c in text)
    return tuple(text[word.start() : word.end()] for word in _WORD.finditer(kinds))
