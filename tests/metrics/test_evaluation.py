import itertools

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

import capzoo
from capzoo.errors import CapzooError
from capzoo.metrics.scorer import Scorer


def test_the_interval_of_a_mean_is_near_the_normal_one(random_corpus, monkeypatch):
    monkeypatch.setattr("capzoo.metrics.evaluation.RESAMPLES", 4000)
    results, references = random_corpus(5, images=300)
    scorer = Scorer(references)
    values = np.array([scores["rouge_l"] for scores in scorer.evaluate(results).per_image().values()])
    error = values.std() / np.sqrt(len(values))
    expected = [values.mean() - 1.96 * error, values.mean() + 1.96 * error]
    assert scorer.evaluate(results).intervals()["rouge_l"] == pytest.approx(expected, abs=0.15 * error)


def test_bleu_is_recomputed_on_each_resampled_corpus(random_corpus, monkeypatch):
    monkeypatch.setattr("capzoo.metrics.evaluation.RESAMPLES", 20)
    results, references = random_corpus(5, images=8)
    rng, scores = np.random.default_rng(0), []
    for _ in range(20):
        drawn = dict(enumerate(rng.integers(8, size=8)))
        corpus = {n: references[i] for n, i in drawn.items()}, {n: [results[i]] for n, i in drawn.items()}
        scores.append(Bleu(4).compute_score(*corpus, verbose=0)[0][1])
    interval = Scorer(references).evaluate(results).intervals()["bleu2"]
    assert interval == pytest.approx(np.percentile(scores, [2.5, 97.5]))


def test_p_values_are_near_those_of_trying_every_swap(random_corpus, monkeypatch):
    monkeypatch.setattr("capzoo.metrics.evaluation.RESAMPLES", 4000)
    results, references = random_corpus(5, images=6)
    baseline = {i: " ".join(texts[-1].split()[:3]) for i, texts in references.items()}
    scorer, gaps = Scorer(references), []
    for swaps in itertools.product([0, 1], repeat=6):
        one, other = ({i: (results, baseline)[side ^ swap][i] for i, swap in enumerate(swaps)} for side in (0, 1))
        first, second = scorer.score(one), scorer.score(other)
        gaps.append({key: first[key] - second[key] for key in first if key != "signature"})
    tests = scorer.evaluate(results).paired_test(scorer.evaluate(baseline))
    assert tests.keys() == gaps[0].keys()
    for key, test in tests.items():
        assert test["difference"] == pytest.approx(gaps[0][key])
        exact = np.mean([abs(gap[key]) >= abs(gaps[0][key]) - 1e-12 for gap in gaps])
        assert test["p_value"] == pytest.approx(exact, abs=0.03)


def test_p_is_one_for_equal_results_and_never_zero(random_corpus):
    results, references = random_corpus(5, images=60)
    same, poor = (
        capzoo.score(results, references, baseline=baseline)["comparison"]
        for baseline in (results, dict.fromkeys(results, "x"))
    )
    assert {(test["p_value"], *test["interval"]) for test in same.values()} == {(1, 0, 0)}
    assert poor["rouge_l"]["p_value"] == pytest.approx(1 / 1001)


def test_the_paired_interval_is_near_the_normal_one_of_the_differences(random_corpus, monkeypatch):
    monkeypatch.setattr("capzoo.metrics.evaluation.RESAMPLES", 4000)
    results, references = random_corpus(5, images=300)
    baseline = {i: text if n % 4 else references[i][0] for n, (i, text) in enumerate(results.items())}
    ours, theirs = (Scorer(references).evaluate(each) for each in (results, baseline))
    own, other = ([scores["rouge_l"] for scores in each.per_image().values()] for each in (ours, theirs))
    gaps = np.subtract(own, other)
    error = gaps.std() / np.sqrt(len(gaps))
    expected = [gaps.mean() - 1.96 * error, gaps.mean() + 1.96 * error]
    assert ours.paired_test(theirs)["rouge_l"]["interval"] == pytest.approx(expected, abs=0.15 * error)


def test_a_paired_test_needs_the_same_images():
    with pytest.raises(CapzooError, match="only one has 2"):
        capzoo.score({1: "a", 2: "b"}, {1: ["a"], 2: ["b"]}, baseline={1: "a"})
