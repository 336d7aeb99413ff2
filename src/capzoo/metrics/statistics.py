"""What the metrics miss: how long, how varied, how repetitive and how often unfinished the captions are."""

from collections.abc import Sequence

from capzoo.tokens import FUNCTION_WORDS

# Words that also end whole sentences are left out: "a hat on", "walks by", "looking up", "as fast as he can".
_DANGLING = "a an the its their and or but while as of with to at from for into onto is are"
DANGLING_WORDS = frozenset(_DANGLING.split())


def describe(captions: Sequence[Sequence[str]]) -> dict[str, float]:
    """Of tokenised captions: mean `length`, size of `vocabulary`, and shares `distinct`, `dangling` and `repeats`."""
    count = max(len(captions), 1)
    return {
        "length": sum(map(len, captions)) / count,
        "distinct": len(set(map(tuple, captions))) / count,
        "vocabulary": len(set().union(*captions)),
        "dangling": sum(caption[-1].lower() in DANGLING_WORDS for caption in captions if caption) / count,
        "repeats": sum(map(_repeats, captions)) / count,
    }


def _repeats(caption: Sequence[str]) -> bool:
    content = [word for word in map(str.lower, caption) if word not in FUNCTION_WORDS and any(map(str.isalnum, word))]
    return len(set(content)) < len(content)
