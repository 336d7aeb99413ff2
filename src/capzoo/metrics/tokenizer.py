"""Captions to words, for scoring and for vocabularies."""

from functools import lru_cache
from typing import Literal, get_args

from capzoo.errors import CapzooError
from capzoo.metrics import ptb

TokenizerName = Literal["ptb", "none", "characters"]
TOKENIZERS: tuple[str, ...] = get_args(TokenizerName)


def tokenize(text: str, tokenizer: TokenizerName = "ptb") -> list[str]:
    """Split one caption. Any kind of space or line break counts as a space.

    `ptb` gives what pycocoevalcap's PTBTokenizer gives: lower case, with punctuation dropped. `none` splits at spaces
    and changes nothing else. `characters` makes a token of every character but spaces.
    """
    chunks = text.replace("\u200b", " ").replace("\ufeff", " ").split()  # Python's split misses the zero-width spaces
    if tokenizer == "ptb":
        tokens: list[str] = []
        for found in map(_chunk_tokens, chunks):
            if found is None:
                return ptb.scan(" ".join(chunks))
            tokens += found
        return tokens
    if tokenizer == "none":
        return chunks
    if tokenizer == "characters":
        return list("".join(chunks))
    raise CapzooError(f"There is no tokenizer called {tokenizer!r}. Choose one of {', '.join(TOKENIZERS)}.")


@lru_cache(maxsize=2**16)
def _chunk_tokens(chunk: str) -> tuple[str, ...] | None:
    """The tokens of text without spaces, or None if they depend on what follows. Captions reuse few such chunks."""
    return None if ptb.looks_ahead(chunk) else tuple(ptb.scan(chunk))
