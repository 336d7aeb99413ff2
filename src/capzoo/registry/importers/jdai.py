"""X-LAN and X-Transformer, from their authors' code (JDAI-CV/image-captioning)."""

import torch

from capzoo.data.inputs import Inputs
from capzoo.layers.transformer import sinusoids
from capzoo.models.x_transformer import XTransformer
from capzoo.models.xlan import XLAN
from capzoo.registry.importers.tensors import StateDictReader, Weights
from capzoo.registry.importers.words import WordList

THEIR_STEPS = 17  # 16 words and the end
THEIR_REGIONS = 50  # of X-Transformer


def xlan(theirs: StateDictReader, vocabulary: WordList) -> XLAN:
    theirs.sides("att_lstm.weight_hh")
    width, feature_width, head = _sizes(theirs, "attention.layers.0.encoder_attn")
    blocks = theirs.count("encoder_layers.layer_norms.{}.bias")
    words, weights = vocabulary.with_zero_as_end(theirs, "word_embed.0", "logit", width, width)
    weights |= theirs.layer("att_embed.0", "project", width, feature_width)
    for i in range(blocks):
        weights |= _attention(theirs, f"encoder_layers.layers.{i}.encoder_attn", f"blocks.{i}.attention", width, head)
        weights |= theirs.layer(f"encoder_layers.bifeat_emb.{i}.0", f"blocks.{i}.update", width, 2 * width)
        weights |= theirs.layer(f"encoder_layers.layer_norms.{i}", f"blocks.{i}.norm", width)
    weights |= theirs.layer("encoder_layers.proj", "summarize.0", width, (blocks + 1) * width)
    weights |= theirs.layer("encoder_layers.layer_norm", "summarize.1", width)
    weights |= theirs.lstm("att_lstm", "lstm", width, word=width, context=width)
    weights |= _attention(theirs, "attention.layers.0.encoder_attn", "attention", width, head)
    weights |= theirs.layer("attention.proj", "merge.0", width, 2 * width)
    weights |= theirs.layer("attention.layer_norm", "merge.1", width)
    weights |= theirs.layer("att2ctx.0", "gate.0", 2 * width, 2 * width)
    model = XLAN(Inputs.for_regions(words, feature_width), width=width, heads=width // head, encoder_blocks=blocks)
    return theirs.fill(model, weights, THEIR_STEPS)


def x_transformer(theirs: StateDictReader, vocabulary: WordList) -> XTransformer:
    width, feature_width, head = _sizes(theirs, "decoder.layers.0.word_attn")
    inner_width, _ = theirs.sides("encoder.layers.0.ff_layer.fc1.weight")
    encoders = theirs.count("encoder.layers.{}.ff_layer.fc1.weight")
    decoders = theirs.count("decoder.layers.{}.word_attn.attn_net.attention_last2.weight")
    words, weights = vocabulary.with_zero_as_end(theirs, "decoder.embed_tokens", "decoder.generator", width, width)
    table = theirs.left.pop("decoder.embed_positions.pe", torch.empty(0)).flatten()[: THEIR_STEPS * width].float()
    expected = sinusoids(torch.arange(THEIR_STEPS), width).flatten()
    if table.shape != expected.shape or not torch.allclose(table, expected, atol=1e-3):
        raise theirs.refusal("its positions are not the sinusoids of the authors' PE_MAX_LEN, 5000")

    for name, ours, columns in (
        ("att_embed", "project", feature_width),
        ("decoder.wbil1", "embed_image", width),
        ("decoder.wbil2", "embed_past", width),
    ):
        weights |= theirs.layer(f"{name}.0", f"{ours}.0", width, columns) | theirs.layer(
            f"{name}.2", f"{ours}.2", width
        )
    for i in range(encoders):
        name = f"encoder.layers.{i}"
        weights |= _attention(theirs, f"{name}.encoder_attn", f"blocks.{i}.attention", width, head)
        weights |= theirs.layer(f"{name}.bifeat_emb.0", f"blocks.{i}.update", width, 2 * width)
        weights |= theirs.layer(f"{name}.layer_norm", f"blocks.{i}.norm", width)
        weights |= theirs.feed_forward(f"{name}.ff_layer", "layer_norms", f"feed_forwards.{i}", width, inner_width)
    weights |= theirs.layer("encoder.proj_norm.0", "summarize.0", width, (encoders + 1) * width)
    weights |= theirs.layer("encoder.proj_norm.1", "summarize.1", width)
    weights |= theirs.layer("decoder.layer_norm_word", "word_norm", width)
    for i in range(decoders):
        name, update = f"decoder.layers.{i}", f"updates.{i}"
        weights |= _attention(theirs, f"{name}.word_attn", f"decoder.{i}.past", width, head)
        weights |= _attention(theirs, f"{name}.cross_att", f"decoder.{i}.image", width, head)
        weights |= theirs.layer(f"{name}.layer_norm_cross", f"decoder.{i}.query_norm", width)
        weights |= theirs.layer(f"{name}.layer_norm_gx", f"decoder.{i}.norm", width)
        if i < decoders - 1:
            weights |= theirs.layer(f"{name}.bifeat_emb.0", f"{update}.update", width, 2 * width)
            weights |= theirs.layer(f"{name}.layer_norm_x", f"{update}.norm", width)
            weights |= theirs.feed_forward(
                f"{name}.ff_layer", "layer_norms", f"{update}.feed_forward", width, inner_width
            )
    weights |= theirs.layer("decoder.proj_norm.0", "gate.0", 2 * width, (decoders + 1) * width)
    weights |= theirs.layer("decoder.proj_norm.2", "gate.2", width)
    inputs = Inputs.for_regions(words, feature_width)
    model = XTransformer(inputs, width, width // head, inner_width, encoders, decoders, THEIR_REGIONS)
    return theirs.fill(model, weights, THEIR_STEPS)


def _sizes(theirs: StateDictReader, attention: str) -> tuple[int, int, int]:
    """The widths of the model, of the features, and of a head."""
    width, feature_width = theirs.sides("att_embed.0.weight")
    head, _ = theirs.sides(f"{attention}.attn_net.attention_last2.weight")
    if width % head or head % 2:
        raise theirs.refusal(f"its width of {width} is no whole number of even heads of {head}")
    return width, feature_width, head


def _attention(theirs: StateDictReader, name: str, ours: str, width: int, head: int) -> Weights:
    """Their four embeddings become our two pairs: those of the query, and those of the regions."""
    weights = {}
    for pair, parts in (("query", ("q", "v1")), ("key_value", ("k", "v2"))):
        for own, other, shape, joined in (
            ("linear.weight", "0.weight", (width, width), (2 * width, width)),
            ("linear.bias", "0.bias", (width,), (2 * width,)),
            ("gain", "2.weight", (width,), (2, -1, head)),
            ("shift", "2.bias", (width,), (2, -1, head)),
        ):
            halves = [theirs.take(f"{name}.in_proj_{part}.{other}", *shape) for part in parts]
            weights[f"{ours}.{pair}.{own}"] = torch.cat(halves).view(joined)
    weights |= theirs.layer(f"{name}.attn_net.attention_basic.0", f"{ours}.joint", head // 2, head)
    weights |= theirs.layer(f"{name}.attn_net.attention_last", f"{ours}.spatial", 1, head // 2)
    return weights | theirs.layer(f"{name}.attn_net.attention_last2", f"{ours}.channel", head, head // 2)
