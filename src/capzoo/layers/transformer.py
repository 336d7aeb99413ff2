"""The Transformer's parts (Vaswani et al., 2017), for words that come as whole captions or one step at a time.

`WholeCaptions` serves training and `NextWords` serves decoding, with one interface, so a decoder is written once. Both
hold a flat list of n tokens without padding: their `ids` (n,), their `positions` (n,) within the caption, and the
`rows` that give each token's image.
"""

import numpy as np
import torch
from torch import Tensor, nn

from capzoo.layers.captions import Captions
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.multi_head import attend
from capzoo.layers.rows import Rows, to_device

Past = tuple[Tensor, Tensor, Tensor | None, Rows]


class WholeCaptions:
    """All the input tokens of a batch's captions at once, packed, for teacher forcing."""

    def __init__(self, captions: Captions) -> None:
        self.captions, rows, counts = captions, captions.rows, captions.counts
        self.ids = captions.pack(captions.inputs)
        self.positions = to_device(np.arange(len(counts)).repeat(counts), rows.device)
        caption_of = np.concatenate([np.arange(count) for count in counts])
        self.rows = rows.select(caption_of)
        self._by_caption = Rows(caption_of, len(rows), rows.device)

    def attend_to_past(self, qkv: Tensor, layer: int) -> Tensor:
        """Causal self-attention within each caption: queries, keys and values (n, 3, H, D / H) -> (n, H, D / H)."""
        q, k, v = self.captions.unpack(qkv).permute(2, 0, 3, 1, 4)
        so_far = q.new_ones(1, q.shape[2], q.shape[2], dtype=torch.bool).tril()
        return self.captions.pack(attend(q, k, v, so_far)[0].transpose(1, 2))

    def past(self, key_value: Tensor, layer: int) -> Past:
        """Arrange the tokens' keys and values (n, 2, H, D / H) for causal attention of another kind, such as X-Linear.

        Returns the keys and values (R, H, T, D / H) by caption, the causal mask (n, T), and each token's caption.
        """
        keys, values = self.captions.unpack(key_value).permute(2, 0, 3, 1, 4).contiguous()
        so_far = torch.arange(keys.shape[2], device=keys.device) <= self.positions[:, None]
        return keys, values, so_far, self._by_caption

    def mean_so_far(self, x: Tensor) -> Tensor:
        """(n, D) -> (n, D): the mean over each word's caption, up to the word itself."""
        return self.captions.pack(self.captions.unpack(x).cumsum(1)) / (self.positions[:, None] + 1)


class NextWords:
    """One new token for each row, for decoding. Its key and value are appended to the cache in `state`."""

    def __init__(self, ids: Tensor, state: dict[str, Tensor], rows: Rows) -> None:
        self.ids, self.positions, self.rows = ids, state["position"], rows
        self.state = {**state, "position": self.positions + 1}

    @staticmethod
    def start(rows: Rows, layers: int, width: int, heads: int) -> dict[str, Tensor]:
        """The initial state has empty caches (R, 2, H, 0, D / H), so that one exported graph serves every step."""
        empty = torch.zeros(rows.count, 2, heads, 0, width // heads, device=rows.device)
        return {"position": torch.zeros_like(rows.index)} | {f"past{layer}": empty for layer in range(layers)}

    def attend_to_past(self, qkv: Tensor, layer: int) -> Tensor:
        q, key_value = qkv.split([1, 2], 1)
        return attend(q.squeeze(1).unsqueeze(2), *self._remember(key_value, layer))[0].squeeze(2)

    def past(self, key_value: Tensor, layer: int) -> Past:
        return *self._remember(key_value, layer), None, Rows.regular(key_value.shape[0], 1, key_value.device)

    def mean_so_far(self, x: Tensor) -> Tensor:
        """The state must start with a "sum" of zeros (R, D)."""
        self.state["sum"] = self.state["sum"] + x
        return self.state["sum"] / (self.positions[:, None] + 1)

    def _remember(self, key_value: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        name = f"past{layer}"
        self.state[name] = torch.cat([self.state[name].to(key_value.dtype), key_value.unsqueeze(3)], 3)
        keys, values = self.state[name].unbind(1)
        return keys, values


Words = WholeCaptions | NextWords


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(n,) -> (n, width): the sine and the cosine of each frequency, side by side."""
    angles = positions.unsqueeze(1) * 10000 ** -(torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class CausalAttention(nn.Module):
    """Multi-head self-attention over the words so far. `layer` is the index of its key-value cache."""

    def __init__(self, width: int, heads: int, layer: int = 0) -> None:
        super().__init__()
        self.heads, self.layer = heads, layer
        self.query_key_value = Linear(width, 3 * width)
        self.output = Linear(width, width)

    def forward(self, x: Tensor, words: Words) -> Tensor:
        qkv = self.query_key_value(x).unflatten(-1, (3, self.heads, -1))
        return self.output(words.attend_to_past(qkv, self.layer).flatten(1))


class AddNorm(nn.LayerNorm):
    """LayerNorm(x + Dropout(update))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x + self.dropout(update))


class FeedForward(nn.Module):
    """The position-wise network, with its residual connection and normalisation."""

    def __init__(self, width: int, inner_width: int, dropout: float, inner_dropout: float = 0.0) -> None:
        super().__init__()
        self.expand, self.reduce = Linear(width, inner_width), Linear(inner_width, width)
        self.norm, self.dropout = AddNorm(width, dropout), Dropout(inner_dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x, self.reduce(self.dropout(self.expand(x).relu())))


class EncoderLayer(nn.Module):
    """A paper's own self-attention, and then the feed-forward network."""

    def __init__(
        self, attention: nn.Module, width: int, inner_width: int, dropout: float, inner_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.attention, self.norm = attention, AddNorm(width, dropout)
        self.feed_forward = FeedForward(width, inner_width, dropout, inner_dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.feed_forward(self.norm(x, self.attention(x, mask)))


def tie(embedding: Embedding, last: FeedForward, output: nn.Linear) -> None:
    """Share the embedding with the output layer.

    The residual path carries the input word to the output, so a new model would predict that same word with near
    certainty, and spend its first steps unlearning it. Alternating signs in the last LayerNorm's weight cancel this.
    """
    embedding.tie(output)
    nn.init.constant_(last.norm.weight[::2], -1)
