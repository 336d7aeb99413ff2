import numpy as np
import pytest
import torch
from torch.testing import assert_close

import capzoo
from capzoo.layers.rows import Rows
from capzoo.text.tokens import FIRST_WORD
from support.models import CPU, forced_logits, random_layers, random_words, tiny_model


def test_the_papers_size():
    with torch.device("meta"):
        model = capzoo.XLAN(capzoo.Inputs.for_regions(map(str, range(9488 - FIRST_WORD)), 2048))
    assert sum(weight.numel() for weight in model.parameters()) == 75_189_781


def test_the_order_of_regions_does_not_matter():
    model = tiny_model("xlan")
    layers, order = random_layers(model), np.random.default_rng(0).permutation(5)
    shuffled = {name: x[:, order] for name, x in layers.items()}
    assert_close(
        forced_logits(model, shuffled, *random_words(model)), forced_logits(model, layers, *random_words(model))
    )


@pytest.mark.parametrize(("kind", "depends"), [("xlinear", True), ("conventional", False)])
def test_only_xlinear_attention_to_one_region_depends_on_the_query(kind, depends):
    attention = tiny_model("xlan", decoder_attention=kind).attention
    outputs, _ = attention(torch.randn(2, 16), *attention.prepare(torch.randn(1, 1, 16)), None, Rows.regular(1, 2, CPU))
    assert torch.allclose(outputs[0], outputs[1]) != depends


def test_elu_changes_the_function_and_not_the_weights():
    with_elu, without = tiny_model("xlan"), tiny_model("xlan", elu=False)
    without.load_state_dict(with_elu.state_dict())
    arguments = random_layers(without), *random_words(without)
    assert (forced_logits(with_elu, *arguments) - forced_logits(without, *arguments)).abs().max() > 1e-3


@pytest.mark.parametrize("blocks", range(5))
def test_regions_see_each_other_only_through_encoder_blocks(blocks):
    model = tiny_model("xlan", encoder_blocks=blocks)
    regions = torch.randn(1, 3, 12).repeat(2, 1, 1)
    regions[1, 2] += 1
    keys = model.encode({"regions": regions})["keys"]
    assert len(model.blocks) == blocks
    assert torch.allclose(keys[0, :, 0], keys[1, :, 0], atol=1e-6) == (blocks == 0)
