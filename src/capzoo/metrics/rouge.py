"""ROUGE-L (Lin, 2004), as coco-caption computes it."""

from collections.abc import Iterable, Sequence

BETA = 1.2


def rouge_l(candidate: Sequence[str], references: Iterable[Sequence[str]]) -> float:
    """The F-measure of the best precision and the best recall, which may come from different references."""
    # The longest common subsequence, with a whole row of the usual table held as the bits of one integer (Hyyrö, 2004).
    places: dict[str, int] = {}
    for place, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << place
    full = (1 << len(candidate)) - 1
    longest, recall = 0, 0.0
    for reference in references:
        row = full
        for mask in filter(None, map(places.get, reference)):
            matched = row & mask
            row = (row + matched) | (row - matched)
        if common := len(candidate) - (row & full).bit_count():
            longest, recall = max(longest, common), max(recall, common / len(reference))
    if not longest:
        return 0.0
    precision = longest / len(candidate)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)
