"""The search, plan files and `explain`."""

import json
import subprocess
import sys

import numpy as np
import pytest

from command import ROOT
from models import Net, agrees, cosine, onnx_runtime
from plans import random_plan, transformer, write_plan


@pytest.fixture
def small(tw):
    """The arguments that name a small transformer on 24 tiles."""
    net, y = transformer(batch=1, tokens=21, heads=2)
    return [*tw.save(net.model(y), net.inputs), "--tiles", 24, "--precision", "f16"]


def package(tw, *arguments):
    report = tw.json("compile", *arguments, "-o", "m.twp")
    return (tw.folder / "m.twp").read_bytes(), report


@pytest.mark.parametrize("seed", range(20))
def test_every_plan_computes_the_same(tw, seed):
    rng = np.random.default_rng(seed)
    shape = {"tokens": [5, 37, 64], "heads": [1, 3], "size": [10, 24, 72], "batch": [1, 2]}
    net, y = transformer(seed, masked=seed % 2, **{k: int(rng.choice(v)) for k, v in shape.items()})
    precision = ["f32", "f16", "fp8", "fp8"][seed % 4]
    tiles = int(rng.choice([16, 30, 47, 96]))
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", tiles, "--precision", precision]
    agrees(tw, net, [y], tiles, precision, random_plan(tw, arguments, rng))


@pytest.mark.parametrize("precision", ["f16", "fp8"])
def test_a_saved_plan_gives_the_same_package_without_a_search(tw, small, precision):
    small[-1] = precision
    searched, report = package(tw, *small, "--save-plan", "plan.json")
    loaded, again = package(tw, *small, "--plan", "plan.json")
    assert loaded == searched
    assert (again["plans_estimated"], again["plans_scheduled"]) == (1, 1)
    assert report["plans_estimated"] > 20


def test_the_search_gains_is_bounded_and_ignores_the_thread_count(tw, small):
    _, none = package(tw, *small, "--effort", 0)
    one, report = package(tw, *small, "--effort", 1, "--threads", 1)
    assert one == package(tw, *small, "--effort", 1, "--threads", 3)[0]
    assert report["cycles"] < none["cycles"]
    assert none["plans_estimated"] == 1 < report["plans_estimated"] < 80


def test_a_pinned_choice_holds_and_the_rest_is_searched(tw, small):
    tw.call("compile", *small, "-o", "m.twp", "--save-plan", "own.json")
    own = json.loads((tw.folder / "own.json").read_text())
    name = next(name for name, choices in own["operators"].items() if "grid" in choices)
    plan = write_plan(tw, {name: {"grid": "2x3x2", "partials": 1}})
    report = tw.json("compile", *small, "-o", "m.twp", "--plan", plan, "--save-plan", "new.json")
    chosen = json.loads((tw.folder / "new.json").read_text())["operators"][name]
    assert (chosen["grid"], chosen["partials"]) == ("2x3x2", "1")
    assert report["plans_estimated"] > 20


def test_a_saved_plan_still_loads_when_only_a_grid_is_edited(tw, small):
    tw.call("compile", *small, "-o", "m.twp", "--save-plan", "own.json")
    saved = json.loads((tw.folder / "own.json").read_text())["operators"]
    for name in [name for name, choices in saved.items() if "grid" in choices]:
        for grid in ("4x2x1", "3x1x2"):
            edited = write_plan(tw, saved | {name: saved[name] | {"grid": grid}})
            tw.call("run", *small, "--plan", edited, "--effort", 0, "--check")


def test_a_plan_as_windows_saves_it(tw, small):
    clean, _ = package(tw, *small, "--effort", 0, "--save-plan", "plan.json")
    text = (tw.folder / "plan.json").read_bytes()
    (tw.folder / "plan.json").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert package(tw, *small, "--plan", "plan.json")[0] == clean


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ({"other": {"grid": "1x1x1"}}, "operator 'other', which this model does not have"),
        ({"up": {"gird": "1x1x1"}}, "operator 'up': there is no choice called 'gird'"),
        ({"up": {"grid": "9x9x1"}}, 'grid "9x9x1", which is not possible for it on 16 tiles'),
        ({"up": {"grid": "1x1x16"}}, "not possible"),
        ({"up": {"grid": "0x1x1"}}, "not possible"),
        ({"up": {"grid": "99999999999999999999x1x1"}}, "not possible"),
        ({"up": {"grid": "2x2x2", "reduction": "group 2x2"}}, "not possible"),
        ({"up": {"grid": [2, 2, 2]}}, "'grid' must be text"),
        ({"up": "2x2x2"}, "must be an object"),
        ([], "'operators' must be an object"),
    ],
)
def test_a_bad_plan_is_refused(tw, operators, message):
    net = Net()
    arguments = tw.save(net.model(net.MatMul(net.x(40, 64), net.random(64, 200), name="up")))
    assert message in tw.refuses(
        "run", *arguments, "--tiles", 16, "--plan", write_plan(tw, operators)
    )


def test_other_refusals_and_notes(tw, small):
    assert "version 2" in tw.refuses("run", *small, "--plan", write_plan(tw, {}, version=2))
    assert "no key 'operator'" in tw.refuses(
        "run", *small, "--plan", write_plan(tw, {}, operator={})
    )
    (tw.folder / "twice.json").write_text(
        '{"format": "tilewright-plan", "version": 1, "operators": {"a": {}, "a": {}}}'
    )
    assert "'a' appears twice" in tw.refuses("run", *small, "--plan", "twice.json")
    assert "missing.json" in tw.refuses("run", *small, "--plan", "missing.json")
    assert "--effort is -1" in tw.refuses("run", *small, "--effort", -1)
    plan = write_plan(tw, {"MatMul_1": {"grid": "4x2x1", "reduction": "group"}})
    assert (
        "'reduction' for operator 'MatMul_1' does not apply"
        in tw.call("compile", *small, "--plan", plan, "-o", "m.twp").stderr
    )
    assert "compiled already" in tw.refuses("run", "m.twp", "--plan", plan)


def test_patches_reverse_a_ranking_by_horizons(tw):
    command = [sys.executable, "-B", ROOT / "examples/early_cast.py", tw.folder, "--layers", "3"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rows = {
        cells[0]: [int(cell.replace(",", "")) for cell in cells[1:]]
        for line in printed.splitlines()
        if (cells := line.strip("| ").split(" | "))[-1].lstrip("-")[:1].isdigit()
    }
    late, early = rows["late"], rows["early"]
    assert early[0] < late[0] < late[1] < early[1] < 1.02 * late[1]
    assert late[2] == 0 and early[3] > 24
    assert rows["late"][4] < rows["early"][4], "the estimate must rank them as the schedule does"
    assert "fixed and moving words in one row" in printed and "sendpicps" in printed
    for remedy in ("Workers patch", "Split the phase"):
        assert rows[remedy][1] < rows[remedy][0]


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("rows", [1, 7, 40])
def test_addends_round_as_separate_additions_do(tw, precision, rows):
    net = Net()
    x = net.x(rows, 96)
    y = net.Add(x, net.Add(net.MatMul(x, net.random(96, 96), name="up"), net.random(96)))
    arguments = [*tw.save(net.model(y), net.inputs), "--tiles", 17, "--precision", precision]
    results = set()
    for addends in range(3):
        choices = {"grid": "1x2x3", "reduction": "rows 7x2", "partials": 1, "addends": addends}
        plan = write_plan(tw, {"up": choices})
        said = tw.call("run", *arguments, "--plan", plan, "--check", "--outputs", "out").stderr
        assert "does not apply" not in said
        results.add(next((tw.folder / "out").iterdir()).read_bytes())
    assert len(results) == 1


def test_a_tight_model_gets_a_slower_plan(tw):
    """The same layer, with ever more of the memory taken by more layers."""

    def cycles_for_each(layers):
        net = Net()
        x = net.x(700, 256)
        for _ in range(layers):
            x = net.Tanh(net.MatMul(x, net.random(256, 256, scale=1 / 16)))
        return agrees(tw, net, [x], 16, flags=["--effort", 1])["cycles"] / layers

    assert cycles_for_each(21) > 1.02 * cycles_for_each(8)


def test_attention_too_large_to_store_runs_in_blocks(tw):
    net = Net()
    scores = net.MatMul(net.x(4, 700, 8), net.x(4, 8, 700))
    y = net.MatMul(net.Softmax(scores, axis=-1), net.x(4, 700, 8))
    agrees(tw, net, [y], 16, flags=["--save-plan", "plan.json", "--effort", 1])
    saved = json.loads((tw.folder / "plan.json").read_text())["operators"].values()
    assert [int(choices["blocks"]) > 1 for choices in saved if "blocks" in choices] == [True]


def test_explain_agrees_with_the_simulator_and_with_its_own_runners_up(tw, small):
    report = tw.json("explain", *small, "--effort", 1, "--save-plan", "own.json")
    assert sum(op["scheduled"] for op in report["operators"]) == report["cycles"]
    assert sum(op["low"] for op in report["operators"]) == report["estimated_cycles"]
    assert report["estimated_cycles"] == pytest.approx(report["cycles"], rel=0.05)
    assert sum(report["kernels"].values()) == report["cycles"]
    horizons = sum(phase["horizon"] * phase["repeats"] for phase in report["phases"])
    assert horizons == pytest.approx(report["critical_path_cycles"]["exchange"], rel=0.05)
    assert all(phase["horizon"] >= phase["payload_bytes"] / 8 for phase in report["phases"])

    # With every other choice pinned, a runner-up's price is that of the plan that has it.
    pinned = tw.json("explain", *small, "--plan", "own.json")
    op, choice = next(
        (o, c) for o in pinned["operators"] for c in o["choices"] if c["choice"] == "grid"
    )
    rival = choice["answers"][1]
    saved = json.loads((tw.folder / "own.json").read_text())["operators"]
    saved[op["name"]]["grid"] = rival["answer"]
    compiled = tw.json(
        "compile", *small, "--plan", write_plan(tw, saved), "--effort", 0, "-o", "m.twp"
    )
    assert compiled["estimated_cycles"] == rival["low"]
    assert compiled["cycles"] == pytest.approx(rival["scheduled"], rel=0.01)


def test_explain_against_another_plan(tw, small):
    plan = write_plan(tw, {"MatMul_1": {"grid": "1x1x1"}})
    arguments = ["explain", *small, "--effort", 0, "--against", plan]
    report = tw.json(*arguments)
    against = report["against"]
    slow = tw.json("compile", *small, "--effort", 0, "--plan", plan, "-o", "m.twp")
    assert against["scheduled"] == report["cycles"] - slow["cycles"] < 0
    assert sum(op["scheduled"] for op in against["operators"]) == against["scheduled"]
    worst = min(against["operators"], key=lambda op: op["scheduled"])
    assert (worst["name"], worst["choices"]["grid"][1]) == ("MatMul_1", "1x1x1")
    assert worst["per_layer"] == pytest.approx(worst["scheduled"] / 2, abs=1)
    text = tw.call(*arguments).stdout
    assert 'against "1x1x1"' in text
    assert f" {against['scheduled']:,} " in text
    table = [line.split("|") for line in text.splitlines() if line.count("|") == 2][2:]
    for side, phases in enumerate((report["phases"], against["phases"])):
        rows = [cells[side].split() for cells in table if cells[side].strip()]
        rows.sort(key=lambda row: int(row[0]))
        assert [row[-1] for row in rows] == [f"{phase['horizon']:,}" for phase in phases]


def test_explain_points_out_where_levels_disagree(tw, small):
    arguments = ["explain", *small, "--effort", 2, "--cost-model", "per-fragment"]
    flagged = 0
    for op in tw.json(*arguments)["operators"]:
        for chosen, *rivals in (choice["answers"] for choice in op["choices"]):
            for rival in (rival for rival in rivals if rival["scheduled"]):
                product = (rival["low"] - chosen["low"]) * (
                    rival["scheduled"] - chosen["scheduled"]
                )
                assert ("low and scheduled" in rival["disagree"]) == (product < 0)
                flagged += product < 0
    assert tw.call(*arguments).stdout.count("! low and scheduled disagree") == flagged > 0


def test_the_example_of_a_price_that_ranks_wrongly(tw):
    example = [
        sys.executable,
        ROOT / "examples/gelu_owners.py",
        "gelu",
        "--tokens=144",
        "--tiles=288",
    ]
    table = subprocess.run(
        example, cwd=tw.folder, capture_output=True, text=True, check=True
    ).stdout
    assert [line.split()[-2] for line in table.splitlines()[2:]] == ["move", "keep", "keep"]


def test_padding_that_a_pointwise_kernel_spoils_is_not_multiplied(tw):
    """In panels, the padding of a product becomes log(0)."""
    net = Net()
    x = net.MatMul(net.input("x", np.abs(net.random(20, 30))), np.abs(net.random(30, 21)))
    y = net.MatMul(net.Log(x, name="log"), net.random(21, 9))
    plan = write_plan(tw, {"log": {"owners": "producer"}})
    agrees(tw, net, [y], flags=["--plan", plan])
    dump = tw.call("run", "model.onnx", "--tiles", 16, "--plan", plan, "--dump", "mid").stdout
    assert "in output panels  # log" in dump


def test_splitting_layer_norm_rows_keeps_a_large_mean_exact(tw):
    net = Net()
    x = net.input("x", net.random(3, 1000) + 300)
    y = net.LayerNormalization(x, net.random(1000), net.random(1000), name="norm")
    model = net.model(y)
    plan = write_plan(tw, {"norm": {"owners": "3x5"}})
    arguments = [*tw.save(model, net.inputs), "--tiles", 16, "--plan", plan]
    assert "apply_moments" in tw.call("run", *arguments, "--dump", "mid").stdout
    assert cosine(tw.run(*arguments)[0][y], onnx_runtime(model, net.inputs)[y]) > 0.9999
