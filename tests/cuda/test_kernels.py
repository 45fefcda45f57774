"""Each path through the products and attention, by way of the command, against ONNX Runtime."""

import numpy as np
import pytest

from exports import quantised
from models import Net, assert_close, onnx_runtime

CUDA = ["--target", "cuda"]


def error_of(found, wanted):
    """The worst row's, relative to that row."""
    found, wanted = (x.astype(np.float64) for x in (found, wanted))
    return np.max(np.linalg.norm(found - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1))


def run(tw, net, y, *flags):
    model = net.model(y)
    found, report = tw.run(*tw.save(model, net.inputs), *CUDA, *flags)
    return found[y], onnx_runtime(model, net.inputs)[y], report


# Several chunks and pages, ends that fill no strip or block, and rows that are no whole vectors.
@pytest.mark.parametrize(
    ("rows", "inner", "columns"),
    [(1, 20011, 17), (8, 4500, 40), (3, 96, 6200), (9, 16, 1), (70, 1100, 50), (600, 640, 480)],
)
@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("f16", 1e-5, 2e-3), ("bf16", 5e-4, 2e-2), ("int8", 1e-3, 3e-2), ("int4", 2e-2, 0.5)],
)
def test_products(tw, emulate, rows, inner, columns, precision, least, most):
    emulate(capability=[90, 80, 86][(rows + len(precision)) % 3])
    net = Net(rows)
    y = net.Add(net.linear(net.x(rows, inner), inner, columns), net.random(columns) + 4)
    found, wanted, report = run(tw, net, y, "--precision", precision, "--check")
    assert least / 4 < error_of(found, wanted) < most / 4
    # The reference has the same integers, so it is as near as float16 is.
    assert report["relative_error"] < (3e-3 if precision == "bf16" else 5e-4)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (10, 1), (32, 2), (20, 2)])
def test_filters_are_rounded_as_the_reference_has_them(tw, channels, groups):
    net = Net()
    y = net.Conv(net.x(1, channels, 6, 5), net.random(32, channels // groups, 3, 3), group=groups)
    found, wanted, report = run(tw, net, y, "--precision", "int8", "--check")
    assert report["relative_error"] < 6e-4
    is_rounded = np.linalg.norm(found - wanted) > 2e-3 * np.linalg.norm(wanted)
    assert is_rounded == (channels in (10, 32))


@pytest.mark.parametrize("rows", [1, 8, 9])
@pytest.mark.parametrize("width", [12, 70, 2100])
@pytest.mark.parametrize("centred", [True, False])
def test_a_norm_before_a_product(tw, rows, width, centred):
    net = Net(opset=23)
    x, gain = net.Add(net.x(rows, width), 3.0), net.random(width)
    x = (
        net.LayerNormalization(x, gain, net.random(width))
        if centred
        else net.RMSNormalization(x, gain)
    )
    found, wanted, _ = run(tw, net, net.linear(x, width, 33))
    assert error_of(found, wanted) < 1e-3


@pytest.mark.parametrize("rows", [5, 70])
@pytest.mark.parametrize("weights", [1e-9, 1.0, 1e7])
def test_rows_and_weights_outside_float16s_range_keep_their_digits(tw, rows, weights):
    net = Net()
    sizes = np.resize(np.float32([1, 1e6, 1e-7, 1e25, 1e-25]), (rows, 1))
    x = net.random(rows, 5000) * sizes
    x[0, 4000] = 1e9  # In a later chunk only.
    y = net.MatMul(net.input("x", x), net.random(5000, 20, scale=weights))
    found, wanted, _ = run(tw, net, y)
    assert error_of(found, wanted) < 1e-3


def test_what_is_not_finite_stays_in_its_row(tw):
    net = Net()
    x = net.random(4, 40)
    x[1, 3], x[2, 39] = np.inf, np.nan
    found, wanted, _ = run(tw, net, net.linear(net.input("x", x), 40, 20))
    assert_close({0: found}, {0: wanted}, 1e-3)


def test_a_table_of_frequencies_keeps_all_its_digits(tw):
    net = Net()
    positions = net.input("positions", np.arange(30000, 30009, dtype=np.float32)[:, None])
    found, wanted, report = run(tw, net, net.Cos(net.MatMul(positions, net.random(1, 32))))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert report["products"] == {"float32": 1}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("block", "zeros"), [(16, None), (32, "packed"), (128, "float"), (64, None)]
)
def test_a_quantised_file_keeps_its_codes(tw, bits, block, zeros):
    net = Net()
    operands, form = quantised(
        net, 330, 50, bits, block, zeros if bits == 4 or zeros != "float" else None
    )
    found, wanted, _ = run(tw, net, net.MatMulNBits(net.x(3, 330), *operands, **form), "--check")
    assert error_of(found, wanted) < 3e-3


@pytest.mark.parametrize(
    ("queries", "keys", "size", "value_size", "causal"),
    [
        (1, 1, 4, 4, 0),
        (17, 300, 64, 64, 0),
        (150, 150, 40, 136, 1),
        (5, 33, 7, 70, 0),
        (3, 20, 260, 3, 0),
    ],
)
def test_attention(tw, queries, keys, size, value_size, causal):
    net = Net(opset=23)
    q, k, v = net.x(2, 4, queries, size), net.x(2, 2, keys, size), net.x(2, 2, keys, value_size)
    mask = net.random(2, 1, queries, keys)
    mask[..., 1::3] = np.finfo(np.float32).min
    # Values far past float16's largest do no harm.
    y = net.Attention(q, k, net.Mul(v, 1e9), net.input("mask", mask), is_causal=causal)
    found, wanted, _ = run(tw, net, y)
    assert error_of(found, wanted) < 5e-3


def test_attention_keeps_its_digits_in_a_model_that_rounds_to_bytes(tw):
    net = Net(opset=23)
    y = net.Attention(*(net.x(1, 2, 30, 32) for _ in "qkv"))
    scale, zero = np.float32(0.02), np.uint8(128)
    y = net.DequantizeLinear(net.QuantizeLinear(y, scale, zero), scale, zero)
    found, wanted, _ = run(tw, net, y)
    assert np.count_nonzero(np.abs(found - wanted) > 0.01) <= 1


def test_scores_in_the_thousands_keep_their_differences(tw):
    """As in Qwen2, whose queries and keys have large biases."""
    net = Net(opset=23)
    q, k = (net.Add(net.x(1, 2, 30, 64), net.random(64, scale=size)) for size in (5, 300))
    found, wanted, _ = run(tw, net, net.Attention(q, k, net.x(1, 2, 30, 64)))
    assert error_of(found, wanted) < 2e-3


def test_an_infinite_value_reaches_only_its_own_column(tw):
    net = Net(opset=23)
    v = net.random(1, 1, 5, 8)
    v[0, 0, 4, 2] = np.inf
    y = net.Attention(net.x(1, 1, 3, 8), net.x(1, 1, 5, 8), net.input("v", v))
    found, wanted, _ = run(tw, net, y)
    assert_close({0: found}, {0: wanted}, 2e-3)


def test_index_arithmetic_runs_on_the_host_by_name(tw):
    net = Net()
    ids = net.input("ids", net.rng.integers(0, 9, (2, 7)))
    positions = net.CumSum(net.Cast(net.Greater(ids, 0), to=7), np.int64(1), name="positions")
    x = net.linear(net.Gather(net.random(8, 24), positions), 24, 24)
    best = net.ArgMax(x, axis=1, name="best")
    y = net.linear(net.GatherElements(x, best, axis=1, name="pick"), 24, 5)
    found, wanted, report = run(tw, net, y, "--check", "--trace", "trace.json")
    assert error_of(found, wanted) < 2e-3
    assert {"positions", "best", "pick"} <= set(report["host_nodes"])
    assert not [name for name in report["host_nodes"] if "MatMul" in name]
    assert tw.json("swimlane", "trace.json")["tasks"] > 3


def test_a_thousand_replays_give_the_same_bits(tw, emulate):
    emulate(multiprocessors=2)
    net = Net()
    y = net.linear(net.Softmax(net.linear(net.x(9, 64), 64, 48)), 48, 20)
    arguments = tw.save(net.model(y), net.inputs)
    assert tw.json("run", *arguments, *CUDA, "--runs", 1000)["runs_agree"]


def test_results_do_not_depend_on_the_order_or_on_staging(tw, emulate, monkeypatch):
    results = set()
    for seed in range(3):
        emulate(seed=seed, multiprocessors=7)
        monkeypatch.setenv("TILEWRIGHT_STAGES_AHEAD", str(seed))
        found, _ = tw.run("builtin:minilm-l6", "--dim", "sequence=3", *CUDA)
        results.add(found["last_hidden_state"].tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("rows", "width"), [(19, 384), (9, 1024), (3, 2304), (70, 1028), (2, 8196)]
)
@pytest.mark.parametrize("centred", [True, False])
def test_a_norm_of_its_own(tw, rows, width, centred):
    net = Net(opset=23)
    x, gain = net.Add(net.x(rows, width), 3.0), net.random(width)
    y = net.LayerNormalization(x, gain, gain) if centred else net.RMSNormalization(x, gain)
    found, wanted, _ = run(tw, net, y)
    assert error_of(found, wanted) < 1e-5


@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(1, 96, 1000), (3, 2100, 48), (8, 4200, 32)]
)
@pytest.mark.parametrize("precision", ["f16", "int4"])
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_gate_and_its_product_are_one_task(tw, rows, inner, columns, precision, is_joined):
    net = Net(opset=23)
    sizes = np.resize(np.float32([1e6, 1, 1e-7]), (rows, 1))  # The norm comes after float16.
    x = net.RMSNormalization(
        net.input("x", net.random(rows, inner) * sizes), net.random(inner), epsilon=1e-20
    )
    if is_joined:
        columns -= columns % 16
        both = net.MatMul(x, net.random(inner, 2 * columns, scale=inner**-0.5))
        gate, up = (net.Slice(both, *np.int64([[n], [n + columns], [1]])) for n in (0, columns))
    else:
        gate, up = net.linear(x, inner, columns), net.linear(x, inner, columns)
    y = net.Mul(net.Tanh(gate), up)
    found, wanted, report = run(tw, net, y, "--precision", precision, "--check")
    assert report["relative_error"] < 2e-3
    assert error_of(found, wanted) < (2e-3 if precision == "f16" else 0.3)
    assert sum(report["products"].values()) == 1


def test_the_first_run_check_rounds_before_a_norm_where_the_kernel_does(tw):
    """An attention sink's values nearly cancel, so any other rounding would look like a fault."""
    net = Net(opset=23)
    x, weights = net.random(1, 256), net.random(256, 40)
    weights -= 0.999 * x.T @ (x @ weights) / (x @ x.T)
    y = net.MatMul(net.RMSNormalization(net.input("x", 3 * x), np.ones(256, np.float32)), weights)
    found, wanted, _ = run(tw, net, y, "--precision", "bf16")
    assert np.abs(found - wanted).max() < 0.2
