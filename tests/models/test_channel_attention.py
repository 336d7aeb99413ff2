import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from capzoo.layers.additive import AdditiveAttention
from capzoo.layers.fast.interpolation import FEWEST_NODES, nodes_needed
from capzoo.layers.rows import Rows
from capzoo.models.sca_cnn import weigh_channels
from support.models import CPU

ROWS = Rows(np.array([1, 0, 1]), 2, CPU)
CHANNELS = 600


def unit_layer(seed=0):
    """With small weights tanh is nearly linear, and the state cancels in the softmax."""
    torch.manual_seed(seed)
    layer = AdditiveAttention(5, 1, 7)
    for weight in layer.parameters():
        nn.init.normal_(weight)
    return layer


def test_the_exact_form_equals_the_loop():
    layer, means, h = unit_layer(), torch.rand(2, 1, 9), torch.randn(3, 5)
    found = ROWS.ungroup(weigh_channels(layer, means, h, ROWS, nodes=9))
    w_c, b_c, w_h, w = layer.key.weight[:, 0], layer.key.bias, layer.query.weight, layer.score.weight[0]
    for row, image in enumerate(ROWS.owners):
        scores = [w @ torch.tanh(u * w_c + b_c + w_h @ h[row]) for u in means[image, 0]]
        assert_close(found[row], torch.stack(scores).softmax(0))


@pytest.mark.parametrize("shared", [1, 2])
@pytest.mark.parametrize("span", [0.01, 1, 10, 30])
@pytest.mark.parametrize("seed", range(3))
def test_interpolation_equals_the_exact_form_gradients_included(seed, span, shared):
    layer, h = unit_layer(seed), torch.randn(3, 5, requires_grad=True)
    means = (span * torch.rand(2, shared, CHANNELS) ** 4).requires_grad_()
    nodes, probe, results = nodes_needed(means, layer.key.weight), torch.randn(3, CHANNELS), []
    assert nodes < CHANNELS
    for count in (nodes, CHANNELS):
        beta = ROWS.ungroup(weigh_channels(layer, means, h, ROWS, count))
        results.append([beta, *torch.autograd.grad((beta * probe).sum(), [means, h, *layer.parameters()])])
    assert_close(results[0][0], results[1][0], atol=0, rtol=3e-4)
    for fast, exact in zip(*results, strict=True):
        assert_close(fast, exact, atol=2e-3 * float(exact.detach().abs().max()) + 1e-7, rtol=0)


def test_wide_means_need_more_than_the_fewest_nodes():
    layer, means, h = unit_layer(), 30 * torch.rand(2, 1, CHANNELS), torch.randn(3, 5)
    assert (
        weigh_channels(layer, means, h, ROWS, FEWEST_NODES) / weigh_channels(layer, means, h, ROWS, CHANNELS) - 1
    ).abs().max() > 0.1


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_equal_means_get_equal_weights(value):
    layer, means = unit_layer(), torch.full((2, 1, 20), value, requires_grad=True)
    beta = weigh_channels(layer, means, torch.randn(3, 5), ROWS, nodes_needed(means, layer.key.weight))
    assert_close(beta, torch.full_like(beta, 1 / 20))
    assert torch.autograd.grad(beta[..., 0].sum(), means)[0].isfinite().all()
