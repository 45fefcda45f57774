"""Models that ONNX Runtime opens, though they are not in the tidiest form."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser

import tilewright
from models import Net, assert_close, matches, onnx_runtime

TARGETS = [["--target", "cpu"], ["--tiles", 16]]


def runs_as_on_onnx_runtime(tw, model, inputs):
    arguments = tw.save(model, inputs)
    for flags in TARGETS:
        assert_close(tw.run(*arguments, *flags, "--check")[0], onnx_runtime(model, inputs), 1e-5)


def test_unsorted_nodes(tw):
    net = Net()
    x = net.x(3, 8)
    for _ in range(4):
        x = net.Add(x, net.Tanh(net.linear(x, 8, 8)))
    net.rng.shuffle(net.nodes)
    matches(tw, net, [x])


def test_a_cycle(tw):
    net = Net()
    y = net.Neg(net.Add(net.x(2), "later_out0", name="first"), name="later")
    assert "depends on its own result" in tw.refuses("run", *tw.save(net.model(y)))


HEADER = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]>'
IN_FUNCTION = '<domain: "my", opset_import: ["" : 18, "my" : 1]>'


def test_local_functions(tw):
    model = parser.parse_model(f"""
        {HEADER} main (float[2, 2] x) => (float[2, 2] y, float[2, 2] z) {{
            t = my.Scaled <factor = 3.0> (x, x)
            y, unused = my.Outer (t)
            z = my.Scaled:negated (x)
        }}
        {IN_FUNCTION} Scaled <factor: float = 0.5, flip> (a, c) => (out) {{
            t = Gemm <alpha: float = @factor, transB: int = @flip> (a, a, c)
            out = Tanh (t)
        }}
        <domain: "my", overload: "negated", opset_import: ["" : 18]> Scaled (a) => (out) {{
            out = Neg (a)
        }}
        {IN_FUNCTION} Outer (x) => (y, t) {{
            t = my.Scaled <flip = 1> (x)
            y = my.Scaled (t, x)
        }}
    """)
    runs_as_on_onnx_runtime(tw, model, {"x": Net().random(2, 2)})


@pytest.mark.parametrize(
    ("depth", "last", "cause"),
    [(3, "my.F0", "calls itself"), (150, "Neg", "100 levels"), (40, "Neg", "limit of")],
)
def test_functions_without_end(tw, depth, last, cause):
    callees = [f"my.F{i + 1}" for i in range(depth - 1)] + [last]
    functions = [
        f"{IN_FUNCTION} F{i} (a) => (b) {{ t = {callee} (a) \n b = {callee} (t) }}"
        for i, callee in enumerate(callees)
    ]
    main = f"{HEADER} main (float[2] x) => (float[2] y) {{ y = my.F0 (x) }}"
    assert cause in tw.refuses("run", *tw.save(parser.parse_model("\n".join([main, *functions]))))


def test_dropouts_mask(tw):
    net = Net()
    matches(tw, net, net.Dropout(net.Neg(net.x(2, 3)), 0.5, outputs=2))


def test_an_input_with_no_declared_rank(tw):
    net = Net()
    model = net.model(net.linear(net.x(2, 3, 8), 8, 4))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    runs_as_on_onnx_runtime(tw, model, net.inputs)
    assert "--input x0=FILE.npy" in tw.refuses("run", "model.onnx")
    session = tilewright.InferenceSession(tw.folder / "model.onnx", target="cpu")
    assert session.get_inputs()[0].shape is None
    for feed in [{"x0": net.random(8)}, net.inputs]:
        np.testing.assert_allclose(session.run(feed)[0], *onnx_runtime(model, feed).values(), 1e-5)


@pytest.fixture
def with_defaults():
    """A model whose matrix and temperature may be given, and each set of inputs."""
    net = Net()
    x = net.x(2, 8)
    needed = dict(net.inputs)
    defaults = {"w": net.random(8, 8), "temperature": np.ones(1, np.float32)}
    for name, value in defaults.items():
        net.input(name, value * 3)
        net.constants.append(onnx.numpy_helper.from_array(value, name))
    model = net.model(net.Div(net.MatMul(x, "w"), "temperature"))
    return model, [needed, needed | {"temperature": net.inputs["temperature"]}, net.inputs]


def test_inputs_with_defaults(tw, with_defaults):
    model, feeds = with_defaults
    for feed in feeds:
        runs_as_on_onnx_runtime(tw, model, feed)
    for options in [{"target": "cpu"}, {"tiles": 16}]:
        session = tilewright.InferenceSession(tw.folder / "model.onnx", **options)
        assert [each.name for each in session.get_inputs()] == ["x0"]
        for feed in [*feeds, feeds[0]]:
            wanted = onnx_runtime(model, feed)
            assert_close(dict(zip(wanted, session.run(feed), strict=True)), wanted, 1e-5)


def test_a_package_does_not_ignore_an_input_whose_default_it_has(tw, with_defaults):
    model, feeds = with_defaults
    tw.save(model, feeds[0])
    tw.call("compile", "model.onnx", "--tiles", 16, "-o", "model.twp")
    tw.call("run", "model.twp", "--inputs", "in", "--check", "--reference", "model.onnx")
    tw.save(model, feeds[1])
    assert "input 'temperature' has a file" in tw.refuses("run", "model.twp", "--inputs", "in")
    tw.call("compile", "model.onnx", "--inputs", "in", "--tiles", 16, "-o", "model.twp")
    assert_close(tw.run("model.twp", "--inputs", "in")[0], onnx_runtime(model, feeds[1]), 1e-5)


def test_unequal_axes_with_one_name(tw):
    net = Net()
    a, b = (net.input(name, net.random(n, 4), ["length", 4]) for name, n in [("a", 2), ("b", 5)])
    matches(tw, net, [net.MatMul(a, net.Transpose(b))])
    message = tw.refuses("run", *tw.save(net.model(net.Add(a, b)), net.inputs))
    assert "dimension 'length' is 5, but input 'a' makes it 2" in message


@pytest.mark.parametrize("listed_as_input", [False, True])
def test_unused_initializers_of_any_type(tw, listed_as_input):
    net = Net()
    for kind, value in [("STRING", b"a"), ("BFLOAT16", 1.0), ("UINT64", 1), ("INT16", 1)]:
        net.constants.append(helper.make_tensor(kind, getattr(TensorProto, kind), [1], [value]))
        if listed_as_input:
            net.declared.append(
                helper.make_tensor_value_info(kind, getattr(TensorProto, kind), [1])
            )
    matches(tw, net, [net.Neg(net.x(3))])


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (3L,), }",
        '{"descr": "<f4", "fortran_order": False, "shape": (3,)}',
        "{'shape':(3,),'descr':'f4','fortran_order':False}",
        "{u'descr' :\tu'=f4',\n u'fortran_order' : True,\n u'shape' : ( 3 ,\n) }",
        "{'descr': 'float32', 'fortran_order': False, 'shape': (3,)}",
        "{'descr': '<f', 'fortran_order': False, 'shape': (3,)}",
    ],
)
@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_npy_headers_that_numpy_reads(tw, header):
    net = Net()
    y = net.Neg(net.x(3))
    arguments = tw.save(net.model(y), net.inputs)
    path, text = tw.folder / "in/x0.npy", header.encode() + b"\n"
    data = net.inputs["x0"].tobytes()
    path.write_bytes(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + data)
    found, _ = tw.run(*arguments, "--target", "reference")
    np.testing.assert_array_equal(found[y], -np.load(path), strict=True)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("auto_pad", ["SAME_LOWER", "VALID"])
def test_auto_pad_overrides_a_pools_pads(tw, operator, auto_pad):
    net = Net()
    form = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [2, 0, 1, 2], "auto_pad": auto_pad}
    matches(tw, net, [getattr(net, operator)(net.x(1, 2, 8, 7), **form)], targets=["cpu"])


@pytest.mark.parametrize(
    ("dtype", "mode", "antialias"),
    [
        (np.uint8, "linear", 0),
        (np.int8, "linear", 0),
        (np.int32, "linear", 0),
        (np.uint8, "cubic", 1),
    ],
)
def test_resizing_integers(tw, dtype, mode, antialias):
    net = Net()
    image = net.rng.integers(0, 256, (1, 2, 9, 11)).astype(dtype)
    image[0, 1] = 101
    scales = np.float32([1, 1, 0.7, 1.9])
    y = net.Resize(net.input("image", image), "", scales, mode=mode, antialias=antialias)
    found = tw.run(*tw.save(net.model(y), net.inputs), "--target", "cpu")[0][y]
    wanted = onnx_runtime(net.model(y), net.inputs)[y]
    assert found.dtype == dtype
    assert (found[0, 1] == 101).all()
    gaps = np.abs(found[0, 0].astype(int) - wanted[0, 0])
    # With antialias, ONNX Runtime rounds and clamps after each axis.
    assert gaps.mean() < (1 if antialias else 0.05)


@pytest.mark.parametrize("parts", [1, 2])
def test_a_fourier_transform_with_no_batch(tw, parts):
    net = Net(opset=20)
    y = net.DFT(net.x(6, parts))
    found = tw.run(*tw.save(net.model(y), net.inputs), "--target", "cpu")[0][y]
    wanted = np.fft.fft(net.inputs["x0"] @ [1, 1j][:parts])
    np.testing.assert_allclose(found @ [1, 1j], wanted, atol=1e-5)


def test_classical_machine_learning_is_refused_as_a_whole(tw):
    net = Net()
    y = net.Normalizer(net.x(2, 3), domain="ai.onnx.ml")
    assert "leaves out all of ai.onnx.ml" in tw.refuses("run", *tw.save(net.model(y)))
