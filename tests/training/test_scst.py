from statistics import fmean

import numpy as np
import pytest
import torch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from capzoo.datasets.corpus import Example
from capzoo.decoding.options import Decoding
from capzoo.decoding.sampling import greedy, sample
from capzoo.decoding.steps import Decoded
from capzoo.errors import CapzooError
from capzoo.text.spelling import JOINER
from capzoo.text.tokens import END, PAD
from capzoo.text.vocabulary import Vocabulary
from capzoo.training.recipe import SCST
from capzoo.training.scst import SelfCritic
from support.models import WORDS, forced_logits, random_layers, tiny_model
from support.training import MODEL_CONFIGS, checkpoint, curve, narrow, run_in, small_fit, small_scst

VOCABULARY = Vocabulary(WORDS)
REFERENCES = [["a red dog runs", "a dog runs on grass"], ["two dog on a zebra", "two red dog"], ["red grass"]]
SAMPLES = [
    ["a red dog runs", "dog runs on a", "grass"],
    ["two red dog", "two dog on a", "a"],
    ["red", "red grass", "two"],
]
GREEDY = [["a dog runs"], ["two dog"], ["red red"]]
IMAGES = np.arange(3)


def critic(**options):
    examples = [Example(i, "", tuple(captions)) for i, captions in enumerate(REFERENCES)]
    return SelfCritic(SCST(**options), examples, VOCABULARY)


def decoded(captions):
    words = torch.full((len(captions), len(captions[0]), 7), PAD)
    for b, k in np.ndindex(*words.shape[:2]):
        ids = [*(VOCABULARY.ids[word] for word in captions[b][k].split()), END]
        words[b, k, : len(ids)] = torch.tensor(ids)
    scores = -torch.rand(words.shape[:2], generator=torch.Generator().manual_seed(0))
    return Decoded(words, scores.requires_grad_())


def official_rewards(captions, cider_weight=1.0, bleu_weight=0.0):
    """(B, K), from pycocoevalcap with the end token spelt as a word."""
    references = {i: [f"{each} <end>" for each in image] for i, image in enumerate(REFERENCES)}
    columns = []
    for column in zip(*captions, strict=True):
        results = {i: [f"{caption} <end>"] for i, caption in enumerate(column)}
        bleu = np.array(Bleu().compute_score(references, results, verbose=0)[1][3])
        columns.append(cider_weight * Cider().compute_score(references, results)[1] + bleu_weight * bleu)
    return np.stack(columns, 1)


def advantages(samples, baseline=None):
    return -torch.autograd.grad(critic().loss(IMAGES, samples, baseline).total, samples.scores)[0]


@pytest.mark.parametrize("weights", [{}, {"cider_weight": 0.5, "bleu_weight": 2.0}])
@pytest.mark.parametrize("baseline", ["mean", "greedy"])
def test_the_loss_is_the_equation(baseline, weights):
    samples, rewards = decoded(SAMPLES), official_rewards(SAMPLES, **weights)
    total, tokens, baselines = 0.0, 0, []
    for b, k in np.ndindex(3, 3):
        others = fmean(rewards[b, j] for j in range(3) if j != k)
        baselines.append(others if baseline == "mean" else official_rewards(GREEDY, **weights)[b, 0])
        total -= (rewards[b, k] - baselines[-1]) * samples.scores[b, k].item()
        tokens += len(SAMPLES[b][k].split()) + 1

    loss = critic(**weights).loss(IMAGES, samples, decoded(GREEDY) if baseline == "greedy" else None)
    assert (loss.total.item(), loss.tokens) == (pytest.approx(total, abs=1e-5), tokens)
    logs = {"reward": rewards.mean(), "baseline": fmean(baselines), "length": tokens / 9 - 1, "dangling": 3 / 9}
    assert loss.logs == pytest.approx(logs, abs=1e-5)


def test_a_batch_is_rewarded_with_the_frequencies_of_the_whole_split():
    loss = critic().loss(np.array([1]), decoded(SAMPLES[1:2]), None)
    assert loss.logs["reward"] == pytest.approx(official_rewards(SAMPLES)[1].mean())


def test_the_reward_reads_text_so_that_case_and_punctuation_change_nothing():
    cased = Vocabulary(["A", "a", "red", "Dog", "runs", f"{JOINER}."], keep_case=True)
    words = torch.tensor([[[*map(cased.ids.get, ["A", "red", "Dog", "runs", f"{JOINER}."]), END]] * 2])
    examples = [Example(i, "", tuple(captions)) for i, captions in enumerate(REFERENCES)]
    loss = SelfCritic(SCST(), examples, cased).loss(IMAGES[:1], Decoded(words, torch.zeros(1, 2)), None)
    assert loss.logs["reward"] == pytest.approx(official_rewards(SAMPLES)[0, 0])


def test_equal_rewards_give_no_gradient():
    same = [image * 3 for image in GREEDY]
    assert advantages(decoded(same)).abs().max() < 1e-6
    assert advantages(decoded(same), decoded(GREEDY)).abs().max() == 0


def test_the_mean_baselines_advantages_sum_to_zero():
    found = advantages(decoded(SAMPLES))
    assert found.abs().amax(1).min() > 0.1
    assert found.sum(1).abs().max() < 1e-5


def test_a_caption_that_other_images_drew_loses_reward(monkeypatch):
    monkeypatch.setattr("capzoo.training.scst.RECENT_IMAGES", 3)
    varied, samples = critic(variety_weight=0.5), decoded(SAMPLES)
    plain = critic().loss(IMAGES, samples, None).logs["reward"]
    varied.loss(IMAGES, decoded([["grass", "grass", "two"], ["grass", "red dog", "dog"], ["on", "on", "on"]]), None)
    # Of the nine samples, "grass" was drawn for two earlier images and "two" for one.
    penalty = 0.5 * (np.log(3) + np.log(2)) / 9
    assert varied.loss(IMAGES, samples, None).logs["reward"] == pytest.approx(plain - penalty)
    varied.loss(IMAGES, decoded([["on"] * 3] * 3), None)  # those images are no longer recent after this
    assert varied.loss(IMAGES, samples, None).logs["reward"] == pytest.approx(plain)


def test_samples_follow_the_temperature_and_the_rule_against_repeats(monkeypatch):
    model, given = tiny_model("xlan"), []
    model.decoding, cold = Decoding(max_length=6, min_length=4, no_repeat_words=True), critic(temperature=1e-5)
    monkeypatch.setattr(cold, "loss", lambda images, samples, baseline: given.append(samples))
    features = model.inputs.features_from(random_layers(model))
    memory = model.encode(features)
    cold(model, features, memory, IMAGES)
    expected = greedy(model, memory, model.decoding).words
    assert not torch.equal(expected, greedy(model, memory, Decoding(max_length=6, min_length=4)).words)
    assert torch.equal(given[0].words, expected.expand(-1, 5, -1))


def test_the_mean_baseline_needs_two_samples():
    assert SCST(baseline="greedy", samples=1).samples == 1
    with pytest.raises(CapzooError, match=r"--scst\.samples"):
        SCST(baseline="mean", samples=1)


def test_ending_where_a_reference_ends_is_rewarded():
    ended = decoded([["a red dog runs"]])
    cut = Decoded(ended.words.masked_fill(ended.words == END, PAD), ended.scores)
    assert critic().loss(IMAGES[:1], ended, cut).logs["reward"] > critic().loss(IMAGES[:1], cut, cut).logs["reward"]


def log_probabilities(model, layers, words):
    """(B, K), by teacher forcing, of the words up to and including the end token."""
    rows = words.flatten(0, 1)
    log_probs = forced_logits(model, layers, rows.numpy(), IMAGES.repeat(words.shape[1])).log_softmax(-1)
    rows = rows[:, : log_probs.shape[1]]
    allowed = log_probs[..., END:].clone()
    allowed[..., 1] = -torch.inf  # the unknown word, which is never drawn
    chosen = log_probs.gather(2, rows[..., None])[..., 0] - allowed.logsumexp(-1)
    return (chosen * (rows != PAD)).sum(1).view(words.shape[:2])


def test_nothing_after_the_end_token_counts():
    model = tiny_model("xlan")
    layers = random_layers(model)
    samples = sample(model, model.memory_of([layers]), 4, Decoding(max_length=9, min_length=0))
    assert len((samples.words != PAD).sum(2).unique()) > 2
    torch.testing.assert_close(samples.scores, log_probabilities(model, layers, samples.words))


@pytest.mark.parametrize(("caption", "rises"), [("a red dog runs", True), ("two", False)])
def test_a_step_moves_a_sample_in_the_direction_of_its_advantage(caption, rises):
    model = tiny_model("xlan")
    layers, words = random_layers(model), decoded([[caption], *GREEDY[1:]]).words
    before = log_probabilities(model, layers, words)
    critic().loss(IMAGES, Decoded(words, before), decoded(GREEDY)).total.backward()
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    assert (log_probabilities(model, layers, words)[0, 0] > before[0, 0]) == rises


def test_the_greedy_baseline_has_no_dropout_and_leaves_it_on(monkeypatch):
    model = tiny_model("xlan")
    layers, given = random_layers(model), []
    model.decoding, judge = Decoding(max_length=6), critic(baseline="greedy")
    expected = greedy(model, model.memory_of([layers]), model.decoding)
    monkeypatch.setattr(judge, "loss", lambda images, samples, baseline: given.extend([samples, baseline]))
    features = model.train().inputs.features_from(layers)
    judge(model, features, model.encode(features), IMAGES)
    torch.testing.assert_close(given[1], expected)
    assert model.training and given[0].scores.requires_grad and not given[1].scores.requires_grad


@pytest.mark.parametrize("baseline", ["mean", "greedy"])
def test_it_starts_from_the_weights_alone_at_the_rate_asked_for(capzoo_cli, tmp_path, finished_run, baseline):
    options = f"--scst.baseline {baseline} --recipe.lr 1e-5 --recipe.warmup_steps 0 --trainer.max_steps 1"
    capzoo_cli(*small_scst(finished_run(), f"{options} --recipe.weight_averaging 0"))
    run, start = run_in(tmp_path), checkpoint(finished_run(), "best")["state_dict"]
    moved = max((weight - start[name]).abs().max() for name, weight in checkpoint(run)["state_dict"].items())
    assert moved == pytest.approx(1e-5, rel=0.05)  # the first step of a fresh Adam is its rate
    assert all(len(curve(run, f"train/{name}")) == 1 for name in ("reward", "baseline", "length", "dangling"))


def test_the_authors_recipe_runs(capzoo_cli, tmp_path, finished_run):
    short = ["--trainer.max_steps", 2, "--trainer.log_every_n_steps", 1, "--trainer.accelerator", "cpu"]
    capzoo_cli("fit", "--config", "zoo/paper/xlan_scst.yaml", "--init_from", finished_run(), *short)
    assert curve(run_in(tmp_path), "train/lr") == pytest.approx([1e-5] * 2)
    assert checkpoint(run_in(tmp_path))["capzoo"]["model"]["init_args"]["attention_dropout"] == 0
    assert curve(run_in(tmp_path), "train/reward") != pytest.approx(curve(run_in(tmp_path), "train/baseline"))


def test_it_refuses_to_start_from_nothing(capzoo_cli, tmp_path, few_scenes):
    assert "--init_from" in capzoo_cli(*small_fit(few_scenes), "--config", "zoo/scst.yaml", fails=True).err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("config", MODEL_CONFIGS)
def test_it_raises_the_reward_of_an_under_trained_model(capzoo_cli, tmp_path, config):
    usual = "--recipe.weight_averaging 0 --trainer.limit_val_batches 0 --trainer.accelerator cpu --data.batch_size 20"
    first = f"--recipe.lr 0.005 --recipe.warmup_steps 10 --trainer.max_epochs 2 {usual}"
    capzoo_cli("fit", *narrow(config, width=32, dropout=0), *first.split())
    rewards = {}
    budget = 3 if config.startswith("sca_cnn") else 2  # so narrow an SCA-CNN gains only about 10% in two epochs
    for lr, epochs in ((0, 1), (0.002, budget)):  # at rate 0, the reward of the model as it was
        options = f"{usual} --recipe.lr {lr} --trainer.max_epochs {epochs} --trainer.default_root_dir lr{epochs}"
        # At temperature 1 the samples' reward is the model's own expected reward, which is what training raises.
        capzoo_cli(*small_scst(run_in(tmp_path), f"{options} --scst.temperature 1"))
        rewards[lr] = fmean(curve(run_in(tmp_path / f"lr{epochs}"), "train/reward")[-50:])
    assert rewards[0.002] > 1.1 * rewards[0], rewards
