"""The X-Linear attention block (Pan et al., 2020): bilinear attention over regions and over channels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.fast.joint import joint_scores_and_mean
from capzoo.layers.multi_head import check_heads
from capzoo.layers.regions import masked_softmax
from capzoo.layers.rows import Rows

CELU_ALPHA = 1.3


class PairedEmbedding(nn.Module):
    """Two of the paper's embeddings phi(x) = GroupNorm(CELU(Linear(x))) of one input, in one matrix product."""

    def __init__(self, width: int, heads: int, elu: bool) -> None:
        super().__init__()
        self.linear = Linear(width, 2 * width)
        self.activation = nn.CELU(CELU_ALPHA) if elu else nn.ReLU()
        self.gain = nn.Parameter(torch.ones(2, heads, width // heads))
        self.shift = nn.Parameter(torch.zeros(2, heads, width // heads))

    def forward(self, x: Tensor) -> Tensor:
        """(..., D) -> (..., 2, H, D / H). GroupNorm with one group per head equals a LayerNorm of each head."""
        x = self.activation(self.linear(x)).unflatten(-1, self.gain.shape)
        return torch.addcmul(self.shift, F.layer_norm(x, x.shape[-1:]), self.gain)


class XLinearAttention(nn.Module):
    """X-LAN's attention, which multiplies the query by each key, and weights both the regions and the channels."""

    def __init__(self, width: int, heads: int, *, elu: bool = True, dropout: float = 0.1) -> None:
        super().__init__()
        check_heads(width, heads)
        head, middle = width // heads, width // heads // 2
        self.query = PairedEmbedding(width, heads, elu)  # q multiplies the keys, and u the values
        self.key_value = PairedEmbedding(width, heads, elu)
        self.joint = nn.Linear(head, middle)
        self.dropout = Dropout(dropout)
        self.spatial = nn.Linear(middle, 1)
        self.channel = nn.Linear(middle, head)

    def prepare(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values (B, H, N, D / H) of regions (B, N, D). Call this once, in `encode`."""
        keys, values = self.key_value(regions).permute(2, 0, 3, 1, 4).contiguous()
        return keys, values

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        """Queries (R, D) -> the attended values (R, D), and the spatial weights (R, H, N)."""
        return self.attend(query, keys, values, None if mask is None else rows.spread(mask), rows)

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        """Like `forward`, but each query has a mask (R, N) of its own, as attention to earlier words needs."""
        q, u = self.query(query).unbind(1)  # (R, H, D / H) each
        real = q.new_ones(1, keys.shape[2]) if mask is None else mask.to(q.dtype)
        shares = real / real.sum(1, keepdim=True)
        scores, mean = joint_scores_and_mean(q, keys, rows.index, shares, self.joint, self.dropout, self.spatial)
        beta_s, beta_c = masked_softmax(scores, mask), self.channel(mean).sigmoid()
        attended = rows.ungroup((rows.group(beta_s).transpose(1, 2) @ values).transpose(1, 2))
        return (beta_c * u * attended).flatten(1), beta_s
