"""Multi-head attention (Vaswani et al., 2017), with the interface of the additive and X-Linear blocks."""

from torch import Tensor, nn

from capzoo.layers.fast.deferred import Linear
from capzoo.layers.rows import Rows
from capzoo.layers.transformer import attend_by_image, check_heads, split_heads


class MultiHeadAttention(nn.Module):
    """The Transformer's scaled dot-product attention, from each row's query to its image's regions."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        check_heads(width, heads)
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = Linear(width, width)

    def prepare(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values (B, H, N, D / H) of regions (B, N, D). Call this once, in `encode`."""
        keys, values = split_heads(self.key_value(regions), 2, self.heads)
        return keys, values

    def forward(
        self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        """Queries (R, D) -> the attended values (R, D), and the weights (R, H, N)."""
        attended, weights = attend_by_image(self.query(query), keys, values, mask, rows)
        return self.output(attended), weights

    def among(self, regions: Tensor, mask: Tensor | None) -> Tensor:
        """Self-attention: each of the regions (B, N, D) attends to all of its image's."""
        rows = Rows.regular(regions.shape[0], regions.shape[1], regions.device)
        return self(regions.flatten(0, 1), *self.prepare(regions), mask, rows)[0].view_as(regions)
