"""Read a checkpoint of the X-LAN authors' code (JDAI-CV/image-captioning) into our XLAN."""

from pathlib import Path

import torch
from torch import Tensor

from capzoo.data.inputs import Inputs
from capzoo.data.vocabulary import read_word_list
from capzoo.decoding.options import Decoding
from capzoo.errors import CapzooError, some
from capzoo.models.stored import StoredModel
from capzoo.models.xlan import XLAN
from capzoo.tokens import END, FIRST_WORD, START, UNKNOWN
from capzoo.training.checkpoints import load_checkpoint
from capzoo.training.provenance import Provenance

THEIR_UNKNOWN = "UNK"
THEIR_STEPS = 17  # 16 words and the end
NEVER = -100.0  # the output bias of a token that they lack: no share of the softmax, and still finite in float16

Weights = dict[str, Tensor]


class _Theirs:
    """Their tensors. Each is taken once, at a stated shape, so that what is left over shows."""

    def __init__(self, path: Path) -> None:
        self.path, self.left = path, _read_state_dict(path)

    def refusal(self, reason: str) -> CapzooError:
        return CapzooError(
            f"{self.path} is not an X-LAN that capzoo can import: {reason}.\n"
            "It takes a caption_model_N.pth of the authors' X-LAN, not of X-Transformer or another model."
        )

    def sides(self, name: str) -> tuple[int, int]:
        if name not in self.left or self.left[name].ndim != 2 or not self.left[name].numel():
            raise self.refusal(f"it has no matrix {name}")
        rows, columns = self.left[name].shape
        return rows, columns

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.left:
            raise self.refusal(f"it has no tensor {name}")
        tensor = self.left.pop(name).float()
        if tensor.shape != shape:
            raise self.refusal(f"{name} has the shape {tuple(tensor.shape)}, where its other sizes imply {shape}")
        if not tensor.isfinite().all():
            raise self.refusal(f"{name} holds values that are not finite")
        return tensor

    def layer(self, name: str, ours: str, *shape: int) -> Weights:
        """The weight and bias of a linear or normalisation layer, under our name for it."""
        weight, bias = self.take(f"{name}.weight", *shape), self.take(f"{name}.bias", shape[0])
        return {f"{ours}.weight": weight, f"{ours}.bias": bias}


def import_xlan(checkpoint: Path, word_list: Path) -> StoredModel:
    theirs, words = _Theirs(checkpoint), read_word_list(word_list)
    theirs.sides("att_lstm.weight_hh")  # what tells X-LAN from X-Transformer
    width, feature_width = theirs.sides("att_embed.0.weight")
    head, _ = theirs.sides("attention.layers.0.encoder_attn.attn_net.attention_last2.weight")
    if width % head or head % 2:
        raise theirs.refusal(f"its width of {width} is no whole number of even heads of {head}")
    blocks = sum(name.startswith("encoder_layers.layer_norms.") and name.endswith(".bias") for name in theirs.left)
    if (rows := theirs.sides("logit.weight")[0]) != len(words) + 1:
        raise CapzooError(
            f"{checkpoint} was trained with {rows - 1:,} words, and {word_list} has {len(words):,}. "
            "Give the --vocabulary that it was trained with, such as the authors' coco_vocabulary.txt."
        )

    weights = _encoder(theirs, width, head, feature_width, blocks) | _decoder(theirs, width, head)
    weights |= _words(theirs, width, words)
    if theirs.left:
        raise theirs.refusal(f"our XLAN has no place for {some(list(theirs.left), 3)}")

    inputs = Inputs.for_regions([word for word in words if word != THEIR_UNKNOWN], feature_width)
    model = XLAN(inputs, width=width, heads=width // head, encoder_blocks=blocks)
    model.load_state_dict(weights)
    model.decoding = Decoding(max_length=THEIR_STEPS, min_length=0)
    provenance = Provenance(
        imported_from=f"{checkpoint.name}, in the X-LAN authors' format",
        data={"options": {"max_words": THEIR_STEPS - 1}},
    )
    return StoredModel(checkpoint, model.describe() | {"provenance": provenance}, model.state_dict())


def _read_state_dict(path: Path) -> Weights:
    if not path.is_file():
        raise CapzooError(f"There is no file {path}. Give a caption_model_N.pth of the X-LAN authors.")
    found = load_checkpoint(path, "Download it again.")
    if not found or not all(isinstance(tensor, Tensor) for tensor in found.values()):
        raise CapzooError(f"{path} is not a plain state dict, as the X-LAN authors' caption_model_N.pth files are.")
    return {str(name).removeprefix("module."): tensor for name, tensor in found.items()}


def _encoder(theirs: _Theirs, width: int, head: int, feature_width: int, blocks: int) -> Weights:
    weights = theirs.layer("att_embed.0", "project", width, feature_width)
    for i in range(blocks):
        weights |= _attention(theirs, f"encoder_layers.layers.{i}.encoder_attn", f"blocks.{i}.attention", width, head)
        weights |= theirs.layer(f"encoder_layers.bifeat_emb.{i}.0", f"blocks.{i}.update", width, 2 * width)
        weights |= theirs.layer(f"encoder_layers.layer_norms.{i}", f"blocks.{i}.norm", width)
    weights |= theirs.layer("encoder_layers.proj", "summarize.0", width, (blocks + 1) * width)
    return weights | theirs.layer("encoder_layers.layer_norm", "summarize.1", width)


def _decoder(theirs: _Theirs, width: int, head: int) -> Weights:
    from_word, from_context = theirs.take("att_lstm.weight_ih", 4 * width, 2 * width).chunk(2, dim=1)
    return {
        "lstm.from_word.weight": from_word,
        "lstm.from_word.bias": theirs.take("att_lstm.bias_ih", 4 * width),
        "lstm.from_state.weight": torch.cat([from_context, theirs.take("att_lstm.weight_hh", 4 * width, width)], 1),
        "lstm.from_state.bias": theirs.take("att_lstm.bias_hh", 4 * width),
        **_attention(theirs, "attention.layers.0.encoder_attn", "attention", width, head),
        **theirs.layer("attention.proj", "merge.0", width, 2 * width),
        **theirs.layer("attention.layer_norm", "merge.1", width),
        **theirs.layer("att2ctx.0", "gate.0", 2 * width, 2 * width),
    }


def _attention(theirs: _Theirs, name: str, ours: str, width: int, head: int) -> Weights:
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


def _words(theirs: _Theirs, width: int, words: list[str]) -> Weights:
    """Their id 0 is the start as an input and the end as an output, and their word n is on line n."""
    their_ids = {word: i for i, word in enumerate(words, 1)}
    unknown = {UNKNOWN: their_ids.pop(THEIR_UNKNOWN)} if THEIR_UNKNOWN in their_ids else {}
    rows = unknown | dict(enumerate(their_ids.values(), FIRST_WORD)) | {END: 0}  # our id: theirs

    def reordered(tensor: Tensor, rows: dict[int, int], fill: float) -> Tensor:
        ours = tensor.new_full((FIRST_WORD + len(their_ids), *tensor.shape[1:]), fill)
        ours[list(rows)] = tensor[list(rows.values())]
        return ours

    size = len(words) + 1
    return {
        "embedding.weight": reordered(theirs.take("word_embed.0.weight", size, width), rows | {START: 0}, 0),
        "output.weight": reordered(theirs.take("logit.weight", size, width), rows, 0),
        "output.bias": reordered(theirs.take("logit.bias", size), rows, NEVER),
    }
