"""A captioner as three ONNX graphs: pixels to features, features to memory, and one step of decoding."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.onnx import ONNXProgram

from capzoo.decoding.steps import Memory, State
from capzoo.encoders.backbone import Backbone
from capzoo.encoders.base import Features
from capzoo.errors import CapzooError, first_line
from capzoo.layers.fast.switch import plain_forms
from capzoo.layers.rows import Rows
from capzoo.models.captioner import Captioner
from capzoo.text.tokens import FIRST_WORD, START

OPSET = 20
PHOTOS, BEAMS = 2, 3  # in the example inputs; the exporter would take a size of 0 or 1 to be fixed


class BackboneGraph(nn.Module):
    def __init__(self, backbone: Backbone, features: list[str]) -> None:
        super().__init__()
        self.backbone, self.network, self.features = backbone, backbone.network, features

    def forward(self, pixels: Tensor) -> Features:
        """Pixels are uint8 (B, S, S, 3), as image libraries give them."""
        names = self.backbone.activation_shapes(self.features)
        return self.backbone.assemble(self.backbone.extract_float32(pixels.permute(0, 3, 1, 2), names), self.features)


class EncoderGraph(nn.Module):
    def __init__(self, model: Captioner) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Features) -> tuple[Memory, State]:
        memory = self.model.encode(features)
        some = next(iter(memory.values()))
        return memory, self.model.start(memory, Rows.regular(some.shape[0], 1, some.device))


class DecoderGraph(nn.Module):
    def __init__(self, model: Captioner) -> None:
        super().__init__()
        self.model, self.unsaid = model, torch.zeros(len(model.vocabulary))
        self.unsaid[[i for i in model.vocabulary.unsaid if i >= FIRST_WORD]] = -torch.inf

    def forward(self, words: Tensor, memory: Memory, state: State) -> tuple[Tensor, State]:
        """Words are (B, K), which tells the graph how many beams each photo has."""
        rows = Rows.regular(words.shape[0], words.shape[1], words.device)
        step = self.model.step(words.flatten(), state, memory, rows)
        return step.logits.log_softmax(-1) + self.unsaid, {name: step.state[name] for name in state}


@torch.no_grad()
@plain_forms()
def trace(model: Captioner, backbone: Backbone) -> dict[str, ONNXProgram]:
    """The graphs, by name. Each takes any number of photos, of beams, and of earlier words.

    Any LoRA adapters are merged into the model, which should then not be trained further.
    """
    model.float()
    backbone.network.float()
    for layer in (layer for layer in model.modules() if hasattr(layer, "get_delta_weight") and not layer.merged):
        layer.merge()  # type: ignore[operator]
    first, second, third = BackboneGraph(backbone, model.inputs.features), EncoderGraph(model), DecoderGraph(model)
    size = backbone.preprocessing.size
    pixels, words = torch.zeros(PHOTOS, size, size, 3, dtype=torch.uint8), torch.full((PHOTOS, BEAMS), START)
    features = _separate(first(pixels))
    memory, start = second(features)
    state = {name: x.repeat_interleave(BEAMS, 0) for name, x in start.items()}
    for _ in range(2):
        state = third(words, memory, state)[1]
    state_axes = {  # a cache of earlier words shows itself by growing
        name: {0: "rows"} | {axis: "steps" for axis in range(1, x.ndim) if x.shape[axis] != start[name].shape[axis]}
        for name, x in state.items()
    }
    feature_names, carried = [*prefixed("features", features)], [*prefixed("memory", memory), *prefixed("state", state)]
    return {
        "backbone": _export(first, (pixels,), ({0: "photos"},), ["pixels"], feature_names),
        "encoder": _export(second, (features,), (_by_photo(features),), feature_names, carried),
        "decoder": _export(
            third,
            (words, _separate(memory), _separate(state)),
            ({0: "photos", 1: "beams"}, _by_photo(memory), state_axes),
            ["words", *carried],
            ["log_probs", *prefixed("next_state", state)],
        ),
    }


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tensors under their names in the graphs."""
    return {f"{prefix}.{name}": x for name, x in tensors.items()}


def _by_photo(tensors: dict[str, Tensor]) -> dict[str, dict[int, str]]:
    return {name: {0: "photos"} for name in tensors}


def _separate(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies, since the exporter would read one input for two whose examples are the same tensor."""
    return {name: x.clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}


def _export(
    graph: nn.Module, example: tuple[Any, ...], axes: Any, inputs: list[str], outputs: list[str]
) -> ONNXProgram:
    names: dict[str, Any] = {"input_names": inputs, "output_names": outputs}
    try:
        with _quiet():  # without the {}, a last dictionary is taken for keyword arguments
            program = torch.onnx.export(
                graph.eval(), (*example, {}), dynamic_shapes=axes, opset_version=OPSET, verbose=False, **names
            )
    except torch.onnx.OnnxExporterError as error:
        raise CapzooError(
            f"PyTorch cannot export this model to ONNX: {first_line(error.__cause__ or error)}\n"  # type: ignore[arg-type]
            "docs/onnx.md says what a model and its backbone must keep to."
        ) from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with this machine's paths
    return program


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own workings. What matters is checked afterwards, on the graphs."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
