"""METEOR 1.5 (Denkowski and Lavie, 2014). The jar aligns the words; we keep its counts, so they can be resampled."""

from collections.abc import Sequence

import numpy as np

from capzoo.errors import CapzooError

START_SECONDS, SECONDS_PER_CAPTION = 300.0, 0.1

# The jar's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# The columns of the jar's answer. All but the chunks come in pairs: the candidate's, then the reference's.
_LENGTHS, _FUNCTION_WORDS, _MATCHES, _CHUNKS, _MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
_COLUMNS = 23
_REMEDY = "METEOR needs a working Java and 2 GB of free memory; fix that and score again."


def meteor_statistics(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """(images, 23) counts for tokenised captions. Rows add up."""
    from capzoo.metrics import java  # only now, as every score needs this module's formula

    requests = "".join(
        " ||| ".join(["SCORE", *(text.replace("|||", "") for text in (*theirs, ours))]) + "\n"
        for ours, theirs in zip(candidates, references, strict=True)
    )
    jar = java.package_file("meteor/meteor-1.5.jar")
    arguments = ["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"]
    timeout = START_SECONDS + SECONDS_PER_CAPTION * sum(map(len, references))
    answer = java.run("meteor", arguments, stdin=requests, timeout=timeout, remedy=_REMEDY).stdout
    try:
        statistics = np.array(answer.split(), np.float64).reshape(len(candidates), _COLUMNS)
    except ValueError:
        raise CapzooError(f"meteor: Java's answer is not one row of counts for each image. {_REMEDY}") from None
    perfect = (statistics[:, _MATCHED] == statistics[:, _LENGTHS]).all(axis=1) & (statistics[:, _CHUNKS] == 1)
    statistics[perfect, _CHUNKS] = 0  # a whole match in one piece is not fragmented
    return statistics


def meteor(statistics: np.ndarray) -> np.ndarray:
    """(..., 23) statistics, of a sentence or summed over a corpus -> (..., 1) scores."""
    matches = statistics[..., _MATCHES].reshape(*statistics.shape[:-1], 4, 2, 2)  # matcher, content or function, side
    found = np.einsum("...mks,m,k->...s", matches, _MATCHER_WEIGHTS, [DELTA, 1 - DELTA])
    function_words = statistics[..., _FUNCTION_WORDS]
    possible = DELTA * (statistics[..., _LENGTHS] - function_words) + (1 - DELTA) * function_words
    with np.errstate(invalid="ignore", divide="ignore"):  # nothing matched: the score is 0
        precision, recall = np.moveaxis(found / possible, -1, 0)
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = statistics[..., _CHUNKS] / statistics[..., _MATCHED].mean(axis=-1)
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))[..., None]
