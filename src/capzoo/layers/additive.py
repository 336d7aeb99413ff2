"""Conventional attention, after Bahdanau et al. (2015): softmax over i of w . tanh(W_v v_i + W_h h)."""

from torch import Tensor, nn

from capzoo.layers.fast.deferred import Linear
from capzoo.layers.regions import masked_softmax
from capzoo.layers.rows import Rows


class AdditiveAttention(nn.Module):
    """Attention that scores each region with a small tanh network, whose hidden size is `width`."""

    def __init__(self, query_width: int, region_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(region_width, width)
        self.query = Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)  # a bias would cancel in the softmax

    def prepare(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values of regions (B, N, F). Call this once per batch of images, in `encode`."""
        return self.key(regions), regions

    def weigh(self, keys: Tensor, query: Tensor, rows: Rows, mask: Tensor | None = None) -> Tensor:
        """Keys (B, K or 1, N, width) and queries (R, D) -> the weights (B, K, N)."""
        mixed = (keys + rows.group(self.query(query)).unsqueeze(2)).tanh()  # (B, K, N, width)
        return masked_softmax(self.score(mixed).squeeze(-1), mask)

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        """Queries (R, D) -> the attended values (R, F), and the weights (R, N)."""
        weights = self.weigh(keys.unsqueeze(1), query, rows, mask)
        return rows.ungroup(weights @ values), rows.ungroup(weights)
