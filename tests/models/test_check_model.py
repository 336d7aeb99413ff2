"""What an outside author gets: the public attention blocks, and the contract check."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import capzoo
from capzoo.models.stored import import_class
from support.models import CPU, TINY

BLOCKS = {
    "additive": lambda: capzoo.AdditiveAttention(8, 8, 4),
    "multi_head": lambda: capzoo.MultiHeadAttention(8, 2),
    "xlinear": lambda: capzoo.XLinearAttention(8, 2),
}


class Own(capzoo.RecurrentCaptioner):
    def __init__(self, inputs, block="additive", fault=""):
        super().__init__(inputs)
        self.fault, self.attention = fault, BLOCKS[block]()
        self.project, self.embedding = nn.Linear(inputs.require("regions")[-1], 8), nn.Embedding(inputs.vocab_size, 8)
        self.output = nn.Linear(8, inputs.vocab_size)
        self.spare = nn.Linear(1, 1) if fault == "unused" else None
        self.shift = torch.randn(8) if fault == "unsaved" else 0

    def encode(self, features):
        keys, values = self.attention.prepare(self.project(features["regions"]))
        memory = {"keys": keys, "values": values, "mask": features["mask"] | (self.fault == "unmasked")}
        return memory | ({"table": torch.ones(7)} if self.fault == "shape" else {})

    def start(self, memory, rows):
        return {"h": memory["keys"].new_zeros(rows.count, 8)}

    def embed(self, words):
        return self.embedding(words) + self.shift

    def advance(self, embedded, state, memory, rows):
        h = embedded + state["h"] + (embedded.mean(0) if self.fault == "mixing" else 0)
        attended, weights = self.attention(h, memory["keys"], memory["values"], memory["mask"], rows)
        h = (h + attended * (self.fault != "blind")).tanh()
        if self.fault == "in_place":
            state["h"] = h
        return h, {"h": h}, {"regions": weights * (2 if self.fault == "weights" else 1)}

    def read_out(self, output):
        return self.output(output)


@pytest.mark.parametrize("block", BLOCKS)
def test_a_model_on_each_public_block_passes_and_the_random_stream_is_left_alone(block):
    before = torch.get_rng_state()
    capzoo.check_model(Own, block=block)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"'table' has the shape \(7,\)"),
        ("in_place", "it changed"),
        ("weights", "'regions' do not sum to 1"),
        ("mixing", "no row sees another(.|\n)*Beam search"),
        ("blind", "other images gave the same logits"),
        ("unmasked", "Regions that are masked"),
        ("unused", "spare.weight"),
        ("unsaved", "the same model again"),
    ],
)
def test_each_fault_is_named(fault, message):
    with pytest.raises(capzoo.CapzooError, match=message):
        capzoo.check_model(Own, fault=fault)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in ("updown", "sca_cs") else pytest.mark.slow) for name in TINY]
)
def test_our_models_pass(name):
    path, arguments, _ = TINY[name]
    assert capzoo.check_model(import_class(path), **arguments) is None


def test_multi_head_attention_is_pytorchs():
    ours, theirs = capzoo.MultiHeadAttention(8, 2), nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    queries, regions, mask = torch.randn(2, 3, 8), torch.randn(2, 4, 8), torch.arange(4) < torch.tensor([[4], [2]])
    found, _ = ours(queries.flatten(0, 1), *ours.prepare(regions), mask, capzoo.Rows.regular(2, 3, CPU))
    assert_close(found, theirs(queries, regions, regions, ~mask)[0].flatten(0, 1))
