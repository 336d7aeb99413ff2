import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from capzoo.deploy.quantise import quantise

RANDOM = np.random.default_rng(0)


def one_layer(kind, weight, attributes):
    x = ir.Value(name="x", type=ir.TensorType(ir.DataType.FLOAT))
    stored = ir.Value(name="weight", const_value=ir.tensor(weight))
    node = ir.node(kind, [x, stored], attributes)
    node.outputs[0].name, node.outputs[0].type = "y", x.type
    graph = ir.Graph([x], node.outputs, nodes=[node], initializers=[stored], opset_imports={"": 20}, name="layer")
    return ir.Model(graph, ir_version=10)


def run(model, x):
    """The output, and the size of the file."""
    file = ir.to_proto(model).SerializeToString()
    return onnxruntime.InferenceSession(file).run(None, {"x": x})[0], len(file)


def error(found, wanted, axis):
    return (np.linalg.norm(found - wanted, axis=axis) / np.linalg.norm(wanted, axis=axis)).max()


@pytest.mark.parametrize("integer_products", [False, True])
@pytest.mark.parametrize(
    ("kind", "attributes", "shape", "channels", "inputs"),
    [
        ("MatMul", {}, (256, 64), 1, (50, 256)),
        ("MatMul", {}, (100, 64), 1, (50, 100)),
        ("Gemm", {}, (256, 64), 1, (50, 256)),
        ("Gemm", {"transB": 1}, (64, 256), 0, (50, 256)),
        ("Conv", {}, (64, 32, 3, 3), 0, (50, 32, 3, 3)),
    ],
)
def test_every_channel_keeps_its_precision_in_a_third_of_the_bytes(
    kind, attributes, shape, channels, inputs, integer_products
):
    weight = RANDOM.standard_normal(shape, np.float32)
    np.moveaxis(weight, channels, -1)[...] *= np.logspace(-3, 3, 64)
    model, x = one_layer(kind, weight, attributes), RANDOM.standard_normal(inputs, np.float32)
    wanted, before = run(model, x)
    quantise(model.graph, integer_products=integer_products)
    found, after = run(model, x)
    assert error(found, wanted, axis=0) < 0.02 and after < before / 3


def test_a_huge_activation_does_not_round_other_tokens_away():
    weight, x = RANDOM.standard_normal((256, 64), np.float32), RANDOM.standard_normal((1, 20, 256), np.float32)
    x[0, 3, 7], weight[:, 5] = 1000, 0
    model = one_layer("MatMul", weight, {})
    quantise(model.graph, integer_products=True)
    assert [node.op_type for node in model.graph] == ["MatMulNBits"]
    assert error(run(model, x)[0], x @ weight, axis=2) < 0.03


def test_the_largest_integers_do_not_saturate():
    """AVX2's product of bytes adds pairs in 16 bits, which two products of 255 and 127 would overflow."""
    model = one_layer("MatMul", np.ones((256, 64), np.float32), {})
    quantise(model.graph, integer_products=True)
    np.testing.assert_allclose(run(model, np.ones((20, 256), np.float32))[0], 256, rtol=1e-3)
