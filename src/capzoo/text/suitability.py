"""Choosing a tokenizer that suits the captions' script."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence

from capzoo.errors import CapzooError, some
from capzoo.text.tokenizer import TokenizerName, tokenize

logger = logging.getLogger(__name__)

SAMPLE = 1_000  # captions
_SCORERS = "--tokenizer"  # a model's own is never refused, since a stored one must still open
_IDEOGRAPHS = r"\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"  # Chinese and Japanese
_SOUTHEAST_ASIAN = r"\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
MARKER = r"(?i)</?(?:start|end|[bse]os|pad|s)>|<\|\w+\|>|\[(?:cls|sep|pad)\]|\b(?:start|end)seq\b"


def choose_tokenizer(
    captions: Sequence[str],
    asked: TokenizerName | None = None,
    *,
    results: Sequence[str] = (),
    usual: TokenizerName | None = None,
    option: str = _SCORERS,
) -> TokenizerName:
    """The tokenizer that was `asked` for, or else one that suits the captions and the `results` to be scored on them.

    `usual`, such as a model's own, is kept if it suits, and otherwise `ptb`. `option` is the flag that asks for one.
    """
    sample, theirs = _sample(captions), _sample(results)
    if markers := list(dict.fromkeys(re.findall(MARKER, "\n".join(sample)))):
        logger.warning("The captions hold %s. Scores ignore such markers, but a model learns them.", some(markers, 4))
    tokenizer, spaced = asked or usual or "ptb", _share(sample, _is_spaced)
    better: TokenizerName
    if _share(sample, _is_unspaced) > 0.2 or (spaced <= 0.2 and _share(theirs, _is_unspaced) > 0.2):
        if spaced > 0.2 and not (asked or usual):
            raise CapzooError(
                "Some captions have spaces between words and others have none, so no one tokenizer suits them. "
                f"Keep one language, or choose with {option} characters or {option} unicode."
            )
        if option == _SCORERS and asked in ("ptb", "unicode") and _share(sample, _is_unspaced) > 0.8:
            raise CapzooError(
                f"The captions have no spaces between words, so {asked} would take whole phrases for words and "
                f"score them near 0. Leave out {option}, or give {option} none for text that is already split."
            )
        better, reason = "characters", "have no spaces between words"
    elif tokenizer == "characters" and spaced > 0.8:
        better, reason = "unicode" if _share(sample, _breaks_ptb) > 0.05 else "ptb", "have spaces between words"
        asked = tokenizer  # it is nobody's default, so someone chose it
    elif tokenizer == "ptb" and _share(sample, _breaks_ptb) > 0.05:
        better, reason = "unicode", "have vowel signs or punctuation that ptb misreads"
    else:
        return tokenizer
    if better != tokenizer and asked:
        logger.warning("The %s tokenizer does not suit captions that %s. Use %s %s.", asked, reason, option, better)
    elif better != tokenizer:
        logger.info("The captions %s, so the tokenizer is %s.", reason, better)
    return asked or better


def _sample(captions: Sequence[str]) -> list[str]:
    return [caption[:500] for caption in captions[:: len(captions) // SAMPLE + 1] if caption.strip()]


def _share(sample: list[str], test: Callable[[str], bool]) -> float:
    return sum(map(test, sample)) / max(len(sample), 1)


def _is_spaced(caption: str) -> bool:
    return len(caption.split()) > 3 and (
        caption.isascii() or not re.search(f"[{_IDEOGRAPHS}{_SOUTHEAST_ASIAN}]", caption)
    )


def _is_unspaced(caption: str) -> bool:
    """Whether it has a script that is written without spaces, and was not split into that script's words."""
    for letters, longest_word in () if caption.isascii() else ((_IDEOGRAPHS, 4), (_SOUTHEAST_ASIAN, 14)):
        runs = re.findall(f"[{letters}]+", caption)
        if runs and (len(caption.split()) == 1 or sum(map(len, runs)) > longest_word * len(runs)):
            return True
    return False


def _breaks_ptb(caption: str) -> bool:
    """Whether ptb drops some of its letters, or takes its script's punctuation for words."""

    def letters(text: str) -> int:
        return sum(c > "\x7f" and unicodedata.category(c)[0] in "LM" and c not in "\ufe0e\ufe0f\u20e3" for c in text)

    if caption.isascii():
        return False
    tokens = tokenize(caption)
    kept = any(len(token) == 1 and token > "\x7f" and unicodedata.category(token)[0] == "P" for token in tokens)
    return kept or letters("".join(tokens)) < letters(caption.lower())
