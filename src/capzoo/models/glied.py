"""After Liu, Ren, Liu, Lei and Sun, "Exploring and Distilling Cross-Modal Information for Image Captioning", 2019.

This is a reconstruction, with no official code to check against. Where the paper is open, the input word is the query
of attribute distilling, the three results are summed, and attributes share the word embedding. The attribute detector
is a linear head on the regions, which trains with the captioner on a loss of its own.
"""

from torch import Tensor, nn

from capzoo.data.batches import TrainingSet
from capzoo.data.inputs import Inputs
from capzoo.decoding.steps import Memory
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError
from capzoo.layers.attributes import AttributeDetector
from capzoo.layers.captions import Captions
from capzoo.layers.embedding import Embedding
from capzoo.layers.fast.cpu import Dropout
from capzoo.layers.fast.deferred import Linear
from capzoo.layers.multi_head import MultiHeadAttention
from capzoo.layers.transformer import AddNorm, CausalAttention, FeedForward, Words, sinusoids, tie
from capzoo.models.transformer import TransformerCaptioner


class GLIED(TransformerCaptioner):
    """GLIED attends first to groups of regions and of attributes (words detected in the image), then to single ones."""

    def __init__(
        self,
        inputs: Inputs,
        width: int = 512,
        heads: int = 8,
        feed_forward_width: int = 2048,
        attributes: int = 20,
        attribute_words: int = 1000,
        base: bool = False,
        visual_distilling: bool = True,
        attribute_distilling: bool = True,
        local_distilling: bool = True,
        dropout: float = 0.1,
        attribute_dropout: float = 0.3,
        tie_embeddings: bool = False,
    ) -> None:
        """
        Args:
            width: The size of the projected regions, the word embedding and every attention layer.
            heads: The number of heads in every attention layer.
            feed_forward_width: The hidden size of the feed-forward layer.
            attributes: How many detected words each image gets; 0 removes the attributes and their detector.
            attribute_words: How many words the detector can find. It takes those that occur with the most training
                images.
            base: Build the paper's base model, which has only the local stage and ignores the next two options.
            visual_distilling: Group related regions by self-attention, before the decoder attends to them.
            attribute_distilling: Let each input word attend to the attributes, before it attends to the earlier words.
            local_distilling: Add the local stage, in which the decoder attends to single regions and attributes.
            dropout: The dropout rate on the inputs and on every residual update.
            attribute_dropout: The probability of dropping a detected word in training. This imitates new images, on
                which the detector is less accurate.
            tie_embeddings: Share the word embedding with the output layer.
        """
        super().__init__(inputs)
        if not 0 <= attributes <= attribute_words:
            raise CapzooError(f"--model.attributes must be from 0 to --model.attribute_words ({attribute_words}).")
        if base and not local_distilling:
            raise CapzooError("The base model sees the image only in its local stage: keep --model.local_distilling.")
        # The paper's stages, in order, each with the attentions whose sum it adds to its input.
        stages = {
            "grouping": {"grouping": visual_distilling and not base},
            "collocation": {"collocation": attribute_distilling and attributes > 0 and not base},
            "aspect": {"aspect": not base},
            "local": {"visual": local_distilling, "semantic": local_distilling and attributes > 0},
        }
        self.attention: dict[str, MultiHeadAttention] = nn.ModuleDict(  # type: ignore[assignment]
            {name: MultiHeadAttention(width, heads) for stage in stages.values() for name, on in stage.items() if on}
        )
        self.norm = nn.ModuleDict({name: AddNorm(width, dropout) for name in stages if any(stages[name].values())})
        self.attributes, self.attribute_dropout = attributes, attribute_dropout
        shape = inputs.require("regions")
        detects = "collocation" in self.attention or "semantic" in self.attention
        self.detector = AttributeDetector(inputs.vocabulary, shape, attribute_words) if detects else None
        self.project = nn.Sequential(nn.Linear(shape[-1], width), nn.LayerNorm(width))
        self.embedding = Embedding(inputs.vocab_size, width)
        self.context, self.context_norm = CausalAttention(width, heads), AddNorm(width, dropout)
        self.cache_sizes = 1, width, heads
        self.feed_forward = FeedForward(width, feed_forward_width, dropout)
        self.output = Linear(width, inputs.vocab_size)
        self.dropout = Dropout(dropout)
        if tie_embeddings:
            tie(self.embedding, self.feed_forward, self.output)

    def prepare_training(self, data: TrainingSet) -> None:
        super().prepare_training(data)
        if self.detector:
            self.detector.assign(data.text)

    def encode(self, features: Features) -> Memory:
        mask = features.get("mask")
        regions = groups = self.dropout(self.project(features["regions"]))  # (B, N, D)
        if "grouping" in self.attention:
            groups = self.norm["grouping"](regions, self.attention["grouping"].among(regions, mask))
        read, memory = {"aspect": groups, "visual": regions}, {} if mask is None else {"mask": mask}
        if self.detector:
            memory["evidence"] = self.detector(features["regions"], mask)
            memory["attribute_ids"] = self.detector.top(memory["evidence"], self.attributes, self.attribute_dropout)
            read["collocation"] = read["semantic"] = self.dropout(self.embedding(memory["attribute_ids"]))
        for name in (name for name in read if name in self.attention):
            memory[f"{name}_keys"], memory[f"{name}_values"] = self.attention[name].prepare(read[name])
        return memory

    def auxiliary_loss(self, memory: Memory, captions: Captions) -> Tensor | None:
        return self.detector.loss(memory["evidence"], captions) if self.detector else None

    def attention_items(self, memory: Memory) -> dict[str, Tensor]:
        return {"attributes": memory["attribute_ids"]} if self.detector else {}

    def decode(self, words: Words, memory: Memory) -> tuple[Tensor, dict[str, Tensor]]:
        weights = {}  # the last attention to each source

        def attend(name: str, query: Tensor, source: str) -> Tensor:
            mask = memory.get("mask") if source == "regions" else None
            keys, values = memory[f"{name}_keys"], memory[f"{name}_values"]
            attended, weights[source] = self.attention[name](query, keys, values, mask, words.rows)
            return attended

        x = self.dropout(self.embedding(words.ids) + sinusoids(words.positions, self.embedding.embedding_dim))
        if "collocation" in self.attention:
            x = self.norm["collocation"](x, attend("collocation", x, "attributes"))
        x = self.context_norm(x, self.context(x, words))
        if "aspect" in self.attention:
            x = self.norm["aspect"](x, attend("aspect", x, "regions"))
        if "visual" in self.attention:
            semantic = attend("semantic", x, "attributes") if "semantic" in self.attention else 0
            x = self.norm["local"](x, attend("visual", x, "regions") + semantic)
        return self.output(self.feed_forward(x)), weights
