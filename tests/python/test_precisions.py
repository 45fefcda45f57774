"""bf16 and int8 on cpu, and files that are quantised already, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.reference
import pytest
from onnxruntime import quantization

import tilewright
from exports import MICROSOFT, quantised
from models import Net, cosine, matches, onnx_runtime

ON_HOST = ("reference", "cpu")


def session(model, **options):
    return tilewright.InferenceSession(model.SerializeToString(), target="cpu", **options)


def error_of(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def mlp(rows=9):
    net = Net(opset=20)
    x = net.input("x", net.random(2, rows, 200), ["batch", "rows", 200])
    hidden = net.Gelu(net.linear(x, 200, 130))
    flat = net.Reshape(net.Add(x, net.linear(hidden, 130, 200)), [-1, 200])
    return net, net.Gemm(flat, net.random(70, 200, scale=0.1), net.random(70), transB=1)


@pytest.mark.parametrize(("precision", "most"), [("bf16", 0.005), ("int8", 0.03)])
def test_a_row_is_near_and_does_not_depend_on_its_batch(tw, precision, most):
    net, y = mlp(70)
    model, x = net.model(y), net.inputs["x"]
    (found,) = session(model, precision=precision, threads=3).run({"x": x})
    assert 1e-4 < error_of(found, onnx_runtime(model, net.inputs)[y]) < most
    (alone,) = session(model, precision=precision, threads=1).run({"x": x[:1, 5:6]})
    np.testing.assert_array_equal(alone[0], found[5])
    flags = ["--target", "cpu", "--precision", precision, "--check", "--trace", "trace.json"]
    ((arithmetic, count),) = tw.json("run", *tw.save(model, net.inputs), *flags)["products"].items()
    assert count == 3
    if precision == "int8":
        assert arithmetic == "int8" and "gemm_int8" in (tw.folder / "trace.json").read_text()


@pytest.mark.parametrize(("tokens", "size"), [(1, 8), (7, 5), (33, 64), (70, 41)])
def test_attention_in_bfloat16_takes_odd_sizes(tokens, size):
    net = Net(opset=23)
    heads = net.Reshape(net.linear(net.x(2, tokens, 32), 32, 3 * size), [2, 3, tokens, size])
    y = net.Attention(heads, net.Neg(heads), net.Abs(heads), is_causal=1)
    (found,) = session(net.model(y), precision="bf16").run(net.inputs)
    assert error_of(found, onnx_runtime(net.model(y), net.inputs)[y]) < 0.01


def test_an_outlier_channel_leaves_the_others_their_digits():
    """Rounding such a row as it is would leave an error of about a quarter."""
    net = Net()
    x, weights = net.random(8, 256), net.random(256, 48)
    x[:, 7], weights[7] = 110, 0
    y = net.MatMul(net.input("x", x), weights)
    assert error_of(session(net.model(y), precision="int8").run(net.inputs)[0], x @ weights) < 0.1


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_row_that_is_not_finite_spoils_only_itself(precision):
    net, y = mlp()
    x = net.inputs["x"]
    x[0, 1, 3], x[0, 2, 3], x[0, 3], x[0, 4] = np.nan, np.inf, 0, x[0, 4] * 1e30
    (found,) = session(net.model(y), precision=precision).run(net.inputs)
    assert np.flatnonzero(~np.isfinite(found).all(axis=1)).tolist() == [1, 2]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = iter([inputs])

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("mode", ["dynamic", "static"])
@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_file_runs_in_integers(tw, tmp_path, mode, weights, per_channel):
    net, y = mlp()
    model, path = net.model(y), tmp_path / "quantised.onnx"
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(y, 1, ["all", 70]))
    options = {"weight_type": quantization.QuantType[weights], "per_channel": per_channel}
    if mode == "dynamic":
        quantization.quantize_dynamic(model, path, **options)
    else:
        options["activation_type"] = options["weight_type"]
        quantization.quantize_static(model, path, Samples(net.inputs), **options)
    model = onnx.load(path)
    # Without VNNI, ONNX Runtime's own sums of such weights saturate.
    (wanted,) = onnx.reference.ReferenceEvaluator(model).run(None, net.inputs)
    arguments = tw.save(model, net.inputs)
    for flags in (["--target", "cpu"], ["--tiles", 16]):
        found, report = tw.run(*arguments, *flags, "--check")
        assert error_of(found[y], wanted) < 2e-3
        assert report.get("products", {"int8": 3}) == {"int8": 3}


def small_bytes(net, *shape):
    return net.rng.integers(-64, 65, shape).astype(np.int8)


def test_products_that_the_optimiser_has_fused(tw):
    net = Net()
    x, weights, scales = net.x(2, 5, 40), small_bytes(net, 40, 24), abs(net.random(24, scale=0.01))
    codes, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    rest = [small_bytes(net, 24) // 8, net.random(24)]
    outputs = [
        net.DynamicQuantizeMatMul(x, weights, scales, *rest, **MICROSOFT),
        net.MatMulIntegerToFloat(codes, weights, scale, scales, zero, *rest, **MICROSOFT),
        net.FusedMatMul(x, net.x(2, 3, 40), alpha=0.5, transB=1, **MICROSOFT),
        net.FusedMatMul(net.x(6, 2, 5), net.x(2, 6, 3), transA=1, transBatchA=1, **MICROSOFT),
    ]
    matches(tw, net, outputs, 1e-4)


def test_integer_sums_stay_exact_past_float32(tw):
    net = Net()
    x = net.input("x", net.rng.integers(250, 256, (3, 1001)).astype(np.uint8))
    matches(tw, net, [net.MatMulInteger(x, np.full((1001, 2), 63, np.int8))], targets=ON_HOST)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_quantised_convolution(tw, groups):
    net = Net()
    codes, scale, zero = net.DynamicQuantizeLinear(net.x(2, 4, 6, 5), outputs=3)
    kernels = net.rng.integers(0, 256, (6, 4 // groups, 3, 3)).astype(np.uint8)
    sums = net.ConvInteger(codes, kernels, zero, np.uint8(120), group=groups, pads=[1, 0, 1, 2])
    matches(tw, net, [net.Mul(net.Cast(sums, to=1), scale)], 1e-4, ON_HOST)


@pytest.mark.parametrize("bits", [4, 8])
def test_codes_run_in_integers_where_the_file_or_the_user_allows(tw, bits):
    for level, flags, arithmetic in (
        (0, [], "float32"),
        (4, [], "int8"),
        (0, ["--precision", "int8"], "int8"),
    ):
        net = Net()
        operands, attributes = quantised(net, 200, 53, bits, 64, "packed")
        y = net.MatMulNBits(net.x(7, 200), *operands, **attributes)
        wanted = onnx_runtime(net.model(y), net.inputs)[y]
        net.nodes[0].attribute.append(onnx.helper.make_attribute("accuracy_level", level))
        found, report = tw.run(
            *tw.save(net.model(y), net.inputs), "--target", "cpu", "--check", *flags
        )
        assert report["products"] == {arithmetic: 1} and cosine(found[y], wanted) > 0.9999


@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4(tw, kind):
    net = Net()
    codes = net.rng.integers(0, 256, 5 * 27 // 2 + 1).astype(np.uint8)
    form = {"K": 27, "N": 5, "block_size": 16, "quant_type": kind, **MICROSOFT}
    matches(tw, net, [net.MatMulBnb4(net.x(3, 27), codes, net.random(9), **form)], 1e-4)


@pytest.mark.parametrize("mask", [[4, 2], [4, 3, 1, 0], [[1, 1, 0, 1], [1, 0, 0, 0]]])
def test_attention_with_its_weights(tw, mask):
    net = Net()
    x, mask = net.x(2, 4, 24), net.input("mask", np.array(mask, np.int32))
    codes, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    form = {"num_heads": 2, **MICROSOFT}
    weights, bias = net.random(24, 56, scale=0.2), net.random(56)
    rest = [net.random(72), scale, np.float32(0.01), mask, zero]
    outputs = [
        net.Attention(x, weights, bias, mask, qkv_hidden_sizes=[16, 16, 24], **form),
        net.QAttention(codes, small_bytes(net, 24, 72), *rest, **form),
    ]
    matches(tw, net, outputs, 1e-4)


def test_attention_with_its_weights_and_a_past(tw):
    net = Net()
    operands = [
        net.x(1, 3, 16),
        net.random(16, 48, scale=0.2),
        net.random(48),
        "",
        net.x(2, 1, 2, 4, 8),
    ]
    form = {"num_heads": 2, "unidirectional": 1, "outputs": 2, **MICROSOFT}
    matches(tw, net, net.Attention(*operands, **form), 1e-4)


def test_embed_layer_normalization(tw):
    net = Net()
    ids, kinds, mask = (
        net.input(name, np.array(rows, np.int32))
        for name, rows in {
            "ids": [[3, 0, 8]] * 2,
            "kinds": [[0, 1, 1]] * 2,
            "mask": [[1, 1, 1], [1, 0, 0]],
        }.items()
    )
    tables = [net.random(rows, 16) for rows in (9, 5, 2)] + [net.random(16), net.random(16)]
    matches(
        tw,
        net,
        net.EmbedLayerNormalization(ids, kinds, *tables, mask, outputs=3, **MICROSOFT),
        1e-4,
    )


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
def test_a_quantised_convolutional_net(tw, tmp_path, form, activations):
    net = Net(opset=20)
    y = net.Conv(net.x(2, 3, 17, 20), net.random(24, 3, 3, 3, scale=0.2), net.random(24))
    y = net.Conv(net.Relu(y), net.random(24, 1, 3, 3, scale=0.3), group=24, pads=[1] * 4)
    y = net.Conv(net.Relu(y), net.random(40, 24, 3, 3, scale=0.1), strides=[2, 2], pads=[1] * 4)
    y = net.Conv(y, net.random(10, 40, 1, 1, scale=0.1), net.random(10))
    model, path = net.model(y), tmp_path / "quantised.onnx"
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(y, 1, [2, 10, 8, 9]))
    quantization.quantize_static(
        model,
        path,
        Samples(net.inputs),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,  # Without VNNI, ONNX Runtime's own sums would saturate.
        activation_type=quantization.QuantType[activations],
    )
    model = onnx.load(path)
    found, _ = tw.run(*tw.save(model, net.inputs), "--target", "cpu", "--check")
    assert error_of(found[y], onnx_runtime(model, net.inputs)[y]) < 2e-3
