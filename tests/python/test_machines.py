"""Machine descriptions: `machine`, --machine and --set."""

import json
from pathlib import Path

import pytest

from models import Net
from plans import transformer

FAMILIES = {
    "gemm": {"gemm"},
    "norm": {"layernorm", "moments", "apply_moments"},
    "softmax": {"softmax", "normalize"},
}


@pytest.fixture
def small(tw):
    net, y = transformer(batch=1, tokens=21, heads=2)
    return [*tw.save(net.model(y), net.inputs), "--tiles", 24, "--effort", 0]


def test_the_written_machine_is_the_ipu21(tw, small):
    tw.call("machine", "-o", "machine.json")
    machine = tw.read_json("machine.json")
    assert machine == json.loads(tw.call("machine").stdout)
    assert (machine["tile_bytes"], machine["clock_hz"]) == (638_976, 1.5e9)
    text = (tw.folder / "machine.json").read_bytes()
    (tw.folder / "machine.json").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    tw.call("compile", *small, "-o", "a.twp")
    assert not tw.json("compile", *small, "-o", "b.twp", "--machine", "machine.json")[
        "hypothetical"
    ]
    assert (tw.folder / "a.twp").read_bytes() == (tw.folder / "b.twp").read_bytes()


def test_a_slower_barrier_costs_its_cycles_in_every_phase(tw, small):
    usual = tw.json("run", *small, "--save-plan", "plan.json")
    slow = tw.json("explain", *small, "--plan", "plan.json", "--set", "barrier_cycles=1265")
    phases = usual["critical_path_cycles"]["waiting"] // 265
    assert slow["cycles"] == usual["cycles"] + 1000 * phases
    assert slow["estimated_cycles"] == usual["estimated_cycles"] + 1000 * phases
    assert sum(slow["kernels"].values()) == slow["cycles"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_speed_scales_its_own_family(tw, small, family):
    usual = tw.json("explain", *small, "--save-plan", "plan.json")["kernels"]
    slow = tw.json("explain", *small, "--plan", "plan.json", "--set", f"{family}_speed=0.5")
    assert sum(slow["kernels"].values()) == slow["cycles"]
    for kernel in usual.keys() & set().union(*FAMILIES.values()):
        factor = 2 if kernel in FAMILIES[family] else 1
        assert slow["kernels"][kernel] == pytest.approx(factor * usual[kernel], rel=0.1)


def test_sram_decides_what_fits(tw):
    net = Net()
    x = net.x(8, 512)
    for _ in range(8):
        x = net.Tanh(net.linear(x, 512, 512))
    model = [*tw.save(net.model(x), net.inputs), "--effort", 0, "--check"]
    tw.call("run", *model, "--tiles", 22)
    half = ["--set", "tile_bytes=319488"]
    assert "does not fit" in tw.refuses("run", *model, "--tiles", 22, *half)
    assert tw.json("run", *model, "--tiles", 64, *half)["max_tile_bytes"] <= 319_488
    assert "does not fit" in tw.refuses("run", *model, "--tiles", 16)
    largest = tw.json("run", *model, "--tiles", 16, "--set", "tile_bytes=737280")
    assert largest["max_tile_bytes"] > 638_976


def test_a_package_keeps_its_machine_and_says_so_everywhere(tw, small, report):
    settings = ["--set", "clock_hz=3e9", "--set", "barrier_cycles=40", "--set", "tile_bytes=500000"]
    compiled = tw.json("compile", *small, *settings, "-o", "m.twp")
    page, run = report("m.twp", "--trace", "trace.json")
    assert (run["cycles"], run["machine"]) == (compiled["cycles"], compiled["machine"])
    audit = tw.json("audit", "m.twp")
    assert {p["beyond_horizon"] - p["patch_delay"] for p in audit["phases"]} == {40}
    trace = tw.read_json("trace.json")
    assert run["hypothetical"] and audit["hypothetical"] and trace["otherData"]["hypothetical"]
    end = max(event.get("ts", 0) + event.get("dur", 0) for event in trace["traceEvents"])
    assert end == pytest.approx(run["cycles"] / 3e3, abs=0.01)
    for said in (
        tw.call("run", "m.twp").stdout,
        tw.call("audit", "m.twp").stdout,
        page.text("#duration"),
    ):
        assert "hypothetical" in said and "on hardware" not in said
    assert "compiled already" in tw.refuses("run", "m.twp", "--set", "barrier_cycles=1")


@pytest.mark.parametrize("version", [1, 2])
def test_older_packages_open_as_the_ipu21(tw, version):
    run = tw.json("run", Path(__file__).parents[1] / f"data/version{version}.twp")
    assert (run["hypothetical"], run["machine"]["tile_bytes"]) == (False, 638_976)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("tile_bytes=737284", "18-bit addresses, which reach only 737280"),
        ("tile_bytes=1000", "at least 245760"),
        ("tile_bytes=500001", "words of 4 bytes"),
        ("tile_bytes=1e300", "whole number"),
        ("barrier_cycles=1.5", "whole number"),
        ("barrier_cycles=-1", "from 0 to"),
        ("clock_hz=nan", "must be from"),
        ("clock_hz=1.5GHz", "not a number"),
        ("gemm_speed=0", "must be from 0.05"),
        ("sram=1", "no key 'sram'; it has tile_bytes"),
    ],
)
def test_an_impossible_setting_is_refused(tw, small, setting, reason):
    assert reason in tw.refuses("run", *small, "--set", setting)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"version": 2}, "version 2"),
        ({"format": 1}, "not a machine"),
        ({"clock_hz": "1"}, "number"),
    ],
)
def test_a_bad_machine_file_is_refused(tw, small, change, reason):
    machine = json.loads(tw.call("machine").stdout) | change
    (tw.folder / "machine.json").write_text(json.dumps(machine))
    said = tw.refuses("run", *small, "--machine", "machine.json")
    assert reason in said and "machine.json" in said
