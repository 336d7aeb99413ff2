"""Huang, Wang, Chen and Wei, "Attention on Attention for Image Captioning", ICCV 2019.

This follows the authors' code: the refiner normalises before each layer and once at its end, and the decoder normalises
its query.
"""

import torch
from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, State
from capzoo.encoders.base import Features
from capzoo.layers.embedding import Embedding, start_at_word_frequencies
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.lstm import SplitLSTM
from capzoo.layers.multi_head import attend, attend_by_image, check_heads, split_heads
from capzoo.layers.regions import masked_mean
from capzoo.layers.rows import Rows
from capzoo.models.recurrent import Attention, RecurrentCaptioner

NORM_EPS = 1e-8  # an LSTM's first hidden states are so small that the usual 1e-5 would shrink them


class AttentionOnAttention(nn.Module):
    """An information vector times a sigmoid gate. Both are linear functions of the attention result and the query."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.linear, self.dropout = Linear(2 * width, 2 * width), Dropout(dropout)

    def forward(self, attended: Tensor, query: Tensor) -> Tensor:
        information, gate = self.linear(self.dropout(torch.cat([attended, query], -1))).chunk(2, -1)
        return information * gate.sigmoid()


class RefiningLayer(nn.Module):
    """Self-attention among the regions, then an attention-on-attention gate in place of a feed-forward layer."""

    def __init__(self, width: int, heads: int, aoa_dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width, NORM_EPS)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.aoa, self.dropout = AttentionOnAttention(width, aoa_dropout), Dropout(attention_dropout)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        query = self.norm(x)
        q, keys, values = split_heads(self.query_key_value(query), 3, self.heads)
        attended = attend(q, keys, values, mask, self.dropout)[0].transpose(1, 2).flatten(2)  # (B, N, D)
        return x + self.dropout(self.aoa(attended, query))


class AoANet(RecurrentCaptioner):
    """AoANet gates each attention result by how well it answers the query, in the encoder and the LSTM decoder."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 1024,
        word_width: int = 1024,
        heads: int = 8,
        refining_layers: int = 6,
        dropout: float = 0.5,
        aoa_dropout: float = 0.3,
        attention_dropout: float = 0.1,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of the projected regions and of the LSTM's hidden state.
            word_width: The size of the word embedding.
            heads: The number of heads in every attention layer.
            refining_layers: The number of encoder layers; 0 leaves the projected regions as they are.
            dropout: The dropout rate on the regions, the words and the context vector.
            aoa_dropout: The dropout rate on the input of the encoder's attention-on-attention gates.
            attention_dropout: The dropout rate on the attention weights and on the encoder's residual updates.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        check_heads(width, heads)
        self._require_at_least(0, refining_layers=refining_layers)
        self.heads, self.project = heads, nn.Linear(inputs.require("regions")[-1], width)
        self.refiner = nn.ModuleList(
            RefiningLayer(width, heads, aoa_dropout, attention_dropout) for _ in range(refining_layers)
        )
        self.refined_norm = nn.LayerNorm(width, NORM_EPS) if refining_layers else nn.Identity()
        self.key_value = nn.Linear(width, 2 * width)
        self.embedding = Embedding(inputs.vocab_size, word_width)
        self.lstm = SplitLSTM(word_width, width, width)
        self.query = nn.Sequential(nn.LayerNorm(width, NORM_EPS), Linear(width, width))
        self.aoa = AttentionOnAttention(width)
        self.output = Linear(width, inputs.vocab_size)
        self.dropout, self.attention_dropout = Dropout(dropout), Dropout(attention_dropout)
        start_at_word_frequencies(self.output)
        if tie_embeddings:
            self.embedding.tie(self.output)

    def encode(self, features: Features) -> Memory:
        x, mask = self.dropout(self.project(features["regions"]).relu()), features.get("mask")
        for layer in self.refiner:
            x = layer(x, mask)
        x = self.refined_norm(x)
        keys, values = split_heads(self.key_value(x), 2, self.heads)
        memory = {"mean": masked_mean(x, mask), "keys": keys, "values": values}
        return memory if mask is None else {**memory, "mask": mask}

    def start(self, memory: Memory, rows: Rows) -> State:
        return dict.fromkeys(["h", "c", "context"], memory["mean"].new_zeros(rows.count, self.output.in_features))

    def embed(self, words: Tensor) -> Tensor:
        return self.lstm.from_word(self.dropout(self.embedding(words).relu()))

    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        seen = rows.spread(memory["mean"]) + self.dropout(state["context"])
        h, c = self.lstm(embedded, state["h"], state["c"], seen)
        attended, weights = attend_by_image(
            self.query(h), memory["keys"], memory["values"], memory.get("mask"), rows, self.attention_dropout
        )
        context = self.aoa(attended, h)
        return context, {"h": h, "c": c, "context": context}, {"regions": weights}

    def read_out(self, output: Tensor) -> Tensor:
        return self.output(self.dropout(output))
