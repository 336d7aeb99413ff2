"""Tokens that keep a caption's case and punctuation, so that joining them gives the caption back.

`A "Rex" toy.` becomes `A`, `"￭`, `Rex`, `￭"`, `toy` and `￭.`, where the joiner marks the side that had no space.
"""

import unicodedata
from functools import lru_cache

JOINER = "\uffed"
JOINS = f" ?{JOINER} ?"  # the pattern of what to remove, once the tokens are joined with spaces


def split_as_written(text: str) -> list[str]:
    return [token for chunk in text.replace(JOINER, " ").split() for token in _split(chunk)]


def plain_form(token: str) -> str:
    """The token as a model that keeps neither case nor punctuation knows it."""
    return token.strip(JOINER).lower()


@lru_cache(maxsize=2**16)
def _split(chunk: str) -> tuple[str, ...]:
    """Signs inside a word, as in Coca-Cola and 3.5, belong to it."""
    signs = "".join(c for c in chunk if unicodedata.category(c)[0] in "PS")  # punctuation and symbols
    if signs == chunk:
        return (chunk,)
    before, word, after = chunk.partition(chunk.strip(signs))
    endings = [*after]
    if word.endswith(("'s", "’s")) and len(word) > 2:
        word, endings = word[:-2], [word[-2:], *after]
    return (*(sign + JOINER for sign in before), word, *(JOINER + sign for sign in endings))
