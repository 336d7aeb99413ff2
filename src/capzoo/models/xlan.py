"""Pan, Yao, Li and Mei, "X-Linear Attention Networks for Image Captioning", CVPR 2020.

This follows the authors' code where it differs from the paper: several heads, CELU and GroupNorm in the block, the
same region vectors for keys and values, and the global feature added to the previous context instead of concatenated.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, State
from capzoo.encoders.base import Features
from capzoo.layers.additive import AdditiveAttention
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast.broadcast import BroadcastLinear
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.lstm import SplitLSTM
from capzoo.layers.regions import masked_mean
from capzoo.layers.rows import Rows
from capzoo.layers.xlinear import CELU_ALPHA, XLinearAttention
from capzoo.models.recurrent import Attention, RecurrentCaptioner


class EncoderBlock(nn.Module):
    """The global feature g, a summary of the image, attends to the regions x. The result then updates each region."""

    def __init__(self, attention: XLinearAttention, width: int, dropout: float, update_dropout: float) -> None:
        super().__init__()
        self.attention = attention
        self.update = BroadcastLinear(2 * width, width)
        self.norm = nn.LayerNorm(width)
        self.dropout, self.update_dropout = Dropout(dropout), Dropout(update_dropout)

    def forward(self, g: Tensor, x: Tensor, mask: Tensor | None, rows: Rows) -> tuple[Tensor, Tensor]:
        g = self.dropout(self.attention(g, *self.attention.prepare(x), mask, rows)[0])
        return g, self.norm(x + self.update_dropout(self.update(g, x).relu()))


class XLAN(RecurrentCaptioner):
    """X-LAN uses bilinear (X-Linear) attention in an encoder over the image's regions, and in an LSTM decoder."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 1024,
        heads: int = 8,
        encoder_blocks: int = 4,
        elu: bool = True,
        decoder_attention: Literal["xlinear", "conventional"] = "xlinear",
        dropout: float = 0.5,
        update_dropout: float = 0.3,
        attention_dropout: float = 0.1,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of the projected regions, the word embedding and the LSTM's hidden state.
            heads: The number of heads in each X-Linear block.
            encoder_blocks: The number of X-Linear blocks in the encoder. The paper tries 0 to 4.
            elu: Use CELU in the blocks, which the paper reads as interactions of infinite order. False uses ReLU.
            decoder_attention: The decoder's attention: `xlinear`, or `conventional` for additive attention.
            dropout: The dropout rate wherever the next two do not apply.
            update_dropout: The dropout rate on the encoder's residual update of the regions.
            attention_dropout: The dropout rate on the joint query-key representation inside each block.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        self._require_at_least(0, encoder_blocks=encoder_blocks)

        def xlinear() -> XLinearAttention:
            return XLinearAttention(width, heads, elu=elu, dropout=attention_dropout)

        self.project = nn.Linear(inputs.require("regions")[-1], width)
        self.blocks = nn.ModuleList(
            EncoderBlock(xlinear(), width, dropout, update_dropout) for _ in range(encoder_blocks)
        )
        self.summarize = nn.Sequential(nn.Linear((encoder_blocks + 1) * width, width), nn.LayerNorm(width))
        self.embedding = Embedding(inputs.vocab_size, width)
        self.lstm = SplitLSTM(width, width, width)
        self.attention = xlinear() if decoder_attention == "xlinear" else AdditiveAttention(width, width, width // 2)
        self.merge = nn.Sequential(Linear(2 * width, width), nn.LayerNorm(width))
        self.gate = nn.Sequential(Linear(2 * width, 2 * width), nn.GLU())
        self.output = Linear(width, inputs.vocab_size)
        self.dropout = Dropout(dropout)
        if tie_embeddings:
            self.embedding.tie(self.output)

    def encode(self, features: Features) -> Memory:
        mask = features.get("mask")
        x = self.dropout(F.celu(self.project(features["regions"]), CELU_ALPHA))  # (B, N, D)
        globals_, rows = [masked_mean(x, mask)], Rows.regular(x.shape[0], 1, x.device)
        for block in self.blocks:
            g, x = block(globals_[-1], x, mask, rows)
            globals_.append(g)
        keys, values = self.attention.prepare(x)
        memory = {"global": self.summarize(torch.cat(globals_, -1)), "keys": keys, "values": values}
        return memory if mask is None else {**memory, "mask": mask}

    def start(self, memory: Memory, rows: Rows) -> State:
        zeros = memory["global"].new_zeros(rows.count, memory["global"].shape[1])
        return {"h": zeros, "c": zeros, "context": zeros}

    def embed(self, words: Tensor) -> Tensor:
        return self.lstm.from_word(self.dropout(F.celu(self.embedding(words), CELU_ALPHA)))

    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        seen = rows.spread(memory["global"]) + self.dropout(state["context"])
        h, c = self.lstm(embedded, state["h"], state["c"], seen)
        attended, weights = self.attention(h, memory["keys"], memory["values"], memory.get("mask"), rows)
        a = self.merge(torch.cat([h, self.dropout(attended)], -1))
        context = self.gate(torch.cat([a, h], -1))
        return context, {"h": h, "c": c, "context": context}, {"regions": weights}

    def read_out(self, output: Tensor) -> Tensor:
        return self.output(self.dropout(output))
