"""Tensors of four bits and of two, against ONNX Runtime and ONNX's reference."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilewright
from exports import MICROSOFT
from models import Net, assert_close, matches

FOUR_BITS = [ml_dtypes.int4, ml_dtypes.uint4]


def codes(net, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return net.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def dequantised(net, dtype, shape, axis, block, has_zeros=True):
    """A `block` of 0 gives a scale for each entry along the axis, and None one for all."""
    groups = [-(-size // block) if i == axis else size for i, size in enumerate(shape) if block]
    groups = [shape[axis]] if block == 0 else groups
    operands = [codes(net, dtype, *shape), net.random(*groups, scale=0.1)]
    operands += [codes(net, dtype, *groups)] * has_zeros
    return net.DequantizeLinear(*operands, axis=axis, block_size=block or 0)


def check_and_dump(tw, net, y):
    """Gives the imported graph."""
    model = net.model(y)
    arguments = [*tw.save(model, net.inputs), "--target", "cpu"]
    wanted = {y: ReferenceEvaluator(model).run(None, net.inputs)[0]}
    assert_close(tw.run(*arguments, "--check")[0], wanted, 1e-5)
    done = tw.call("run", *arguments, "--dump", "graph")
    return done.stdout + done.stderr


@pytest.mark.parametrize("dtype", [*FOUR_BITS, ml_dtypes.int2, ml_dtypes.uint2])
@pytest.mark.parametrize(
    ("axis", "block", "has_zeros", "stays_packed"),
    [
        (0, 32, True, True),
        (0, 16, False, True),
        (1, 0, True, True),
        (0, None, True, True),
        (0, 0, True, False),
        (0, 5, True, False),
        (1, 16, False, False),
    ],
)
def test_a_product(tw, dtype, axis, block, has_zeros, stays_packed):
    net = Net(opset=25)
    y = net.MatMul(net.x(2, 3, 75), dequantised(net, dtype, (75, 19), axis, block, has_zeros))
    assert ("quantized_matmul" in check_and_dump(tw, net, y)) == stays_packed


@pytest.mark.parametrize(
    ("attributes", "bias", "stays_packed"),
    [({}, (19,), True), ({}, (3, 1), False), ({"alpha": 2.0}, (19,), False)],
)
def test_a_gemm(tw, attributes, bias, stays_packed):
    net = Net(opset=21)
    weights = dequantised(net, ml_dtypes.uint4, (19, 64), 1, 32)
    y = net.Gemm(net.x(3, 64), weights, net.random(*bias), transB=1, **attributes)
    assert ("quantized_matmul" in check_and_dump(tw, net, y)) == stays_packed


def test_a_table_that_is_also_the_output_layer_has_no_floats(tw):
    net = Net(opset=21)
    table = dequantised(net, ml_dtypes.int4, (19, 64), 1, 32)
    rows = net.Gather(table, net.input("ids", np.array([[3, -1, 7]])))
    graph = check_and_dump(tw, net, net.MatMul(rows, net.Transpose(table)))
    assert "uint8[19,32]" in graph
    assert "[19,64]" not in graph


@pytest.mark.parametrize("dtype", FOUR_BITS)
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("shape", "gathered", "blocked"),
    [((9, 64), 0, 1), ((9, 35), 0, -1), ((40, 6), 0, 0), ((33, 9, 2), 1, 0), ((3, 9, 48), 1, 2)],
)
def test_gather_block_quantized(tw, dtype, has_zeros, shape, gathered, blocked):
    net, groups = Net(opset=21), list(shape)
    groups[blocked] = -(-shape[blocked] // 16)
    operands = [codes(net, dtype, *shape), net.input("ids", np.array([[3, -1], [0, 8]]))]
    operands += [net.random(*groups), *[codes(net, dtype, *groups)] * has_zeros]
    form = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16, **MICROSOFT}
    matches(tw, net, [net.GatherBlockQuantized(*operands, **form)], targets=("reference", "cpu"))


@pytest.mark.parametrize("dtype", FOUR_BITS)
def test_activations_saturate_at_four_bits(tw, dtype):
    net = Net(opset=21)
    x, scale, zero = net.x(3, 21), np.float32(0.13), np.array(3, dtype)
    moved = net.Transpose(net.QuantizeLinear(x, scale, zero))
    code = helper.np_dtype_to_tensor_dtype(zero.dtype)
    outputs = [
        net.DequantizeLinear(moved, scale, zero),
        net.DequantizeLinear(net.QuantizeLinear(x, scale, output_dtype=code), scale),
        net.DequantizeLinear(
            net.QuantizeLinear(x, scale, zero, **MICROSOFT), scale, zero, **MICROSOFT
        ),
    ]
    matches(tw, net, outputs, targets=("reference", "cpu"))


@pytest.mark.parametrize("place", ["constant", "int32_data", "file", "input"])
def test_each_place_of_the_codes(tmp_path, place):
    net, values = Net(opset=21), np.arange(-8, 7)
    tensor = numpy_helper.from_array(values.astype(ml_dtypes.int4), "codes")
    if place == "int32_data":
        tensor = helper.make_tensor("codes", TensorProto.INT4, [15], values)
    if place == "input":
        net.declared.append(helper.make_tensor_value_info("codes", TensorProto.INT4, [15]))
    if place != "constant":
        net.constants.append(tensor)
    source = net.Constant(value=tensor) if place == "constant" else "codes"
    model = net.model(net.Add(net.x(15), net.Cast(source, to=TensorProto.FLOAT)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=place == "file", size_threshold=0)
    (found,) = tilewright.InferenceSession(tmp_path / "m.onnx", target="cpu").run(net.inputs)
    np.testing.assert_allclose(found, net.inputs["x0"] + values, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda net, zero: net.QuantizeLinear(net.x(4), 1.0, zero), "output .* fewer than 8 bits"),
        (lambda net, zero: net.CastLike(net.x(4), zero), "CastLike.* must be dequantised"),
    ],
)
def test_where_a_byte_cannot_stand_in(build, cause):
    net = Net(opset=21)
    model = net.model(build(net, np.array(0, ml_dtypes.int4)))
    with pytest.raises(tilewright.Error, match=cause):
        tilewright.InferenceSession(model.SerializeToString(), target="cpu")


def test_too_few_bytes_are_refused():
    net = Net(opset=21)
    model = net.model(dequantised(net, ml_dtypes.int4, (4, 4), 0, 0))
    model.graph.initializer[0].raw_data = bytes(7)
    with pytest.raises(tilewright.Error, match="weight 'c0'"):
        tilewright.InferenceSession(model.SerializeToString(), target="cpu")
