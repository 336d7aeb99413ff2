import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from capzoo.captioning.onnx.quantise import BLOCK, halve, quantise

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


@pytest.mark.parametrize(
    ("shrink", "kind", "attributes", "shape", "channels", "inputs", "share", "limit"),
    [
        (quantise, "MatMul", {}, (1024, 256), 1, (50, 1024), 0.3, 0.02),
        (quantise, "Conv", {}, (256, 32, 3, 3), 0, (50, 32, 3, 3), 0.3, 0.02),
        (quantise, "Conv", {}, (256, 3, 8, 8), 0, (50, 3, 8, 8), 0.51, 0.001),
        (quantise, "MatMul", {}, (100, 256), 1, (50, 100), 0.51, 0.001),
        (quantise, "Gemm", {"transB": 1}, (256, 256), 0, (50, 256), 0.51, 0.001),
        (halve, "MatMul", {}, (256, 256), 1, (50, 256), 0.51, 0.001),
    ],
)
def test_every_channel_keeps_its_precision_in_fewer_bytes(
    shrink, kind, attributes, shape, channels, inputs, share, limit
):
    weight = RANDOM.standard_normal(shape, np.float32)
    np.moveaxis(weight, channels, -1)[...] *= np.logspace(-3, 3, 256)
    model, x = one_layer(kind, weight, attributes), RANDOM.standard_normal(inputs, np.float32)
    wanted, before = run(model, x)
    shrink(model.graph)
    found, after = run(model, x)
    assert error(found, wanted, axis=0) < limit and after < share * before


def test_a_weight_too_large_for_float16_stays_as_it_is():
    model = one_layer("MatMul", np.full((256, 64), 1e5, np.float32), {})
    halve(model.graph)
    np.testing.assert_allclose(run(model, np.ones((1, 256), np.float32))[0], 256e5)


def integer_product(x, weight):
    model = one_layer("MatMul", weight, {})
    quantise(model.graph)
    assert "MatMulIntegerToFloat" in [node.op_type for node in model.graph]
    return run(model, x)[0]


def test_a_huge_token_does_not_round_others_away_and_an_empty_one_stays_empty():
    weight, x = RANDOM.standard_normal((256, 64), np.float32), RANDOM.standard_normal((1, 20, 256), np.float32)
    x[0, 3, 7], x[0, 0], weight[:, 5] = 1000, 0, 0
    found = integer_product(x, weight)
    assert error(found[:, 1:], x[:, 1:] @ weight, axis=2) < 0.03 and not found[0, 0].any()


def test_a_huge_channel_does_not_round_the_rest_of_its_token_away():
    """Without the rotation, the other channels would be rounded in steps of 0.8, which is an error of 23%."""
    weight, x = RANDOM.standard_normal((1024, 64), np.float32), RANDOM.standard_normal((20, 1024), np.float32)
    x[:, 7], weight[7] = 100, 0
    assert error(integer_product(x, weight), x @ weight, axis=1) < 0.1


def test_no_pair_of_weights_can_overflow_on_a_processor_without_vnni():
    """AVX2's product of bytes adds neighbours in 16 bits, which two products of 255 and 127 would overflow."""
    x = np.zeros((20, 256), np.float32)
    x[:, ::BLOCK] = 1  # the rotation turns this into equal values
    weight = np.concatenate([x[:1].T, RANDOM.standard_normal((256, 499), np.float32)], 1)
    np.testing.assert_allclose(integer_product(x, weight)[:, 0], 256 / BLOCK, rtol=0.01)
    quantise((model := one_layer("MatMul", weight, {})).graph)
    (integers,) = (x.const_value.numpy() for x in model.graph.initializers.values() if x.const_value.size > 10_000)
    pairs = integers.astype(int).reshape(-1, 2, 500)
    assert 255 * max(pairs.clip(min=0).sum(1).max(), -pairs.clip(max=0).sum(1).min()) < 2**15
