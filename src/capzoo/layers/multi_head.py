"""Multi-head attention (Vaswani et al., 2017), with the interface of the additive and X-Linear blocks."""

from torch import Tensor, nn

from capzoo.errors import CapzooError
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.regions import masked_softmax
from capzoo.layers.rows import Rows


def attend(
    q: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, dropout: nn.Module | None = None
) -> tuple[Tensor, Tensor]:
    """Scaled dot-product attention: the attended values (B, H, K, D / H), and the weights (B, H, K, N).

    `mask` is (B, N) or (1, K, N). `scaled_dot_product_attention` is not used: on recent GPUs it calls cuDNN, which
    builds a new plan for each shape, and decoding has hundreds of shapes. Turning cuDNN off would affect every thread.
    """
    weights = masked_softmax(q * q.shape[-1] ** -0.5 @ keys.mT, mask)
    return (dropout(weights) if dropout else weights) @ values, weights


def attend_by_image(
    q: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rows: Rows, dropout: nn.Module | None = None
) -> tuple[Tensor, Tensor]:
    """Queries (n, D) attend to their image's keys and values (B, H, N, D / H) -> (n, D), and the weights (n, H, N)."""
    q = rows.group(q).unflatten(-1, (keys.shape[1], -1)).transpose(1, 2)  # (B, H, K, D / H)
    attended, weights = (rows.ungroup(x.transpose(1, 2)) for x in attend(q, keys, values, mask, dropout))
    return attended.flatten(1), weights


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """(B, N, parts * D) -> the parts, such as keys and values, each (B, H, N, D / H)."""
    return x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4).contiguous().unbind()


def check_heads(width: int, heads: int) -> None:
    if heads < 1 or width % (2 * heads):
        raise CapzooError(f"--model.width ({width}) must be a multiple of twice --model.heads ({heads}).")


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
