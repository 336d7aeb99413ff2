"""Vinyals, Toshev, Bengio and Erhan, "Show and Tell: A Neural Image Caption Generator", CVPR 2015.

The picture is the LSTM's first input, and is never shown again. As in the authors' code, and unlike the paper, the cell
is the usual one, with biases and a tanh on its output.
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
from capzoo.layers.rows import Rows
from capzoo.models.recurrent import Attention, RecurrentCaptioner


class ShowAndTell(RecurrentCaptioner):
    """An LSTM that reads one feature vector of the whole image, and then writes the caption without attention."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 512,
        dropout: float = 0.3,
        latch_image: bool = False,
        logit_scale: float = 1.0,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of the image embedding, the word embedding and the LSTM's hidden state.
            dropout: The dropout rate on the LSTM's input and output.
            latch_image: Normalise the image embedding, which otherwise grows until it saturates the gates. Also
                initialise the gate biases of half of the LSTM's cells so that they remember the image until the caption
                ends.
            logit_scale: Multiply the LSTM's small output by this, so that the output layer learns sooner.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        self.image = nn.Linear(inputs.require("pooled")[-1], width, bias=False)
        self.norm = nn.LayerNorm(width) if latch_image else nn.Identity()
        self.embedding = Embedding(inputs.vocab_size, width)
        self.lstm = SplitLSTM(width, 0, width)
        self.output = Linear(width, inputs.vocab_size)
        self.dropout = Dropout(dropout)
        self.logit_scale = logit_scale
        start_at_word_frequencies(self.output)
        if isinstance(self.norm, nn.LayerNorm):
            self.norm.bias.data = torch.randn(width).sign()
            self.lstm.start_as_latch(self.norm.bias)
        if tie_embeddings:
            self.embedding.tie(self.output)

    def encode(self, features: Features) -> Memory:
        x = self.dropout(self.norm(self.image(features["pooled"])))
        h, c = self.lstm(self.lstm.from_word(x), torch.zeros_like(x), torch.zeros_like(x))  # step -1 predicts nothing
        return {"h": h, "c": c}

    def start(self, memory: Memory, rows: Rows) -> State:
        return {"h": rows.spread(memory["h"]), "c": rows.spread(memory["c"])}

    def embed(self, words: Tensor) -> Tensor:
        return self.lstm.from_word(self.dropout(self.embedding(words)))

    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        h, c = self.lstm(embedded, state["h"], state["c"])
        return h, {"h": h, "c": c}, {}

    def read_out(self, output: Tensor) -> Tensor:
        return self.output(self.dropout(output) * self.logit_scale)
