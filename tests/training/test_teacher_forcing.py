import numpy as np
import pytest
import torch

from capzoo.decoding.steps import Step
from capzoo.layers.captions import Captions
from capzoo.text.tokens import START
from capzoo.training.recipe import ScheduledSampling
from capzoo.training.teacher_forcing import step_through
from support.models import CPU
from support.training import curve

REFERENCE, OWN = 5, 6


class Stubborn(torch.nn.Module):
    """Always predicts one word, and notes what it is fed."""

    def __init__(self):
        super().__init__()
        self.fed = []

    def start(self, memory, rows):
        return {}

    def step(self, words, state, memory, rows):
        self.fed.append(words)
        return Step(torch.eye(8)[OWN].log().expand(len(words), -1), state, {})


@pytest.mark.parametrize("probability", [0, 0.25, 1])
def test_the_model_reads_its_own_word_that_often(probability):
    torch.manual_seed(0)
    words = np.where(np.arange(8) <= np.arange(800)[:, None] % 8, REFERENCE, 0)
    model, captions = Stubborn(), Captions(words, np.zeros(800, int), 1, CPU)
    step_through(model, {}, captions, probability)
    assert (model.fed[0] == START).all()
    assert (torch.cat(model.fed[1:]) == OWN).float().mean() == pytest.approx(probability, abs=0.03)
    assert not (captions.inputs == OWN).any()


def test_the_probability_is_that_of_the_xlan_recipe():
    schedule = ScheduledSampling(limit=0.5)
    assert [schedule.probability(epoch) for epoch in (0, 6, 10, 11, 16, 69)] == [0, 0, 0, 0.05, 0.1, 0.5]
    assert ScheduledSampling().probability(69) == 0


def test_a_run_samples_from_the_epoch_that_was_asked_for(finished_run):
    sampling = '--recipe.scheduled_sampling {"limit":1,"start":0,"every":1,"increase":1}'
    plain, sampled = (curve(finished_run(options), "train/loss") for options in ("", sampling))
    assert plain[:6] == sampled[:6]
    assert plain[6] != pytest.approx(sampled[6])
