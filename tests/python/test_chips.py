"""Models that are cut across several chips, against ONNX Runtime and the cpu target."""

import itertools
import pickle
import re

import numpy as np
import pytest

import sweeps
import tilewright
from checkpoints import ON_EVERY_TARGET, RECORDED_ROWS, TEXT, recorded, write_folder
from command import ROOT
from models import Net, agrees, assert_close, encoder, onnx_runtime, tokens
from plans import random_plan, transformer, write_plan

SMALL = ["--tiles", 16, "--effort", 0]


def stack(layers, rows=24, width=64, outputs=1):
    net, results = Net(), []
    x = net.x(rows, width)
    for _ in range(layers):
        x = net.Add(x, net.Tanh(net.linear(x, width, width)))
        results.append(x)
    return net, results[-outputs:]


def saved(tw, net, outputs):
    return [*tw.save(net.model(*outputs), net.inputs), *SMALL]


def stages(report, kind):
    return [stage for stage in report["stages"] if stage["kind"] == kind]


@pytest.mark.parametrize(
    ("chips", "precision"), [(2, "f32"), (3, "f16"), (4, "fp8"), (5, "f32"), (8, "f16")]
)
def test_a_transformer_with_a_mask(tw, chips, precision):
    net, y = transformer(batch=1, tokens=13, heads=2, layers=8)
    report = agrees(tw, net, [y], 24, precision, ["--chips", chips, "--effort", 0, "--check"])
    assert [stage["kind"] for stage in report["stages"]] == (["chip", "link"] * chips)[:-1]
    assert sum(stage["cycles"] for stage in report["stages"]) == report["cycles"]
    assert sum(report["critical_path_cycles"].values()) == report["cycles"]


def test_values_that_skip_chips_and_outputs_of_early_ones(tw):
    net = Net()
    x, late = net.x(9, 40), net.x(9, 40)
    first = net.Relu(net.linear(x, 40, 40))
    y = first
    for width, next_width in itertools.pairwise([40, 72, 24, 56, 40]):
        y = net.Tanh(net.linear(y, width, next_width))
    y = net.Add(net.Mul(y, late), first)
    report = agrees(tw, net, [y, first], flags=["--chips", 4])
    assert all(link["bytes"] > 9 * 40 * 4 for link in stages(report, "link")[1:])


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_convolutional_net(tw, precision):
    net = Net()
    x = net.x(2, 5, 12, 12)
    for channels in (5, 16, 16, 16):
        y = net.Relu(net.Conv(x, net.random(16, channels, 3, 3, scale=0.1), pads=[1] * 4))
        x = net.Add(x, y) if channels == 16 else y
    agrees(tw, net, [x], 16, precision, ["--chips", 3, "--check"])


@pytest.mark.parametrize("seed", range(3))
def test_random_plans(tw, seed):
    net, y = transformer(seed, batch=1, tokens=11, heads=2, layers=4)
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", 20, "--chips", 2]
    plan = random_plan(tw, arguments, np.random.default_rng(seed))
    assert_close(tw.run(*arguments, *plan)[0], onnx_runtime(net.model(y), net.inputs), 1e-4)


def test_a_link_phase_costs_what_the_manual_says(tw):
    model = [*saved(tw, *stack(4)), "--chips", 2]
    slow = ["--set", "link_bytes_per_second=1.5e9", "--set", "link_latency_cycles=2000"]
    usual, report = tw.json("run", *model), tw.json("run", *model, *slow)
    (link,) = stages(report, "link")
    assert link["bytes"] == 24 * 64 * 4
    # The tiles' barrier, 30 ns for two chips to meet, the latency, and a byte in each cycle.
    assert link["cycles"] == 265 + 45 + 2000 + link["bytes"]
    slowest = max(stage["cycles"] for stage in stages(report, "chip"))
    assert report["interval_cycles"] == slowest + link["cycles"]
    assert report["items_per_second"] == pytest.approx(24 * 1.5e9 / report["interval_cycles"])
    assert report["guessed_cycle_share"] >= link["cycles"] / report["cycles"]
    assert report["hypothetical"] and not usual["hypothetical"]
    assert usual["latency_range"]["cycles"] == [usual["cycles"] - 750, usual["cycles"] + 3000]


def test_a_slow_link_bounds_the_throughput(tw):
    model = [*saved(tw, *stack(4)), "--chips", 2]
    assert tw.json("run", *model)["bounding_stage"].startswith("chip")
    assert tw.json("run", *model, "--set", "link_latency_cycles=900000")["bounding_stage"] == (
        "link 0-1"
    )


def test_a_slower_fabric_stretches_only_the_exchanges(tw):
    model = saved(tw, *stack(3))
    usual = tw.json("run", *model, "--save-plan", "plan.json")["critical_path_cycles"]
    slow = tw.json("run", *model, "--plan", "plan.json", "--set", "fabric_speed=0.5")
    assert slow["critical_path_cycles"]["exchange"] == 2 * usual["exchange"]
    assert slow["critical_path_cycles"]["compute"] == usual["compute"]


@pytest.mark.parametrize("chips", [2, 3])
def test_the_slowest_stage_is_within_a_layer_of_the_best_cut(tw, chips):
    net = Net()
    x = net.x(32, 64)
    for _ in range(7):
        x = net.Add(x, net.Tanh(net.linear(x, 64, 64)))
    # A head that takes as long as several layers makes an even split the wrong one.
    model = [*saved(tw, net, [net.linear(x, 64, 448)]), "--chips", chips]

    def chip_cycles(*flags):
        report = tw.json("compile", *model, *flags, "-o", "m.twp")
        return [stage["cycles"] for stage in stages(report, "chip")]

    starts = [{"operator": "repeat from MatMul_0", "layer": layer} for layer in range(1, 7)]
    starts.append({"operator": "MatMul_28", "layer": 0})
    every = [
        chip_cycles("--plan", write_plan(tw, {}, cuts=cuts))
        for cuts in itertools.combinations(starts, chips - 1)
    ]
    layer = min(min(cycles) for cycles in every)
    best, worst = min(map(max, every)), max(map(max, every))
    assert max(chip_cycles()) <= best + layer < worst


def test_a_saved_plan_gives_the_same_package(tw):
    net, y = transformer(batch=1, tokens=13, heads=2, layers=9)
    model = [*tw.save(net.model(y), net.inputs), "--tiles", 24, "--chips", 4, "--effort", 1]
    tw.call("compile", *model, "-o", "a.twp", "--save-plan", "plan.json")
    again = tw.call("compile", *model, "-o", "b.twp", "--plan", "plan.json")
    assert "does not apply" not in again.stderr
    assert (tw.folder / "a.twp").read_bytes() == (tw.folder / "b.twp").read_bytes()
    assert tw.json("run", "a.twp", "--inputs", "in", "--check", "--reference", "model.onnx")[
        "check_passed"
    ]
    assert "--chips 4" in tw.refuses("run", "model.onnx", "--tiles", 24, "--plan", "plan.json")


def test_what_cannot_be_cut(tw):
    model = saved(tw, *stack(3))
    assert "at most --chips 3" in tw.refuses("run", *model, "--chips", 4)
    for chips in (0, 9, -1):
        assert "1 to 8" in tw.refuses("run", *model, "--chips", chips)
    assert "chips" in tw.refuses("run", "model.onnx", "--target", "cpu", "--chips", 2)
    plan = write_plan(tw, {}, cuts=[{"operator": "repeat from MatMul_0", "layer": 7}])
    assert "cannot start" in tw.refuses("run", *model, "--chips", 2, "--plan", plan)


def test_does_not_fit_names_enough_chips(tw):
    model = saved(tw, *stack(16, rows=8, width=512))
    chips = re.search(r"--chips (\d)", tw.refuses("run", *model))[1]
    assert int(chips) <= 3
    assert tw.json("run", *model, "--chips", chips, "--check")["check_passed"]


def test_an_earlier_package_is_one_chip(tw):
    report = tw.json("run", ROOT / "tests/data/version3.twp")
    assert (report["chips"], report["interval_cycles"]) == (1, report["cycles"])


def test_every_chips_rows_pass_the_independent_checker(tw, oracle):
    tw.call("compile", *saved(tw, *stack(6)), "--chips", 3, "-o", "m.twp")
    tw.call("exchange", "export", "m.twp", "--problem", "p.json", "--rows", "r.json")
    phases = tw.json("audit", "m.twp")["phases"]
    assert {phase["chip"] for phase in phases} == {0, 1, 2}
    assert len(tw.read_json("p.json")["phases"]) == len(phases)
    assert oracle("p.json", "r.json").returncode == 0


def test_the_report_and_the_trace_have_a_lane_for_each_stage(tw, report):
    page, figures = report(*saved(tw, *stack(7)), "--chips", 3, "--trace", "trace.json")
    names = [stage["name"] for stage in figures["stages"]]
    assert page.tab.locator("#chips .lane > :first-child").all_text_contents() == names
    assert page.text("#bounding-stage").endswith(figures["bounding_stage"])
    events = [e for e in tw.read_json("trace.json")["traceEvents"] if e["ph"] == "X"]
    assert len({event["pid"] for event in events}) == 4
    end = max(event["ts"] + event["dur"] for event in events)
    assert end == pytest.approx(figures["cycles"] / 1500, abs=0.01)


def test_a_session_and_its_pickle(tw):
    tw.save(encoder())
    session = tilewright.InferenceSession(
        tw.folder / "model.onnx", target="ipu21", tiles=16, chips=2
    )
    inputs = tokens(2, 5)
    wanted = onnx_runtime(encoder(), inputs)
    for each in (session, pickle.loads(pickle.dumps(session))):
        found = dict(zip(wanted, each.run(None, inputs), strict=True))
        assert_close(found, wanted, 1e-4)
        assert {phase["chip"] for phase in each.audit()["phases"]} == {0, 1}


def test_a_sweep_over_chips(tw):
    net, outputs = stack(4)
    tw.save(net.model(*outputs))
    found = sweeps.finish(
        sweeps.start(tw, "model.onnx", "--tiles", "16", "-o", "out", lists=["chips=1,2"])
    )
    one, two = (point["cycles"] for point in found["points"])
    assert two == tw.json("run", "model.onnx", *SMALL, "--chips", 2)["cycles"] > one


@pytest.mark.parametrize("case", ON_EVERY_TARGET[::3])
def test_a_decoders_logits_equal_those_of_transformers(tmp_path, case):
    folder = write_folder(tmp_path, case)
    generator = tilewright.Generator(folder, target="ipu21", precision="f32", tiles=32, chips=2)
    found = generator.logits(TEXT)[RECORDED_ROWS]
    np.testing.assert_allclose(found, recorded(case)["logits"], atol=2e-4)


@pytest.mark.parametrize("chips", [2, 3])
def test_a_ragged_batch_past_the_first_chunk(tmp_path, chips):
    prompts = [np.random.default_rng(n).integers(0, 41, n).tolist() for n in (150, 1, 65)]
    tokens_on = [
        tilewright.Generator(write_folder(tmp_path), precision="f32", **options).generate(
            prompts, 9, ignore_eos=True
        )
        for options in ({"target": "ipu21", "tiles": 32, "chips": chips}, {})
    ]
    assert tokens_on[0] == tokens_on[1]
