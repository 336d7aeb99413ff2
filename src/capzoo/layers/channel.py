"""SCA-CNN's channel-wise attention, exactly and by interpolation.

Given the hidden state, a channel's score is a smooth function of one number, that channel's mean. So the function is
evaluated at a few Chebyshev nodes that span the means, and not at each of thousands of channels.
"""

import math

import torch
from torch import Tensor, nn

from capzoo.kernels.deferred import Linear
from capzoo.layers.rows import Rows

TOLERANCE = 1e-5
FEWEST_NODES = 8


class ChannelAttention(nn.Module):
    """beta = softmax over channels c of w . tanh(u_c w_c + b_c + W_h h), where u_c is the mean of channel c."""

    def __init__(self, query_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(1, width)
        self.query = Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)  # a bias would cancel in the softmax

    def nodes_needed(self, values: Tensor) -> int:
        """Enough nodes for means that lie within the range of `values`. It waits for the device: call it once a batch.

        tanh has poles at +-i pi / 2, which sets the rate at which the interpolation's error falls with each node.
        """
        low, high = values.detach().aminmax()
        reach = float(self.key.weight.detach().abs().max() * (high - low)) / 2
        if not 0 < reach < math.inf:
            return FEWEST_NODES
        return max(FEWEST_NODES, math.ceil(-math.log(TOLERANCE) / math.asinh(math.pi / 2 / reach)))

    def forward(self, means: Tensor, h: Tensor, rows: Rows, nodes: int) -> Tensor:
        """Means (B, K, C), or (B, 1, C) if an image's rows share them, and states (R, D) -> beta (B, K, C).

        With as many nodes as channels there is nothing to save, and the result is the exact one.
        """
        query = rows.group(self.query(h))
        with torch.autocast(h.device.type, enabled=False):
            means, shift = means.to(self.key.weight.dtype), query + self.key.bias
            if nodes >= means.shape[-1]:
                return self.score(self._hidden(means, shift)).squeeze(-1).softmax(-1)
            return self._interpolated(means, shift, nodes).softmax(-1)

    def _hidden(self, points: Tensor, shift: Tensor) -> Tensor:
        """(B, K or 1, n) -> (B, K, n, width)."""
        return torch.addcmul(shift.unsqueeze(2), points.unsqueeze(3), self.key.weight[:, 0]).tanh()

    def _interpolated(self, means: Tensor, shift: Tensor, nodes: int) -> Tensor:
        fixed = means.detach()
        low, high = fixed.aminmax(dim=-1, keepdim=True)
        middle, radius = (high + low) / 2, ((high - low) / 2).clamp(min=1e-6)
        degrees = torch.arange(nodes, device=means.device, dtype=means.dtype)
        angles = (degrees + 0.5) * (math.pi / nodes)
        to_coefficients = (angles.unsqueeze(1) * degrees).cos() * ((1 + (degrees > 0)) / nodes)
        polynomials = (((fixed - middle) / radius).clamp(-1, 1).acos().unsqueeze(2) * degrees.unsqueeze(1)).cos_()

        def at_means(at_nodes: Tensor) -> Tensor:
            return torch.einsum("bkn,bknc->bkc", at_nodes @ to_coefficients, polynomials)

        hidden = self._hidden(middle + radius * angles.cos(), shift)
        scores = at_means(self.score(hidden).squeeze(-1))
        if not means.requires_grad:
            return scores
        # The slope is interpolated too, which is cheaper and steadier than differentiating the polynomials.
        with torch.no_grad():
            slopes = at_means((1 - hidden.square()) @ (self.score.weight[0] * self.key.weight[:, 0]))
        return scores + slopes * (means - fixed)
