"""What ONNX Runtime's quantiser writes, and its operators on bytes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import tilewright
from exports import MICROSOFT
from models import Net, onnx_runtime


def on_cpu(model, inputs):
    return tilewright.InferenceSession(model.SerializeToString(), target="cpu").run(inputs)


def assert_within_a_step(net, y):
    """Rounding may go either way near a tie, but only there."""
    model = net.model(y)
    (found,), (wanted,) = on_cpu(model, net.inputs), onnx_runtime(model, net.inputs).values()
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert len(np.unique(wanted)) > 3
    np.testing.assert_allclose(found.astype(int), wanted.astype(int), rtol=0, atol=1)
    assert np.mean(found != wanted) < 0.1


class Bytes(Net):
    def __init__(self, dtype):
        super().__init__()
        self.byte, self.lowest = dtype, np.iinfo(dtype).min

    def draw(self, *shape):
        return (self.rng.integers(0, 256, shape) + self.lowest).astype(self.byte)

    def scaling(self, scale, zero=120):
        return np.float32(scale), self.byte(zero + self.lowest)

    def tensor(self, *shape, scale=0.031, zero=131):
        return self.input(f"x{len(self.inputs)}", self.draw(*shape)), *self.scaling(scale, zero)

    def filters(self, *shape):
        """Of seven bits, since ONNX Runtime's sums of wider ones saturate on some processors."""
        scales = self.rng.uniform(0.005, 0.01, shape[0]).astype(np.float32)
        return self.rng.integers(-63, 64, shape, np.int8), scales, np.zeros(shape[0], np.int8)

    def biases(self, *shape):
        return self.rng.integers(-3000, 3000, shape, np.int32)


POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
ON_BYTES = {
    "add": lambda n: ("QLinearAdd", [*n.tensor(4, 9), *n.tensor(9, scale=0.02), *n.scaling(0.037)]),
    "sigmoid_without_zeros": lambda n: (
        "QLinearSigmoid",
        [*n.tensor(50)[:2], "", np.float32(0.01), ""],
    ),
    "add_with_ties": lambda n: (
        "QLinearAdd",
        [*n.tensor(4, 9, scale=0.06), *n.tensor(9, scale=0.03), *n.scaling(0.06, 121)],
    ),
    "mul": lambda n: ("QLinearMul", [*n.tensor(4, 1), *n.tensor(2, 1, 9), *n.scaling(0.09)]),
    "sigmoid": lambda n: ("QLinearSigmoid", [*n.tensor(50), *n.scaling(1 / 256, 0)]),
    "leaky": lambda n: ("QLinearLeakyRelu", [*n.tensor(50), *n.scaling(0.023, 60)], {"alpha": 0.3}),
    "softmax": lambda n: (
        "QLinearSoftmax",
        [*n.tensor(3, 4, 5), *n.scaling(1 / 256, 0)],
        {"axis": 1, "opset": 13},
    ),
    "older_softmax": lambda n: (
        "QLinearSoftmax",
        [*n.tensor(3, 4, 5), *n.scaling(1 / 256, 0)],
        {"axis": 1, "opset": 11},
    ),
    "pool": lambda n: ("QLinearAveragePool", [*n.tensor(2, 3, 6, 5), *n.scaling(0.017)], POOL),
    "pool_with_channels_last": lambda n: (
        "QLinearAveragePool",
        [*n.tensor(2, 6, 5, 3), *n.scaling(0.017)],
        POOL | {"channels_last": 1, "count_include_pad": 1},
    ),
    "global_pool": lambda n: (
        "QLinearGlobalAveragePool",
        [*n.tensor(2, 9, 3, 3), *n.scaling(0.01)],
    ),
    "global_pool_with_channels_last": lambda n: (
        "QLinearGlobalAveragePool",
        [*n.tensor(2, 3, 3, 9), *n.scaling(0.01)],
        {"channels_last": 1},
    ),
    "max_pool": lambda n: ("NhwcMaxPool", n.tensor(2, 6, 5, 3)[:1], POOL),
    "where": lambda n: (
        "QLinearWhere",
        [n.random(4, 9) > 0, *n.tensor(4, 9), *n.tensor(9, scale=0.02), *n.scaling(0.029)],
    ),
    "concat": lambda n: (
        "QLinearConcat",
        [*n.scaling(0.029), *n.tensor(2, 3), *n.tensor(2, 9, scale=0.02), *n.tensor(2, 1, zero=9)],
        {"axis": -1},
    ),
    "conv": lambda n: (
        "QLinearConv",
        [*n.tensor(1, 6, 5, 3), *n.filters(4, 3, 3, 2), *n.scaling(0.05), n.biases(4)],
        POOL | {"channels_last": 1},
    ),
    "gemm": lambda n: (
        "QGemm",
        [*n.tensor(20, 5), *n.filters(7, 20), n.biases(5, 1), *n.scaling(0.03)],
        {"transA": 1, "transB": 1, "alpha": 0.6},
    ),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("name", ON_BYTES)
def test_an_operator_on_bytes(name, dtype):
    net = Bytes(dtype)
    operator, operands, *attributes = ON_BYTES[name](net)
    assert_within_a_step(net, getattr(net, operator)(*operands, **dict(*attributes), **MICROSOFT))


def test_a_mean_of_bytes():
    """ONNX Runtime has its schema, but no kernel."""
    net = Bytes(np.uint8)
    operands = [*net.tensor(6, 5, scale=0.5, zero=100), *net.scaling(0.7, 90)]
    model = net.model(net.QLinearReduceMean(*operands, axes=[1], keepdims=0, **MICROSOFT))
    wanted = np.rint((net.inputs["x0"] - 100.0).mean(1) * 0.5 / 0.7) + 90
    np.testing.assert_array_equal(on_cpu(model, net.inputs)[0], wanted)


def test_a_gemm_of_bytes_may_give_floats():
    net = Bytes(np.uint8)
    operands = [*net.tensor(5, 20), net.filters(20, 7)[0], np.float32(0.01), np.int8(3)]
    model = net.model(net.QGemm(*operands, net.biases(7), **MICROSOFT))
    (wanted,) = onnx_runtime(model, net.inputs).values()
    np.testing.assert_allclose(on_cpu(model, net.inputs)[0], wanted, rtol=1e-5)


def test_embeddings_in_bytes():
    net = Bytes(np.uint8)
    ids, segments = (net.input(f"i{n}", net.rng.integers(0, n, (2, 5), np.int32)) for n in (9, 2))
    tables = [net.draw(*shape) for shape in [(9, 16), (7, 16), (2, 16), (16,), (16,)]]
    scales, zeros = zip(*(net.scaling(0.01 * i, 100 + 9 * i) for i in range(1, 6)), strict=True)
    operands = [ids, segments, *tables, np.int32([[1, 1, 1, 0, 0], [1] * 5]), *scales, *zeros]
    model = net.model(*net.QEmbedLayerNormalization(*operands, outputs=2, **MICROSOFT))
    wanted = onnx_runtime(model, net.inputs).values()
    for ours, theirs in zip(on_cpu(model, net.inputs), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "operands", "cause"),
    [
        ("QLinearConcat", lambda n: [*n.scaling(1), *n.tensor(2), n.draw(2)], "needs a scale"),
        ("QLinearConcat", lambda n: [*n.scaling(1), *n.tensor(2), *[n.draw(2)] * 3], "input 6 is"),
        ("QLinearSigmoid", lambda n: [*n.tensor(2), n.random(2)], "input 3 must be one value"),
    ],
)
def test_operands_that_do_not_suit(operator, operands, cause):
    net = Bytes(np.uint8)
    attributes = {"axis": 0} if operator == "QLinearConcat" else {}
    model = net.model(getattr(net, operator)(*operands(net), **attributes, **MICROSOFT))
    with pytest.raises(tilewright.Error, match=cause):
        on_cpu(model, net.inputs)


def cnn(net):
    def conv(x, inner, filters, **attributes):
        weights = net.random(filters, inner, 3, 3, scale=(9 * inner) ** -0.5)
        return net.Conv(x, weights, net.random(filters, scale=0.1), pads=[1] * 4, **attributes)

    x = net.Relu(conv(net.x(2, 3, 12, 12), 3, 8))
    y = conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 1, 8, group=8)
    y = net.Resize(net.LeakyRelu(y, alpha=0.2), "", np.float32([1, 1, 2, 2]), mode="linear")
    x = net.Concat(net.Add(x, y), net.Mul(y, net.Sigmoid(y)), axis=1)
    x = net.AveragePool(net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[3, 3])
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.Gemm(x, net.random(10, 16), net.random(10), transB=1)


def transformer(net):
    x = net.x(2, 6, 16)
    q, k, v = (net.linear(x, 16, 16) for _ in range(3))
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), 0.25)
    scores = net.Where(np.tri(6, dtype=bool), scores, -9.0)
    x = net.Add(x, net.MatMul(net.Softmax(scores), v))
    return net.linear(net.LayerNormalization(x, net.random(16)), 16, 10)


def saved(tmp_path, net, y):
    model = net.model(y)
    shape = onnx_runtime(model, net.inputs)[y].shape
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, 1, shape))
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx", tmp_path / "quantised.onnx"


def assert_near(tw, path, inputs, operators, share):
    model = onnx.load(path)
    assert operators <= {node.op_type for node in model.graph.node if node.domain}
    for target in ("cpu", "reference"):
        found, _ = tw.run(*tw.save(model, inputs), "--target", target)
        for name, wanted in onnx_runtime(model, inputs).items():
            assert np.linalg.norm(found[name] - wanted) < share * np.linalg.norm(wanted)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize(
    ("activations", "per_channel"), [(QuantType.QUInt8, False), (QuantType.QInt8, True)]
)
@pytest.mark.parametrize(
    ("build", "form", "operators"),
    [
        (cnn, QuantFormat.QOperator, {"QLinearAdd", "QLinearConcat", "QGemm"}),
        (transformer, QuantFormat.QOperator, {"QLinearSoftmax", "QLinearWhere"}),
        (cnn, QuantFormat.QDQ, {"QuantizeLinear", "DequantizeLinear"}),
    ],
)
def test_static_quantisation(tw, tmp_path, build, form, operators, activations, per_channel):
    net = Net()
    paths = saved(tmp_path, net, build(net))
    quantization.quantize_static(
        *paths,
        Samples(net.inputs),
        quant_format=form,
        activation_type=activations,
        per_channel=per_channel,
        reduce_range=True,
        extra_options={"UseQDQContribOps": True, "ForceQuantizeNoInputCheck": True},
    )
    assert_near(tw, paths[1], net.inputs, operators, 0.01)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_a_quantised_lstm(tw, tmp_path, direction, per_channel):
    net, ways = Net(), 1 + (direction == "bidirectional")
    weights = [net.random(ways, 32, inner, scale=0.3) for inner in (12, 8)]
    operands = [net.x(5, 3, 12), *weights, net.random(ways, 64), np.int32([5, 2, 4])]
    operands += [net.random(ways, 3, 8, scale=0.5), net.random(ways, 3, 8), net.random(ways, 24)]
    y, *last = net.LSTM(*operands, hidden_size=8, direction=direction, outputs=3)
    paths = saved(tmp_path, net, net.Concat(net.Reshape(y, [-1, 3, 8]), *last, axis=0))
    quantization.quantize_dynamic(*paths, per_channel=per_channel, reduce_range=True)
    assert_near(tw, paths[1], net.inputs, {"DynamicQuantizeLSTM"}, 0.005)
