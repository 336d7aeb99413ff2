"""Cornia, Stefanini, Baraldi and Cucchiara, "Meshed-Memory Transformer for Image Captioning", CVPR 2020.

The authors' code attends to its padding, and overwrites its sinusoids with random numbers. Their weights depend on
both, so `fixed_regions` and `random_positions` reproduce them. The defaults do neither.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory
from capzoo.encoders.base import Features
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.multi_head import attend, attend_by_image, check_heads, split_heads
from capzoo.layers.rows import Rows
from capzoo.layers.transformer import AddNorm, CausalAttention, EncoderLayer, FeedForward, Words, sinusoids, tie
from capzoo.models.transformer import TransformerCaptioner


class MemoryAttention(nn.Module):
    """Self-attention among regions, whose keys and values are extended by learnt slots that depend on no image."""

    def __init__(self, width: int, heads: int, slots: int) -> None:
        super().__init__()
        self.heads, self.slots, head = heads, slots, width // heads
        self.query_key_value, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        if slots:
            self.memory_keys = nn.Parameter(torch.randn(heads, slots, head) / head)
            self.memory_values = nn.Parameter(torch.randn(heads, slots, head) / slots)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, keys, values = split_heads(self.query_key_value(x), 3, self.heads)  # (B, H, N, D / H) each
        if self.slots:
            keys = _extended(keys, self.memory_keys * q.shape[-1] ** 0.5)
            values = _extended(values, self.memory_values * self.slots**0.5)
            mask = None if mask is None else F.pad(mask, (0, self.slots), value=True)
        return self.output(attend(q, keys, values, mask)[0].transpose(1, 2).flatten(2))


def _extended(own: Tensor, slots: Tensor) -> Tensor:
    return torch.cat([own, slots.to(own.dtype).expand(own.shape[0], -1, -1, -1)], 2)


class MeshedAttention(nn.Module):
    """One cross-attention reads each of the encoder's L levels, and a gate for each level weighs what it found."""

    def __init__(self, width: int, heads: int, levels: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.query, self.key_value = heads, Linear(width, width), nn.Linear(width, 2 * width)
        self.output, self.norm = Linear(width, width), AddNorm(width, dropout)
        self.gates = nn.ModuleList(Linear(2 * width, width) for _ in range(levels))

    def prepare(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The keys and values (B, L H, N, D / H): the L levels are concatenated as if they were more heads."""
        keys, values = zip(*(split_heads(self.key_value(level), 2, self.heads) for level in levels), strict=True)
        return torch.cat(keys, 1), torch.cat(values, 1)

    def forward(
        self, y: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        levels = len(self.gates)
        attended, weights = attend_by_image(self.query(y).repeat(1, levels), keys, values, mask, rows)
        found = self.norm(y.unsqueeze(1), self.output(attended.unflatten(1, (levels, -1)))).unbind(1)
        gated = [c * gate(torch.cat([y, c], -1)).sigmoid() for c, gate in zip(found, self.gates, strict=True)]
        return sum(gated[1:], gated[0]) / levels**0.5, weights


class DecoderLayer(nn.Module):
    def __init__(self, index: int, width: int, heads: int, levels: int, inner_width: int, dropout: float) -> None:
        super().__init__()
        self.index, self.past, self.past_norm = index, CausalAttention(width, heads, index), AddNorm(width, dropout)
        self.image = MeshedAttention(width, heads, levels, dropout)
        self.feed_forward = FeedForward(width, inner_width, dropout, dropout)

    def forward(self, y: Tensor, words: Words, memory: Memory) -> tuple[Tensor, Tensor]:
        y = self.past_norm(y, self.past(y, words))
        keys, values = memory[f"keys{self.index}"], memory[f"values{self.index}"]
        meshed, weights = self.image(y, keys, values, memory.get("mask"), words.rows)
        return self.feed_forward(meshed), weights


class MeshedMemory(TransformerCaptioner):
    """A Transformer whose encoder has a learnt memory, and whose decoder reads every layer of the encoder."""

    position_table: Tensor | None

    def __init__(
        self,
        inputs: Inputs,
        width: int = 512,
        heads: int = 8,
        feed_forward_width: int = 2048,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        memory_slots: int = 40,
        meshed: bool = True,
        fixed_regions: int = 0,
        random_positions: int = 0,
        dropout: float = 0.1,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of the projected regions, the word embedding and every attention layer.
            heads: The number of heads in every attention layer.
            feed_forward_width: The hidden size of the feed-forward layers.
            encoder_layers: The number of encoder layers.
            decoder_layers: The number of decoder layers.
            memory_slots: The number of learnt keys and values in each encoder layer; 0 gives ordinary self-attention.
            meshed: Let the decoder attend to every encoder layer. With false it attends only to the last.
            fixed_regions: Cut or zero-pad the regions to this many, and attend to the padding too, as the authors' code
                does with 50. With 0, all regions are kept and the padding is masked.
            random_positions: Encode word positions with a fixed random table of this many rows, as the authors' code
                does with 54. Later words share its last row. With 0, positions are sinusoids.
            dropout: The dropout rate on the regions, in the feed-forward layers and on every residual update.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        check_heads(width, heads)
        self._require_at_least(1, encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        self._require_at_least(
            0, memory_slots=memory_slots, fixed_regions=fixed_regions, random_positions=random_positions
        )
        self.cache_sizes = decoder_layers, width, heads
        self.fixed_regions, self.levels = fixed_regions, encoder_layers if meshed else 1
        self.project = nn.Sequential(
            nn.Linear(inputs.require("regions")[-1], width), nn.ReLU(), Dropout(dropout), nn.LayerNorm(width)
        )
        self.encoder = nn.ModuleList(
            EncoderLayer(MemoryAttention(width, heads, memory_slots), width, feed_forward_width, dropout, dropout)
            for _ in range(encoder_layers)
        )
        self.embedding = Embedding(inputs.vocab_size, width)
        self.register_buffer("position_table", torch.randn(random_positions, width) if random_positions else None)
        decoder = [
            DecoderLayer(i, width, heads, self.levels, feed_forward_width, dropout) for i in range(decoder_layers)
        ]
        self.decoder = nn.ModuleList(decoder)
        self.output = Linear(width, inputs.vocab_size, bias=False)
        if tie_embeddings:
            tie(self.embedding, decoder[-1].feed_forward, self.output)

    def encode(self, features: Features) -> Memory:
        regions, mask = features["regions"], features.get("mask")
        memory = {} if mask is None else {"mask": mask}
        if self.fixed_regions:
            real = torch.ones_like(regions[..., 0], dtype=torch.bool) if mask is None else mask
            regions = F.pad(regions * real.unsqueeze(2), (0, 0, 0, self.fixed_regions))[:, : self.fixed_regions]
            memory, mask = {"real": real}, None
        levels = [self.project(regions)]
        for layer in self.encoder:
            levels.append(layer(levels[-1], mask))
        for i, layer in enumerate(self.decoder):
            memory[f"keys{i}"], memory[f"values{i}"] = layer.image.prepare(levels[-self.levels :])  # type: ignore[operator, union-attr]
        return memory

    def decode(self, words: Words, memory: Memory) -> tuple[Tensor, dict[str, Tensor]]:
        if self.position_table is None:
            positions = sinusoids(words.positions, self.embedding.embedding_dim)
        else:
            positions = self.position_table[words.positions.clamp(max=self.position_table.shape[0] - 1)]
        y = self.embedding(words.ids) + positions
        for layer in self.decoder:
            y, weights = layer(y, words, memory)
        if self.fixed_regions:  # report the attention to the image's own regions
            real = words.rows.spread(memory["real"]).unsqueeze(1)
            weights = F.normalize(F.pad(weights, (0, real.shape[2]))[..., : real.shape[2]] * real, p=1, dim=-1)
        return self.output(y), {"regions": weights}
