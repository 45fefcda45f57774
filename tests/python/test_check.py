"""`--check` fails a model that is run against another, which differs from it in one way."""

import json

import numpy as np
import onnx
import pytest

from models import Net

ROWS = 3000


def save_pair(tw, build, ours, theirs):
    for constant, name in [(theirs, "other.onnx"), (ours, "model.onnx")]:
        net = Net()
        outputs = build(net, constant)
        outputs = [outputs] if isinstance(outputs, str) else outputs
        onnx.save(net.model(*outputs), tw.folder / name)
    return ["run", "model.onnx", "--check", "--reference", "other.onnx", "--json"]


def scaled(net, factors):
    return net.Mul(net.Tanh(net.x(ROWS, 8)), factors, name="scale")


def one_row(value):
    factors = np.ones((ROWS, 1), np.float32)
    factors[1234] = value
    return factors


@pytest.mark.parametrize("flags", [["--target", "cpu"], ["--tiles", 16]])
@pytest.mark.parametrize(
    ("build", "ours", "theirs", "cause"),
    [
        (scaled, 1.01, 1.0, "relative error of 0.01, but may have 0.00447"),
        (scaled, one_row(1.05), one_row(1), "in row 1234"),
        (scaled, one_row(np.nan), one_row(1), "nan at position 9872"),
        (lambda n, c: n.Add(n.input("i", np.ones(9, int)), c), 10**9 + 1, 10**9, "but needs 1000"),
    ],
)
def test_a_wrong_result_fails(tw, flags, build, ours, theirs, cause):
    done = tw.call(*save_pair(tw, build, ours, theirs), *flags, status=1)
    assert cause in done.stderr
    assert "the first to diverge is node" in done.stderr
    assert json.loads(done.stdout)["check_passed"] is False


def test_the_cosine_flag_also_sets_the_relative_error(tw):
    command = [*save_pair(tw, scaled, 1.01, 1.0), "--target", "cpu", "--min-cosine"]
    report = json.loads(tw.call(*command, 0.9999).stdout)
    assert report["relative_error"] == pytest.approx(0.01, rel=1e-4)
    tw.refuses(*command, 0.99996)


def beside_a_rounding(after_rounding, in_pieces):
    """Gives a `build` whose output is scaled, and does or does not follow a rounding to int8."""

    def build(net, factor):
        x = net.x(8, 32)
        rounded = net.DequantizeLinear(net.QuantizeLinear(x, 0.05, np.int8(0)), 0.05, np.int8(0))
        rounded, plain = (net.linear(each, 32, 32) for each in (rounded, x))
        if in_pieces:
            rounded, plain = (net.SequenceAt(net.SequenceConstruct(y), 0) for y in (rounded, plain))
        scaled = net.Mul(rounded if after_rounding else plain, factor, name="scale")
        return scaled, plain if after_rounding else rounded

    return build


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("after_rounding", [False, True])
def test_only_what_follows_a_rounding_to_int8_may_be_further_off(tw, after_rounding, in_pieces):
    command = save_pair(tw, beside_a_rounding(after_rounding, in_pieces), 1.05, 1.0)
    done = tw.call(*command, "--target", "cpu", status=0 if after_rounding else 1)
    assert after_rounding or "'scale_out0' has a relative error of 0.05" in done.stderr


def test_int8_loosens_only_what_follows_a_product(tw):
    def build(net, factor):
        return scaled(net, factor), net.linear(net.x(8, 64), 64, 64)

    flags = ["--target", "cpu", "--precision", "int8"]
    assert "but may have 0.00447" in tw.refuses(*save_pair(tw, build, 1.05, 1.0), *flags)
    assert (
        json.loads(tw.call(*save_pair(tw, build, 1.0, 1.0), *flags).stdout)["relative_error"]
        > 0.005
    )


def test_a_norm_that_its_product_takes_over_needs_no_memory(tw):
    net = Net(opset=23)
    y = net.linear(net.RMSNormalization(net.x(4, 512), net.random(512)), 512, 8)
    report = tw.json("run", *tw.save(net.model(y), net.inputs), "--target", "cpu", "--check")
    assert report["relative_error"] < 1e-5
