"""Linear layers in 8 bits, against the same layers in float32."""

import pickle

import pytest
import torch
from torch import nn

import capzoo
from capzoo.encoders.backbone import Backbone, encoder_from
from capzoo.encoders.config import BackboneConfig
from capzoo.layers.fast import int8
from support.hub import save_tiny

pytestmark = pytest.mark.skipif(not int8.has_8_bits(), reason="it needs oneDNN and AVX2")


@pytest.fixture(autouse=True)
def frozen():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def errors(ours, exact):
    """Each token's, relative to its size."""
    return (ours - exact).norm(dim=-1) / exact.norm(dim=-1)


@pytest.mark.parametrize("tokens", [1, 13, 200])
def test_tokens_of_any_size_are_equally_exact(tokens):
    plain, x = nn.Linear(96, 50), torch.randn(2, tokens, 96) * torch.logspace(-3, 3, tokens).unsqueeze(1)
    assert 0 < errors(int8.Int8Linear(plain)(x), plain(x)).max() < 0.025


def test_a_huge_channel_does_not_round_the_others_away():
    plain, x = nn.Linear(256, 64), torch.randn(40, 256)
    x[:, 7], plain.weight[:, 7] = 60, 0
    assert errors(int8.Int8Linear(plain)(x), plain(x)).mean() < 0.08  # without the rotation it is 0.14


def test_the_largest_products_do_not_overflow():
    plain, x = nn.Linear(64, 16), torch.zeros(3, 64)
    x[:, :: int8.BLOCK], plain.weight[:] = 5, 0
    plain.weight[:, :: int8.BLOCK] = 3  # rotated, every value of both is at its peak
    assert errors(int8.Int8Linear(plain)(x), plain(x)).max() < 0.02


def test_a_token_of_zeros_gets_the_bias():
    plain = nn.Linear(32, 8)
    assert torch.equal(int8.Int8Linear(plain)(torch.zeros(1, 32))[0], plain.bias)


def test_a_token_does_not_depend_on_its_batch_nor_on_pickling():
    layer, x = int8.Int8Linear(nn.Linear(64, 16)), torch.randn(30, 64) * torch.rand(30, 1)
    together = layer(x)
    assert torch.equal(together, torch.cat([pickle.loads(pickle.dumps(layer))(row) for row in x.split(1)]))


@pytest.mark.parametrize(("kind", "precision"), [("siglip", "int8"), ("clip", "fastest"), ("dinov2", "fastest")])
def test_a_backbone_computes_in_8_bits_if_asked_or_if_that_is_fastest(kind, precision, tmp_path, monkeypatch):
    monkeypatch.setattr("capzoo.encoders.networks.abilities", lambda: {"avx512_bf16": precision == "int8"})
    monkeypatch.setattr(int8, "MEDIUM_WEIGHT", 1)
    monkeypatch.setattr(int8, "BLOCK", 4)  # the tiny towers are narrow
    monkeypatch.setattr(int8, "ROTATION", int8.ROTATION[:4, :4] * 8**0.5)
    save_tiny(kind, tmp_path)
    exact, fast = (Backbone.from_config(BackboneConfig(str(tmp_path), precision=x)) for x in ("float32", precision))
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    ours, theirs = (each.extract(pixels, ["map", "map2"]) for each in (fast, exact))
    assert all(0 < errors(ours[name].float(), theirs[name].float()).max() < 0.05 for name in ("map", "map2"))
    assert exact.cache_key != fast.cache_key == encoder_from(fast.describe()).cache_key
    assert fast.network.state_dict().keys() == exact.network.state_dict().keys()
    with capzoo.plain_forms():
        assert errors(fast.extract(pixels, ["map"])["map"].float(), theirs["map"].float()).max() < 2e-3


def test_a_network_of_16_bits_computes_as_its_float32_copy_and_keeps_its_own_weights():
    stored = nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 512), nn.Linear(512, 8)).bfloat16()
    x, twin = torch.randn(5, 512), int8.in_8_bits(stored)
    found = twin(x)
    with capzoo.plain_forms():
        plain = twin(x)
    assert twin[1].plain is stored[1] and stored[0].weight.dtype == torch.bfloat16
    assert torch.equal(found, int8.in_8_bits(stored.float())(x)) and torch.equal(plain, stored(x))
