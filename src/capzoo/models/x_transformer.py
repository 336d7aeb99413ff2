"""The Transformer of Pan, Yao, Li and Mei, "X-Linear Attention Networks for Image Captioning", CVPR 2020.

This follows the authors' code. The decoder keeps two vectors per position: the word x, and a summary s as the query.
"""

import torch
from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, State
from capzoo.encoders.base import Features
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.regions import masked_mean
from capzoo.layers.rows import Rows
from capzoo.layers.transformer import AddNorm, FeedForward, Words, sinusoids
from capzoo.layers.xlinear import CELU_ALPHA, XLinearAttention
from capzoo.models.transformer import TransformerCaptioner
from capzoo.models.xlan import EncoderBlock


def celu_embedding(input_width: int, width: int) -> nn.Module:
    return nn.Sequential(Linear(input_width, width), nn.CELU(CELU_ALPHA), nn.LayerNorm(width))


class DecoderLayer(nn.Module):
    """The summary attends to the words so far, and the result attends to the regions."""

    def __init__(self, index: int, past: XLinearAttention, image: XLinearAttention, width: int, dropout: float) -> None:
        super().__init__()
        self.index, self.past, self.image = index, past, image
        self.query_norm, self.norm, self.dropout = nn.LayerNorm(width), AddNorm(width, dropout), Dropout(dropout)

    def forward(self, s: Tensor, x: Tensor, words: Words, memory: Memory) -> tuple[Tensor, Tensor]:
        r = x + self.dropout(self.past.attend(s, *words.past(self.past.key_value(x), self.index))[0])
        keys, values = memory[f"keys{self.index}"], memory[f"values{self.index}"]
        attended, weights = self.image(self.query_norm(r), keys, values, memory.get("mask"), words.rows)
        return self.norm(r, attended), weights


class WordUpdate(nn.Module):
    """Between two decoder layers, each word is updated by its summary, as a region is by the global feature."""

    def __init__(self, width: int, feed_forward: FeedForward, dropout: float) -> None:
        super().__init__()
        self.update, self.norm, self.feed_forward = Linear(2 * width, width), AddNorm(width, dropout), feed_forward

    def forward(self, s: Tensor, x: Tensor) -> Tensor:
        return self.feed_forward(self.norm(x, self.update(torch.cat([s, x], -1)).relu()))


class XTransformer(TransformerCaptioner):
    """A Transformer in which every attention is X-Linear."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 768,
        heads: int = 8,
        feed_forward_width: int = 3072,
        encoder_layers: int = 6,
        decoder_layers: int = 6,
        max_regions: int | None = None,
        dropout: float = 0.5,
        update_dropout: float = 0.3,
        attention_dropout: float = 0.1,
        word_dropout: float = 0.1,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of the projected regions, the word embedding and every attention layer.
            heads: The number of heads in each X-Linear block.
            feed_forward_width: The hidden size of the feed-forward layers.
            encoder_layers: The number of encoder layers.
            decoder_layers: The number of decoder layers.
            max_regions: Attend only to this many of an image's first regions. The authors keep 50, and null keeps all.
            dropout: The dropout rate wherever the next three do not apply.
            update_dropout: The dropout rate on the residual updates of the regions and of the words.
            attention_dropout: The dropout rate on the joint query-key representation inside each block.
            word_dropout: The dropout rate on the word embeddings.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        self._require_at_least(1, encoder_layers=encoder_layers, decoder_layers=decoder_layers, max_regions=max_regions)

        def xlinear() -> XLinearAttention:
            return XLinearAttention(width, heads, elu=True, dropout=attention_dropout)

        def feed_forward() -> FeedForward:
            return FeedForward(width, feed_forward_width, dropout, dropout)

        self.cache_sizes, self.max_regions = (decoder_layers, width, heads), max_regions
        self.project = celu_embedding(inputs.require("regions")[-1], width)
        self.blocks = nn.ModuleList(
            EncoderBlock(xlinear(), width, dropout, update_dropout) for _ in range(encoder_layers)
        )
        self.feed_forwards = nn.ModuleList(feed_forward() for _ in range(encoder_layers))
        self.summarize = nn.Sequential(nn.Linear((encoder_layers + 1) * width, width), nn.LayerNorm(width))
        self.embedding, self.word_norm = Embedding(inputs.vocab_size, width), nn.LayerNorm(width)
        self.embedding.scale = width**0.5
        self.embed_image, self.embed_past = celu_embedding(width, width), celu_embedding(width, width)
        self.decoder = nn.ModuleList(
            DecoderLayer(index, xlinear(), xlinear(), width, dropout) for index in range(decoder_layers)
        )
        self.updates = nn.ModuleList(WordUpdate(width, feed_forward(), update_dropout) for _ in self.decoder[1:])
        self.gate = nn.Sequential(Linear((decoder_layers + 1) * width, 2 * width), nn.GLU(), nn.LayerNorm(width))
        self.output = Linear(width, inputs.vocab_size)
        self.dropout, self.word_dropout = Dropout(dropout), Dropout(word_dropout)
        if tie_embeddings:
            self.embedding.tie(self.output)

    def encode(self, features: Features) -> Memory:
        x, mask = self.dropout(self.project(features["regions"])), features.get("mask")  # (B, N, D)
        if self.max_regions:
            first = (torch.arange(x.shape[1], device=x.device) < self.max_regions).expand(x.shape[0], -1)
            mask = first if mask is None else mask & first
        globals_, rows = [masked_mean(x, mask)], Rows.regular(x.shape[0], 1, x.device)
        for block, feed_forward in zip(self.blocks, self.feed_forwards, strict=True):
            g, x = block(globals_[-1], x, mask, rows)
            x = feed_forward(x)
            globals_.append(g)
        memory = {"global": self.embed_image(self.summarize(torch.cat(globals_, -1)))}
        for i, layer in enumerate(self.decoder):
            memory[f"keys{i}"], memory[f"values{i}"] = layer.image.prepare(x)  # type: ignore[operator, union-attr]
        return memory if mask is None else {**memory, "mask": mask}

    def start(self, memory: Memory, rows: Rows) -> State:
        words_sum = memory["global"].new_zeros(rows.count, self.embedding.embedding_dim)
        return super().start(memory, rows) | {"sum": words_sum}

    def decode(self, words: Words, memory: Memory) -> tuple[Tensor, dict[str, Tensor]]:
        x = self.embedding(words.ids) + sinusoids(words.positions, self.embedding.embedding_dim)
        x = self.word_dropout(self.word_norm(x))
        summaries = [self.dropout(words.rows.spread(memory["global"]) * self.embed_past(words.mean_so_far(x)))]
        for i, layer in enumerate(self.decoder):
            s, weights = layer(summaries[-1], x, words, memory)
            summaries.append(s)
            if i < len(self.updates):
                x = self.updates[i](s, x)
        return self.output(self.dropout(self.gate(torch.cat(summaries, -1)))), {"regions": weights}
