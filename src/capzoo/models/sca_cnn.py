"""Chen et al., "SCA-CNN: Spatial and Channel-wise Attention in Convolutional Networks for Image Captioning", CVPR 2017.

This follows the authors' code where it says more than the paper: attention weights are scaled to average 1, the
attended map is averaged and L2-normalised, and the input word has a skip connection to the output layer. The options
`channels`, `unit_context` and `pooled` are capzoo's additions.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory, State
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.additive import AdditiveAttention
from capzoo.layers.embedding import Embedding, start_at_word_frequencies
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.fast.interpolation import nodes_needed, tanh_scores
from capzoo.layers.lstm import SplitLSTM
from capzoo.layers.regions import unit_scale
from capzoo.layers.rows import Rows
from capzoo.models.recurrent import Attention, RecurrentCaptioner
from capzoo.text.tokens import START

Order = Literal["c-s", "s-c", "c", "s"]


def weigh_channels(layer: AdditiveAttention, means: Tensor, h: Tensor, rows: Rows, nodes: int) -> Tensor:
    """Channel means u (B, K or 1, C) and states h (R, D) -> beta (B, K, C) = softmax(w . tanh(u w_c + b_c + W_h h))."""
    shift, w_c = rows.group(layer.query(h)) + layer.key.bias, layer.key.weight[:, 0]
    with torch.autocast(h.device.type, enabled=False):
        return tanh_scores(means.to(w_c.dtype), w_c, shift, layer.score.weight[0], nodes).softmax(-1)


class MapAttention(nn.Module):
    """The two attentions to one layer's map V (B, N, C). The second sees V as the first has weighted it."""

    def __init__(self, order: Order, query_width: int, channels: int, width: int) -> None:
        super().__init__()
        self.channel_first = order.startswith("c")
        self.channel = AdditiveAttention(query_width, 1, width) if "c" in order else None
        self.spatial = AdditiveAttention(query_width, channels, width) if "s" in order else None

    def prepare(self, v: Tensor) -> Tensor:
        """All that the first attention needs of the map: the channels' means, or the cells' keys."""
        return (self.spatial.key(v) if self.spatial and not self.channel_first else v.mean(1)).unsqueeze(1)

    def forward(self, v: Tensor, prepared: Tensor, h: Tensor, rows: Rows, nodes: int) -> tuple[Tensor, Attention]:
        """Return the weighted map's mean (R, C), without forming that map, and alpha (R, N) and beta (R, C)."""
        weights, channels = {}, v.shape[-1]
        if self.channel and self.channel_first:
            weights["channels"] = beta = weigh_channels(self.channel, prepared, h, rows, nodes)
            if self.spatial:
                keys = self.spatial.key(v.unsqueeze(1) * (channels * beta).to(v.dtype).unsqueeze(2))
                weights["regions"] = self.spatial.weigh(keys, h, rows)
        elif self.spatial:
            weights["regions"] = self.spatial.weigh(prepared, h, rows)
        means = weights["regions"] @ v if self.spatial else prepared
        if self.channel and not self.channel_first:
            weights["channels"] = weigh_channels(self.channel, means, h, rows, nodes)
        means = means * (channels * weights["channels"]) if self.channel else means
        return rows.ungroup(means), {name: rows.ungroup(x) for name, x in weights.items()}


def weighted(v: Tensor, weights: Attention) -> Tensor:
    """Maps (R, N, C) times their attention weights, which are scaled to average 1."""
    for name, x in weights.items():
        v = v * (x * x.shape[1]).unsqueeze(2 if name == "regions" else 1)
    return v


def _at_depth(name: str, depth: int) -> str:
    return f"{name}_{depth + 1}" if depth else name


class SCACNN(RecurrentCaptioner):
    """An LSTM that, at every word, weights the channels and the positions of the backbone's last feature maps."""

    def __init__(
        self,
        inputs: Inputs,
        order: Order = "c-s",
        layers: int = 1,
        width: int = 1000,
        word_width: int = 100,
        attention_width: int = 512,
        channels: int | None = None,
        unit_context: bool = False,
        exact_channel_attention: bool = False,
        dropout: float = 0.5,
        tie_embeddings: bool = False,
        pooled: bool = False,
    ) -> None:
        """
        Args:
            order: `c-s` applies channel-wise and then spatial attention, `s-c` the reverse, and `c` or `s` only one.
            layers: How many of the backbone's last feature maps are attended to, from 1 to 3.
            width: The size of the LSTM's hidden state.
            word_width: The size of the word embedding.
            attention_width: The hidden size of each attention layer.
            channels: Reduce the last feature map to this many channels, with a trained 1 x 1 convolution and a ReLU.
            unit_context: Scale the LSTM's image input so that its entries, rather than its L2 norm, are about 1.
            exact_channel_attention: Compute each channel's attention score exactly, instead of interpolating for speed.
            dropout: The dropout rate in the output layers and, with `channels`, on the reduced map.
            tie_embeddings: Share the word embedding with the output layer.
            pooled: Add a projection of a vision Transformer's vector of the whole image to each cell of the map.
        """
        super().__init__(inputs)
        if order not in ("c-s", "s-c", "c", "s") or not 1 <= layers <= 3:
            raise CapzooError("--model.order must be c-s, s-c, c or s, and --model.layers must be 1, 2 or 3.")
        self._require_at_least(1, channels=channels)
        if pooled and layers > 1:
            raise CapzooError("--model.pooled needs --model.layers 1.")
        *self.grid, top = inputs.encoder.shape("map")
        self.stages = inputs.require_stages(layers - 1)
        lower = [inputs.encoder.shape(f"inner{depth}")[-1] for depth in range(1, layers)]
        self.lowest, self.exact = f"inner{layers - 1}" if lower else "map", exact_channel_attention
        self.narrow = nn.Linear(top, channels) if channels else None
        channels = channels or top
        self.context_scale = channels**0.5 if unit_context else 1.0
        # Counted from the top, so that a deeper model can start from a shallower one's weights.
        attention = [MapAttention(order, width, each, attention_width) for each in [channels, *lower]]
        self.attention: list[MapAttention] = nn.ModuleList(attention)  # type: ignore[assignment]
        self.initial = nn.Linear(channels, 2 * width)
        self.embedding = Embedding(inputs.vocab_size, word_width)
        self.lstm = SplitLSTM(word_width, channels, width)
        self.to_word = Linear(width, word_width)
        self.output = Linear(word_width, inputs.vocab_size)
        self.dropout = Dropout(dropout)
        nn.init.normal_(self.embedding.weight, std=word_width**-0.5)  # larger ones would saturate the output's tanh
        start_at_word_frequencies(self.output)
        if tie_embeddings:
            self.embedding.tie(self.output)
        self.whole = nn.Linear(inputs.require("pooled")[-1], channels, bias=False) if pooled else None

    def encode(self, features: Features) -> Memory:
        memory = {"skip": features["skip"]} if "skip" in self.inputs.features else {}
        lowest = self._finish(features[self.lowest], len(self.stages))
        if self.whole:
            lowest = lowest + self.dropout(self.whole(unit_scale(features["pooled"]))).unsqueeze(1)
        maps = self._maps(lowest, memory.get("skip"))
        memory |= {"map": maps[0], "prepared": self.attention[-1].prepare(maps[0])}
        for depth, v in enumerate(reversed(maps)):
            # The node count is stored as a shape: memory holds only tensors, and reading a shape needs no GPU sync.
            memory[f"nodes{depth}"] = v.new_zeros(v.shape[0], self._nodes(v, depth))
        return memory | {"initial": self.initial(self._normalise(maps[-1].mean(1))).tanh()}

    def start(self, memory: Memory, rows: Rows) -> State:
        h, c = rows.spread(memory["initial"]).chunk(2, -1)
        return {"h": h, "c": c}

    def embed(self, words: Tensor) -> Tensor:
        vectors = self.embedding(words) * (words != START).unsqueeze(1)
        return torch.cat([self.lstm.from_word(vectors), vectors / self.embedding.scale], -1)

    def attend(self, h: Tensor, memory: Memory, rows: Rows) -> tuple[Tensor, Attention]:
        """The mean (R, C) of the attended top map. Each lower map is weighted, and the backbone runs on from there."""
        attention: Attention = {}
        v, prepared = memory["map"], memory["prepared"]
        skip = rows.spread(memory["skip"]) if "skip" in memory else None
        for depth in reversed(range(len(self.attention))):
            mean, weights = self.attention[depth](v, prepared, h, rows, memory[f"nodes{depth}"].shape[1])
            attention |= {_at_depth(name, depth): x for name, x in weights.items()}
            if depth:
                v = self._rise(weighted(rows.spread(v), weights), depth - 1, skip)
                prepared = self.attention[depth - 1].prepare(v)
                rows = Rows.regular(rows.count, 1, rows.device)  # from here on each row has a map of its own
        return mean, attention

    def advance(self, embedded: Tensor, state: State, memory: Memory, rows: Rows) -> tuple[Tensor, State, Attention]:
        gates, word = embedded.split([self.lstm.from_word.out_features, self.embedding.embedding_dim], -1)
        mean, attention = self.attend(state["h"], memory, rows)
        h, c = self.lstm(gates, state["h"], state["c"], self._normalise(mean))
        return torch.cat([h, word], -1), {"h": h, "c": c}, attention

    def read_out(self, output: Tensor) -> Tensor:
        h, word = output.split([self.to_word.in_features, self.to_word.out_features], -1)
        return self.output(self.dropout((self.to_word(self.dropout(h)) + word).tanh()))

    def attention_items(self, memory: Memory) -> dict[str, Tensor]:
        maps = reversed(self._maps(memory["map"], memory.get("skip")))
        return {_at_depth("channels", depth): v.unflatten(1, self.grid) for depth, v in enumerate(maps)}

    def _maps(self, lowest: Tensor, skip: Tensor | None) -> list[Tensor]:
        """The attended layers' maps (B, N, C) as they are without attention, lowest first."""
        maps = [lowest]
        for depth in reversed(range(len(self.stages))):
            maps.append(self._rise(maps[-1], depth, skip))
        return maps

    def _rise(self, v: Tensor, depth: int, skip: Tensor | None) -> Tensor:
        """The map (n, N, C) at `depth` below the top, from the one under it."""
        return self._finish(self.stages[-1 - depth](v.unflatten(1, self.grid), skip), depth)

    def _finish(self, x: Tensor, depth: int) -> Tensor:
        v = x.flatten(1, 2)
        return self.dropout(self.narrow(unit_scale(v)).relu()) if self.narrow and depth == 0 else v

    def _normalise(self, mean: Tensor) -> Tensor:
        wide = torch.promote_types(mean.dtype, torch.float32)
        return F.normalize(mean.to(wide), dim=-1, eps=1e-8) * self.context_scale

    def _nodes(self, v: Tensor, depth: int) -> int:
        """How many interpolation nodes channel attention needs, which depends on the range of the channels' means.

        If another attention comes first, the means change at every word, so the range of the map's values is used.
        Each caption then needs polynomials of its own, and as many nodes as hidden units cost more than exact scores.
        """
        layer = self.attention[depth]
        if self.exact or not layer.channel:
            return v.shape[-1]
        known = layer.channel_first and depth == len(self.stages)
        nodes = nodes_needed(v.detach().mean(1) if known else v, layer.channel.key.weight)
        return nodes if known or nodes < layer.channel.key.out_features else v.shape[-1]
