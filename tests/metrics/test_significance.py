import math

import mpmath
import numpy as np
import pytest
from null_simulation import model, share_rejected

from capzoo.metrics.scorer import Scorer
from capzoo.metrics.significance import gap, holm, image_shares


def exact_tail(t, freedom):
    return float(mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True))


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]


def test_one_run_each_is_the_paired_t_test():
    """Student's sleep data, for which t is 4.062 and p is 0.00283."""
    first = np.array([[0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]])
    second = np.array([[1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]])
    found = gap(second, first)
    assert [found.difference, found.p_value, *found.interval] == pytest.approx([1.58, 0.00283, 0.700, 2.460], rel=2e-3)


def test_runs_that_differ_alike_on_every_image_give_welchs_test():
    images = np.random.default_rng(0).random(50)
    found = gap(images + np.array([[4], [6], [8]]), images + np.array([[1], [2], [3]]))
    assert found.p_value == pytest.approx(exact_tail(4 / math.sqrt(5 / 3), 50 / 17), abs=1e-5)


def test_seeds_and_images_are_the_mean_squares_of_a_crossed_design():
    random = np.random.default_rng(1)
    ours, theirs = model(random, 3, 2), model(random, 4, 2)
    images = ours.shape[1]
    of_images, of_seeds = np.var(ours.mean(0) - theirs.mean(0), ddof=1) / images, []
    for runs in (ours, theirs):
        residual = sum(
            (runs[r, i] - runs[r].mean() - runs[:, i].mean() + runs.mean()) ** 2 for r, i in np.ndindex(runs.shape)
        )
        of_images -= residual / (len(runs) - 1) / (images - 1) / images / len(runs)
        of_seeds.append(np.var(runs.mean(1), ddof=1) / len(runs))
    variance = of_images + sum(of_seeds)
    freedom = variance**2 / (of_images**2 / (images - 1) + of_seeds[0] ** 2 / 2 + of_seeds[1] ** 2 / 3)
    t = (ours.mean() - theirs.mean()) / math.sqrt(variance)
    assert gap(ours, theirs).p_value == pytest.approx(exact_tail(t, freedom))
    assert gap(theirs, ours).p_value == pytest.approx(gap(ours, theirs).p_value)


def test_equal_and_constant_scores():
    ones = np.ones((2, 5))
    assert (gap(ones, ones).p_value, gap(ones, ones).interval) == (1, [0, 0])
    assert (gap(2 * ones, ones).p_value, gap(2 * ones, ones).interval) == (0, [1, 1])


@pytest.mark.parametrize(
    ("runs", "seed_sd"), [((1, 1), 0), ((1, 3), 5), ((2, 2), 1), ((2, 2), 5), ((3, 3), 0), ((3, 3), 1), ((3, 3), 5)]
)
def test_about_one_true_null_in_twenty_is_rejected(runs, seed_sd):
    assert 0.02 <= share_rejected(runs, (seed_sd, seed_sd), 600) <= 0.08


def test_one_run_each_cannot_see_the_seeds():
    assert share_rejected((1, 1), (5, 5), 100) > 0.6


def test_a_real_gain_is_found():
    assert share_rejected((3, 3), (1, 1), 100, gain=0.25) > 0.9


def test_shares_are_the_images_scores_and_give_bleus_bootstrap_error():
    random = np.random.default_rng(0)
    references = {i: [" ".join(random.choice(list("abcdefgh"), 9))] for i in range(200)}
    results = {i: texts[0][: 2 * random.integers(2, 8)] + "a b" for i, texts in references.items()}
    evaluation = Scorer(references, "none").evaluate(results)
    shares, (low, high) = image_shares(evaluation), evaluation.intervals()["bleu4"]
    assert shares["cider_d"] == pytest.approx([each["cider_d"] for each in evaluation.per_image().values()])
    assert shares["bleu4"].mean() == pytest.approx(evaluation.scores()["bleu4"])
    assert 2 * 1.96 * shares["bleu4"].std() / math.sqrt(200) == pytest.approx(high - low, rel=0.1)
