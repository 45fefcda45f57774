"""tilewright.InferenceSession, beside ONNX Runtime's and the command."""

import copy
import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import tilewright
from models import Net, assert_close, encoder, onnx_runtime, tokens

OPTIONS = {"ipu21": {"tiles": 16, "effort": 0}, "cpu": {"target": "cpu"}}
ENCODER = encoder()


@pytest.fixture(params=OPTIONS)
def target(request):
    return request.param


@pytest.fixture
def load(tmp_path):
    def session(model, target, **options):
        onnx.save(model, tmp_path / "model.onnx")
        return tilewright.InferenceSession(tmp_path / "model.onnx", **OPTIONS[target] | options)

    return session


def by_name(session, arrays):
    return {info.name: array for info, array in zip(session.get_outputs(), arrays, strict=True)}


def assert_matches(session, model, feed, as_declared=None, tolerance=1e-4):
    found = by_name(session, session.run(None, feed))
    assert_close(found, onnx_runtime(model, as_declared or feed), tolerance)


def test_declares_what_onnx_runtime_does(load, target):
    def described(session):
        return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]

    theirs = onnxruntime.InferenceSession(ENCODER.SerializeToString())
    assert described(load(ENCODER, target)) == described(theirs)


def test_an_output_need_not_be_declared(load, target):
    net = Net()
    model = net.model(net.Tanh(net.x(3, 8)))
    session = load(model, target)
    assert session.get_outputs() == [tilewright.NodeArg("Tanh_0_out0", None, None)]
    assert_matches(session, model, net.inputs)


def test_built_in_model():
    session = tilewright.InferenceSession("builtin:vit-small", target="cpu")
    assert session.get_inputs()[0].shape == ["batch", 3, 224, 224]
    assert session.get_outputs() == [tilewright.NodeArg("logits", "tensor(float)", ["batch", 1000])]
    assert session.run({"pixel_values": np.ones((1, 3, 224, 224))})[0].shape == (1, 1000)


@pytest.mark.parametrize("cached_shapes", [0, 1, 2])
def test_shapes_come_and_go(load, target, cached_shapes):
    session = load(ENCODER, target, cached_shapes=cached_shapes)
    for seed, shape in enumerate([(1, 5), (2, 9), (1, 5), (3, 1), (2, 9), (2, 9), (1, 5)]):
        assert_matches(session, ENCODER, tokens(*shape, seed))


def test_the_least_recently_used_package_goes(load):
    """FP8 calibrates on the inputs that cause a compile, so the results show when one happened."""
    net = Net()
    model = net.model(net.linear(net.input("x", net.random(1, 64), ["rows", 64]), 64, 64))
    small, large = ({"x": net.random(32, 64) * scale} for scale in (1, 1000))
    others = [{"x": net.random(rows, 64)} for rows in (8, 16)]

    def after(*feeds):
        session = load(model, "ipu21", precision="fp8", cached_shapes=2)
        return [session.run(feed) for feed in (*feeds, small)][-1][0].tobytes()

    assert after() != after(large)
    assert after(large, others[0], large, others[1]) == after(large)
    assert after(large, others[0], others[1]) == after()


def test_ways_to_call_run(load, target):
    session, feed = load(ENCODER, target), tokens(2, 4)
    wanted = onnx_runtime(ENCODER, feed)
    for arrays in (session.run(feed), session.run([], feed), session.run(input_feed=feed)):
        assert_close(by_name(session, arrays), wanted, 1e-4)
    for names in (["pooled_out0"], ["pooled_out0", "states_out0"]):
        found = dict(zip(names, session.run(names, feed), strict=True))
        assert_close(found, {name: wanted[name] for name in names}, 1e-4)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def test_arrays_as_numpy_users_have_them(load, target):
    net = Net()
    model = net.model(net.linear(net.x(6, 10), 10, 8))
    session, x = load(model, target), net.inputs["x0"]
    forms = [np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x[::-1].copy()[::-1]]
    forms += [x.astype(dtype) for dtype in (np.float64, np.longdouble, ">f4")]
    forms += [unaligned(x), x.tolist(), memoryview(x), np.broadcast_to(x[0], x.shape)]
    for form in forms:
        assert_matches(session, model, {"x0": form}, {"x0": np.array(form, np.float32)})

    session, feed = load(ENCODER, target), tokens(2, 3)
    for dtype in (np.int32, np.int16, np.uint8, np.uint64):
        assert_matches(session, ENCODER, {k: v.astype(dtype) for k, v in feed.items()}, feed)


def test_float16_bool_and_scalars(load, target):
    net = Net(dtype=np.float16)
    keep = net.input("keep", np.arange(40).reshape(5, 8) % 3 == 0)
    scale = net.input("scale", np.array(0.5, np.float16))
    y = net.Where(keep, net.Mul(net.linear(net.x(5, 8), 8, 8), scale), 0.0)
    model = net.model(y, net.Not(keep), net.ReduceMax(y, keepdims=0))
    session = load(model, target)
    assert_matches(session, model, net.inputs, tolerance=2e-2)
    # NumPy takes any byte but 0 for true.
    odd = (net.inputs["keep"] * np.uint8(254)).view(bool)
    assert_matches(session, model, net.inputs | {"keep": odd}, net.inputs, 2e-2)


def test_outputs_belong_to_the_caller(load, target):
    net = Net()
    x = net.x(4, 8)
    y = net.linear(x, 8, 8)
    folded = [net.Identity(net.random(*shape)) for shape in ((3,), (4, 4))]
    model = net.model(y, net.Identity(y), net.Identity(x), *folded)
    session, wanted = load(model, target), onnx_runtime(model, net.inputs)
    kept = by_name(session, session.run(net.inputs))
    for _ in range(3):
        session.run({x: net.random(4, 8)})
        for name, array in by_name(session, session.run(net.inputs)).items():
            assert_close({name: array}, {name: wanted[name]}, 1e-4)
            array[...] = 99
    del session
    gc.collect()
    assert_close(kept, wanted, 1e-4)


def test_refused_runs_leave_it_usable(load, target):
    session, feed = load(ENCODER, target), tokens(2, 3)
    ids = feed["input_ids"]
    for bad, message in [
        ({"input_ids": ids}, "'attention_mask'"),
        (feed | {"extra": ids}, "'extra'"),
        (feed | {"input_ids": ids[0]}, "wrong shape"),
        (feed | {"input_ids": ids[:, :2]}, "'sequence'"),
        (feed | {"input_ids": ids + 0.5}, "float64"),
        (feed | {"input_ids": ids.astype(str)}, "no model takes"),
        (feed | {"input_ids": None}, "no model takes"),
        (feed | {"input_ids": np.full((2, 3), 2**63, np.uint64)}, "cannot hold the uint64"),
        (feed | {"input_ids": np.full((2, 3), 777)}, "777"),
    ]:
        with pytest.raises(tilewright.Error, match=message):
            session.run(None, bad)
        assert_matches(session, ENCODER, feed)
    with pytest.raises(ValueError, match="no output 'logits'; it has 'states_out0'"):
        session.run(["logits"], feed)
    for arguments in [(), (ids,), (None, [ids]), ("states_out0", feed), (None, {0: ids})]:
        with pytest.raises(TypeError):
            session.run(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "gpu"}, "one of 'ipu21', 'cpu'"),
        ({"precision": "int7"}, "'fp8'"),
        ({"precision": "int8"}, "on ipu21 the precision must be"),
        ({"threads": -1}, "threads is -1"),
        ({"threads": 2**40}, "out of range"),
        ({"cached_shapes": -1}, "negative"),
        ({"tiles": 3}, "from 16 to 1472"),
        ({"effort": 1001}, "effort is 1001"),
        ({"calibration": "."}, "FP8"),
        ({"calibration": "nowhere", "precision": "fp8"}, "'nowhere' is not a folder"),
        ({"target": "cpu", "tiles": 16}, "apply to ipu21"),
        ({"target": "cpu", "precision": "f16"}, "float32"),
    ],
)
def test_refused_options(options, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.InferenceSession("builtin:vit-small", **options)


def test_refused_models(tmp_path):
    net = Net()
    damaged = net.model(net.Frobnicate(net.x(2))).SerializeToString().replace(b"Frob", b"\xffrob")
    (tmp_path / "damaged.onnx").write_bytes(damaged)
    for model, message in [
        (tmp_path / "absent.onnx", "absent.onnx"),
        (tmp_path / "damaged.onnx", "robnicate"),
        ("builtin:resnet", "builtin:vit-small"),
    ]:
        with pytest.raises(tilewright.Error, match=message):
            tilewright.InferenceSession(model)
    with pytest.raises(TypeError, match="must be a path"):
        tilewright.InferenceSession(7)


@pytest.mark.parametrize("precision", ["f32", "fp8"])
def test_agrees_with_the_command(tw, precision):
    feed = tokens(2, 16)
    flags = [*tw.save(ENCODER, feed), "--tiles", 20, "--precision", precision, "--effort", 1]
    options = {"tiles": 20, "precision": precision, "effort": 1}
    if precision == "fp8":
        (tw.folder / "samples").mkdir()
        for name, value in tokens(6, 16, seed=1).items():
            np.save(tw.folder / "samples" / f"{name}.npy", value)
        flags += ["--calibrate", "samples"]
        options["calibration"] = tw.folder / "samples"
    wanted, summary = tw.run(*flags)
    tw.call("compile", *flags, "-o", "model.twp")

    compiling = tilewright.InferenceSession(tw.folder / "model.onnx", **options)
    compiled = tilewright.InferenceSession(tw.folder / "model.twp")
    for session in (compiling, compiled):
        assert_close(by_name(session, session.run(feed)), wanted, 0)
        assert session.cycles() == summary["cycles"]
        assert session.audit() == tw.json("audit", "model.twp")
    assert [x.shape for x in compiled.get_outputs()] == [[2, 16, 24], [2, 24]]
    with pytest.raises(tilewright.Error, match=r"int64\[2,16\]"):
        compiled.run(tokens(1, 16))
    for options, message in [
        ({"tiles": 16}, "compiled for 20 tiles"),
        ({"effort": 1}, "compiled already"),
        ({"target": "cpu"}, "needs the model"),
    ]:
        with pytest.raises(tilewright.Error, match=message):
            tilewright.InferenceSession(tw.folder / "model.twp", **options)


def test_report_and_trace(load, target, tmp_path):
    session = load(ENCODER, target, profile=True)
    with pytest.raises(tilewright.Error, match="no run to describe"):
        session.report(tmp_path / "page.html")
    session.run(tokens(2, 8))
    session.report(tmp_path / "page.html")
    session.trace(tmp_path / "trace.json")
    page = (tmp_path / "page.html").read_text()
    assert page.lower().startswith("<!doctype html") and "model.onnx" in page
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any("MatMul" in json.dumps(event) for event in events if event["ph"] == "X")
    for write in (session.report, session.trace):
        with pytest.raises(tilewright.Error, match="absent"):
            write(tmp_path / "absent" / "file")


def test_what_cpu_cannot_describe(load, tmp_path):
    session = load(ENCODER, "cpu")
    session.run(tokens(1, 4))
    for ask in (session.cycles, session.audit):
        with pytest.raises(tilewright.Error, match="only the ipu21"):
            ask()
    with pytest.raises(tilewright.Error, match="'profile'"):
        session.trace(tmp_path / "trace.json")


@pytest.mark.parametrize("share", [False, True])
def test_threads_do_not_disturb_each_other(load, target, share):
    sessions = [load(ENCODER, target, threads=threads) for threads in (1, 2, 3)]
    feeds = [tokens(1 + i % 2, 3 + i % 2, seed=i) for i in range(7)]
    wanted = [onnx_runtime(ENCODER, feed) for feed in feeds]

    def work(worker):
        session = sessions[1 if share else worker]
        for turn in range(200 if target == "cpu" else 10):
            i = (turn + worker) % len(feeds)
            assert_close(by_name(session, session.run(feeds[i])), wanted[i], 1e-4)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, "path"])
def test_bytes_and_pickles_give_the_same_results(tw, target, form, monkeypatch):
    feed, options = tokens(2, 5), {"target": target} | ({"tiles": 16} if target == "ipu21" else {})
    tw.save(ENCODER)
    monkeypatch.chdir(tw.folder)
    wanted = tilewright.InferenceSession("model.onnx", **options).run(feed)
    model = "model.onnx" if form == "path" else form(ENCODER.SerializeToString())
    session = tilewright.InferenceSession(model, **options)
    pickled = pickle.dumps(session)
    monkeypatch.chdir("/")
    for each in (session, pickle.loads(pickled), copy.deepcopy(session)):
        for found, value in zip(each.run(feed), wanted, strict=True):
            np.testing.assert_array_equal(found, value)


def test_bytes_may_be_a_package_but_have_no_external_data(tw):
    feed = tokens(2, 5)
    tw.call("compile", *tw.save(ENCODER, feed), "--tiles", 16, "-o", "model.twp")
    session = tilewright.InferenceSession((tw.folder / "model.twp").read_bytes())
    assert_close(by_name(session, session.run(feed)), onnx_runtime(ENCODER, feed), 1e-4)

    path = tw.folder / "apart.onnx"
    onnx.save(copy.deepcopy(ENCODER), path, save_as_external_data=True, size_threshold=0)
    for model, message in [
        (path.read_bytes(), "give the model's path"),
        (b"", "is empty"),
        (ENCODER.SerializeToString()[:500], "cut short"),
    ]:
        with pytest.raises(tilewright.Error, match=message):
            tilewright.InferenceSession(model, target="cpu")
