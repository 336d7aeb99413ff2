"""What every model must do."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from capzoo.decoding.beam import beam_search
from capzoo.decoding.options import Decoding
from capzoo.decoding.routine import in_eval_mode
from capzoo.decoding.sampling import greedy, sample
from capzoo.layers.captions import Captions
from capzoo.layers.fast.deferred import deferred_gradients
from capzoo.layers.rows import Rows
from capzoo.models.stored import read_checkpoint
from capzoo.text.tokens import END, FIRST_WORD, PAD, START
from capzoo.training.teacher_forcing import step_through
from support.models import CPU, TINY, forced_logits, random_layers, random_words, tiny_model

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(params=TINY)
def name(request):
    return request.param


@pytest.fixture
def model(name):
    return tiny_model(name)


def stepped_logits(model, layers, image, caption):
    """One caption of one image, word by word: no packing, no shared memory, no deferred gradients."""
    memory = model.memory_of([{key: x[image : image + 1] for key, x in layers.items()}])
    rows = Rows.regular(1, 1, CPU)
    state, logits = model.start(memory, rows), []
    for word in [START, *caption[caption != PAD][:-1]]:
        step = model.step(torch.tensor([word]), state, memory, rows)
        state = step.state
        logits.append(step.logits[0])
    return torch.stack(logits)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {key: weight.grad.clone() for key, weight in model.named_parameters() if weight.grad is not None}


def test_batched_teacher_forcing_equals_single_steps_gradients_included(model):
    layers, (words, owners) = random_layers(model), random_words(model)
    forced = forced_logits(model, layers, words, owners)
    stepped = [stepped_logits(model, layers, image, caption) for image, caption in zip(owners, words, strict=True)]
    real = torch.from_numpy(words != PAD)[:, : forced.shape[1]]
    assert_close(forced[real], torch.cat(stepped), **CLOSE)
    targets = torch.from_numpy(words[words != PAD])
    fast = gradients(model, F.cross_entropy(forced[real], targets))
    assert_close(fast, gradients(model, F.cross_entropy(torch.cat(stepped), targets)), **CLOSE)


def test_batched_steps_equal_teacher_forcing_gradients_included(model):
    layers, captions = random_layers(model), Captions(*random_words(model), 3, CPU)
    stepped = step_through(model, model.memory_of([layers]), captions)
    forced = model.teacher_force(model.memory_of([layers]), captions)
    assert_close(stepped, forced, **CLOSE)
    assert_close(*(gradients(model, F.cross_entropy(x, captions.targets)) for x in (stepped, forced)), **CLOSE)


def test_no_word_sees_a_later_one(model):
    layers, owners = random_layers(model), np.arange(3)
    words = np.tile([4, 5, 6, 7, 8, END], (3, 1))
    changed = words.copy()
    changed[:, 2] = 9
    before, after = (forced_logits(model, layers, w, owners) for w in (words, changed))
    assert_close(before[:, :3], after[:, :3], **CLOSE)
    assert (before[:, 3] - after[:, 3]).abs().max() > 1e-4


def test_the_image_matters(model):
    words, owners = random_words(model)
    one, other = (forced_logits(model, random_layers(model, seed=seed), words, owners) for seed in (0, 1))
    assert (one - other).abs().max() > 1e-4


def test_a_batch_decodes_as_its_images_one_at_a_time(model):
    layers, options = random_layers(model), Decoding(beam_size=3, n_best=2, max_length=6)
    together = beam_search(model, model.memory_of([layers]), options)
    for image in range(3):
        alone = beam_search(model, model.memory_of([{key: x[image : image + 1] for key, x in layers.items()}]), options)
        assert_close(alone.words[0], together.words[image])
        assert_close(alone.scores[0], together.scores[image], **CLOSE)


@pytest.mark.parametrize("name", [name for name, (_, _, takes_regions) in TINY.items() if takes_regions])
def test_masked_regions_change_nothing(model):
    layers, (words, owners) = random_layers(model), random_words(model)
    padded = {"regions": F.pad(layers["regions"], (0, 0, 0, 3)), "mask": F.pad(layers["mask"], (0, 3))}
    padded["regions"] = torch.where(padded["mask"][..., None], padded["regions"], 50 * torch.randn(3, 8, 1))
    assert_close(forced_logits(model, padded, words, owners), forced_logits(model, layers, words, owners), **CLOSE)


@pytest.mark.parametrize("loss", ["cross_entropy", "scst"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_every_parameter_gets_a_gradient(model, loss, dtype):
    model.train()
    layers, captions = random_layers(model), Captions(*random_words(model), 3, CPU)
    with torch.autocast("cpu", dtype, enabled=dtype is not None, cache_enabled=False):  # as Lightning sets it
        memory = model.memory_of([layers])
        if loss == "scst":
            with torch.no_grad():
                greedy(steady := in_eval_mode(model), steady.memory_of([layers]), Decoding(max_length=4))
            with deferred_gradients(model):
                scores = sample(model, memory, 2, Decoding(max_length=4, min_length=2)).scores
            assert scores.dtype == torch.float32
            total = scores.mean()
        else:
            total = F.cross_entropy(model.teacher_force(memory, captions).float(), captions.targets)
        extra = model.auxiliary_loss(memory, captions)
    found = gradients(model, total if extra is None else total + extra)
    assert found.keys() == {key for key, weight in model.named_parameters() if weight.requires_grad}
    assert all(gradient.isfinite().all() for gradient in found.values())
    assert all(gradient.any() for key, gradient in found.items() if not key.endswith("bias"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_beam_scores_stay_in_float32_under_mixed_precision(model, dtype):
    layers, options = random_layers(model), Decoding(max_length=3)
    with torch.no_grad(), torch.autocast("cpu", dtype):
        mixed = beam_search(model, model.memory_of([layers]), options).scores
    assert_close(mixed, beam_search(model, model.memory_of([layers]), options).scores, atol=0.3, rtol=0)
    assert (mixed != mixed.to(dtype)).any()


def test_saved_equals_loaded(model, tmp_path):
    torch.save({"capzoo": model.describe(), "state_dict": model.state_dict()}, tmp_path / "model.ckpt")
    loaded = read_checkpoint(tmp_path / "model.ckpt").build(trust_code=True)
    arguments = random_layers(model), *random_words(model)
    assert_close(forced_logits(loaded, *arguments), forced_logits(model, *arguments), atol=0, rtol=0)
    assert loaded.vocabulary == model.vocabulary


def test_beam_1_equals_greedy(model):
    memory, options = model.memory_of([random_layers(model)]), Decoding(beam_size=1, max_length=8)
    assert_close(beam_search(model, memory, options), greedy(model, memory, options), **CLOSE)


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(name, length_penalty):
    model, limit = tiny_model(name, words=["a", "b", "c"]), 4
    layers, ids = random_layers(model, images=2), range(FIRST_WORD, FIRST_WORD + 3)
    every = [[*c, END][:limit] for n in range(limit + 1) for c in itertools.product(ids, repeat=n)]
    words = np.array([caption + [PAD] * (limit - len(caption)) for caption in every])
    options = Decoding(beam_size=110, n_best=5, max_length=limit, min_length=0, length_penalty=length_penalty)
    found = beam_search(model, model.memory_of([layers]), options)
    for image in range(2):
        log_probs = forced_logits(model, layers, words, np.full(len(words), image)).log_softmax(-1)
        targets = torch.from_numpy(words)
        scores = (log_probs.gather(2, targets[..., None])[..., 0] * (targets != PAD)).sum(1)
        scores, best = (scores / (targets != PAD).sum(1) ** length_penalty).topk(5)
        assert_close(found.scores[image], scores, **CLOSE)
        assert_close(found.words[image], targets[best])


def test_attention_weights_sum_to_one(model):
    memory, rows = model.memory_of([random_layers(model)]), Rows.regular(3, 2, CPU)
    step = model.step(torch.full((6,), START), model.start(memory, rows), memory, rows)
    assert bool(step.attention) == (type(model).__name__ != "ShowAndTell")
    for weights in step.attention.values():
        assert len(weights) == 6
        assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]), **CLOSE)


def test_memory_has_an_entry_for_each_image_and_state_for_each_row(model):
    memory, rows = model.memory_of([random_layers(model)]), Rows.regular(3, 2, CPU)
    first = model.start(memory, rows)
    kept = {key: x.clone() for key, x in first.items()}
    second = model.step(torch.full((6,), START), first, memory, rows).state
    assert {len(x) for x in memory.values()} == {3}
    assert {len(x) for x in [*first.values(), *second.values()]} == {6}
    assert_close(first, kept, atol=0, rtol=0)


def test_words_are_read_on_the_models_device_and_never_wait_for_it(model, monkeypatch):
    """Meta tensors have no values, so asking for one fails, as does mixing them with tensors made on the CPU."""
    meta = torch.device("meta")
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # autocast does not know this device
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    memory = {key: x.to(meta) for key, x in model.memory_of([random_layers(model)]).items()}
    captions = Captions(*random_words(model), 3, meta)
    model.to(meta).train()
    for logits in (model.teacher_force(memory, captions), step_through(model, memory, captions)):
        assert (logits.device, logits.shape) == (meta, (len(captions.targets), len(model.vocabulary)))
    extra = model.auxiliary_loss(memory, captions)
    assert extra is None or extra.device == meta
