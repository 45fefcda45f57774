"""Models in bfloat16, against ml_dtypes, since ONNX Runtime has few kernels for it."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import tilewright
from models import Net

BF16 = ml_dtypes.bfloat16


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_cast_rounds_to_nearest_even(tw, target):
    bits = np.random.default_rng(0).integers(0, 2**32, 4096, dtype=np.uint32)
    bits[::2] = bits[::2] & 0xFFFF0000 | 0x8000  # Ties.
    x = np.append(bits.view(np.float32), np.float32([np.inf, -np.inf, 3.4e38, -0.0]))
    net = Net()
    rounded = net.Cast(net.Cast(net.input("x", x), to=TensorProto.BFLOAT16), to=1, name="y")
    found, _ = tw.run(*tw.save(net.model(rounded), net.inputs), "--target", target)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found["y_out0"], x.astype(BF16).astype(np.float32))


def layer(widens=False):
    net = Net(opset=23, dtype=BF16)
    x, weight, gain = net.x(5, 32), net.random(32, 16, scale=0.2), net.random(16)
    y = net.RMSNormalization(net.Tanh(net.MatMul(x, weight)), gain)
    model = net.model(net.Cast(y, to=1, name="y") if widens else y)
    hidden = np.tanh(net.inputs[x].astype(np.float64) @ weight.astype(np.float64))
    scale = np.sqrt((hidden**2).mean(axis=1, keepdims=True) + 1e-5)
    return model, net.inputs[x], hidden / scale * gain.astype(np.float64)


@pytest.mark.parametrize("target", ["cpu", "ipu21"])
def test_a_model_runs_and_its_package_opens(tw, target):
    model, x, wanted = layer(widens=True)
    arguments = tw.save(model, {"x0": x.astype(np.float32)})
    if target == "ipu21":
        assert tw.json("compile", *arguments, "--tiles", 16, "-o", "m.twp")["precision"] == "f16"
        arguments[0] = "m.twp"
    found, _ = tw.run(*arguments, "--target", target, "--check", "--reference", "model.onnx")
    np.testing.assert_allclose(found["y_out0"], wanted, rtol=2**-7, atol=4e-3)


def test_no_file_holds_a_bfloat16_output(tw):
    arguments = ["run", *tw.save(layer()[0]), "--target", "cpu", "--check"]
    assert tw.json(*arguments)["check_passed"]
    assert "a .npy file cannot hold" in tw.refuses(*arguments, "--outputs", "out")
    assert not (tw.folder / "out").exists()


def test_a_session_takes_bfloat16_arrays_and_gives_float32():
    model, x, wanted = layer()
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu")
    assert session.get_inputs()[0].type == "tensor(bfloat16)"
    (found,) = session.run({"x0": x})
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, found.astype(BF16).astype(np.float32))
    np.testing.assert_allclose(found, wanted, rtol=2**-8, atol=1e-5)
