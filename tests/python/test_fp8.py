"""FP8 against ml_dtypes' E4M3FNUZ, which is the same format, and calibration."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
from models import Net, agrees, cosine, onnx_runtime
from plans import transformer, write_plan

FP8 = ["--precision", "fp8", "--tiles", 16]


def scale_for(values):
    return int(np.ceil(np.log2(np.abs(values.astype(np.float64)).max() / 240)))


def quantized(values, scale):
    scaled = np.clip(values.astype(np.float32) * np.float32(2.0**-scale), -240, 240)
    return scaled.astype(ml_dtypes.float8_e4m3fnuz).astype(np.float32) * np.float32(2.0**scale)


def panel_product(left, right):
    """F32 within each panel of 32 inner values, and F16 from one to the next."""
    total = np.zeros((len(left), right.shape[1]), np.float32)
    for k in range(len(right)):
        total += left[:, k, None] * right[k]
        if k % 32 == 31 or k == len(right) - 1:
            total = total.astype(np.float16).astype(np.float32)
    return total.astype(np.float16)


def save_samples(folder, **tensors):
    folder.mkdir(parents=True)
    for name, value in tensors.items():
        np.save(folder / f"{name}.npy", value)


@pytest.mark.parametrize("scale", [-12, 0, 3])
def test_every_half_is_cast_exactly(tw, scale):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    # Up to a sixteenth past the largest code, saturating is still rounding.
    x = np.where(np.abs(halves) <= 255 * 2.0**scale, halves, 0).astype(np.float32).reshape(-1, 32)
    net = Net()
    y = net.MatMul(net.input("x", x), np.eye(32, dtype=np.float32), name="copy")
    save_samples(tw.folder / "samples", x=np.full_like(x, 240 * 2.0**scale))
    found, report = tw.run(*tw.save(net.model(y), net.inputs), *FP8, "--calibrate", "samples")
    assert report["calibration"]["scales"]["copy"] == {"left": [scale], "right": [-7]}
    np.testing.assert_array_equal(found[y], quantized(x, scale))


@pytest.mark.parametrize(
    "route",
    ["cast on relay", "direct then cast", "relay then cast", "cast then direct", "cast then relay"],
)
@pytest.mark.parametrize("parts", [1, 3])
def test_a_product_is_bit_exact_by_every_route(tw, route, parts):
    net = Net()
    weight = net.random(277, 45, scale=0.07)
    y = net.MatMul(net.Neg(net.input("x", 9 * net.random(53, 277))), weight, name="product")
    plan = write_plan(tw, {"product": {"grid": f"2x2x{parts}", "left": route}})
    found, _ = tw.run(*tw.save(net.model(y), net.inputs), *FP8, "--plan", plan)

    x = -net.inputs["x"]
    left, right = (
        quantized(x.astype(np.float16), scale_for(x)),
        quantized(weight, scale_for(weight)),
    )
    wanted, step = np.float16(0), 288 // parts
    for k in range(0, 288, step):
        wanted = wanted + panel_product(left[:, k : k + step], right[k : k + step])
    np.testing.assert_array_equal(found[y], wanted.astype(np.float32))


def test_nan_survives_the_cast(tw):
    net = Net()
    x = net.random(4, 32)
    x[2, 5] = np.nan
    y = net.MatMul(net.input("x", x), net.random(32, 8))
    found, _ = tw.run(*tw.save(net.model(y), net.inputs), *FP8)
    assert np.isnan(found[y]).all(axis=1).tolist() == [False, False, True, False]


def test_scales_differ_by_layer_and_survive_in_a_package(tw):
    net = Net()
    x, shared = net.x(20, 64), net.operand(np.eye(64, dtype=np.float32))
    for growth in (4000, 1 / 4000, 1 / 300):
        x = net.MatMul(net.Neg(net.MatMul(x, net.random(64, 64, scale=growth / 8))), shared)
    model = net.model(x)
    report = tw.json("compile", *tw.save(model, net.inputs), *FP8, "-o", "m.twp")
    assert report["repeat_counts"] == [3]
    scales = report["calibration"]["scales"]["MatMul_0"]
    assert max(scales["left"]) - min(scales["left"]) >= 11
    assert max(scales["right"]) - min(scales["right"]) >= 23
    found, loaded = tw.run("m.twp", "--inputs", "in")
    assert (loaded["precision"], loaded["f16_operators"]) == ("fp8", [])
    assert cosine(found[x], onnx_runtime(model, net.inputs)[x]) > 0.995


def test_a_product_that_fp8_would_spoil_stays_in_f16(tw):
    """The last product cancels a large offset that all of its inputs share."""
    net = Net()
    hidden = net.Add(net.MatMul(net.x(30, 64), net.random(64, 64, scale=1 / 8), name="fine"), 40.0)
    weight = net.random(64, 32)
    y = net.MatMul(hidden, weight - weight.mean(axis=0), name="cancels")
    arguments = [*tw.save(net.model(y), net.inputs), *FP8, "--check"]
    assert tw.json("run", *arguments)["f16_operators"] == ["cancels"]
    assert "in f16    cancels" in tw.call("run", *arguments).stdout
    forced = write_plan(tw, {"cancels": {"precision": "fp8"}})
    assert "needs 0.99;" in tw.refuses("run", *arguments, "--plan", forced)
    wide = write_plan(tw, {"fine": {"precision": "f16"}})
    assert tw.json("run", *arguments, "--plan", wide)["f16_operators"] == ["fine", "cancels"]


def test_calibration_predicts_the_simulator(tw):
    net, y = transformer(layers=3)
    report = agrees(tw, net, [y], 64, "fp8", ["--check"])
    assert report["f16_operators"] == []
    assert 1 - report["calibration"]["cosine"] == pytest.approx(1 - report["min_cosine"], rel=0.25)


def test_the_output_says_where_scales_came_from(tw):
    net = Net()
    model = net.model(net.MatMul(net.input("x", net.random(1, 5, 32)), net.random(32, 8), name="p"))
    arguments = tw.save(model, net.inputs)

    def calibration(*flags):
        found = tw.json("run", *flags, *FP8)["calibration"]
        return found["source"], found["samples"], found["scales"]["p"]["left"]

    assert calibration(*arguments) == ("own inputs", 1, [scale_for(net.inputs["x"])])
    assert calibration("model.onnx")[:2] == ("seeded inputs", 1)
    assert "seeded random inputs, since --calibrate" in tw.call("run", "model.onnx", *FP8).stdout

    samples = net.random(3, 5, 32) * np.float32([1, 500, 2])[:, None, None]
    save_samples(tw.folder / "longer", x=samples)
    save_samples(tw.folder / "stacked", x=samples[:, None])
    for i, sample in enumerate(samples):
        save_samples(tw.folder / "folders" / str(i), x=sample[None])
    for folder in ("longer", "stacked", "folders"):
        assert calibration(*arguments, "--calibrate", folder) == (
            "samples",
            3,
            [scale_for(samples)],
        )

    save_samples(tw.folder / "wrong", x=net.random(1, 6, 32))
    save_samples(tw.folder / "empty")
    assert "calibration sample 'wrong'" in tw.refuses(
        "run", *arguments, *FP8, "--calibrate", "wrong"
    )
    assert "no samples" in tw.refuses("run", *arguments, *FP8, "--calibrate", "empty")
    assert "No such file" in tw.refuses("run", *arguments, *FP8, "--calibrate", "absent")
    assert "--precision fp8" in tw.refuses("run", *arguments, "--calibrate", "longer")


def test_weights_that_fit_only_in_fp8(tw):
    net = Net()
    x = net.x(8, 512)
    for _ in range(18):
        x = net.Add(x, net.MatMul(x, net.random(512, 512, scale=0.01)))
    arguments = tw.save(net.model(x), net.inputs)
    assert "it fits on 16 tiles in fp8" in tw.refuses(
        "run", *arguments, "--precision", "f16", "--tiles", 16
    )
    agrees(tw, net, [x], 16, "fp8")


def two_layers():
    net = Net()
    x = net.input("x", net.random(8, 64))
    hidden = net.Relu(net.MatMul(x, net.random(64, 64, scale=0.125), name="first"))
    return net.model(net.MatMul(hidden, net.random(64, 32, scale=0.125))), net


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("samples", [False, True])
@pytest.mark.parametrize("warm_up", [0, 1e-3, 1e3])
def test_a_session_calibrates_again(tw, warm_up, samples):
    model, net = two_layers()
    tw.save(model, {"x": net.random(8, 64, scale=warm_up)})
    options = {"calibration": tw.folder / "in"} if samples else {}
    session = tilewright.InferenceSession(
        tw.folder / "model.onnx", precision="fp8", tiles=16, **options
    )
    session.run({"x": net.random(8, 64, scale=warm_up)})
    for size in [1, 1.5, 3, 10, 1, 0.003]:
        feed = {"x": net.random(8, 64, scale=size)}
        assert relative_error(*session.run(feed), *onnx_runtime(model, feed).values()) < 0.1


@pytest.mark.parametrize(("size", "runs"), [(1.3, True), (0.01, True), (50, False), (1e-5, False)])
def test_a_package_refuses_inputs_far_from_its_calibration(tw, size, runs):
    model, net = two_layers()
    tw.call("compile", *tw.save(model, net.inputs), *FP8, "-o", "model.twp")
    tw.save(model, {"x": net.random(8, 64, scale=size)})
    if runs:
        tw.call("run", "model.twp", "--inputs", "in", "--check", "--reference", "model.onnx")
    else:
        message = tw.refuses("run", "model.twp", "--inputs", "in")
        assert "node 'first' (MatMul) has values up to" in message
        assert "--calibrate" in message


def test_calibration_sees_the_error_of_a_single_score(tw):
    net = Net()
    x, weight = net.random(1, 256), net.random(256, 1)
    weight -= x.T * (x @ weight - 0.5) / (x @ x.T)  # A small score, from large terms.
    y = net.MatMul(net.input("x", x), weight, name="score")
    _, report = tw.run(*tw.save(net.model(y), net.inputs), *FP8, "--check")
    assert report["f16_operators"] == ["score"]


def test_a_product_that_needs_more_range_stays_in_f16(tw):
    net = Net()
    weights = net.Softmax(net.MatMul(net.input("q", net.random(2, 8, scale=0.01)), net.x(8, 1500)))
    y = net.MatMul(weights, net.input("v", net.random(1500, 4) + 60), name="long")
    endless = net.MatMul(net.input("e", np.float32([[1, np.inf]])), net.random(2, 3), name="inf")
    _, report = tw.run(*tw.save(net.model(y, endless), net.inputs), *FP8, "--check")
    assert report["f16_operators"] == ["long (values)", "inf"]
