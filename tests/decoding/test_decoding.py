"""Decoding, on a model whose next word depends on the last one through a table."""

import math
from itertools import pairwise, product

import pytest
import torch

from capzoo.decoding.decode import decode
from capzoo.decoding.options import Decoding
from capzoo.decoding.steps import Step
from capzoo.errors import CapzooError
from capzoo.text.tokens import END, PAD, START, UNKNOWN
from capzoo.text.vocabulary import Vocabulary

A, B, C = 4, 5, 6
WAYS = [{"beam_size": 1}, {"beam_size": 3, "n_best": 3}, {"sample": True, "n_best": 20}]


class Table:
    vocabulary = Vocabulary(["dog", "bed", "room", "a", "'s"])

    def start(self, memory, rows):
        return {}

    def step(self, words, state, memory, rows):
        return Step(rows.spread(memory["table"])[torch.arange(len(rows)), words], state, {})


def table(**after):
    probabilities = torch.full((1, 7, 7), 1e-12)
    for word, row in after.items():
        for following, probability in row.items():
            probabilities[0, {"start": START, "a": A, "b": B, "c": C}[word], following] = probability
    return {"table": probabilities.log()}


def random_tables(seed, images=6):
    return {"table": 2 * torch.randn(images, 9, 9, generator=torch.Generator().manual_seed(seed))}


def captions(memory, **options):
    words = decode(Table(), memory, Decoding(**options)).words
    return [[word for word in caption if word != PAD] for caption in words.flatten(0, 1).tolist()]


def plain_beam(log_probs, width, limit, n_best, penalty):
    """One image, with lists, and with no early stop."""
    beams, finished = [(0.0, [START])], []
    for t in range(limit):
        allowed = [w for w in range(len(log_probs)) if w > UNKNOWN or (w == END and t > 0)]
        ranked = sorted(((s + log_probs[c[-1]][w], [*c, w]) for s, c in beams for w in allowed), reverse=True)
        finished += [(s / (t + 1) ** penalty, c[1:]) for s, c in ranked[:width] if c[-1] == END or t == limit - 1]
        beams = [(s, c) for s, c in ranked if c[-1] != END][:width]
    return sorted(finished, reverse=True)[:n_best]


@pytest.mark.parametrize("seed", range(12))
def test_beam_search_equals_a_plain_one(seed):
    width, penalty, memory = 2 + seed % 3, [0, 0.7][seed % 2], random_tables(seed, 12)
    scores = decode(Table(), memory, Decoding(width, n_best=2, max_length=7, length_penalty=penalty)).scores
    expected = [plain_beam(t.log_softmax(-1).tolist(), width, 7, 2, penalty) for t in memory["table"]]
    assert scores.tolist() == [[pytest.approx(score, abs=1e-4) for score, _ in image] for image in expected]


def test_a_beam_finds_what_greedy_misses_and_a_length_penalty_favours_the_longer():
    memory = table(start={A: 0.6, B: 0.4}, a={C: 0.55, END: 0.45}, b={END: 1}, c={END: 1})
    assert captions(memory, beam_size=1) == [[A, C, END]]
    assert captions(memory, beam_size=3, n_best=3) == [[B, END], [A, C, END], [A, END]]
    assert captions(memory, beam_size=3, length_penalty=1) == [[A, C, END]]


@pytest.mark.parametrize("way", WAYS)
def test_special_tokens_are_never_said_however_likely(way):
    memory = random_tables(0)
    memory["table"][:, :, [PAD, START, UNKNOWN]] += 20
    for caption in captions(memory, max_length=6, **way):
        assert all(word > UNKNOWN for word in caption[:-1])
        assert caption[-1] == END or (len(caption) == 6 and caption[-1] > UNKNOWN)


@pytest.mark.parametrize("way", WAYS)
def test_a_caption_that_never_ends_is_returned_at_the_limit(way):
    assert captions(table(start={A: 1}, a={A: 1}), max_length=4, **way)[0] == [A] * 4


@pytest.mark.parametrize("way", WAYS)
def test_minimum_length(way):
    memory = random_tables(1)
    memory["table"][:, :, END] += 30
    assert {len(caption) for caption in captions(memory, min_length=3, **way)} == {4}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n", [1, 2, 3])
def test_no_ngram_repeats(way, n):
    def repeats(size):
        found = captions(memory, max_length=12, no_repeat_ngram_size=size, **way)
        grams = [[tuple(c[i : i + n]) for i in range(len(c) - n + 1)] for c in found]
        return any(len(set(each)) < len(each) for each in grams)

    memory = random_tables(2)
    memory["table"][:, :, END] -= 30
    assert (repeats(0), repeats(n), repeats(n + 1)) == (True, False, True)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rule", [{"no_repeat_ngram_size": 1}, {"no_repeat_words": True}])
def test_a_caption_ends_early_when_every_word_would_repeat(way, rule):
    for caption in captions(table(start={A: 1}), min_length=5, **rule, **way):
        assert sorted(caption) == [END, A, B, C]


def repeated(caption):
    return {word for word in caption if caption.count(word) > 1}


@pytest.mark.parametrize("way", WAYS)
def test_only_function_words_repeat(way):
    def twice(**options):
        found = captions(memory, max_length=8, min_length=8, **options, **way)
        return {Table.vocabulary.words[word] for caption in found for word in repeated(caption)}

    memory = random_tables(3, 20)
    assert twice() == {"dog", "bed", "room", "a", "'s"}
    assert twice(no_repeat_words=True) == {"a", "'s"}


@pytest.mark.parametrize("seed", range(3))
def test_without_repeated_words_a_wide_beam_equals_exhaustive_search_and_greedy_takes_the_best_left(seed):
    memory, rules = random_tables(seed), {"max_length": 4, "min_length": 3, "no_repeat_words": True}
    possible = [[*c, last] for c in product(range(A, 9), repeat=3) for last in (END, *range(A, 9))]
    possible = [caption for caption in possible if not repeated(caption) & {A, B, C}]
    beams = decode(Table(), memory, Decoding(beam_size=750, n_best=5, **rules)).scores
    greedy = captions(memory, beam_size=1, **rules)
    for i, log_probs in enumerate(memory["table"].log_softmax(-1).tolist()):
        steps = [[log_probs[a][b] for a, b in pairwise([START, *caption])] for caption in possible]
        assert beams[i].tolist() == pytest.approx(sorted(map(sum, steps), reverse=True)[:5], abs=1e-4)
        assert greedy[i] == possible[steps.index(max(steps))]  # lists compare step by step


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0.5, 0.3, 0.1]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.01]),
        ({"top_k": 2}, [0.5, 0.3, 0]),
        ({"top_p": 0.6}, [0.5, 0.3, 0]),
        ({"top_p": 0.5}, [1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(options, weights):
    torch.manual_seed(0)
    memory = {"table": table(start={A: 0.5, B: 0.3, C: 0.1, UNKNOWN: 0.1})["table"].expand(10, 7, 7)}
    words, scores = decode(Table(), memory, Decoding(sample=True, n_best=1000, max_length=1, **options))
    for word, weight in zip((A, B, C), weights, strict=True):
        chosen = words[..., 0] == word
        assert chosen.float().mean() == pytest.approx(weight / sum(weights), abs=0.02 if weight else 0)
        assert all(math.isclose(math.exp(s), weight / sum(weights), rel_tol=1e-4) for s in scores[chosen][:3].tolist())


@pytest.mark.parametrize(
    "options", [{"beam_size": 0}, {"beam_size": 10**6}, {"n_best": 4}, {"min_length": 99}, {"top_k": 5}, {"beam": 2}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(CapzooError, match=next(iter(options))):
        Decoding().updated(**options)


def test_an_explicit_beam_beats_stored_sampling():
    assert Decoding(sample=True).updated(beam_size=5) == Decoding(beam_size=5)
