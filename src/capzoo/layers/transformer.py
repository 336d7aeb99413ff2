"""The Transformer's parts (Vaswani et al., 2017), for words that come as whole captions or one step at a time.

Either way the words are a flat list (n, D), so no work is spent on padding, and a decoder is written once.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.errors import CapzooError
from capzoo.kernels.deferred import Embedding, Linear
from capzoo.kernels.dropout import Dropout
from capzoo.layers.captions import Captions
from capzoo.layers.masking import masked_softmax
from capzoo.layers.rows import Rows, to_device


class Words(ABC):
    """The n words that a decoder reads in one pass."""

    ids: Tensor  # (n,)
    positions: Tensor  # (n,) within the caption
    rows: Rows  # the image of each word

    @abstractmethod
    def attend_to_past(self, qkv: Tensor, layer: int) -> Tensor:
        """Queries, keys and values (n, 3, H, D / H) -> (n, H, D / H), each over its caption's words up to itself."""


class WholeCaptions(Words):
    """Every input word of a batch's captions, packed."""

    def __init__(self, captions: Captions) -> None:
        self.captions, rows, counts = captions, captions.rows, captions.counts
        self.ids = captions.pack(captions.inputs)
        self.positions = to_device(np.arange(len(counts)).repeat(counts), rows.device)
        self.rows = rows.select(np.concatenate([np.arange(count) for count in counts]))

    def attend_to_past(self, qkv: Tensor, layer: int) -> Tensor:
        q, k, v = self.captions.unpack(qkv).permute(2, 0, 3, 1, 4)
        return self.captions.pack(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2))


class NextWords(Words):
    """One more word for each row. `state` caches the keys and values of the earlier ones, and gains this one's."""

    def __init__(self, ids: Tensor, state: dict[str, Tensor], rows: Rows) -> None:
        self.ids, self.positions, self.rows = ids, state["position"], rows
        self.state = {**state, "position": self.positions + 1}

    @staticmethod
    def start(rows: Rows) -> dict[str, Tensor]:
        return {"position": torch.zeros(len(rows), dtype=torch.long, device=rows.device)}

    def attend_to_past(self, qkv: Tensor, layer: int) -> Tensor:
        name, (q, past) = f"past{layer}", qkv.unsqueeze(3).split([1, 2], 1)
        if name in self.state:
            past = torch.cat([self.state[name], past], 3)  # (R, 2, H, t, D / H)
        self.state[name] = past
        return F.scaled_dot_product_attention(q.squeeze(1), *past.unbind(1)).squeeze(2)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(n,) -> (n, width): the sine and the cosine of each frequency, side by side."""
    angles = positions.unsqueeze(1) * 10000 ** -(torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def check_heads(width: int, heads: int) -> None:
    if heads < 1 or width % (2 * heads):
        raise CapzooError(f"--model.width ({width}) must be a multiple of twice --model.heads ({heads}).")


class CausalAttention(nn.Module):
    """Multi-head self-attention over the words so far. `layer` tells a decoder's caches apart."""

    def __init__(self, width: int, heads: int, layer: int = 0) -> None:
        super().__init__()
        self.heads, self.layer = heads, layer
        self.query_key_value = Linear(width, 3 * width)
        self.output = Linear(width, width)

    def forward(self, x: Tensor, words: Words) -> Tensor:
        qkv = self.query_key_value(x).unflatten(-1, (3, self.heads, -1))
        return self.output(words.attend_to_past(qkv, self.layer).flatten(1))


class CrossAttention(nn.Module):
    """Multi-head attention to a set of vectors, which all the words of an image share."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = Linear(width, width)

    def prepare(self, items: Tensor) -> Tensor:
        """The keys and values (B, 2, H, N, D / H) of items (B, N, D), once for each image."""
        return self.key_value(items).unflatten(-1, (2, self.heads, -1)).permute(0, 2, 3, 1, 4).contiguous()

    def forward(self, x: Tensor, prepared: Tensor, mask: Tensor | None, rows: Rows) -> tuple[Tensor, Tensor]:
        """Queries (n, D) -> the attended values (n, D), and the weights (n, H, N)."""
        q = rows.group(self.query(x)).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, H, K, D / H)
        keys, values = prepared.unbind(1)
        weights = masked_softmax(q * q.shape[-1] ** -0.5 @ keys.mT, mask)
        attended = rows.ungroup((weights @ values).transpose(1, 2)).flatten(1)
        return self.output(attended), rows.ungroup(weights.transpose(1, 2))

    def among(self, items: Tensor, mask: Tensor | None) -> Tensor:
        """Self-attention: each of the items (B, N, D) attends to all of its image's."""
        rows = Rows.regular(items.shape[0], items.shape[1], items.device)
        return self(items.flatten(0, 1), self.prepare(items), mask, rows)[0].view_as(items)


class AddNorm(nn.LayerNorm):
    """LayerNorm(x + Dropout(update))."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x + self.dropout(update))


class FeedForward(nn.Module):
    """The position-wise network, with its residual connection and normalisation."""

    def __init__(self, width: int, inner_width: int, dropout: float) -> None:
        super().__init__()
        self.expand, self.reduce = Linear(width, inner_width), Linear(inner_width, width)
        self.norm = AddNorm(width, dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x, self.reduce(self.expand(x).relu()))


def tie(embedding: Embedding, last: FeedForward, output: nn.Linear) -> None:
    """Share the embedding with the output layer.

    The residual path carries the input word to the output, so a new model would predict that same word with near
    certainty, and spend its first steps unlearning it. Gains of alternating sign in the last norm cancel the echo.
    """
    embedding.tie(output)
    nn.init.constant_(last.norm.weight[::2], -1)
