import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import capzoo
from capzoo.layers.transformer import sinusoids
from capzoo.models.position_aware_transformer import fuse
from capzoo.text.tokens import END, START
from support.models import forced_logits, random_layers, random_words, tiny_model

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def test_fusion_equals_the_loop():
    torch.manual_seed(0)
    high, low = torch.randn(2, 3, 4), torch.randn(2, 12, 4)
    for image, i in np.ndindex(2, 3):
        weights = torch.stack([high[image, i] @ cell / 2 for cell in low[image]]).softmax(0)
        assert_close(fuse(high, low)[image, i], high[image, i] + sum(map(torch.mul, weights, low[image])))
    assert_close(fuse(high, low.flip(1)), fuse(high, low))
    assert_close(fuse(high, low[:, :1].expand_as(low)), high + low[:, :1])


def test_the_pyramid_flows_from_the_top_down_only():
    model = tiny_model("pat")
    layers, other = random_layers(model), random_layers(model, seed=1)
    high, low = model.pyramid(layers)
    assert low.shape[1] == 4 * high.shape[1]
    assert (model.pyramid(layers | {"map": other["map"]})[1] - low).abs().max() > 0.1
    assert_close(model.pyramid(layers | {"map3": other["map3"]})[0], high)


def test_the_pooled_vector_is_added_to_every_cell_of_the_top_level():
    model = tiny_model("pat", fusion=False, pooled=True)
    layers, network = random_layers(model, images=1), model.pyramid.network
    cells, whole = (x / x.square().mean().sqrt() for x in (layers["map"][0], layers["pooled"][0]))
    top = network.inner_blocks[0](cells.permute(2, 0, 1)) + network.inner_blocks[1](whole[:, None, None])
    assert_close(model.pyramid(layers)[0][0], F.layer_norm(network.layer_blocks[0](top).flatten(1).T, [16]), **CLOSE)


@pytest.mark.parametrize(("smoothing", "changed"), [(True, [0, 1, 4, 5]), (False, [0])])
def test_only_smoothing_mixes_a_levels_neighbouring_cells(smoothing, changed):
    model = tiny_model("pat", fusion=False, smoothing=smoothing)
    cells = random_layers(model, images=1)["map"]
    other = cells.clone()
    other[0, 0, 0] = cells[0, 0, 0].flip(0)  # the map's scale stays the same
    difference = model.pyramid({"map": cells})[0] - model.pyramid({"map": other})[0]
    assert (difference[0].abs().amax(1) > 1e-3).nonzero().flatten().tolist() == changed


def test_the_scale_of_a_backbones_level_does_not_matter():
    model = tiny_model("pat")
    layers = random_layers(model)
    assert_close(model.pyramid(layers | {"map2": 50 * layers["map2"]}), model.pyramid(layers), **CLOSE)


@pytest.mark.parametrize(
    ("switches", "read", "cells"),
    [
        ({}, {"map", "map2", "map3"}, 16),
        ({"low_level": 4}, {"map", "map2"}, 16),
        ({"high_level": 4}, {"map", "map2", "map3"}, 64),
        ({"fusion": False}, {"map"}, 16),
        ({"low_level": 4, "pooled": True}, {"pooled", "map", "map2"}, 16),
    ],
)
def test_the_levels_that_are_asked_for_are_those_that_reach_the_decoder(switches, read, cells):
    model = tiny_model("pat", **switches)
    layers, other = random_layers(model), random_layers(model, seed=1)
    memory = model.memory_of([layers])["keys0"]
    assert set(model.inputs.features) == read
    assert memory.shape[-2] == cells
    for name in read:
        assert (model.memory_of([layers | {name: other[name]}])["keys0"] - memory).abs().max() > 1e-2


@pytest.mark.parametrize("positions", [True, False])
def test_only_positions_make_the_encoder_mind_the_order_of_cells(positions):
    model = tiny_model("pat", positions=positions)
    cells = torch.randn(1, 16, 16)
    assert torch.allclose(model.encoder(cells.flip(1)), model.encoder(cells).flip(1), atol=1e-4) != positions


def test_value_edges_switch_off_alone():
    both, keys_only = tiny_model("pat"), tiny_model("pat", value_edges=False)
    left_over = keys_only.load_state_dict(both.state_dict(), strict=False).unexpected_keys
    assert {key.split(".")[-2] for key in left_over} == {"value_edges"}
    one, other = (forced_logits(m, random_layers(m), *random_words(m)) for m in (both, keys_only))
    assert (one - other).abs().max() > 1e-3


def test_the_decoder_equals_pytorchs():
    model, encoded = tiny_model("pat", encoder_layers=2), []
    model.encoder.register_forward_hook(lambda _, __, cells: encoded.append(cells))
    found = forced_logits(model, random_layers(model, images=1), np.array([[4, 8, 6, END]]), np.array([0]))
    x = model.embedding(torch.tensor([[START, 4, 8, 6]])) + sinusoids(torch.arange(4), 16)
    assert (len(model.encoder), len(model.decoder)) == (2, 2)
    for ours in model.decoder:
        theirs = nn.TransformerDecoderLayer(16, 2, 24, dropout=0, batch_first=True)
        past, image, last = theirs.self_attn, theirs.multihead_attn, ours.feed_forward
        past.in_proj_weight, past.in_proj_bias = ours.past.query_key_value.parameters()
        pairs = zip(ours.image.query.parameters(), ours.image.key_value.parameters(), strict=True)
        image.in_proj_weight, image.in_proj_bias = (nn.Parameter(torch.cat(pair)) for pair in pairs)
        past.out_proj, image.out_proj = ours.past.output, ours.image.output
        theirs.linear1, theirs.linear2 = last.expand, last.reduce
        for name, norm in [("norm1", ours.past_norm), ("norm2", ours.image_norm), ("norm3", last.norm)]:
            getattr(theirs, name).load_state_dict(norm.state_dict())
        x = theirs(x, encoded[0], tgt_mask=nn.Transformer.generate_square_subsequent_mask(4))
    assert_close(found, F.linear(x, model.embedding.weight, model.output.bias), **CLOSE)


@pytest.mark.parametrize(
    "arguments", [{"heads": 3}, {"encoder_layers": 0}, {"decoder_layers": 0}, {"high_level": 4, "low_level": 4}]
)
def test_impossible_settings_are_refused_by_name(arguments):
    with pytest.raises(capzoo.CapzooError, match=f"--model.{next(iter(arguments))}"):
        tiny_model("pat", **arguments)
