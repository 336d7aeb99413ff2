"""Store a graph's weights in 8 bits, with no photos to calibrate on. layers/fast/int8.py explains the method."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch

from capzoo.layers.fast.int8 import BLOCK, ROTATION, rounded_weight

SMALLEST = 10_000  # weights with fewer values, such as biases and scales, stay in float32


class Tokens(NamedTuple):
    """Activations as uint8 around 128, and each token's largest magnitude, which 127 stands for."""

    integers: ir.Value
    peaks: ir.Value


def quantise(graph: ir.Graph) -> None:
    """Change a backbone's graph in place. Linear layers compute in 8 bits, and convolutions are stored in 8."""
    products = _IntegerProducts(graph)
    for weight, values in _large_weights(graph):
        (user, place), *others = weight.uses()
        if (user.op_type, place, values.ndim) == ("MatMul", 1, 2) and not others and len(values) % BLOCK == 0:
            products.replace(user, values)
            del graph.initializers[str(weight.name)]
        elif user.op_type == "Conv" and values.shape[1] > 3:  # the first layer is small, and sensitive to rounding
            scales = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True, initial=1e-20) / 127
            _expand_on_loading(graph, weight, np.rint(values / scales).astype(np.int8), scales)
    halve(graph)


def halve(graph: ir.Graph) -> None:
    """Store a graph's float32 weights in float16, as a bundle does."""
    for weight, values in _large_weights(graph):
        if np.abs(values).max() < np.finfo(np.float16).max:
            _expand_on_loading(graph, weight, values.astype(np.float16))
    graph.sort()


def _large_weights(graph: ir.Graph) -> Iterator[tuple[ir.Value, np.ndarray]]:
    for weight in list(graph.initializers.values()):
        assert weight.const_value is not None
        values = weight.const_value.numpy()
        if values.dtype == np.float32 and values.size >= SMALLEST and weight.uses():
            yield weight, values


class _IntegerProducts:
    """Replaces a graph's products one by one. Those that read the same input, as in attention, round it once."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph, self.rounded, self.count = graph, dict[ir.Value, Tokens](), 0

    def replace(self, product: ir.Node, weight: np.ndarray) -> None:
        x, output = product.inputs[0], product.outputs[0]
        assert x is not None
        if x not in self.rounded:
            self.rounded[x] = self._round(x)
        tokens = self.rounded[x]
        integers, scales = rounded_weight(torch.tensor(weight.T))
        operands = tokens.integers, integers.numpy().T, np.float32(1 / 127), scales.numpy(), np.uint8(128)
        unscaled = self._add("MatMulIntegerToFloat", *operands, domain="com.microsoft")
        self.graph.opset_imports["com.microsoft"] = 1
        ir.convenience.replace_nodes_and_values(
            self.graph, product, [product], [], [output], [self._add("Mul", unscaled, tokens.peaks)]
        )

    def _round(self, x: ir.Value) -> Tokens:
        add = self._add
        blocks = add("Reshape", x, np.array([-1, BLOCK], np.int64))
        rotated = add("Reshape", add("MatMul", blocks, ROTATION.numpy()), add("Shape", x))
        peaks = add("Max", add("ReduceMax", add("Abs", rotated), np.array([-1], np.int64)), np.float32(1e-20))
        unit = add("Mul", rotated, add("Reciprocal", peaks))
        return Tokens(add("QuantizeLinear", unit, np.float32(1 / 127), np.uint8(128)), peaks)

    def _add(self, operator: str, *inputs: Any, domain: str = "") -> ir.Value:
        values = [x if isinstance(x, ir.Value) else _store(self.graph, self._name(), x) for x in inputs]
        self.graph.append(node := ir.node(operator, values, domain=domain, outputs=[ir.Value(name=self._name())]))
        return node.outputs[0]

    def _name(self) -> str:
        self.count += 1
        return f"int8.{self.count}"


def _expand_on_loading(graph: ir.Graph, weight: ir.Value, stored: np.ndarray, scales: np.ndarray | None = None) -> None:
    """ONNX Runtime folds these nodes back into a float32 weight."""
    graph.append(node := ir.node("Cast", [_store(graph, f"{weight.name}.stored", stored)], {"to": ir.DataType.FLOAT}))
    if scales is not None:
        node.outputs[0].name = f"{weight.name}.cast"
        graph.append(node := ir.node("Mul", [node.outputs[0], _store(graph, f"{weight.name}.scale", scales)]))
    node.outputs[0].name = f"{weight.name}.float32"
    ir.convenience.replace_all_uses_with(weight, node.outputs[0])
    del graph.initializers[str(weight.name)]


def _store(graph: ir.Graph, name: str, values: Any) -> ir.Value:
    graph.register_initializer(value := ir.Value(name=name, const_value=ir.tensor(np.array(values, order="C"))))
    return value
