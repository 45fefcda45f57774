"""Inputs work as NumPy users save them. ONNX Runtime says what the results should be."""

import io
import zipfile

import numpy as np
import pytest

from models import Net, assert_close, onnx_runtime

IDS, PIXELS = "text/input:0", "/vision/pixels"


@pytest.fixture
def case(tw):
    """Saves a model of two inputs with slashes in their names. Gives them, and the result."""
    net = Net()
    ids = net.input(IDS, np.array([[0, 7, 2], [300, 1, 5]]), ["batch", 3])
    pixels = net.input(PIXELS, net.random(2, 3, 16), ["batch", 3, 16])
    model = net.model(net.linear(net.Add(net.Gather(net.random(301, 16), ids), pixels), 16, 8))
    tw.save(model)
    return net.inputs, onnx_runtime(model, net.inputs)


def save_flat(folder, inputs):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in inputs.items():
        np.save(folder / f"{name.replace('/', '_')}.npy", value)


def save_nested(folder, inputs):
    for name, value in inputs.items():
        path = folder / f"{name.lstrip('/')}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, value)


def on_reference(tw, *flags):
    return tw.run("model.onnx", "--target", "reference", *flags)[0]


def refused(tw, *flags):
    return tw.refuses("run", "model.onnx", "--target", "reference", *flags)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("integer", "real"),
    [("<i4", "<f8"), (">i8", ">f4"), (">i2", ">f8"), ("<u2", "<f4"), (">u4", "<f4"), ("u8", "f4")],
)
def test_types_and_orders(tw, case, order, integer, real):
    inputs, wanted = case
    types = {IDS: integer, PIXELS: real}
    save_flat(tw.folder / "in", {k: v.astype(types[k], order=order) for k, v in inputs.items()})
    assert_close(on_reference(tw, "--inputs", "in"), wanted, 1e-5)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_format_versions(tw, case, version):
    inputs, wanted = case
    save_flat(tw.folder / "in", {IDS: inputs[IDS]})
    with (tw.folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, inputs[PIXELS], version)
    assert_close(on_reference(tw, "--inputs", "in", "--input", f"{PIXELS}=x.npy"), wanted, 1e-5)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("model", ["model.onnx", "model.twp"])
def test_npz(tw, case, save, model):
    inputs, wanted = case
    careless = {IDS: inputs[IDS].astype("i4"), PIXELS: inputs[PIXELS].astype("f8", order="F")}
    save(tw.folder / "in.npz", labels=np.array([{}, "pickled"]), **careless)
    tw.call("compile", "model.onnx", "--inputs", "in.npz", "--tiles", 16, "-o", "model.twp")
    assert_close(tw.run(model, "--tiles", 16, "--inputs", "in.npz")[0], wanted, 1e-4)


def test_npz_for_one_input(tw, case):
    inputs, wanted = case
    np.savez(tw.folder / "both.npz", **inputs)
    np.savez(tw.folder / "unnamed.npz", inputs[PIXELS])
    named = ["--input", f"{IDS}=both.npz"]
    assert_close(on_reference(tw, *named, "--input", f"{PIXELS}=unnamed.npz"), wanted, 1e-5)
    assert_close(on_reference(tw, *named, "--inputs", "unnamed.npz"), wanted, 1e-5)


def test_slashes_as_folders(tw, case):
    inputs, wanted = case
    save_nested(tw.folder / "in", inputs)
    assert_close(on_reference(tw, "--inputs", "in"), wanted, 1e-5)


def test_names_that_differ_only_by_a_slash(tw):
    net = Net()
    model = net.model(net.Sub(net.input("a/b", net.random(4)), net.input("a_b", net.random(4))))
    tw.save(model, {"a_b": net.inputs["a_b"]})
    assert "could as well be meant for input 'a_b'" in refused(tw, "--inputs", "in")
    save_nested(tw.folder / "in", net.inputs)
    assert_close(on_reference(tw, "--inputs", "in"), onnx_runtime(model, net.inputs), 1e-6)


def test_names_stay_inside_their_folders(tw):
    net = Net()
    x = net.input("../x", net.random(4))
    tw.save(net.model(net.Neg(x, name="../y")))
    np.save(tw.folder / "x.npy", net.inputs[x])
    assert "in/.._x.npy" in refused(tw, "--inputs", "in")
    found = on_reference(tw, "--input", "../x=x.npy")
    np.testing.assert_array_equal(found[".._y_out0"], -net.inputs[x])


@pytest.mark.parametrize(
    ("declared", "given", "refusal"),
    [
        ("i4", np.array([5, -(2**31)]), None),
        ("?", np.array([1, 0]), None),
        ("i8", np.array([True, False]), None),
        ("f2", np.array([0.1, -np.inf]), None),
        ("f4", np.array([0.1, np.nan], "f2"), None),
        ("i4", np.array([5, 2**31]), "int64 value 2147483648 at position 1"),
        ("u1", np.array([-1, 0]), "value -1 at position 0"),
        ("?", np.array([1, 2]), "value 2 at position 1"),
        ("f2", np.array([1e5, 0], "f4"), "float32 value 100000"),
        ("f4", np.array([0, -1e300]), "float64 value -1e+300"),
        ("i8", np.array([0, 2**63], "u8"), "cannot hold the uint64"),
        ("f4", np.array([0, 255], "u1"), "astype('float32')"),
        ("i8", np.array([0.0, 1.0]), "astype('int64')"),
        ("f4", np.array([{}, 1]), "pickled"),
        ("f4", np.zeros(2, "f4,i4"), "structured"),
        ("f4", np.zeros(2, "c8"), "'<c8'"),
    ],
)
def test_conversions(tw, declared, given, refusal):
    net = Net()
    y = net.Identity(net.input("x", np.zeros(2, declared)))
    tw.save(net.model(y), {"x": given})
    if refusal:
        message = refused(tw, "--inputs", "in")
        assert "input 'x'" in message
        assert refusal in message
    else:
        found = on_reference(tw, "--inputs", "in")[y]
        np.testing.assert_array_equal(found, given.astype(declared), strict=True)


def test_calibration_samples(tw, case):
    inputs, _ = case
    second = {IDS: inputs[IDS][::-1], PIXELS: inputs[PIXELS] * 50}
    for i, sample in enumerate([inputs, second]):
        save_flat(tw.folder / f"folders/{i}", sample)
        (tw.folder / "archives").mkdir(exist_ok=True)
        np.savez(tw.folder / f"archives/{i}.npz", **sample)
    stacked = {name: np.stack([inputs[name], second[name]]) for name in inputs}
    save_nested(tw.folder / "nested", stacked)
    careless = {IDS: stacked[IDS].astype("i4"), PIXELS: stacked[PIXELS].astype("f8", order="F")}
    np.savez_compressed(tw.folder / "stacked.npz", **careless)

    def calibration(source):
        flags = ["--dim", "batch=2", "--tiles", 16, "--precision", "fp8", "--effort", 0]
        report = tw.json("compile", "model.onnx", *flags, "--calibrate", source, "-o", "m.twp")
        return report["calibration"]

    wanted = calibration("folders")
    assert wanted["samples"] == 2
    for source in ["archives", "nested", "stacked.npz"]:
        assert calibration(source) == wanted, source


def test_bad_npz(tw, case):
    inputs, _ = case
    path = tw.folder / "in.npz"
    assert "in.npz': No such file" in refused(tw, "--inputs", "in.npz")
    np.savez(path, *inputs.values())
    assert "it has arr_0, arr_1" in refused(tw, "--inputs", "in.npz")
    np.savez(path, **inputs)
    good = path.read_bytes()
    at = good.index(inputs[PIXELS].tobytes())
    for bad in [good[:-30], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]]:
        path.write_bytes(bad)
        assert "cut short or damaged" in refused(tw, "--inputs", "in.npz")
    np.save(tw.folder / "x.npy", inputs[IDS])
    assert "--input NAME=x.npy" in refused(tw, "--inputs", "x.npy")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((2**30,), "cut short"), ((2**40,), "limit"), ((1,) * 17, "limit"), ((-1,), "negative")],
)
def test_a_header_that_promises_too_much(tw, case, shape, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<i8", "fortran_order": False, "shape": shape}
    )
    (tw.folder / "x.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tw.folder / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue())
    for name in ["x.npy", "x.npz"]:
        assert cause in refused(tw, "--inputs", "in", "--input", f"{IDS}={name}")
