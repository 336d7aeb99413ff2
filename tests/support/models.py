"""Tiny models of every kind, with random features and captions for them."""

import numpy as np
import torch

import capzoo
from capzoo.data.inputs import Inputs
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.base import PrecomputedRegions
from capzoo.encoders.config import BackboneConfig
from capzoo.layers.captions import Captions
from capzoo.models.stored import import_class
from capzoo.text.tokens import END, FIRST_WORD
from capzoo.text.vocabulary import Vocabulary

WORDS = ["red", "dog", "runs", "a", "on", "grass", "two"]
REGION_WIDTH = 12
CPU = torch.device("cpu")
_TRANSFORMER = {"width": 16, "heads": 2, "feed_forward_width": 24}
_ATTRIBUTES = {"attributes": 3, "attribute_words": 6}
_LAYERS = {"encoder_layers": 1, "decoder_layers": 2}
_SCA = {"width": 16, "word_width": 10, "attention_width": 8}

# name: class, constructor arguments, and whether it can read precomputed regions. The contract suite runs over these.
TINY = {
    "show_tell": ("capzoo.ShowAndTell", {"width": 16}, True),
    "show_tell_tied": ("capzoo.ShowAndTell", {"width": 16, "tie_embeddings": True, "latch_image": True}, True),
    "xlan": ("capzoo.XLAN", {"width": 16, "heads": 2, "encoder_blocks": 2}, True),
    "xlan_plain": (
        "capzoo.XLAN",
        {"width": 16, "heads": 2, "encoder_blocks": 0, "decoder_attention": "conventional"},
        True,
    ),
    "glied": ("capzoo.GLIED", {**_TRANSFORMER, **_ATTRIBUTES, "tie_embeddings": True}, True),
    "glied_base": ("capzoo.GLIED", {**_TRANSFORMER, **_ATTRIBUTES, "base": True}, True),
    "glied_global": ("capzoo.GLIED", {**_TRANSFORMER, "attributes": 0, "local_distilling": False}, True),
    "sca_cs": ("capzoo.SCACNN", {**_SCA, "channels": 40, "unit_context": True, "tie_embeddings": True}, False),
    "sca_sc": ("capzoo.SCACNN", {**_SCA, "order": "s-c", "pooled": True}, False),
    "sca_c": ("capzoo.SCACNN", {**_SCA, "order": "c", "exact_channel_attention": True}, False),
    "sca_s_2": ("capzoo.SCACNN", {**_SCA, "order": "s", "layers": 2}, False),
    "sca_cs_3": ("capzoo.SCACNN", {**_SCA, "layers": 3}, False),
    "pat": ("capzoo.PositionAwareTransformer", {**_TRANSFORMER, **_LAYERS, "tie_embeddings": True}, False),
    "pat_plain": (
        "capzoo.PositionAwareTransformer",
        {**_TRANSFORMER, **_LAYERS, "high_level": 4, "fusion": False, "positions": False},
        False,
    ),
    "pat_pooled": (
        "capzoo.PositionAwareTransformer",
        {**_TRANSFORMER, **_LAYERS, "low_level": 4, "pooled": True, "smoothing": False},
        False,
    ),
    "up_down": ("capzoo.UpDown", {"width": 16, "word_width": 10, "attention_width": 8, "embed_inputs": True}, True),
    "aoanet": ("capzoo.AoANet", {"width": 16, "word_width": 10, "heads": 2, "refining_layers": 2}, True),
    "x_transformer": ("capzoo.XTransformer", {**_TRANSFORMER, **_LAYERS, "max_regions": 4}, True),
    "meshed_memory": ("capzoo.MeshedMemory", {**_TRANSFORMER, **_LAYERS, "encoder_layers": 2, "memory_slots": 3}, True),
    "updown": ("updown.UpDown", {"width": 16, "attention_width": 8}, True),
}
# The architectures that are trained from scratch: every public model but the bases, and those of pretrained decoders.
PAPERS = [
    name
    for name in capzoo.__all__
    if isinstance(kind := getattr(capzoo, name), type)
    and issubclass(kind, capzoo.Captioner)
    and not (kind.__abstractmethods__ or issubclass(kind, capzoo.PrefixCaptioner))
]


def tiny_model(name, *, words=WORDS, regions=None, seed=0, **changes):
    """In eval mode, on precomputed regions where the model takes them, else on the scenes' backbone."""
    path, arguments, takes_regions = TINY[name]
    regions = takes_regions if regions is None else regions
    encoder = PrecomputedRegions(REGION_WIDTH) if regions else Backbone.from_config(BackboneConfig("scenes"))
    torch.manual_seed(seed)
    model = import_class(path)(Inputs(Vocabulary(words), encoder), **{**arguments, **changes})
    assert isinstance(model, capzoo.Captioner)
    return model.eval()


def random_layers(model, images=3, seed=0):
    """What the data side gives: cached layers, or regions of which a different number is real in each image."""
    generator = torch.Generator().manual_seed(seed)
    encoder = model.inputs.encoder
    if isinstance(encoder, PrecomputedRegions):
        regions = torch.randn(images, 5, encoder.width, generator=generator)
        return {"regions": regions, "mask": torch.arange(5) <= (4 - 2 * torch.arange(images)[:, None]) % 5}
    shapes = encoder.activation_shapes(model.inputs.features)
    return {name: torch.randn(images, *shape, generator=generator).relu() for name, shape in shapes.items()}


def random_words(model, owners=(0, 0, 1, 2, 2, 2), seed=0):
    """Captions of unequal length, and an unequal number of them for each image."""
    random = np.random.default_rng(seed)
    words = np.zeros((len(owners), 8), np.int64)
    for row in words:
        length = random.integers(1, 8)
        row[:length] = random.integers(FIRST_WORD, len(model.vocabulary), length)
        row[length] = END
    return words, np.array(owners)


def forced_logits(model, layers, words, owners):
    """(R, T, V) in the order of `words`, with zeros for padding."""
    captions = Captions(words, owners, len(next(iter(layers.values()))), model.device)
    logits = captions.unpack(model.teacher_force(model.memory_of([layers]), captions))
    return logits[np.argsort(captions.order)]


def attention_by_loop(queries, keys, values, heads):
    """Scaled dot-product attention of projected queries (n, D) to keys and values (N, D), one by one."""
    width = queries.shape[1] // heads
    attended = []
    for query in queries:
        for head in range(heads):
            part = slice(head * width, (head + 1) * width)
            weights = torch.stack([query[part] @ key[part] / width**0.5 for key in keys]).softmax(0)
            attended.append(sum(weight * value[part] for weight, value in zip(weights, values, strict=True)))
    return torch.cat(attended).view_as(queries)
