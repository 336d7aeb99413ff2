"""Anderson et al., "Bottom-Up and Top-Down Attention for Image Captioning and Visual Question Answering", CVPR 2018.

A model outside capzoo, which uses only its public names.
"""

import torch
from torch import Tensor, nn

from capzoo import Inputs, RecurrentCaptioner, Rows

Tensors = dict[str, Tensor]


class UpDown(RecurrentCaptioner):
    """One LSTM decides where to look, and a second decides what to say."""

    def __init__(self, inputs: Inputs, width: int = 1000, attention_width: int = 512, dropout: float = 0.5) -> None:
        """
        Args:
            width: The size of the word embedding and of both LSTMs' hidden states.
            attention_width: The hidden size of the attention layer.
            dropout: The dropout rate before the output layer.
        """
        super().__init__(inputs)
        region_width = inputs.require("regions")[-1]
        self.embedding = nn.Embedding(inputs.vocab_size, width)
        self.attention_lstm = nn.LSTMCell(width + region_width + width, width)
        self.key = nn.Linear(region_width, attention_width)
        self.query = nn.Linear(width, attention_width, bias=False)
        self.score = nn.Linear(attention_width, 1, bias=False)
        self.language_lstm = nn.LSTMCell(region_width + width, width)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, inputs.vocab_size))

    def encode(self, features: Tensors) -> Tensors:
        regions = features["regions"]  # (B, N, F)
        mask = features.get("mask", regions.new_ones(regions.shape[:2], dtype=torch.bool))
        mean = (regions * mask.unsqueeze(2)).sum(1) / mask.sum(1, keepdim=True)
        return {"regions": regions, "keys": self.key(regions), "mean": mean, "mask": mask}

    def start(self, memory: Tensors, rows: Rows) -> Tensors:
        zeros = memory["mean"].new_zeros(rows.count, self.embedding.embedding_dim)
        return dict.fromkeys(["h1", "c1", "h2", "c2"], zeros)

    def embed(self, words: Tensor) -> Tensor:
        return self.embedding(words)

    def advance(self, embedded: Tensor, state: Tensors, memory: Tensors, rows: Rows) -> tuple[Tensor, Tensors, Tensors]:
        seen = torch.cat([state["h2"], rows.spread(memory["mean"]), embedded], 1)
        h1, c1 = self.attention_lstm(seen, (state["h1"], state["c1"]))
        query = rows.group(self.query(h1))  # (B, K, A): an image's K rows share its regions
        scores = self.score((memory["keys"].unsqueeze(1) + query.unsqueeze(2)).tanh()).squeeze(3)  # (B, K, N)
        alpha = scores.masked_fill(~memory["mask"].unsqueeze(1), -torch.inf).softmax(2)
        attended = rows.ungroup(alpha @ memory["regions"])
        h2, c2 = self.language_lstm(torch.cat([attended, h1], 1), (state["h2"], state["c2"]))
        return h2, {"h1": h1, "c1": c1, "h2": h2, "c2": c2}, {"regions": rows.ungroup(alpha)}

    def read_out(self, output: Tensor) -> Tensor:
        return self.output(output)
