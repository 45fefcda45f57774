"""Choices that spare a product some work: each must save cycles, and keep the result."""

import numpy as np
import pytest

from models import Net, assert_close, cosine, onnx_runtime
from plans import transformer, write_plan


def run_each(tw, arguments, operator, key, answers, **pinned):
    """The output and the cycles under each answer. Every pinned choice has to apply."""
    results = []
    for answer in answers:
        plan = write_plan(tw, {operator: pinned | {key: answer}})
        flags = [*arguments, "--plan", plan, "--effort", 0]
        assert "does not apply" not in tw.call("compile", *flags, "-o", "m.twp").stderr
        outputs, report = tw.run(*flags)
        results.append((*outputs.values(), report["cycles"]))
    return zip(*results, strict=True)


def layers(rows, width, count=3):
    net = Net()
    x = net.x(rows, width)
    for _ in range(count):
        x = net.Tanh(net.linear(x, width, width))
    return net, net.model(x)


@pytest.mark.parametrize("precision", ["f32", "f16", "fp8"])
@pytest.mark.parametrize("width", [384, 410])
def test_a_tile_uses_its_own_share_of_the_weights(tw, precision, width):
    net, model = layers(40, width)
    arguments = [*tw.save(model, net.inputs), "--tiles", 16, "--precision", precision]
    pinned = {"grid": "2x2x4", "pairs": "left"}
    outputs, cycles = run_each(tw, arguments, "MatMul_0", "own share", ["no", "yes"], **pinned)
    np.testing.assert_array_equal(*outputs)
    assert cosine(outputs[1], *onnx_runtime(model, net.inputs).values()) > 0.99
    assert cycles[1] < cycles[0]


def test_partials_are_summed_from_interleaved_memory(tw):
    net, model = layers(96, 256)
    arguments = [*tw.save(model, net.inputs), "--tiles", 16, "--precision", "f16"]
    outputs, cycles = run_each(tw, arguments, "MatMul_0", "interleave", ["no", "yes"], grid="2x2x4")
    np.testing.assert_array_equal(*outputs)
    assert cycles[1] < cycles[0]


def test_only_the_keys_of_a_merged_projection_are_cast(tw):
    net, y = transformer(batch=1, tokens=24, heads=4, size=64, masked=False)
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", 48, "--precision", "fp8"]
    report = tw.json("explain", *arguments, "--effort", 0)
    scores = next(op["name"] for op in report["operators"] if op["name"].endswith("(scores)"))
    routes = ["cast then direct", "cast part then direct"]
    outputs, cycles = run_each(tw, arguments, scores, "right", routes)
    np.testing.assert_array_equal(*outputs)
    assert cycles[1] < cycles[0]


@pytest.mark.parametrize("precision", ["f32", "f16", "fp8"])
def test_padding_is_cleared_once_for_all_layers(tw, precision):
    zeroing = []
    for count in (3, 6):
        net, model = layers(20, 70, count)
        arguments = [*tw.save(model, net.inputs), "--tiles", 16, "--precision", precision]
        arguments += ["--effort", 0, "--plan", write_plan(tw, {"MatMul_0": {"grid": "2x5x1"}})]
        found = tw.run(*arguments)[0][model.graph.output[0].name]
        assert cosine(found, *onnx_runtime(model, net.inputs).values()) > 0.99
        zeroing.append(tw.json("explain", *arguments)["kernels"]["zero"])
    assert zeroing[0] == zeroing[1]


def normalised(gain_scale=0.2, shift_scale=0.5, is_output=False):
    """A norm that two products read, one with a bias and one without."""
    net = Net()
    gain = 1 + net.random(96, scale=gain_scale)
    normal = net.LayerNormalization(net.x(30, 96), gain, net.random(96, scale=shift_scale))
    outputs = [net.linear(normal, 96, 40), net.MatMul(normal, net.random(96, 64, scale=0.1))]
    return net, net.model(*outputs, *[normal] * is_output)


@pytest.mark.parametrize("is_output", [False, True])
def test_a_norms_gain_and_bias_fold_into_the_weights(tw, is_output):
    net, model = normalised(is_output=is_output)
    arguments, cycles = [*tw.save(model, net.inputs), "--tiles", 16, "--effort", 0], []
    for folds in (False, True):
        found, report = tw.run(*arguments, "--plan", write_plan(tw, {}, fold_norms=folds))
        assert_close(found, onnx_runtime(model, net.inputs), 1e-5)
        cycles.append(report["cycles"])
    assert (cycles[0] == cycles[1]) == is_output


def test_norms_stay_where_folding_spoils_fp8(tw):
    """A feature that is always huge is harmless only because its gain is tiny."""
    for outlier, folds in ((0, True), (1e3, False)):
        net = Net()
        x = net.random(30, 96)
        x[:, 0] += outlier
        gain = np.float32([1e-4] + [100] * 95) if outlier else net.random(96)
        normal = net.LayerNormalization(net.input("x", x), gain, gain * np.float32(95**-0.5))
        model = net.model(net.linear(normal, 96, 40))
        arguments = [*tw.save(model, net.inputs), "--tiles", 16, "--precision", "fp8"]
        found, report = tw.run(*arguments, "--save-plan", "plan.json")
        assert tw.read_json("plan.json")["fold_norms"] == folds
        assert report["f16_operators"] == []
        assert cosine(*found.values(), *onnx_runtime(model, net.inputs).values()) > 0.995
