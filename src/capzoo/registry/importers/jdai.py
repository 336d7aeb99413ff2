"""X-LAN and X-Transformer, from their authors' code (JDAI-CV/image-captioning)."""

import torch

from capzoo.data.inputs import Inputs
from capzoo.layers.transformer import sinusoids
from capzoo.models.x_transformer import XTransformer
from capzoo.models.xlan import XLAN
from capzoo.registry.importers.reader import CheckpointReader, Weights

THEIR_STEPS = 17  # 16 words and the end
THEIR_REGIONS = 50  # of X-Transformer
_FEED_FORWARD = {"fc1": "expand", "fc2": "reduce", "layer_norms": "norm"}
_SCORING = {"attention_basic.0": "joint", "attention_last": "spatial", "attention_last2": "channel"}


def xlan(theirs: CheckpointReader) -> XLAN:
    width, feature_width = theirs.shape("att_embed.0.weight")
    head, _ = theirs.shape("attention.layers.0.encoder_attn.attn_net.attention_last2.weight")
    blocks = theirs.count("encoder_layers.layer_norms.{}.bias")
    words, weights = theirs.with_zero_as_end("word_embed.0", "logit")
    weights |= theirs.layers({"att_embed.0": "project", "att2ctx.0": "gate.0"})
    for i in range(blocks):
        name, ours = "encoder_layers.", f"blocks.{i}."
        weights |= _attention(theirs, f"{name}layers.{i}.encoder_attn", f"{ours}attention", head)
        weights |= theirs.layers({f"bifeat_emb.{i}.0": "update", f"layer_norms.{i}": "norm"}, name, ours)
    weights |= theirs.layers({"encoder_layers.proj": "summarize.0", "encoder_layers.layer_norm": "summarize.1"})
    weights |= theirs.lstm("att_lstm", "lstm", word=width, context=width)
    weights |= _attention(theirs, "attention.layers.0.encoder_attn", "attention", head)
    weights |= theirs.layers({"attention.proj": "merge.0", "attention.layer_norm": "merge.1"})
    model = XLAN(Inputs.for_regions(words, feature_width), width=width, heads=width // head, encoder_blocks=blocks)
    return theirs.fill(model, weights, THEIR_STEPS)


def x_transformer(theirs: CheckpointReader) -> XTransformer:
    width, feature_width = theirs.shape("att_embed.0.weight")
    head, _ = theirs.shape("decoder.layers.0.word_attn.attn_net.attention_last2.weight")
    inner_width, _ = theirs.shape("encoder.layers.0.ff_layer.fc1.weight")
    encoders = theirs.count("encoder.layers.{}.ff_layer.fc1.weight")
    decoders = theirs.count("decoder.layers.{}.word_attn.attn_net.attention_last2.weight")
    words, weights = theirs.with_zero_as_end("decoder.embed_tokens", "decoder.generator")
    table = theirs.take("decoder.embed_positions.pe").flatten()[: THEIR_STEPS * width]
    if not torch.allclose(table, sinusoids(torch.arange(THEIR_STEPS), width).flatten(), atol=1e-3):
        raise theirs.refusal("its positions are not the sinusoids of the authors' PE_MAX_LEN, 5000")

    pairs = {"att_embed": "project", "decoder.wbil1": "embed_image", "decoder.wbil2": "embed_past"}
    for name, ours in (pairs | {"decoder.proj_norm": "gate"}).items():  # each is a linear layer, and later a norm
        weights |= theirs.layers({f"{name}.0": f"{ours}.0", f"{name}.2": f"{ours}.2"})
    for i in range(encoders):
        name, ours = f"encoder.layers.{i}.", f"blocks.{i}."
        weights |= _attention(theirs, f"{name}encoder_attn", f"{ours}attention", head)
        weights |= theirs.layers({"bifeat_emb.0": "update", "layer_norm": "norm"}, name, ours)
        weights |= theirs.layers(_FEED_FORWARD, f"{name}ff_layer.", f"feed_forwards.{i}.")
    weights |= theirs.layers({"encoder.proj_norm.0": "summarize.0", "encoder.proj_norm.1": "summarize.1"})
    weights |= theirs.layers({"decoder.layer_norm_word": "word_norm"})
    for i in range(decoders):
        name, ours = f"decoder.layers.{i}.", f"decoder.{i}."
        weights |= _attention(theirs, f"{name}word_attn", f"{ours}past", head)
        weights |= _attention(theirs, f"{name}cross_att", f"{ours}image", head)
        weights |= theirs.layers({"layer_norm_cross": "query_norm", "layer_norm_gx": "norm"}, name, ours)
        if i < decoders - 1:
            weights |= theirs.layers({"bifeat_emb.0": "update", "layer_norm_x": "norm"}, name, f"updates.{i}.")
            weights |= theirs.layers(_FEED_FORWARD, f"{name}ff_layer.", f"updates.{i}.feed_forward.")
    inputs = Inputs.for_regions(words, feature_width)
    model = XTransformer(inputs, width, width // head, inner_width, encoders, decoders, THEIR_REGIONS)
    return theirs.fill(model, weights, THEIR_STEPS)


def _attention(theirs: CheckpointReader, name: str, ours: str, head: int) -> Weights:
    """Their four embeddings become our two pairs: those of the query, and those of the regions."""
    weights = theirs.layers(_SCORING, f"{name}.attn_net.", f"{ours}.")
    for pair, parts in (("query", ("q", "v1")), ("key_value", ("k", "v2"))):
        weights |= theirs.joined([f"{name}.in_proj_{part}.0" for part in parts], f"{ours}.{pair}.linear")
        gain, shift = theirs.joined([f"{name}.in_proj_{part}.2" for part in parts], "norm").values()
        weights |= {f"{ours}.{pair}.gain": gain.view(2, -1, head), f"{ours}.{pair}.shift": shift.view(2, -1, head)}
    return weights
