"""Up-Down and AoANet, from ruotianluo/ImageCaptioning.pytorch."""

from capzoo.data.inputs import Inputs
from capzoo.models.aoanet import AoANet
from capzoo.models.up_down import UpDown
from capzoo.registry.importers.reader import CheckpointReader, Weights

THEIR_STEPS = 20
_UNSEEN_OPTIONS = ("norm_att_feat", "use_box", "out_res")  # they change the function, and leave no tensor of their own


def up_down(theirs: CheckpointReader) -> UpDown:
    inputs, width, word_width, weights = _shared(theirs, "embed_regions.0")
    attention_width, _ = theirs.shape("ctx2att.weight")
    weights |= theirs.layers({"fc_embed.0": "embed_mean.0", "ctx2att": "attention.key"})
    weights |= theirs.lstm("core.att_lstm", "attention_lstm", context=width, mean=width, word=word_width)
    weights |= theirs.lstm("core.lang_lstm", "language_lstm", word=width, context=width)
    weights |= theirs.layers({"h2att": "query", "alpha_net": "score"}, "core.attention.", "attention.")
    weights["attention.key.bias"] += weights.pop("attention.query.bias")  # the two are only ever added
    del weights["attention.score.bias"]  # it cancels in the softmax
    return theirs.fill(UpDown(inputs, width, word_width, attention_width, embed_inputs=True), weights, THEIR_STEPS)


def aoanet(theirs: CheckpointReader) -> AoANet:
    inputs, width, word_width, weights = _shared(theirs, "project")
    heads = theirs.heads(width, theirs.options.get("num_heads"))
    layers = theirs.count("refiner.layers.{}.sublayer.0.norm.a_2")
    for i in range(layers):
        name, ours = f"refiner.layers.{i}", f"refiner.{i}"
        weights |= theirs.joined([f"{name}.self_attn.linears.{j}" for j in range(3)], f"{ours}.query_key_value")
        weights |= theirs.layers({f"{name}.self_attn.aoa_layer.0": f"{ours}.aoa.linear"})
        weights |= _norm(theirs, f"{name}.sublayer.0.norm", f"{ours}.norm", width)
    weights |= _norm(theirs, "refiner.norm", "refined_norm", width) if layers else {}
    values_first = theirs.layers({"ctx2att": "key_value"})
    weights |= {name: x.roll(width, 0) for name, x in values_first.items()}
    weights |= theirs.lstm("core.att_lstm", "lstm", word=word_width, context=width)
    weights |= _norm(theirs, "core.attention.norm", "query.0", width)
    weights |= theirs.layers({"core.attention.linears.0": "query.1", "core.att2ctx.0": "aoa.linear"})
    return theirs.fill(AoANet(inputs, width, word_width, heads, layers), weights, THEIR_STEPS)


def _shared(theirs: CheckpointReader, projection: str) -> tuple[Inputs, int, int, Weights]:
    """What both models have: the inputs, the two widths, the word layers and the regions' projection."""
    if used := [name for name in _UNSEEN_OPTIONS if theirs.options.get(name)]:
        raise theirs.refusal(f"it was trained with {used[0]}, which our model does not have")
    if any(word.endswith("@@") for word in theirs.words):
        raise theirs.refusal("it was trained on byte-pair pieces, and capzoo's models say whole words")
    (width, feature_width), (_, word_width) = theirs.shape("att_embed.0.weight"), theirs.shape("embed.0.weight")
    words, weights = theirs.with_zero_as_end("embed.0", "logit")
    weights |= theirs.layers({"att_embed.0": projection})
    return Inputs.for_regions(words, feature_width), width, word_width, weights


def _norm(theirs: CheckpointReader, name: str, ours: str, width: int) -> Weights:
    """They divide by the sample standard deviation, which is larger than LayerNorm's by a constant factor."""
    gain = theirs.take(f"{name}.a_2") * ((width - 1) / width) ** 0.5
    return {f"{ours}.weight": gain, f"{ours}.bias": theirs.take(f"{name}.b_2")}
