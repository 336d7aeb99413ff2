import math
from collections import Counter

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

from capzoo.errors import CapzooError
from capzoo.metrics.reward import Reward

END = 2


def make_reward(references, **weights):
    captions = [caption for image in references for caption in image]
    words = np.array([word for caption in captions for word in caption], np.int32)
    starts = [np.cumsum([0, *map(len, runs)]) for runs in (captions, references)]
    return Reward(words, *starts, end=END, **weights)


def padded(samples, width=12):
    return np.array([sample + [0] * (width - len(sample)) for sample in samples])


def grams(words, n):
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def plain_cider(sample, image, references):
    total = 0.0
    for n in range(1, 5):
        frequency = Counter(gram for texts in references for gram in {g for text in texts for g in grams(text, n)})
        ours, *others = (
            {g: count * math.log(len(references) / max(1, frequency[g])) for g, count in grams(text, n).items()}
            for text in [sample, *references[image]]
        )
        for text, theirs in zip(references[image], others, strict=True):
            dot = sum(min(weight, theirs.get(g, 0)) * theirs.get(g, 0) for g, weight in ours.items())
            norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
            total += dot / (norms or 1) * math.exp(-((len(sample) - len(text)) ** 2) / 72)
    return 10 * total / 4 / len(references[image])


@pytest.mark.parametrize("seed", range(15))
def test_random_batches_equal_the_equations(seed):
    rng = np.random.default_rng(seed)
    known = [4, 5, 6, 7, 2**21 - 1]

    def sentence(words):
        return rng.choice(words, rng.integers(9)).tolist()

    references = [[sentence(known) for _ in range(rng.integers(1, 5))] for _ in range(7)]
    ended = [[[*text, END] for text in image] for image in references]
    images = rng.integers(1, 6, size=12)
    samples = [sentence([*known, 3, 9]) + [END] * rng.integers(2) for _ in images]

    def text(words):
        return " ".join(map(str, words))

    cider = np.array([plain_cider(sample, image, ended) for sample, image in zip(samples, images, strict=True)])
    theirs = {row: list(map(text, ended[image])) for row, image in enumerate(images)}
    bleu = Bleu(4).compute_score(theirs, {row: [text(sample)] for row, sample in enumerate(samples)}, verbose=0)[1][3]
    assert make_reward(references)(images, padded(samples)) == pytest.approx(cider)
    mixed = make_reward(references, cider_weight=0.5, bleu_weight=2.0)
    assert mixed(images, padded(samples)) == pytest.approx(0.5 * cider + 2 * np.array(bleu))


def test_the_end_token_counts_and_what_follows_it_does_not():
    reward = make_reward([[[4, 5, 6]], [[7, 8]]])
    samples = padded([[4, 5, 6, END], [4, 5, 6, END, 7, END, 8], [4, 5, 6], []])
    whole, trailing, unfinished, empty = reward(np.zeros(4, int), samples)
    assert whole == trailing == pytest.approx(10)
    assert 0 == empty < unfinished < 7.5


def test_an_image_needs_a_reference():
    with pytest.raises(CapzooError, match="every training image"):
        make_reward([[[4]], []])
