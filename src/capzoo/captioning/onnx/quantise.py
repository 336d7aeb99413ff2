"""Store a graph's weights in 8 bits, with no photos to calibrate on. layers/fast/int8.py explains the method."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from capzoo.layers.fast.int8 import BLOCK, ROTATION, rounded_weight

SMALLEST = 10_000  # weights with fewer values, such as biases and scales, stay in float32


def quantise(graph: ir.Graph) -> None:
    """Change a backbone's graph in place. Linear layers compute in 8 bits, and convolutions are stored in 8."""
    rounded = cache(partial(_rounded, graph))  # products that read the same input, as in attention, round it once
    for weight, values in _large_weights(graph):
        (user, place), *others = weight.uses()
        if (user.op_type, place, values.ndim) == ("MatMul", 1, 2) and not others and len(values) % BLOCK == 0:
            tokens, peaks = rounded(user.inputs[0])
            user.op_type = "Mul"  # it becomes product * peaks, so that its output keeps its name and its readers
            user.replace_input_with(0, _integer_product(graph, tokens, values))
            _replace(graph, weight, peaks)
        elif user.op_type == "Conv" and values.shape[1] > 3:  # the first layer is small, and sensitive to rounding
            scales = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True, initial=1e-20) / 127
            integers = _add(graph, "Cast", np.rint(values / scales).astype(np.int8), to=ir.DataType.FLOAT)
            _replace(graph, weight, _add(graph, "Mul", integers, scales))
    halve(graph)


def halve(graph: ir.Graph) -> None:
    """Store a graph's float32 weights in float16, as a bundle does. ONNX Runtime casts them back on loading."""
    for weight, values in _large_weights(graph):
        if np.abs(values).max() < np.finfo(np.float16).max:
            _replace(graph, weight, _add(graph, "Cast", values.astype(np.float16), to=ir.DataType.FLOAT))
    graph.sort()


def _large_weights(graph: ir.Graph) -> Iterator[tuple[ir.Value, np.ndarray]]:
    for weight in list(graph.initializers.values()):
        assert weight.const_value is not None
        values = weight.const_value.numpy()
        if values.dtype == np.float32 and values.size >= SMALLEST and weight.uses():
            yield weight, values


def _rounded(graph: ir.Graph, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Activations as uint8 around 128, and each token's largest magnitude, which 127 stands for."""
    add = partial(_add, graph)
    blocks = add("Reshape", x, np.array([-1, BLOCK], np.int64))
    rotated = add("Reshape", add("MatMul", blocks, ROTATION.numpy()), add("Shape", x))
    peaks = add("Max", add("ReduceMax", add("Abs", rotated), np.array([-1], np.int64)), np.float32(1e-20))
    unit = add("Mul", rotated, add("Reciprocal", peaks))
    return add("QuantizeLinear", unit, np.float32(1 / 127), np.uint8(128)), peaks


def _integer_product(graph: ir.Graph, tokens: ir.Value, weight: np.ndarray) -> ir.Value:
    integers, scales = rounded_weight(torch.tensor(weight.T))
    operands = tokens, integers.numpy().T, np.float32(1 / 127), scales.numpy(), np.uint8(128)
    graph.opset_imports["com.microsoft"] = 1
    return _add(graph, "MatMulIntegerToFloat", *operands, domain="com.microsoft")


def _replace(graph: ir.Graph, weight: ir.Value, value: ir.Value) -> None:
    ir.convenience.replace_all_uses_with(weight, value)
    del graph.initializers[str(weight.name)]


def _add(graph: ir.Graph, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
    """Append a node, and give its output. An input that is an array is stored in the graph."""
    name = f"int8.{len(graph)}"  # no node is ever removed, so this name is new
    values = [x if isinstance(x, ir.Value) else _store(graph, f"{name}.{i}", x) for i, x in enumerate(inputs)]
    output = ir.Value(name=name)
    graph.append(ir.node(operator, values, attributes, domain=domain, outputs=[output]))
    return output


def _store(graph: ir.Graph, name: str, values: Any) -> ir.Value:
    graph.register_initializer(value := ir.Value(name=name, const_value=ir.tensor(np.array(values, order="C"))))
    return value
