"""What the metrics miss: how long, how varied and how often unfinished the captions are."""

from collections.abc import Sequence

# Words that also end whole sentences are left out: "a hat on", "walks by", "looking up", "as fast as he can".
_DANGLING = "a an the its their and or but while as of with to at from for into onto is are"
DANGLING_WORDS = frozenset(_DANGLING.split())


def describe(captions: Sequence[Sequence[str]]) -> dict[str, float]:
    """Of tokenised captions: mean `length`, share `distinct`, size of their `vocabulary` and share `dangling`."""
    count = max(len(captions), 1)
    return {
        "length": sum(map(len, captions)) / count,
        "distinct": len(set(map(tuple, captions))) / count,
        "vocabulary": len(set().union(*captions)),
        "dangling": sum(caption[-1].lower() in DANGLING_WORDS for caption in captions if caption) / count,
    }
