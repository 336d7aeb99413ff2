import math
from collections import Counter

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

import capzoo
from capzoo.datasets.corpus import Example
from capzoo.errors import CapzooError
from capzoo.metrics.reward import Reward
from support.image_text import noisy_photos, save_both_towers

END = 2


def text(words):
    return " ".join(f"w{word}" for word in words if word != END)


def make_reward(references, **weights):
    examples = [Example(i, "", tuple(map(text, image))) for i, image in enumerate(references)]
    reward = Reward(examples, "ptb", weights or {"cider_d": 1})
    return lambda images, samples: reward(images, list(map(text, samples)), np.array([END in each for each in samples]))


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

    def spelt(words):
        return " ".join(map(str, words))

    cider = np.array([plain_cider(sample, image, ended) for sample, image in zip(samples, images, strict=True)])
    theirs = {row: list(map(spelt, ended[image])) for row, image in enumerate(images)}
    bleu = Bleu(4).compute_score(theirs, {row: [spelt(sample)] for row, sample in enumerate(samples)}, verbose=0)[1][3]
    assert make_reward(references)(images, samples) == pytest.approx(cider)
    mixed = make_reward(references, cider_d=0.5, bleu4=2.0)
    assert mixed(images, samples) == pytest.approx(0.5 * cider + 2 * np.array(bleu))


def test_the_end_counts():
    whole, unfinished, empty = make_reward([[[4, 5, 6]], [[7, 8]]])(np.zeros(3, int), [[4, 5, 6, END], [4, 5, 6], []])
    assert whole == pytest.approx(10) and 0 == empty < unfinished < 7.5


def test_an_image_text_score_is_that_of_the_scorer(tmp_path, monkeypatch):
    save_both_towers("siglip", tmp_path / "judge")
    monkeypatch.setattr("capzoo.metrics.image_text.SIGLIP", str(tmp_path / "judge"))
    photos, images, captions = noisy_photos(tmp_path, 2), [1, 1, 0], ["a red dog", "blue cat", "green picture"]
    reward = Reward([Example(i, str(path), ("a cat",)) for i, path in enumerate(photos)], "ptb", {"siglip_score": 2})
    expected = [
        2 * capzoo.score({0: caption}, {0: ["a cat"]}, metrics="siglip_score", images={0: photos[i]})["siglip_score"]
        for i, caption in zip(images, captions, strict=True)
    ]
    assert reward(np.array(images), captions, np.ones(3, bool)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("answer", [[1.0], [math.nan, 1.0], 3.0])
def test_an_own_reward_must_give_a_number_for_each_caption(answer):
    reward = Reward([Example(0, "", ("a cat",))], "ptb", {(lambda *_, **__: answer): 1})
    with pytest.raises(CapzooError, match="number for each"):
        reward(np.zeros(2, int), ["a", "b"], np.ones(2, bool))


def test_an_image_needs_a_reference():
    with pytest.raises(CapzooError, match="every training image"):
        make_reward([[[4]], []])
