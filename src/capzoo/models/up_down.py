"""Anderson et al., "Bottom-Up and Top-Down Attention for Image Captioning and Visual Question Answering", CVPR 2018.

The defaults are the paper's equations. `embed_inputs` gives the widely used form of Luo's ImageCaptioning.pytorch.
"""

from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, State
from capzoo.encoders.base import Features
from capzoo.layers.additive import AdditiveAttention
from capzoo.layers.embedding import Embedding, start_at_word_frequencies
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.lstm import SplitLSTM
from capzoo.layers.regions import masked_mean
from capzoo.layers.rows import Rows
from capzoo.models.recurrent import Attention, RecurrentCaptioner


class UpDown(RecurrentCaptioner):
    """One LSTM decides where to look, and a second decides what to say."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 1000,
        word_width: int = 1000,
        attention_width: int = 512,
        embed_inputs: bool = False,
        dropout: float = 0.5,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of both LSTMs' hidden states.
            word_width: The size of the word embedding.
            attention_width: The hidden size of the attention layer.
            embed_inputs: Project the regions and their mean to `width`, and pass them and the words through ReLU and
                dropout. False gives the LSTMs the features as they are.
            dropout: The dropout rate before the output layer, and on the embedded inputs.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        feature_width = inputs.require("regions")[-1]
        region_width = width if embed_inputs else feature_width

        def embedded(*layers: nn.Module) -> nn.Module:
            return nn.Sequential(*layers, nn.ReLU(), Dropout(dropout)) if embed_inputs else nn.Identity()

        self.embed_regions = embedded(nn.Linear(feature_width, width))
        self.embed_mean = embedded(nn.Linear(feature_width, width))
        self.embedding, self.embed_words = Embedding(inputs.vocab_size, word_width), embedded()
        self.attention_lstm = SplitLSTM(word_width, width, width)
        self.from_mean = nn.Linear(region_width, 4 * width, bias=False)  # the mean's share of that LSTM's gates
        self.attention = AdditiveAttention(width, region_width, attention_width)
        self.language_lstm = SplitLSTM(region_width, width, width)
        self.output, self.dropout = Linear(width, inputs.vocab_size), Dropout(dropout)
        start_at_word_frequencies(self.output)
        if tie_embeddings:
            self.embedding.tie(self.output)

    def encode(self, features: Features) -> Memory:
        regions, mask = features["regions"], features.get("mask")
        keys, values = self.attention.prepare(self.embed_regions(regions))
        memory = {"mean": self.from_mean(self.embed_mean(masked_mean(regions, mask))), "keys": keys, "values": values}
        return memory if mask is None else {**memory, "mask": mask}

    def start(self, memory: Memory, rows: Rows) -> State:
        return dict.fromkeys(["h1", "c1", "h2", "c2"], memory["mean"].new_zeros(rows.count, self.output.in_features))

    def embed(self, words: Tensor) -> Tensor:
        return self.attention_lstm.from_word(self.embed_words(self.embedding(words)))

    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        h1, c1 = self.attention_lstm(embedded + rows.spread(memory["mean"]), state["h1"], state["c1"], state["h2"])
        attended, weights = self.attention(h1, memory["keys"], memory["values"], memory.get("mask"), rows)
        h2, c2 = self.language_lstm(self.language_lstm.from_word(attended), state["h2"], state["c2"], h1)
        return h2, {"h1": h1, "c1": c1, "h2": h2, "c2": c2}, {"regions": weights}

    def read_out(self, output: Tensor) -> Tensor:
        return self.output(self.dropout(output))
