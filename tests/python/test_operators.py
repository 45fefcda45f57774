"""Forms of the standard operators that ONNX's own cases leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import tilewright
from models import Net, assert_close, matches, onnx_runtime


def assert_agrees(net, *outputs, tolerance=2e-5, feeds=()):
    model = net.model(*outputs)
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu", threads=2)
    for feed in feeds or [net.inputs]:
        wanted = onnx_runtime(model, feed)
        assert_close(dict(zip(wanted, session.run(feed), strict=True)), wanted, tolerance)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc,bchw->bqhw", [(2, 3, 4), (2, 4, 5, 6)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,jk->ik", [(3, 3, 4), (4, 2)]),
        ("i,j->ij", [(3,), (4,)]),
        ("abc,cd->", [(2, 3, 4), (4, 5)]),
        ("aB, Bc", [(2, 3), (3, 4)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
    ],
)
def test_einsum(tw, equation, shapes):
    net = Net()
    y = net.Einsum(*(net.x(*shape) for shape in shapes), equation=equation)
    wanted = {y: np.einsum(equation, *net.inputs.values())}
    for flags in (["--target", "cpu"], ["--tiles", 16]):
        assert_close(tw.run(*tw.save(net.model(y), net.inputs), *flags)[0], wanted, 1e-5)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(1, 2, 0, 3), (2, 0, 2, 1), (7, 0, 11, 9)])
def test_pads_follow_each_new_size(mode, pads):
    net = Net(opset=19)
    y = net.Pad(net.input("x", net.random(3, 4), ["rows", "columns"]), list(pads), mode=mode)
    session = tilewright.InferenceSession(net.model(y).SerializeToString(), target="cpu")
    for shape in ((3, 4), (5, 9), (1, 2), (20, 12)):
        x = net.random(*shape)
        np.testing.assert_array_equal(
            session.run({"x": x})[0], np.pad(x, np.reshape(pads, (2, 2)).T, mode)
        )


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("is_plain", [True, False])
def test_recurrent_layers(tw, op, gates, direction, is_plain):
    net = Net()
    count, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    operands = [net.x(6, 3, 5), *(net.random(count, gates * 7, n, scale=0.4) for n in (5, 7))]
    attributes = {"hidden_size": 7, "direction": direction}
    if not is_plain:
        operands += [net.random(count, gates * 14), net.input("lengths", np.int32([6, 1, 4]))]
        operands += [net.x(count, 3, 7) for _ in range(states)]
        operands += [net.random(count, 21)] * (op == "LSTM")
        names = {
            "RNN": ["LeakyRelu"],
            "GRU": ["HardSigmoid", "Softsign"],
            "LSTM": ["HardSigmoid", "Tanh", "Softsign"],
        }[op]
        attributes |= {
            "activations": names * count,
            "activation_alpha": [0.3, 0.1][:count],
            "activation_beta": [0.4, 0.6][:count],
            "clip": 2.0,
        }
        attributes |= {"linear_before_reset": 1} if op == "GRU" else {}
    outputs = getattr(net, op)(*operands, outputs=1 + states, **attributes)
    matches(tw, net, outputs, 1e-4, ("cpu", "ipu21") if direction == "reverse" else ("cpu",))


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(mode):
    for padding, aligns in itertools.product(["zeros", "border", "reflection"], [0, 1]):
        net = Net(opset=20)
        reach = 0.3 if (mode, padding) == ("cubic", "border") else 1.5
        grid = net.input("grid", net.random(2, 5, 6, 2, scale=reach))
        assert_agrees(
            net,
            net.GridSample(
                net.x(2, 3, 7, 4), grid, mode=mode, padding_mode=padding, align_corners=aligns
            ),
            tolerance=1e-4,
        )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op", "opset", "scale"), [("Upsample", 7, 2.5), ("Upsample", 9, 3), ("Resize", 10, 0.6)]
)
def test_resizing_before_opset_11(mode, op, opset, scale):
    net, scales = Net(opset=opset), [1.0, 1.0, float(scale), 2.0]
    operands, attributes = ([], {"scales": scales}) if opset == 7 else ([np.float32(scales)], {})
    assert_agrees(net, getattr(net, op)(net.x(1, 2, 7, 5), *operands, mode=mode, **attributes))


def test_attributes_that_later_became_inputs():
    net = Net(opset=9)
    x = net.Slice(net.x(4, 6), starts=[1, -4], ends=[9, -1], axes=[0, 1])
    x = net.Pad(net.Clip(x, min=-0.5), pads=[1, 0, 0, 2], value=0.25)
    assert_agrees(net, *net.TopK(x, k=2, outputs=2))


def test_integers_of_64_bits_keep_their_sign_and_digits(tw):
    net = Net()
    a = net.input("a", np.uint64([2**64 - 1, 2**63 + 5, 7, 2**63 - 1]))
    b = net.input("b", np.uint64([3, 2**63 + 4, 2**63, 2]))
    outputs = [net.Div(a, b), net.Mod(a, b), net.Less(a, b), net.Max(a, b), net.Cast(a, to=11)]
    outputs.append(net.BitShift(a, np.uint64([1, 63, 0, 5]), direction="RIGHT"))
    matches(tw, net, outputs, 0, ("reference", "cpu"))


def test_extremes_keep_nan_and_the_first_of_equals():
    net = Net()
    x = net.input("x", np.float32([[1, 3, 3, -np.inf], [2, np.nan, 5, np.nan]]))
    outputs = [
        net.ArgMax(x, axis=1, keepdims=0),
        net.ReduceMin(x, [1], keepdims=0),
        net.TopK(x, [3], outputs=2)[1],
    ]
    found = tilewright.InferenceSession(net.model(*outputs).SerializeToString(), target="cpu").run(
        net.inputs
    )
    np.testing.assert_equal(found, [[1, 1], [-np.inf, np.nan], [[1, 2, 0], [1, 3, 2]]])


def test_activations_at_the_ends_of_their_range():
    net = Net()
    x = net.input("x", np.float32([-1e30, -100, -20, -1e-6, 0, 1e-6, 20, 100, 1e30]))
    wide = net.inputs[x].astype(np.float64)
    softplus, elu = np.logaddexp(wide, 0), np.where(wide < 0, np.expm1(np.minimum(wide, 0)), wide)
    model = net.model(net.Softplus(x), net.Elu(x), net.Mish(x))
    found = tilewright.InferenceSession(model.SerializeToString(), target="cpu").run(net.inputs)
    np.testing.assert_allclose(found, [softplus, elu, wide * np.tanh(softplus)], 1e-5, 1e-35)


def test_ipu21_names_all_that_it_lacks(tw):
    net = Net()
    x = net.Tanh(net.x(3, 4))
    outputs = [net.ArgMax(x), net.TopK(x, [2], outputs=2)[0], net.ScatterND(x, [[1]], net.x(1, 4))]
    message = tw.refuses("run", *tw.save(net.model(*outputs)), "--tiles", 16)
    assert all(f"\n  {op}: '" in message for op in ("ArgMax", "TopK", "ScatterND"))


def recurrent_layer(net, op, direction, steps, lengths):
    gates, states = {"RNN": (1, 1), "GRU": (3, 1), "LSTM": (4, 2)}[op]
    count = 1 + (direction == "bidirectional")
    operands = [net.x(steps, 2, 3), *(net.random(count, gates * 5, n) for n in (3, 5))]
    operands += ["", net.input("lengths", np.int32(lengths))]
    operands += [net.x(count, 2, 5) for _ in range(states)]
    return getattr(net, op)(*operands, hidden_size=5, direction=direction, outputs=1 + states)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize(("steps", "lengths"), [(4, [0, 3]), (4, [0, 0]), (0, [0, 0])])
def test_an_empty_sequence_ends_with_zeros(op, direction, steps, lengths):
    net = Net()
    assert_agrees(net, *recurrent_layer(net, op, direction, steps, lengths))


@pytest.mark.parametrize("target", ["cpu", "ipu21"])
@pytest.mark.parametrize(("op", "length"), [("RNN", -1), ("GRU", 5), ("LSTM", -4), ("LSTM", 9)])
def test_a_length_outside_the_sequence_is_refused(tw, target, op, length):
    net = Net()
    model = net.model(*recurrent_layer(net, op, "forward", 4, [2, length]))
    flags = ["--tiles", 16] if target == "ipu21" else []
    error = tw.refuses("run", *tw.save(model, net.inputs), "--target", target, *flags)
    assert "sequence_lens must be from 0 to the number of steps" in error


@pytest.mark.parametrize("scales", [(1.1, 1.1), (1, 1.1), (1.1, 2), (0.5, 1.1)])
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", 0), ("linear", 0), ("linear", 1), ("cubic", 0), ("cubic", 1)],
)
def test_resize_by_a_scale_that_keeps_the_size(scales, mode, antialias):
    net = Net()
    scales = np.float32([1, 1, *scales])
    assert_agrees(net, net.Resize(net.x(1, 2, 7, 6), "", scales, mode=mode, antialias=antialias))


def exported_angle(net, spectrum):
    """As PyTorch exports atan2."""
    real, imaginary = (net.Gather(spectrum, part, axis=-1) for part in (0, 1))
    slope = net.Atan(net.Div(imaginary, real))
    turned = net.Where(net.Greater(imaginary, 0.0), net.Add(slope, np.pi), net.Sub(slope, np.pi))
    return net.Where(net.Less(real, 0.0), turned, slope)


@pytest.mark.parametrize("op", ["STFT", "DFT"])
@pytest.mark.parametrize("length", [20, 15, 400, 16])
def test_the_angle_of_a_negative_real_bin(op, length):
    net = Net(opset=20)
    frames = net.random(12, length)
    if op == "DFT":
        spectrum = net.DFT(net.input("x", frames[..., None]), onesided=1)
    else:
        spectrum = net.STFT(net.input("x", frames.reshape(1, -1, 1)), length, "", length)
    model = net.model(spectrum, exported_angle(net, spectrum))
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu")
    parts, angles = session.run(net.inputs)
    parts, exact = parts.reshape(12, -1, 2), np.fft.rfft(frames.astype(np.float64))
    wanted = np.angle(exact + 0j)
    if length == 16:  # There ONNX Runtime has an exact zero too.
        wanted[:, 0] *= -1
    np.testing.assert_allclose(angles.reshape(12, -1), wanted, atol=1e-4)
    np.testing.assert_allclose(parts[..., 0] + 1j * parts[..., 1], exact, atol=1e-4)
    np.testing.assert_allclose(parts[:, 0, 1], 0, atol=1e-11)
