"""A Penn Treebank scanner that behaves like the one in Stanford CoreNLP 3.4.1, as pycocoevalcap runs it.

At each position every rule is tried. The longest match wins, and the earlier rule wins a tie. A rule with a group
named `token` consumes only that group: the rest is context, which counts towards the length and is scanned again.
"""

import re

from capzoo.errors import CapzooError
from capzoo.text.ptb_rules import DROPPED, LOOKS_AHEAD, OTHER_LETTER, PLAIN_WORD, rules

_plain_word = re.compile(PLAIN_WORD).match
_looks_ahead = re.compile(LOOKS_AHEAD).search

# The jar reads on into the next caption. Most captions start with "A", so that is what we show the rules.
_NEXT_CAPTION = "\nA "

# Some rules read to the next space from every position, so time grows with the square of this.
LONGEST_CHUNK = 2000


def scan(text: str) -> list[str]:
    """Lower-case tokens without punctuation, from text whose only white space is single spaces."""
    if len(text) > LONGEST_CHUNK and max(map(len, text.split())) > LONGEST_CHUNK:
        raise CapzooError(
            f'The caption with "{max(text.split(), key=len)[:30]}..." has over {LONGEST_CHUNK:,} characters without a '
            "space. Fix it, or use the tokenizer `characters` or `none`."
        )
    tokens = []
    position, end = 0, len(text)
    text += _NEXT_CAPTION
    masked = text if text.isascii() else "".join(map(_mask, text))
    while position < end:
        if text[position] == " ":
            position += 1
        elif plain := _plain_word(text, position):
            tokens.append(plain[1].lower())
            position = plain.end()
        else:
            token, position = _longest_match(text, masked, position)
            if token and token not in DROPPED:
                tokens.append(token.lower().replace(" ", "\xa0"))
    return tokens


def scan_chunk(chunk: str) -> tuple[str, ...] | None:
    """The tokens of text without spaces, or None if they depend on what follows."""
    if (plain := _plain_word(chunk + " ")) and len(chunk) <= LONGEST_CHUNK:
        return (plain[1].lower(),)
    return None if _looks_ahead(chunk) else tuple(scan(chunk))


def _longest_match(text: str, masked: str, position: int) -> tuple[str, int]:
    """The token at `position` and where it ends. A character that no rule knows, such as an emoji, is skipped."""
    best, best_rewrite, best_end = None, None, position
    for pattern, rewrite in rules():
        match = pattern.match(masked, position)
        if match and match.end() > best_end:
            best, best_rewrite, best_end = match, rewrite, match.end()
    if best is None:
        return "", position + 1
    token = text[position : best.end("token" if "token" in best.re.groupindex else 0)]
    return best_rewrite(token) if best_rewrite else token, position + len(token)


def _mask(character: str) -> str:
    return OTHER_LETTER if "\x7f" < character <= "\uffff" and character.isalpha() else character  # none above U+FFFF
