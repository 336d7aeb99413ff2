"""The scores w . tanh(u a + shift) of thousands of numbers u, which SCA-CNN's channel-wise attention asks for.

A score is a smooth function of u. So the function is evaluated at a few Chebyshev nodes, and interpolated between them.
"""

import math

import torch
from torch import Tensor

from capzoo.layers.fast.switch import is_plain

TOLERANCE = 1e-5
FEWEST_NODES = 8


def nodes_needed(values: Tensor, a: Tensor) -> int:
    """Enough nodes for numbers within the range of `values` (..., C). It waits for the device: call it once a batch.

    tanh has poles at +-i pi / 2, which sets the rate at which the interpolation's error falls with each node.
    """
    if is_plain():
        return values.shape[-1]
    low, high = values.detach().aminmax()
    reach = float(a.detach().abs().max() * (high - low)) / 2
    nodes = math.ceil(-math.log(TOLERANCE) / math.asinh(math.pi / 2 / reach)) if 0 < reach < math.inf else 0
    return min(max(nodes, FEWEST_NODES), values.shape[-1])


def tanh_scores(u: Tensor, a: Tensor, shift: Tensor, w: Tensor, nodes: int) -> Tensor:
    """u (B, K or 1, C), a and w (width,), shift (B, K, width) -> (B, K, C). With C nodes, the scores are exact."""

    def hidden(points: Tensor) -> Tensor:
        return torch.addcmul(shift.unsqueeze(2), points.unsqueeze(3), a).tanh()  # (B, K, n, width)

    def at_u(at_nodes: Tensor) -> Tensor:
        return torch.einsum("bkn,bknc->bkc", at_nodes @ to_coefficients, polynomials)

    if is_plain() or nodes >= u.shape[-1]:
        return hidden(u) @ w
    fixed = u.detach()
    low, high = fixed.aminmax(dim=-1, keepdim=True)
    middle, radius = (high + low) / 2, ((high - low) / 2).clamp(min=1e-6)
    degrees = torch.arange(nodes, device=u.device, dtype=u.dtype)
    angles = (degrees + 0.5) * (math.pi / nodes)
    to_coefficients = (angles.unsqueeze(1) * degrees).cos() * ((1 + (degrees > 0)) / nodes)
    polynomials = (((fixed - middle) / radius).clamp(-1, 1).acos().unsqueeze(2) * degrees.unsqueeze(1)).cos_()
    at_nodes = hidden(middle + radius * angles.cos())
    if not u.requires_grad:
        return at_u(at_nodes @ w)
    # The slope is interpolated too, which is cheaper and steadier than differentiating the polynomials.
    return at_u(at_nodes @ w) + at_u((1 - at_nodes.detach().square()) @ (w * a).detach()) * (u - fixed)
