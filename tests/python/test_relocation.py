"""The ways of following weights through a Repeat, shared rows, and the audit of both."""

import numpy as np
import pytest

from models import Net, agrees
from plans import write_plan

RELOCATIONS = ["patch", "base", "switch", "split", "auto"]


def mlp(layers, rows, width):
    net, outputs = Net(), []
    x = net.x(rows, width)
    for _ in range(layers):
        x = net.Add(x, net.Tanh(net.linear(x, width, width)))
        outputs.append(x)
    return net, outputs


@pytest.fixture
def compile_with(tw):
    net, outputs = mlp(4, 40, 320)
    # One plan for all, in which weights and scattered activations travel in the same phase.
    plan = write_plan(tw, {"MatMul_0": {"grid": "2x5x4", "left": "direct"}})
    arguments = [*tw.save(net.model(outputs[-1]), net.inputs), "--tiles", 48]
    arguments += ["--plan", plan, "--effort", 0]

    def compile_package(relocation, patcher="auto"):
        package = f"{relocation}-{patcher}.twp"
        flags = ["--relocation", relocation, "--patcher", patcher]
        tw.call("compile", *arguments, *flags, "-o", package)
        return package

    return compile_package


def test_remedies_give_the_same_bits_and_auto_is_fastest(tw, compile_with):
    cycles, outputs = {}, []
    for relocation in RELOCATIONS:
        for patcher in ["supervisor", "workers", "auto"]:
            found, report = tw.run(compile_with(relocation, patcher), "--inputs", "in")
            cycles[relocation, patcher] = report["cycles"]
            outputs += found.values()
    assert all(np.array_equal(output, outputs[0]) for output in outputs)
    assert cycles["auto", "auto"] == min(cycles.values()) < cycles["patch", "supervisor"]


@pytest.mark.parametrize("relocation", RELOCATIONS)
def test_rows_pass_the_independent_checker(tw, compile_with, oracle, relocation):
    tw.call(
        "exchange", "export", compile_with(relocation), "--problem", "p.json", "--rows", "r.json"
    )
    verdict = oracle("p.json", "r.json")
    assert verdict.returncode == 0, verdict.stderr


def test_audit_accounts_for_every_patch(tw, compile_with):
    package = compile_with("patch", "supervisor")
    audit, run = tw.json("audit", package), tw.json("run", package)
    assert audit["cycles"] == run["cycles"]
    patches = [p for phase in audit["phases"] for row in phase["rows"] for p in row["patches"]]
    assert len(patches) == audit["layer"]["repeat_patch_words"] == run["repeat_patch_words"]
    assert {patch["tensor"] for patch in patches} == {"c0", "c1"}
    # A word's address field counts items of 4 or 8 bytes, from its bit 3.
    assert {patch["step"] / patch["bytes_per_layer"] for patch in patches} <= {1, 2}

    # Patchers change nothing but the time that patching takes.
    other = tw.json("audit", compile_with("patch", "workers"))
    assert 0 < audit["patch_delay"] != other["patch_delay"]
    assert audit["cycles"] - audit["patch_delay"] == other["cycles"] - other["patch_delay"]


def test_audit_tells_the_remedies_apart(tw, compile_with):
    audits = {name: tw.json("audit", compile_with(name)) for name in RELOCATIONS}
    assert audits["patch"]["layer"]["tiles_with_base"] == 0
    assert (
        audits["base"]["layer"]["repeat_patch_words"]
        < audits["patch"]["layer"]["repeat_patch_words"]
    )
    assert audits["switch"]["layer"]["repeat_patch_words"] == 0
    rows = [row for phase in audits["switch"]["phases"] for row in phase["rows"]]
    assert sum(row["base_switches"] for row in rows) > 0
    assert all(row["base_switches"] == row["transitions"] for row in rows)
    assert len(audits["split"]["phases"]) > len(audits["patch"]["phases"])

    both = tw.json("audit", "split-auto.twp", "--against", "patch-auto.twp")
    product = next(entry for entry in both["operators"] if "MatMul" in entry["origin"])
    assert product["package"]["repeat_patch_words"] == 0 < product["against"]["repeat_patch_words"]
    phase = next(phase["phase"] for phase in audits["patch"]["phases"] if phase["rows"])
    listing = tw.call("audit", "patch-auto.twp", "--phase", phase, "--all-rows").stdout
    assert "follows 'c0'" in listing


def test_the_audit_of_a_phase_starts_with_its_totals(tw, compile_with):
    package = compile_with("patch")
    phase = max(tw.json("audit", package)["phases"], key=lambda phase: len(phase["rows"]))
    sends = phase["sends"]
    # Without a base, every moving word is patched.
    assert sends["moving_words"] == phase["repeat_patch_words"] >= sends["moving_messages"] > 0
    changes = sum(entry["rows"] * entry["transitions"] for entry in sends["rows_by_transitions"])
    assert changes == sum(row["transitions"] for row in phase["rows"])
    lines = tw.call("audit", package, "--phase", phase["phase"]).stdout.splitlines()
    for line, kind in zip(lines[1:3], ("fixed", "moving"), strict=True):
        counts = f"{sends[f'{kind}_words']:,} in {sends[f'{kind}_messages']:,} messages"
        assert line.startswith(kind) and line.endswith(counts)
    assert len(lines) < 30


def test_a_mixed_order_restarts_the_sends_of_weights(tw, oracle):
    net, outputs = mlp(3, 72, 576)
    operators = {
        "MatMul_0": {"grid": "2x9x8", "pairs": "left", "left": "direct", "own share": "no"}
    }
    operators["repeat from MatMul_0"] = {"owners": "72x1"}
    flags = ["--tiles", 144, "--precision", "f16", "--plan", write_plan(tw, operators)]
    flags += ["--effort", 0, "--relocation", "patch", "--patcher", "supervisor"]
    arguments = [*tw.save(net.model(outputs[-1]), net.inputs), *flags]
    longest, estimates, results = [], [], []
    for order in ("grouped", "mixed"):
        report = tw.json("compile", *arguments, "--order", order, "-o", "m.twp")
        estimates.append(report["estimated_cycles"])
        longest.append(tw.json("audit", "m.twp")["layer"]["longest_repeat_list"])
        results += tw.run("m.twp", "--inputs", "in")[0].values()
    assert longest[1] > 10 * longest[0] and estimates[1] > estimates[0]
    np.testing.assert_array_equal(*results)
    tw.call("exchange", "export", "m.twp", "--problem", "p.json", "--rows", "r.json")
    assert oracle("p.json", "r.json").returncode == 0


@pytest.mark.parametrize(("layers", "shared_rows"), [(3, False), (24, True)])
def test_rows_are_shared_only_when_they_would_not_fit(tw, layers, shared_rows):
    net, outputs = mlp(layers, 96, 128)
    # Reading each layer's result afterwards keeps the layers unrolled.
    total = net.Concat(*[net.ReduceMax(output, [1]) for output in outputs], axis=1)
    # The planner would rather avoid rows this long.
    products = [node.name for node in net.nodes if node.op_type == "MatMul"]
    plan = write_plan(tw, {name: {"grid": "1x8x1", "left": "direct"} for name in products})
    flags = ["--plan", plan, "--effort", 0]
    agrees(tw, net, [total], 24, flags=[*flags, "--runs", 2])
    tw.call("compile", "model.onnx", "--tiles", 24, *flags, "-o", "m.twp")
    words = sum(phase["sharing_patch_words"] for phase in tw.json("audit", "m.twp")["phases"])
    assert (words > 0) == shared_rows
