"""The switch to the plain forms, and what they allow: `torch.compile` and `torch.export`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export
from torch.fx.experimental import _config as shapes_config
from torch.testing import assert_close

import capzoo
from capzoo import Captions, Rows
from capzoo.layers.fast import cpu
from capzoo.layers.fast.deferred import Linear, deferred_gradients
from capzoo.text.tokens import START
from support.models import CPU, TINY, random_layers, random_words, tiny_model

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
ONE_OF_EACH = ("show_tell", "xlan", "glied", "sca_cs", "pat", "updown")
MODELS = [pytest.param(name, marks=() if name in ONE_OF_EACH else pytest.mark.slow) for name in TINY]


def random_features(model, images=3):
    return model.inputs.features_from(random_layers(model, images))


@pytest.mark.parametrize("name", TINY)
def test_the_plain_forms_give_the_same_logits_and_gradients(name):
    model = tiny_model(name)
    features, captions = random_features(model), Captions(*random_words(model), 3, CPU)

    def run():
        logits = model.teacher_force(model.encode(features), captions)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        return logits, torch.autograd.grad(F.cross_entropy(logits, captions.targets), weights, materialize_grads=True)

    with capzoo.plain_forms():
        plain = run()
    assert_close(run(), plain, **CLOSE)


def dropout_is_pytorchs():
    found = []
    for kind in (cpu.Dropout, nn.Dropout):
        torch.manual_seed(0)
        found.append(kind(0.5)(torch.ones(100)))
    return torch.equal(*found)


def test_the_switch_holds_for_one_block_of_one_thread_and_the_variable_for_all(monkeypatch):
    with ThreadPoolExecutor(1) as other:
        with capzoo.plain_forms():
            assert dropout_is_pytorchs() and not other.submit(dropout_is_pytorchs).result()
        assert not dropout_is_pytorchs()
        monkeypatch.setenv("CAPZOO_PLAIN", "1")
        assert dropout_is_pytorchs() and other.submit(dropout_is_pytorchs).result()


def test_one_threads_word_loop_does_not_reach_into_another_threads():
    layer, (ours, theirs) = Linear(4, 3), torch.randn(2, 5, 4)

    def gradient(x):
        return torch.autograd.grad(layer(x).sum(), layer.weight)[0]

    def in_a_loop_of_its_own(x):
        with deferred_gradients(layer):
            return gradient(x)

    with ThreadPoolExecutor(1) as other, deferred_gradients(layer):
        first = layer(ours)
        for run in (gradient, in_a_loop_of_its_own):
            assert_close(other.submit(run, theirs).result(), theirs.sum(0).expand(3, 4))
        assert_close(torch.autograd.grad((first + layer(ours)).sum(), layer.weight)[0], 2 * ours.sum(0).expand(3, 4))


def two_words(model, features):
    memory = model.encode(features)
    rows = Rows.regular(next(iter(memory.values())).shape[0], 2, CPU)
    first = model.step(torch.full((rows.count,), START), model.start(memory, rows), memory, rows)
    return model.step(rows.index + 4, first.state, memory, rows).logits


@pytest.mark.parametrize("name", MODELS)
def test_every_model_compiles_as_one_graph(name):
    torch.compiler.reset()
    model = tiny_model(name)
    features = random_features(model)
    with torch.no_grad():
        compiled = torch.compile(two_words, backend="eager", fullgraph=True)(model, features)
        assert_close(compiled, two_words(model, features), **CLOSE)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_model_has_the_same_gradients(backend):
    torch.compiler.reset()
    model = tiny_model("xlan", encoder_blocks=1)
    found = [
        torch.autograd.grad(run(model, random_features(model)).square().mean(), list(model.parameters()))
        for run in (torch.compile(two_words, backend=backend, fullgraph=True), two_words)
    ]
    assert_close(*found, **CLOSE)


# Export also guards against sizes of 1, for the sake of strides alone. An ONNX graph has no such guards.
UNGUARDED = {"check_guards": False}


class Start(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, features):
        memory = self.model.encode(features)
        return memory, self.model.start(memory, Rows.regular(next(iter(memory.values())).shape[0], 1, CPU))


class Next(Start):
    """Words are (B, K), which tells the graph how many rows each image has."""

    def forward(self, words, state, memory):
        step = self.model.step(words.flatten(), state, memory, Rows.regular(*words.shape, CPU))
        return step.logits, step.state


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
@shapes_config.patch(backed_size_oblivious=True)  # as in torch.onnx.export, or sizes are taken to be 2 or more
def test_two_exported_graphs_serve_any_batch_beam_and_caption_length(name):
    model, free = tiny_model(name), Dim.DYNAMIC  # export fails if the code fixes such a size
    features, words = random_features(model), torch.full((3, 2), START)
    start = export(Start(model), (features,), dynamic_shapes=({key: {0: free} for key in features},)).module(
        **UNGUARDED
    )
    memory, state = start(features)
    state = {key: x.repeat_interleave(2, 0) for key, x in state.items()}
    for _ in range(2):  # export takes a size of 0 or 1 in its example to be fixed
        state = Next(model)(words, state, memory)[1]
    shapes = (
        {0: free, 1: free},
        {key: {0: free, 3: free} if key.startswith("past") else {0: free} for key in state},
        {key: {0: free} for key in memory},
    )
    step = export(Next(model), (words, state, memory), dynamic_shapes=shapes).module(**UNGUARDED)
    for images, beams in ((1, 1), (4, 3)):
        features, count = random_features(model, images), images * beams
        captions = Captions(
            np.random.default_rng(0).integers(4, 11, (count, 4)), np.arange(count) // beams, images, CPU
        )
        memory, state = start(features)
        state, found = {key: x.repeat_interleave(beams, 0) for key, x in state.items()}, []
        for words in captions.inputs.T:
            logits, state = step(words.reshape(images, beams), state, memory)
            found.append(logits)
        assert_close(torch.cat(found), model.teacher_force(model.encode(features), captions), **CLOSE)
