"""After Deng et al., "A Position-Aware Transformer for Image Captioning", Computers, Materials & Continua 70(1), 2022.

This is a reconstruction, with no official code to check against. Fusion has a residual connection, and the relative
position embeddings (edges; Shaw et al., 2018) are added to both keys and values. The pyramid's inputs and outputs are
normalised without parameters, because fusion's softmax would otherwise saturate.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.multi_head import MultiHeadAttention, attend, check_heads
from capzoo.layers.regions import masked_softmax, unit_scale
from capzoo.layers.transformer import AddNorm, CausalAttention, EncoderLayer, FeedForward, Words, sinusoids, tie
from capzoo.models.transformer import TransformerCaptioner

LEVELS = {3: "map3", 4: "map2", 5: "map"}  # the pyramid's P3 to P5, and the features that they are built from


class Pyramid(nn.Module):
    """A feature pyramid (Lin et al., 2017) from the top down to the lowest of `levels`. It outputs only those.

    With `pooled`, the backbone's vector of the whole image is a level of one cell, above the top map.
    """

    def __init__(self, inputs: Inputs, levels: list[int], width: int, pooled: bool, smoothing: bool) -> None:
        super().__init__()
        self.wanted = [LEVELS[level] for level in levels]
        self.names = [name for level, name in LEVELS.items() if level >= min(levels)] + ["pooled"] * pooled
        self.network = FeaturePyramidNetwork([inputs.require(name)[-1] for name in self.names], width)
        for i, name in enumerate(self.names):
            if name not in self.wanted or not smoothing:
                self.network.layer_blocks[i] = nn.Identity()

    def forward(self, features: Features) -> list[Tensor]:
        """The cells (B, N, D) of each level."""
        grids = {name: features[name][:, None, None] if name == "pooled" else features[name] for name in self.names}
        maps = self.network({name: unit_scale(grid).permute(0, 3, 1, 2) for name, grid in grids.items()})
        return [F.layer_norm(maps[name].flatten(2).mT, maps[name].shape[1:2]) for name in self.wanted]


def fuse(high: Tensor, low: Tensor) -> Tensor:
    """Image-feature attention: each high-level cell (B, N, D) attends to similar low-level cells (B, M, D)."""
    return high + attend(high, low, low)[0]


class GridEdges(nn.Module):
    """An embedding for each ordered pair of grid cells: those of their row offset and column offset, concatenated."""

    def __init__(self, grid: tuple[int, int], width: int) -> None:
        super().__init__()
        self.grid = grid
        self.rows, self.columns = (nn.Parameter(torch.randn(2 * side - 1, width // 2) * width**-0.5) for side in grid)

    def forward(self) -> Tensor:
        """Return the embeddings (N, N, width), where entry (i, j) is for the offset from cell i to cell j."""
        height, width = self.grid
        cells = torch.arange(height * width, device=self.rows.device)
        row, column = cells // width, cells % width
        down, right = row - row.unsqueeze(1) + height - 1, column - column.unsqueeze(1) + width - 1
        return torch.cat([F.embedding(down, self.rows), F.embedding(right, self.columns)], -1)


class PositionAwareAttention(nn.Module):
    """s_ij = q_i . (k_j + EK_ij) / sqrt(d), and o_i = sum_j softmax(s)_ij (v_j + EV_ij). The heads share the edges."""

    def __init__(self, width: int, heads: int, grid: tuple[int, int], *, key_edges: bool, value_edges: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.key_edges = GridEdges(grid, width // heads) if key_edges else None
        self.value_edges = GridEdges(grid, width // heads) if value_edges else None
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, N, D) -> (B, N, D), with the cells in row-major order."""
        q, k, v = self.query_key_value(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q = q * q.shape[-1] ** -0.5
        scores = q @ k.mT
        if self.key_edges:
            scores = scores + torch.einsum("bhid,ijd->bhij", q, self.key_edges())
        weights = masked_softmax(scores, mask)
        attended = weights @ v
        if self.value_edges:
            attended = attended + torch.einsum("bhij,ijd->bhid", weights, self.value_edges())
        return self.output(attended.transpose(1, 2).flatten(2))


class DecoderLayer(nn.Module):
    def __init__(self, index: int, width: int, heads: int, inner_width: int, dropout: float) -> None:
        super().__init__()
        self.past, self.past_norm = CausalAttention(width, heads, index), AddNorm(width, dropout)
        self.image, self.image_norm = MultiHeadAttention(width, heads), AddNorm(width, dropout)
        self.feed_forward = FeedForward(width, inner_width, dropout)

    def forward(self, x: Tensor, words: Words, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        x = self.past_norm(x, self.past(x, words))
        attended, weights = self.image(x, keys, values, None, words.rows)
        return self.feed_forward(self.image_norm(x, attended)), weights


class PositionAwareTransformer(TransformerCaptioner):
    """A Transformer over a feature pyramid, whose encoder knows the relative positions of the grid's cells."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 512,
        heads: int = 8,
        feed_forward_width: int = 2048,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        high_level: Literal[4, 5] = 5,
        low_level: Literal[3, 4] = 3,
        fusion: bool = True,
        positions: bool = True,
        value_edges: bool = True,
        dropout: float = 0.1,
        tie_embeddings: bool = False,
        pooled: bool = False,
        smoothing: bool = True,
    ) -> None:
        """
        Args:
            width: The size of the pyramid's features, the word embedding and every attention layer.
            heads: The number of heads in every attention layer but fusion, which has one.
            feed_forward_width: The hidden size of the feed-forward layers.
            encoder_layers: The number of encoder layers.
            decoder_layers: The number of decoder layers.
            high_level: The pyramid level whose cells the encoder works on; 5 is the coarsest.
            low_level: The finer pyramid level that is fused into `high_level`.
            fusion: Fuse the two levels by attention. With false, only the high level is used.
            positions: Give the encoder relative row and column positions. False gives ordinary self-attention.
            value_edges: Add the position embeddings to the values as well as to the keys.
            dropout: The dropout rate on the encoder's and the decoder's input, and on every residual update.
            tie_embeddings: Share the word embedding with the output layer.
            pooled: Put a vision Transformer's vector of the whole image on top of the pyramid, as a level of one cell.
            smoothing: End each level of the pyramid with a 3 x 3 convolution, as Lin et al. do.
        """
        super().__init__(inputs)
        check_heads(width, heads)
        self._require_at_least(1, encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        if fusion and low_level >= high_level:
            raise CapzooError(f"--model.low_level ({low_level}) must be below --model.high_level ({high_level}).")
        rows, columns, _ = inputs.require(LEVELS[high_level])
        self.pyramid = Pyramid(inputs, [high_level, low_level] if fusion else [high_level], width, pooled, smoothing)

        def attention() -> PositionAwareAttention:
            edges = {"key_edges": positions, "value_edges": positions and value_edges}
            return PositionAwareAttention(width, heads, (rows, columns), **edges)

        self.encoder = nn.Sequential(
            *(EncoderLayer(attention(), width, feed_forward_width, dropout) for _ in range(encoder_layers))
        )
        self.embedding = Embedding(inputs.vocab_size, width)
        decoder = [DecoderLayer(index, width, heads, feed_forward_width, dropout) for index in range(decoder_layers)]
        self.decoder, self.cache_sizes = nn.ModuleList(decoder), (decoder_layers, width, heads)
        self.output = Linear(width, inputs.vocab_size)
        self.dropout = Dropout(dropout)
        if tie_embeddings:
            tie(self.embedding, decoder[-1].feed_forward, self.output)

    def encode(self, features: Features) -> Memory:
        high, *low = self.pyramid(features)
        cells = self.encoder(self.dropout(fuse(high, *low) if low else high))
        memory = {}
        for i, layer in enumerate(self.decoder):
            memory[f"keys{i}"], memory[f"values{i}"] = layer.image.prepare(cells)  # type: ignore[operator, union-attr]
        return memory

    def decode(self, words: Words, memory: Memory) -> tuple[Tensor, dict[str, Tensor]]:
        x = self.dropout(self.embedding(words.ids) + sinusoids(words.positions, self.embedding.embedding_dim))
        for i, layer in enumerate(self.decoder):
            x, weights = layer(x, words, memory[f"keys{i}"], memory[f"values{i}"])
        return self.output(x), {"regions": weights}
