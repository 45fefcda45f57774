"""Operators and rewrites keep their meaning on NaN, infinities, large values and empty axes."""

import math
import resource

import numpy as np
import pytest
from onnx import TensorProto

from models import Net, matches
from restricted import call_within

TARGETS = ["reference", "cpu", "ipu21"]
LOWEST = float(np.finfo(np.float32).min)


def results(tw, net, y):
    """From each target."""
    arguments = tw.save(net.model(y), net.inputs)
    for target in TARGETS:
        tiles = ["--tiles", 16] if target == "ipu21" else []
        yield tw.run(*arguments, "--target", target, *tiles)[0][y]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize("hidden", [np.nan, np.inf, 1e30, 1.0])
@pytest.mark.parametrize("guard", [None, 0.0, 0.25])
def test_where_hides_what_it_replaces(tw, fill, hidden, guard):
    net = Net()
    k = net.random(4, 5)
    k[:, 2] = hidden
    keep = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0], [0, 1, 0, 0, 1]], bool)
    scores = net.Where(net.input("keep", keep), net.MatMul(net.x(3, 4), net.input("k", k)), fill)
    weights = net.Softmax(net.Add(scores, net.x(5)))
    if guard is not None:
        weights = net.Where(net.IsNaN(weights), guard, weights)
    matches(tw, net, [net.MatMul(weights, net.x(5, 6))], 2e-3 if fill == -1e4 else 1e-5)


@pytest.mark.parametrize("then_a_product", [False, True])
def test_a_nan_guard_stays(tw, then_a_product):
    net = Net()
    q = net.random(4, 3)
    q[1, 0], q[2, 1] = np.nan, np.inf
    weights = net.Softmax(net.MatMul(net.input("q", q), net.x(3, 40)))
    y = net.Where(net.IsNaN(weights), 0.0, weights)
    matches(tw, net, [net.MatMul(y, net.x(40, 2)) if then_a_product else y])


def with_specials(net, *shape):
    x = net.random(*shape)
    x.flat[[1, x.size // 2, x.size - 2]] = np.nan, np.inf, -np.inf
    return net.Neg(net.input("x", x))


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize(
    ("op", "indices", "attributes"),
    [
        ("Gather", [[0, -1], [2, 2]], {"axis": 1}),
        ("Gather", [2, 0], {"axis": 2}),
        ("GatherElements", [[[1, 2], [0, -1]], [[3, 3], [2, 0]]], {"axis": 1}),
        ("GatherND", [[0, 1], [1, -1]], {}),
        ("GatherND", [[[0], [3]], [[1], [2]]], {"batch_dims": 1}),
    ],
)
def test_a_gather_spreads_nothing(tw, op, indices, attributes, precision):
    net = Net()
    y = getattr(net, op)(
        with_specials(net, 2, 4, 3), net.input("i", np.array(indices)), **attributes
    )
    matches(tw, net, [y], 1e-3, flags=["--precision", precision])


def test_a_running_sum_spreads_only_forward(tw):
    net = Net()
    x = np.ones((3, 5000), np.float32)
    x[0, 4500], x[1, 1023] = np.nan, np.inf
    matches(tw, net, [net.CumSum(net.input("x", x), 1)])


@pytest.mark.parametrize("op", ["GatherElements", "Gather", "CumSum"])
def test_long_rows_take_no_quadratic_memory(tw, op):
    net = Net()
    x = np.round(net.random(2, 60_000))
    shape = (2, 60_000) if op == "GatherElements" else (60_000,)
    picks = net.rng.integers(0, 60_000, shape)
    rows = net.input("x", x)
    y = (
        net.CumSum(rows, 1)
        if op == "CumSum"
        else getattr(net, op)(rows, net.input("i", picks), axis=1)
    )
    wanted = x.cumsum(1) if op == "CumSum" else np.take_along_axis(x, np.atleast_2d(picks), 1)
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", 64, "--outputs", "out"]
    call_within(tw, {resource.RLIMIT_RSS: 400 << 20}, "run", *arguments, status=0)
    np.testing.assert_array_equal(np.load(tw.folder / "out" / f"{y}.npy"), wanted)


def test_resize_reads_only_neighbours_that_have_weight(tw):
    net = Net()
    x = net.input("x", floats(0, 2, np.inf, 4, 6, np.nan))
    y = net.Resize(x, "", "", [11], mode="linear", coordinate_transformation_mode="align_corners")
    for found in results(tw, net, y):
        np.testing.assert_array_equal(found, [0, 1, 2, *[np.inf] * 3, 4, 5, 6, np.nan, np.nan])


@pytest.mark.parametrize(("before", "after"), [(14, 18), (22, 26), (49, 63), (26, 22)])
def test_nearest_resize_picks_the_exact_pixel(tw, before, after):
    net = Net()
    x = net.input("x", np.arange(before, dtype=np.float32))
    ways = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for found in results(tw, net, net.Resize(x, "", "", [after], **ways)):
        np.testing.assert_array_equal(found, np.arange(after) * before // after)


def test_where_the_text_and_onnx_runtime_disagree_we_follow_the_runtime(tw):
    net = Net()
    x = net.x(1, 10)
    outputs = [
        net.Resize(x, "", floats(1, 0.7)),
        net.Squeeze(x, np.zeros(0, np.int64)),
        net.Slice(x, [5], [2**63 - 1], [1], [-1]),
    ]
    matches(tw, net, outputs)


def test_gemm_with_a_beta_of_zero_ignores_c(tw):
    net = Net()
    matches(tw, net, [net.Gemm(net.x(2, 3), net.x(3, 2), floats(np.nan, np.inf), beta=0.0)])


@pytest.mark.parametrize("place", [0, 16, 39])
def test_a_maximum_keeps_nan(tw, place):
    net = Net()
    x = net.random(2, 40)
    x[0, place] = np.nan
    for found in results(tw, net, net.ReduceMax(net.input("x", x), [1])):
        np.testing.assert_array_equal(found, x.max(1, keepdims=True))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_the_maximum_of_no_integers_is_the_least(tw, dtype):
    net = Net()
    for found in results(tw, net, net.ReduceMax(net.input("x", np.zeros((1, 0), dtype)), [1])):
        assert found.tolist() == [[np.iinfo(dtype).min]]


@pytest.mark.parametrize("after_a_product", [False, True])
@pytest.mark.parametrize("form", ["tanh", "none"])
def test_gelu_far_from_zero(tw, form, after_a_product):
    net = Net(opset=20)
    x = net.input("x", floats([-1e30], [-50], [50], [1e30]))
    x = net.MatMul(x, floats([1])) if after_a_product else x
    for found in results(tw, net, net.Gelu(x, approximate=form)):
        np.testing.assert_array_equal(found, floats([0], [0], [50], [1e30]))


@pytest.mark.parametrize(
    ("op", "function", "values"),
    [
        ("Erf", math.erf, [*np.geomspace(1e-30, 5, 200), -1e-8, 0]),
        ("Exp", math.exp, [88, 88.7, 88.72, -87, -89]),
    ],
)
def test_relative_accuracy_at_the_ends(tw, op, function, values):
    net = Net()
    x = floats(*values)
    for found in results(tw, net, getattr(net, op)(net.input("x", x))):
        np.testing.assert_allclose(found, [function(each) for each in x.tolist()], rtol=2e-6)


def test_exp_overflows_where_float32_does(tw):
    net = Net()
    for found in results(tw, net, net.Exp(net.input("x", floats(88.73, 100, 1e30, -1e30)))):
        assert found.tolist() == [np.inf, np.inf, np.inf, 0]


@pytest.mark.parametrize("constant", [True, False])
def test_steps_inside_an_operator_do_not_overflow(tw, constant):
    net = Net()
    halves, integers = np.full((1, 4), 300, np.float16), np.full((1, 4), 2**29, np.int32)
    h, i = (halves, integers) if constant else (net.input("h", halves), net.input("i", integers))
    outputs = {
        net.ReduceL2(h): 600,
        net.Gemm(h, h, transB=1, alpha=0.01): 3600,
        net.Div(net.Mul(h, h), np.float16(200)): 450,
        net.ReduceMean(net.Add(i, i)): 2**30,
        net.ReduceL2(i): 2**30,
    }
    for y, wanted in outputs.items():
        for found in results(tw, net, y):
            assert (found == wanted).all(), y


def test_large_integers_are_exact(tw):
    net = Net()
    x = net.input("x", np.array([2**53 - 1, -123_456_789, 2**24 + 1]))
    double = net.Cast(x, to=TensorProto.DOUBLE)
    joined = net.Gather(net.Concat(double, double, axis=0), [5, 1, 0])
    outputs = [
        net.Cast(net.Floor(net.Abs(joined)), to=TensorProto.INT64),
        net.Cast(net.input("d", np.array([9.21e18, 2.0**40 + 1])), to=TensorProto.INT64),
        net.Range(2**62, 2**62 + 5, 2),
    ]
    matches(tw, net, outputs)
    for y, wanted in [
        (net.Range(-(2**63), 2**63 - 1, 2**63 - 1), [-(2**63), -1, 2**63 - 2]),
        (net.Pow(net.input("base", np.array([3])), 39), [3**39]),
    ]:
        assert all(found.tolist() == wanted for found in results(tw, net, y))


def test_a_bool_byte_above_one_is_true(tw):
    net = Net()
    odd = np.array([0, 1, 2, 255], np.uint8).view(bool)
    stored = net.operand(np.ones(4, bool))
    net.constants[-1].raw_data = bytes([0, 7, 1, 2])
    x = net.input("x", odd)
    both = net.Concat(net.Equal(x, stored), x, stored, axis=0)
    for found in results(tw, net, net.Cast(both, to=TensorProto.INT32)):
        assert found.tolist() == [1, 1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 1]


def test_empty_axes(tw):
    net = Net()
    empty = net.input("empty", np.zeros((3, 0), np.float32), [3, "past"])
    weights = net.Softmax(net.MatMul(net.x(2, 3), empty))
    outputs = [
        net.Add(net.MatMul(weights, net.Transpose(empty)), net.x(2, 3)),
        net.Concat(empty, net.x(3, 2), axis=1),
        net.ReduceSum(empty, [1]),
        net.Tanh(empty),
    ]
    matches(tw, net, outputs)
    tw.call("run", "model.onnx", "--dim", "past=0", "--target", "cpu", "--check")
