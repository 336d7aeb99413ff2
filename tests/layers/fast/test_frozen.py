"""The fast forms of frozen networks, against PyTorch's own operations."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from capzoo.layers.fast import frozen


@pytest.mark.parametrize("rows", [1, 13, 64])
def test_the_fused_activation_equals_the_plain_one(rows):
    torch.manual_seed(0)
    block, x = frozen.GeluFeedForward(nn.Linear(24, 40), nn.Linear(40, 24)), 3 * torch.randn(2, rows, 24)
    with torch.no_grad():
        assert_close(block(x), block.fc2(F.gelu(block.fc1(x), approximate="tanh")), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"scale": 0.5}, {"is_causal": True}, {"attn_mask": torch.eye(9).bool()}])
def test_attention_by_head_equals_the_fused_one_and_leaves_masks_to_it(options, monkeypatch):
    torch.manual_seed(0)
    inputs, calls, by_head = torch.randn(3, 2, 4, 9, 8).bfloat16(), [], frozen._attention_by_head
    monkeypatch.setattr(frozen, "_is_long_bfloat16", lambda _: True)
    monkeypatch.setattr(frozen, "_attention_by_head", lambda *x: calls.append(1) or by_head(*x))
    with torch.no_grad(), frozen.FastProducts():
        found = F.scaled_dot_product_attention(*inputs, **options)
    assert_close(found.float(), F.scaled_dot_product_attention(*inputs.float(), **options), atol=0.04, rtol=0)
    assert len(calls) == (options.keys() <= {"scale"})
