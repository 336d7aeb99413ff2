"""Warnings about text that a tokenizer would turn into the wrong words."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from capzoo.text.tokenizer import TokenizerName, tokenize

SAMPLE = 1_000  # captions
_IDEOGRAPHS = r"\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"  # Chinese and Japanese
_SOUTHEAST_ASIAN = r"\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
_WITHOUT_SPACES = re.compile(f"[{_IDEOGRAPHS}{_SOUTHEAST_ASIAN}]")
_MARKER = re.compile(r"(?i)</?(?:start|end|[bse]os|pad|s)>|<\|\w+\|>|\[(?:cls|sep|pad)\]|\b(?:start|end)seq\b")


def text_warnings(texts: Mapping[str, Sequence[str]], tokenizer: TokenizerName, option: str) -> list[str]:
    """What is wrong with each set of captions, by what a message calls it. `option` is the flag for the tokenizer."""
    unsuited: dict[tuple[str, TokenizerName], list[str]] = {}
    warnings = []
    for what, captions in texts.items():
        sample = [caption[:500] for caption in captions[:: len(captions) // SAMPLE + 1] if caption.strip()]
        if problem := _unsuitable(sample, tokenizer):
            unsuited.setdefault(problem, []).append(what)
        if markers := list(dict.fromkeys(_MARKER.findall("\n".join(sample)))):
            warnings.append(f"The {what} hold {', '.join(markers[:4])}, and such markers count as words. Remove them.")
    return warnings + [
        f"The {tokenizer} tokenizer does not suit the {' and the '.join(names)}: {reason}. Use {option} {better}."
        for (reason, better), names in unsuited.items()
    ]


def _unsuitable(sample: list[str], tokenizer: TokenizerName) -> tuple[str, TokenizerName] | None:
    def share(test: Callable[[str], object]) -> float:
        return sum(bool(test(caption)) for caption in sample) / max(len(sample), 1)

    if tokenizer == "characters":
        if share(lambda caption: len(caption.split()) > 3 and not _WITHOUT_SPACES.search(caption)) > 0.8:
            return "they have spaces between words, and it takes letters", "ptb" if share(
                str.isascii
            ) > 0.8 else "unicode"
        return None
    broken = tokenizer == "ptb" and share(_loses_letters) > 0.05
    if share(_is_unspaced) > 0.2:
        reason = "they have no spaces between words, so a whole phrase counts as one"
        return f"{reason}{', and it drops vowel signs, which unicode keeps' if broken else ''}", "characters"
    if broken:
        return "it drops vowel signs, and breaks words there", "unicode"
    if tokenizer == "ptb" and share(_keeps_punctuation) > 0.05:
        return "it counts their script's punctuation as words", "unicode"
    return None


def _is_unspaced(caption: str) -> bool:
    """Whether the runs of a script without spaces are longer than its words."""
    if caption.isascii():
        return False
    for letters, longest in ((_IDEOGRAPHS, 4), (_SOUTHEAST_ASIAN, 14)):
        runs = re.findall(f"[{letters}]+", caption)
        if runs and sum(map(len, runs)) > longest * len(runs):
            return True
    return False


def _loses_letters(caption: str) -> bool:
    def letters(text: str) -> int:
        return sum(c > "\x7f" and unicodedata.category(c)[0] in "LM" and c not in "\ufe0e\ufe0f\u20e3" for c in text)

    return not caption.isascii() and letters("".join(tokenize(caption))) < letters(caption.lower())


def _keeps_punctuation(caption: str) -> bool:
    tokens = () if caption.isascii() else tokenize(caption)
    return any(len(token) == 1 and token > "\x7f" and unicodedata.category(token)[0] == "P" for token in tokens)
