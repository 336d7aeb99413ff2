"""Diverse and constrained beam search, on a model whose next word depends on all the words so far."""

import json
import math
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import torch

import capzoo
from capzoo.datasets.scenes import scenes_corpus
from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Step
from capzoo.errors import CapzooError
from capzoo.text.tokens import END, PAD, START
from capzoo.text.vocabulary import Vocabulary

WORDS, LIMIT, IMAGES = ["dog", "bed", "a"], 4, 3
IDS = DOG, BED, A = 4, 5, 6
PREFIXES = 7**LIMIT


class Tree:
    """The state numbers the words so far, so a search that mixes up its rows reads the wrong logits."""

    vocabulary = Vocabulary(WORDS)

    def start(self, memory, rows):
        return {"prefix": torch.zeros_like(rows.index)}

    def step(self, words, state, memory, rows):
        prefix = (7 * state["prefix"] + words) % PREFIXES
        return Step(memory["tree"][rows.index, prefix], {"prefix": prefix}, {})


def trees(seed):
    return (2 * torch.randn(IMAGES, PREFIXES, 7, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)


def log_probability(tree, caption):
    prefix, total = START, 0.0
    for word in caption:
        prefix, total = 7 * prefix + word, total + tree[prefix][word]
    return total


def found(forest, **options):
    """For each image, its captions and their scores."""
    words, scores = decode(Tree(), {"tree": forest}, Decoding(max_length=LIMIT, **options))
    return [
        [
            (tuple(w for w in caption if w != PAD), score)
            for caption, score in zip(*image, strict=True)
            if score > -math.inf
        ]
        for image in zip(words.tolist(), scores.tolist(), strict=True)
    ]


def assert_same(ours, expected):
    assert [caption for caption, _ in ours] == [caption for caption, _ in expected]
    assert [score for _, score in ours] == pytest.approx([score for _, score in expected], abs=1e-4)


def best(pairs, count):
    return sorted(pairs, key=lambda pair: -pair[1])[:count]


def repeats(caption):
    return caption.count(DOG) > 1 or caption.count(BED) > 1


EVERY = [(*words, END)[:LIMIT] for n in range(1, LIMIT + 1) for words in product(IDS, repeat=n)]


def has(caption, phrases):
    text = f" {' '.join(Tree.vocabulary.spell(caption))} "
    return all(f" {phrase} " in text for phrase in phrases)


@pytest.mark.parametrize("no_repeat_words", [False, True])
@pytest.mark.parametrize("penalty", [0.0, 1.0])
@pytest.mark.parametrize("phrases", [["dog"], ["dog", "bed"], ["bed", "a", "dog"], ["a a dog"], ["a dog", "dog bed"]])
def test_a_wide_constrained_beam_equals_exhaustive_search(phrases, penalty, no_repeat_words):
    forest, rules = trees(0), {"length_penalty": penalty, "no_repeat_words": no_repeat_words}
    allowed = [each for each in EVERY if has(each, phrases) and not (no_repeat_words and repeats(each))]
    for tree, ours in zip(
        forest.tolist(), found(forest, must_include=phrases, beam_size=40, n_best=6, **rules), strict=True
    ):
        assert_same(ours, best([(each, log_probability(tree, each) / len(each) ** penalty) for each in allowed], 6))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("beam_size", [1, 2])
def test_a_narrow_constrained_beam_still_says_every_word_once(seed, beam_size):
    forest = trees(seed)
    results = found(forest, must_include=["Dog,", "bed", "dog"], beam_size=beam_size, no_repeat_words=True)
    for tree, ((caption, score),) in zip(forest.tolist(), results, strict=True):
        assert caption.count(DOG) == caption.count(BED) == 1
        assert score == pytest.approx(log_probability(tree, caption), abs=1e-4)


def diverse_by_lists(tree, groups, width, penalty, length_penalty, no_repeat_words):
    """The paper's algorithm: each group in turn tries every continuation. Returns each group's finished captions."""
    beams, finished = [[()] for _ in range(groups)], [[] for _ in range(groups)]
    for t in range(LIMIT):
        said = Counter()
        for g in range(groups):
            tried = [(*beam, word) for beam in beams[g] for word in (*IDS, END)[: 4 if t else 3]]
            tried = [each for each in tried if not (no_repeat_words and repeats(each))]
            tried.sort(key=lambda each: penalty * said[each[-1]] - log_probability(tree, each))
            said.update(each[-1] for each in tried[:width])
            ended = [each for each in tried[:width] if each[-1] == END or t == LIMIT - 1]
            finished[g] += [(each, log_probability(tree, each) / len(each) ** length_penalty) for each in ended]
            finished[g], beams[g] = best(finished[g], width), [each for each in tried if each[-1] != END][:width]
            hope = max((log_probability(tree, each) for each in beams[g]), default=-math.inf) / LIMIT**length_penalty
            if len(finished[g]) == width and hope <= finished[g][-1][1]:
                beams[g] = []
    return finished


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "setting", [(3, 1, 0.5, 0, False), (2, 2, 3, 0, True), (3, 2, 1, 1, False), (2, 3, 0.2, 0.5, True)], ids=str
)
def test_diverse_search_is_the_papers_algorithm(seed, setting):
    forest, (groups, width, penalty, length_penalty, no_repeat_words) = trees(seed), setting
    options = {"diversity_penalty": penalty, "length_penalty": length_penalty, "no_repeat_words": no_repeat_words}
    results = found(forest, beam_groups=groups, beam_size=groups * width, n_best=3, **options)
    for tree, ours in zip(forest.tolist(), results, strict=True):
        finished = diverse_by_lists(tree, *setting)
        in_turn = [pair for n in range(width) for pair in best([own[n] for own in finished if n < len(own)], groups)]
        assert_same(ours, best(list(dict(in_turn).items())[:3], 3))


def test_wide_groups_equal_exhaustive_search_whatever_the_penalty():
    forest = trees(1)
    results = found(forest, beam_groups=2, beam_size=2 * 110, n_best=5, diversity_penalty=5)
    for tree, ours in zip(forest.tolist(), results, strict=True):
        assert_same(ours, best([(each, log_probability(tree, each)) for each in EVERY], 5))


def test_a_high_penalty_gives_each_group_its_own_first_word_and_none_gives_one_caption():
    for penalty, count in ((1000, 3), (0, 1)):
        for captions in found(trees(2), beam_groups=3, beam_size=3, n_best=3, diversity_penalty=penalty):
            assert len({caption[0] for caption, _ in captions}) == len(captions) == count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"must_include": ["dogs"]}, "does not know the word 'dogs'. The nearest that it knows: dog"),
        ({"must_include": ["a zebra"]}, "does not know the word 'zebra'"),
        ({"must_include": ["!"]}, "does not know the word '!'"),
        ({"must_include": ["<unknown>"]}, "does not know the word"),
        ({"must_include": ["dog", "bed"], "max_length": 1}, "Raise --max_length"),
        ({"must_include": ["dog a dog"], "no_repeat_words": True}, "allow repeats"),
        ({"must_include": WORDS, "beam_size": 200}, "lower --beam_size"),
        ({"must_include": "dog", "sample": True}, "Choose one"),
        ({"must_include": "dog", "beam_groups": 3}, "Choose one"),
        ({"beam_groups": 2}, r"a divisor of --beam_size \(3\)"),
        ({"beam_groups": 0}, "a divisor"),
        ({"diversity_penalty": 1}, "Add --beam_groups"),
        ({"diversity_penalty": math.nan, "beam_groups": 3}, "from 0 to 1000"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(CapzooError, match=message):
        decode(Tree(), {"tree": trees(0)}, Decoding().updated(**options))


def test_an_explicit_way_of_decoding_beats_a_stored_one():
    assert Decoding(beam_groups=3).updated(must_include="dog") == Decoding(must_include=["dog"])
    assert Decoding(must_include=["dog"]).updated(sample=True) == Decoding(sample=True)


def test_in_the_commands_and_in_python(capzoo_cli, trained_run):
    photo, model = scenes_corpus(0, 3, 0).splits["val"][0].path, capzoo.load(trained_run)
    (expected,) = model.caption([photo], must_include=["green", "circle"], no_repeat_words=True)
    assert expected.split().count("green") == expected.split().count("circle") == 1
    flags = ["--must_include", "green", "--must_include", "circle", "--no_repeat_words", "true"]
    assert expected in capzoo_cli("caption", photo, "--model", trained_run, *flags).out
    (several,) = model.caption([photo], beam_groups=3, n_best=3, diversity_penalty=100)
    assert len({caption.split()[0] for caption in several}) == 3
    diverse = "--beam_groups 3 --n_best 3 --diversity_penalty 100".split()
    assert several[2] in capzoo_cli("caption", photo, "--model", trained_run, *diverse).out

    test = ["test", "--ckpt_path", trained_run, "--output", "out", "--trainer.accelerator", "cpu"]
    for words in (flags, ["--must_include", "green", "circle"]):
        capzoo_cli(*test, *words, "--max_length", 6)
        captions = [each["caption"].split() for each in json.loads(Path("out/captions.json").read_text())]
        assert all("green" in caption and "circle" in caption for caption in captions)
    assert json.loads(Path("out/scores.json").read_text())["decoding"]["must_include"] == ["green", "circle"]
    for words in (test, ["caption", photo, photo, "--model", trained_run]):
        assert capzoo_cli(*words, "--must_include", "zebra", fails=True).err.count("'zebra'") == 1
