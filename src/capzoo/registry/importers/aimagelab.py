"""Meshed-Memory, from its authors' code (aimagelab/meshed-memory-transformer)."""

from capzoo.data.inputs import Inputs
from capzoo.models.meshed_memory import MeshedMemory
from capzoo.registry.importers.reader import CheckpointReader, Weights

THEIR_STEPS = 20
THEIR_REGIONS = 50
THEIR_SPECIALS = ["<unk>", "<pad>", "<bos>", "<eos>"]
_FEED_FORWARD = {"fc1": "expand", "fc2": "reduce", "layer_norm": "norm"}


def meshed_memory(theirs: CheckpointReader) -> MeshedMemory:
    theirs.left = {name: x for name, x in theirs.left.items() if ".running_" not in name}  # their decoder's caches
    (width, feature_width), (size, _) = theirs.shape("encoder.fc.weight"), theirs.shape("decoder.fc.weight")
    inner_width, _ = theirs.shape("encoder.layers.0.pwff.fc1.weight")
    encoders, decoders = (theirs.count(f"{part}.layers.{{}}.pwff.fc1.weight") for part in ("encoder", "decoder"))
    memory = theirs.left.get("encoder.layers.0.mhatt.attention.m_k")
    heads, slots = theirs.heads(width), 0 if memory is None else memory.numel() // width
    if theirs.words[:4] == THEIR_SPECIALS:
        del theirs.words[:4]
    theirs.require_words(size - 4)

    rows = [1, 2, 3, 0, *range(4, size)]  # their id for each of ours
    weights = theirs.layers({"encoder.fc": "project.0", "encoder.layer_norm": "project.3"})
    weights["embedding.weight"] = theirs.take("decoder.word_emb.weight")[rows]
    weights["output.weight"] = theirs.take("decoder.fc.weight")[rows]
    weights["position_table"] = positions = theirs.take("decoder.pos_emb.weight")[1:]  # their row 0 is for padding
    for i in range(encoders):
        name, ours = f"encoder.layers.{i}", f"encoder.{i}"
        weights |= _attention(theirs, f"{name}.mhatt", f"{ours}.attention", f"{ours}.norm", query_key_value="qkv")
        for other, own in (("m_k", "memory_keys"), ("m_v", "memory_values")) if slots else ():
            memory = theirs.take(f"{name}.mhatt.attention.{other}")
            weights[f"{ours}.attention.{own}"] = memory.reshape(slots, heads, -1).transpose(0, 1)
        weights |= theirs.layers(_FEED_FORWARD, f"{name}.pwff.", f"{ours}.feed_forward.")
    for i in range(decoders):
        name, ours, image = f"decoder.layers.{i}", f"decoder.{i}", f"decoder.{i}.image"
        weights |= _attention(theirs, f"{name}.self_att", f"{ours}.past", f"{ours}.past_norm", query_key_value="qkv")
        weights |= _attention(theirs, f"{name}.enc_att", image, f"{image}.norm", query="q", key_value="kv")
        weights |= theirs.layers({f"{name}.fc_alpha{j + 1}": f"{image}.gates.{j}" for j in range(encoders)})
        weights |= theirs.layers(_FEED_FORWARD, f"{name}.pwff.", f"{ours}.feed_forward.")
    inputs, sizes = Inputs.for_regions(theirs.words, feature_width), (width, heads, inner_width, encoders, decoders)
    model = MeshedMemory(inputs, *sizes, slots, fixed_regions=THEIR_REGIONS, random_positions=len(positions))
    return theirs.fill(model, weights, THEIR_STEPS)


def _attention(theirs: CheckpointReader, name: str, ours: str, norm: str, **layers: str) -> Weights:
    """`layers` gives each of our input layers the letters of their projections that it joins."""
    weights = theirs.layers({f"{name}.layer_norm": norm})
    for layer, letters in (layers | {"output": "o"}).items():
        weights |= theirs.joined([f"{name}.attention.fc_{each}" for each in letters], f"{ours}.{layer}")
    return weights
