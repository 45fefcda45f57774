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
        onnx.save(net.model(build(net, constant)), tw.folder / name)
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
