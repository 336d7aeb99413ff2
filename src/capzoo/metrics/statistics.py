"""What the metrics miss: how long, how varied, how repetitive and how often unfinished the captions are."""

from collections.abc import Sequence

from capzoo.text.tokens import FUNCTION_WORDS

# Words that also end whole sentences are left out: "a hat on", "walks by", "looking up", "as fast as he can".
_DANGLING = "a an the its their and or but while as of with to at from for into onto is are"
DANGLING_WORDS = frozenset(_DANGLING.split())


def describe(captions: Sequence[Sequence[str]]) -> dict[str, float]:
    """Of tokenised captions: mean `length`, size of `vocabulary`, and shares `distinct`, `dangling` and `repeats`."""
    count = max(len(captions), 1)
    vocabulary = set().union(*captions)
    content = {word: word.lower() for word in vocabulary if _is_content(word)}
    said = (list(filter(None, map(content.get, caption))) for caption in captions)
    return {
        "length": sum(map(len, captions)) / count,
        "distinct": len(set(map(tuple, captions))) / count,
        "vocabulary": len(vocabulary),
        "dangling": sum(caption[-1].lower() in DANGLING_WORDS for caption in captions if caption) / count,
        "repeats": sum(len(set(words)) < len(words) for words in said) / count,
    }


def _is_content(word: str) -> bool:
    return word.lower() not in FUNCTION_WORDS and any(map(str.isalnum, word))
