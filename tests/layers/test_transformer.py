import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from capzoo.layers.captions import Captions
from capzoo.layers.multi_head import MultiHeadAttention
from capzoo.layers.rows import Rows
from capzoo.layers.transformer import CausalAttention, NextWords, WholeCaptions, sinusoids
from capzoo.text.tokens import END, PAD
from support.models import CPU, attention_by_loop, tiny_model


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_cross_attention_equals_the_loop():
    attention, items, queries = MultiHeadAttention(12, 3), torch.randn(2, 5, 12), torch.randn(4, 12)
    owners, real = np.array([1, 0, 1, 1]), [5, 3]
    mask = torch.arange(5) < torch.tensor(real)[:, None]
    found, _ = attention(queries, *attention.prepare(items), mask, Rows(owners, 2, CPU))
    for query, image, result in zip(queries, owners, found, strict=True):
        keys, values = attention.key_value(items[image, : real[image]]).chunk(2, 1)
        assert_close(result, attention.output(attention_by_loop(attention.query(query[None]), keys, values, 3))[0])


def test_causal_attention_equals_the_loop_both_packed_and_cached():
    attention, x = CausalAttention(12, 3), torch.randn(2, 4, 12)
    expected = torch.zeros_like(x)
    for row, t in np.ndindex(2, 4):
        q, k, v = attention.query_key_value(x[row, : t + 1]).chunk(3, 1)
        expected[row, t] = attention.output(attention_by_loop(q[-1:], k, v, 3))
    captions = Captions(np.array([[4, 5, 6, END], [4, END, PAD, PAD]]), np.array([0, 0]), 1, CPU)
    assert_close(attention(captions.pack(x), WholeCaptions(captions)), captions.pack(expected))
    state = NextWords.start(captions.rows, 1, 12, 3)
    for t in range(4):
        words = NextWords(captions.inputs[:, t], state, captions.rows)
        assert_close(attention(x[:, t], words), expected[:, t])
        state = words.state


def test_sinusoids_equal_the_formula():
    expected = [[f(t / 10000 ** (i / 6)) for i in (0, 2, 4) for f in (math.sin, math.cos)] for t in (0, 1, 17)]
    assert_close(sinusoids(torch.tensor([0, 1, 17]), 6), torch.tensor(expected))


@pytest.mark.parametrize("name", ["glied", "pat"])
def test_a_new_tied_model_does_not_echo_its_input(name):
    model = tiny_model(name, width=128, words=[f"w{i}" for i in range(50)], regions=False)
    layers = {
        key: torch.rand(1, *x) for key, x in model.inputs.encoder.activation_shapes(model.inputs.features).items()
    }
    memory, rows, words = model.memory_of([layers]), Rows.regular(1, 50, CPU), torch.arange(4, 54)
    logits = model.step(words, model.start(memory, rows), memory, rows).logits
    assert model.output.weight is model.embedding.weight
    assert (logits.argmax(1) == words).float().mean() < 0.2
