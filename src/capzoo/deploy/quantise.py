"""Store a graph's weights in 8 bits, with no photos to calibrate on.

A vision Transformer has a few activations that are hundreds of times the rest. One scale for a whole tensor, as in
ONNX Runtime's `quantize_dynamic`, would round the rest away, so here each short block of a token has its own.
"""

import numpy as np
import onnx_ir as ir

SMALLEST = 1024  # weights with fewer values stay in float32
BLOCK = 32  # values that share a scale in an integer product; 128 is faster, and less exact


def quantise(graph: ir.Graph, *, integer_products: bool) -> None:
    """Change a graph in place. With `integer_products`, its linear layers also compute in 8 bits."""
    for weight in list(graph.initializers.values()):
        assert weight.const_value is not None
        values, uses = weight.const_value.numpy(), list(weight.uses())
        if values.dtype != np.float32 or values.ndim < 2 or values.size < SMALLEST or not uses:
            continue
        user, place = uses[0]
        is_product = (user.op_type, place, values.ndim) == ("MatMul", 1, 2)
        if integer_products and is_product and len(uses) == 1 and len(values) % BLOCK == 0:
            _multiply_in_integers(graph, user, weight, values)
        elif is_product or (user.op_type == "Gemm" and not user.attributes.get_int("transB")):
            _expand_on_loading(graph, weight, values, channels=1)
        elif user.op_type in ("Gemm", "Conv", "Gather", "Transpose"):
            _expand_on_loading(graph, weight, values, channels=0)
        if not weight.uses():
            del graph.initializers[str(weight.name)]


def _multiply_in_integers(graph: ir.Graph, product: ir.Node, weight: ir.Value, values: np.ndarray) -> None:
    """At accuracy level 4, MatMulNBits rounds its input to int8 as it runs, in the same blocks as the weights."""
    inputs, outputs = values.shape
    integers, scales = _rounded(values.T.reshape(outputs, -1, BLOCK), axes=(2,))
    stored = _store(graph, weight, (integers + 128).astype(np.uint8), scales[..., 0])  # its zero point is 128
    attributes = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK, "accuracy_level": 4}
    node = ir.node("MatMulNBits", [product.inputs[0], *stored], attributes, domain="com.microsoft")
    ir.convenience.replace_nodes_and_values(graph, product, [product], [node], product.outputs, node.outputs)
    graph.opset_imports["com.microsoft"] = 1


def _expand_on_loading(graph: ir.Graph, weight: ir.Value, values: np.ndarray, channels: int) -> None:
    """One scale for each output channel. ONNX Runtime folds these two nodes back into a float32 weight."""
    integers, scales = _rounded(values, axes=tuple(axis for axis in range(values.ndim) if axis != channels))
    stored, scale = _store(graph, weight, integers.astype(np.int8), scales)
    cast = ir.node("Cast", [stored], {"to": ir.DataType.FLOAT})
    scaled = ir.node("Mul", [cast.outputs[0], scale])
    cast.outputs[0].name, scaled.outputs[0].name = f"{weight.name}.cast", f"{weight.name}.float32"
    graph.insert_before(graph[0], [cast, scaled])
    ir.convenience.replace_all_uses_with(weight, scaled.outputs[0])


def _rounded(values: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers from -127 to 127, and the scales that the values along `axes` share."""
    scales = np.maximum(np.abs(values).max(axes, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return np.rint(values / scales), scales


def _store(graph: ir.Graph, weight: ir.Value, integers: np.ndarray, scales: np.ndarray) -> list[ir.Value]:
    arrays = {f"{weight.name}.int8": integers, f"{weight.name}.scale": scales}
    stored = [ir.Value(name=name, const_value=ir.tensor(np.ascontiguousarray(x))) for name, x in arrays.items()]
    for value in stored:
        graph.register_initializer(value)
    return stored
