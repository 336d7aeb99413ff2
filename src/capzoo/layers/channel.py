"""SCA-CNN's channel-wise attention (Chen et al., 2017)."""

import torch
from torch import Tensor, nn

from capzoo.layers.fast.deferred import Linear
from capzoo.layers.fast.interpolation import tanh_scores
from capzoo.layers.rows import Rows


class ChannelAttention(nn.Module):
    """beta = softmax over channels c of w . tanh(u_c w_c + b_c + W_h h), where u_c is the mean of channel c."""

    def __init__(self, query_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(1, width)
        self.query = Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)  # a bias would cancel in the softmax

    def forward(self, means: Tensor, h: Tensor, rows: Rows, nodes: int) -> Tensor:
        """Channel means (B, K or 1, C) and hidden states (R, D) -> the channels' attention weights beta (B, K, C)."""
        shift, w_c = rows.group(self.query(h)) + self.key.bias, self.key.weight[:, 0]
        with torch.autocast(h.device.type, enabled=False):
            return tanh_scores(means.to(w_c.dtype), w_c, shift, self.score.weight[0], nodes).softmax(-1)
