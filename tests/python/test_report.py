"""The page of `run --report` for ipu21, against what the other commands say of the same plan."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from models import Net
from pages import number
from plans import transformer, write_plan

TIMELINE = "#timeline canvas.detail"
TILES_TOP, TILES_HEIGHT = 84, 368
ADDRESS_MAP = "#memory canvas >> nth=1"
# Weights and activations then travel in the same phase, which takes patches.
SCATTERED = {"grid": "2x5x4", "left": "direct"}
HOSTILE = [
    "</script><script>alert(1)</script>",
    "<!--<script> ' \" \\ \u2028 $(x) ${y} é",
    "<img src=x onerror=alert(1)>",
]


def save_transformer(tw):
    net, output = transformer(layers=3)
    return [*tw.save(net.model(output), net.inputs), "--tiles", 23, "--effort", 0]


def save_mlp(tw, rows=40, width=320, pins=SCATTERED):
    net = Net()
    x = net.x(rows, width)
    for name in "first", "second", "third":
        x = net.Add(x, net.Tanh(net.MatMul(x, net.random(width, width, scale=0.03), name=name)))
    plan = write_plan(tw, {"first": pins})
    return [*tw.save(net.model(x), net.inputs), "--tiles", 48, "--plan", plan, "--effort", 0]


def shown_range(page):
    return [number(n) for n in re.findall(r"[\d,]+", page.text("#timeline output"))]


@pytest.mark.parametrize("relocation", ["patch", "split"])
def test_figures_are_those_of_run_explain_and_audit(tw, report, relocation):
    arguments = [*save_mlp(tw), "--relocation", relocation]
    page, run = report(*arguments)
    assert number(page.text("#cycles")) == run["cycles"]
    assert "modelled" in page.text("#duration")
    assumed = float(page.text("#assumed").rstrip("%")) / 100
    assert assumed == pytest.approx(run["assumed_cycle_share"], abs=0.005)

    # The compiler keeps its own ledger, which shares no code with the simulator's clock.
    explained = tw.json("explain", *arguments, "--runners-up", 0)
    operators = page.table("#operators")
    assert {r["Operator"]: (number(r["Cycles"]), number(r["Estimate"])) for r in operators} == {
        op["name"]: (op["scheduled"], op["low"]) for op in explained["operators"] if op["scheduled"]
    }
    parts = {"Compute": "compute", "Exchange": "exchange", "Patching": "patching"}
    for title, key in (parts | {"Barriers": "waiting"}).items():
        assert sum(number(row[title]) for row in operators) == run["critical_path_cycles"][key]

    titles = ["Phase", "Runs", "Bytes", "Estimate", "Scheduled"]
    keys = ["phase", "repeats", "payload_bytes", "estimate", "horizon"]
    assert sorted([number(row[t]) for t in titles] for row in page.table("#estimates")) == [
        [phase[key] for key in keys] for phase in explained["phases"]
    ]
    assert page.tab.locator("#estimates circle").count() == len(explained["phases"])

    tw.call("compile", *arguments, "-o", "m.twp")
    audit = tw.json("audit", "m.twp")
    assert (len(audit["phases"]) > len(explained["phases"])) == (relocation == "split")
    page.click("#patches input")
    titles = ["Phase", "Patches", "On a base", "Horizon", "Delay"]
    keys = ["phase", "repeat_patch_words", "tiles_with_base", "horizon", "patch_delay"]
    patches = page.table("#patches")
    assert sorted([number(row[t]) for t in titles] for row in patches) == [
        [phase[key] for key in keys] for phase in audit["phases"]
    ]
    assert sum(number(row["Total delay"]) for row in patches) == audit["patch_delay"]


def test_timeline_paints_each_part_in_its_true_share(tw, report):
    page, run = report(*save_mlp(tw), "--relocation", "patch")
    page.click("text=Whole run")
    tiles = page.pixels(TIMELINE)[TILES_TOP:]
    tiles = tiles[~(tiles == page.colour("panel")).all(axis=(1, 2))]  # Lines between tiles.
    # A pixel is a blend of colours by area, so the mean colour follows from the shares.
    shares = {part: cycles / run["cycles"] for part, cycles in run["average_tile_cycles"].items()}
    others = sum(shares[p] * page.colour(p) for p in ["exchange", "patching", "waiting"])
    compute = (tiles.mean(axis=(0, 1)) - others) / shares["compute"]
    dark, light = page.colour("compute"), page.colour("rearranging")
    mix = np.dot(compute - dark, light - dark) / np.dot(light - dark, light - dark)
    assert -0.02 < mix < 0.3
    np.testing.assert_allclose(compute, dark + mix * (light - dark), atol=2)
    exchange = (tiles == page.colour("exchange")).all(axis=2).mean()
    assert exchange == pytest.approx(shares["exchange"], abs=0.015)


def test_timeline_zooms_and_agrees_with_the_trace(tw, report):
    page, run = report(*save_transformer(tw), "--trace", "trace.json")
    first, last = shown_range(page)
    assert last - first == pytest.approx(run["cycles"] / 3, rel=0.1)  # It opens on one layer.
    page.click("text=Whole run")
    assert shown_range(page) == [0, run["cycles"]]

    page.enter("First tile", 7)
    page.enter("Last tile", 7)
    events = [e for e in tw.read_json("trace.json")["traceEvents"] if e["tid"] == 10_007]
    for event in sorted(events, key=lambda e: e.get("dur", 0))[-12::3]:
        page.point(TIMELINE, (event["ts"] + event["dur"] / 2) * 1500 / run["cycles"], 200)
        assert f"tile 7: {event['name']}" in page.text("#tooltip")
        assert f"{event['args']['cycles']:,} modelled cycles" in page.text("#tooltip")

    page.click("text=Whole run")
    mouse, keyboard = page.tab.mouse, page.tab.keyboard
    page.point(TIMELINE, 0.25, TILES_TOP + 2)
    keyboard.down("Shift")
    mouse.down()
    page.point(TIMELINE, 0.5, TILES_TOP + TILES_HEIGHT / 2)
    mouse.up()
    keyboard.up("Shift")
    assert shown_range(page) == pytest.approx([run["cycles"] / 4, run["cycles"] / 2], rel=0.01)
    assert page.tab.get_by_label("Last tile").input_value() == "11"
    mouse.down()
    page.point(TIMELINE, 0, 200)
    mouse.up()
    assert shown_range(page)[0] == pytest.approx(run["cycles"] * 3 / 8, rel=0.01)
    keyboard.press("-")
    assert np.diff(shown_range(page))[0] == pytest.approx(run["cycles"] / 2, rel=0.01)
    assert not page.tab.is_visible("#selected")  # A drag is not a click.


def test_operators_sort_and_filter(tw, report):
    page, _ = report(*save_transformer(tw))

    def column(title):
        return [number(row[title]) for row in page.table("#operators")]

    assert column("Cycles") == sorted(column("Cycles"), reverse=True) != column("#")
    page.click("#operators th >> text=Exchange")
    assert column("Exchange") == sorted(column("Exchange"), reverse=True)
    page.click("#operators th >> text=Exchange")
    assert column("Exchange") == sorted(column("Exchange"))
    norms = [
        row
        for row in page.table("#operators")
        if "layernorm" in (row["Type"] + row["Operator"]).lower()
    ]
    page.enter("Filter", "layernorm")
    assert page.table("#operators") == norms != []


def test_selecting_an_operator_highlights_it_everywhere(tw, report):
    page, _ = report(*save_mlp(tw), "--relocation", "patch")
    coloured = page.count(TIMELINE, "compute")
    page.click("#operators tbody tr >> nth=0")
    assert page.text("#selected").startswith("first")
    assert "grid = 2x5x4" in page.text("#operator-details")
    for section in "#operators", "#estimates", "#patches":
        theirs = [row for row in page.table(section) if row["Operator"] == "first"]
        assert page.table(section, "tr.picked") == theirs != []
    picked = len(page.table("#estimates", "tr.picked"))
    assert page.tab.locator("#estimates circle.picked").count() == picked
    assert "for c0" in page.text("#patch-details")  # The weight that its patches follow.
    assert {"weight", "activation"} <= {row["Kind"] for row in page.table("#memory", "tr.picked")}
    assert page.count(ADDRESS_MAP, "picked") > 0
    assert 0 < page.count(TIMELINE, "compute") < coloured

    page.tab.keyboard.press("Escape")
    page.settle()
    assert page.count(TIMELINE, "compute") == coloured
    assert page.tab.locator(".picked").count() == 0
    page.tab.mouse.click(*page.point(TIMELINE, 0.3, 50))
    assert [row["Operator"] for row in page.table("#operators", "tr.picked")] == ["first"]


def test_memory_is_what_placement_decided(tw, report):
    arguments = save_transformer(tw)
    page, run = report(*arguments)
    assert f"{run['max_tile_bytes']:,} of 638,976 bytes" in page.text("#memory")
    dump = tw.call("compile", *arguments, "--dump", "place", "-o", "m.twp").stdout
    for tile in 0, 22:
        page.enter("Tile to show", tile)
        rows = [row for row in page.table("#memory") if row["Kind"] != "rows"]
        lines = re.search(rf"^tile {tile}: .*\n((  .*\n)+)", dump, re.MULTILINE)[1]
        placed = re.findall(r"(0x\w+) b\d+: \d+ bytes, steps (-?\d+) to (\d+)  # (.*)", lines)
        steps = max(number(row["Last step"]) for row in rows)
        shown = [
            (r["Address"], number(r["First step"]), number(r["Last step"]), r["Tensor"])
            for r in rows
        ]
        assert sorted(shown) == sorted(
            (address, max(int(first), 0), min(int(last), steps), name)
            for address, first, last, name in placed
        )
    page.tab.mouse.click(*page.point("#memory canvas >> nth=0", 5.5 / 23, 100))
    assert page.tab.get_by_label("Tile to show").input_value() == "5"


def test_buffers_stay_apart_when_phases_are_split(tw, report):
    page, _ = report(*save_mlp(tw), "--relocation", "split")
    blocks = [
        (int(r["Address"], 16), number(r["Bytes"]), number(r["First step"]), number(r["Last step"]))
        for r in page.table("#memory")
    ]
    assert len({address for address, *_ in blocks}) < len(blocks)  # Some do share bytes.
    for step in range(max(last for *_, last in blocks) + 1):
        alive = np.array(sorted(block for block in blocks if block[2] <= step <= block[3]))
        assert (alive[:-1, 0] + alive[:-1, 1] <= alive[1:, 0]).all(), step


def test_advice_on_products_that_calibration_kept_out_of_fp8(tw, report):
    arguments = save_mlp(tw, rows=400, pins={"precision": "f16"})
    page, _ = report(*arguments, "--precision", "fp8")
    assert "--calibrate" in page.text("[data-advice=calibration]")
    page.click("[data-advice=calibration] >> text=show")
    assert "precision = f16" in page.text("#operator-details")


def test_names_stay_text(tw, report):
    net = Net()
    x = net.input("x", np.arange(12) % 5)
    x = net.Gather(net.random(5, 64), x, name=HOSTILE[0] + " on the host")
    for name, width in zip(HOSTILE, [48, 80, 32], strict=True):
        x = net.MatMul(x, net.random(net.constants[-1].dims[1], width), name=name)
    tw.save(net.model(x))
    model = "<b>&amp;.onnx"
    (tw.folder / "model.onnx").rename(tw.folder / model)
    page, _ = report(model, "--tiles", 16, "--trace", "trace.json")

    assert page.text("h1") == model
    assert page.tab.title().startswith(model)
    assert HOSTILE[0] + " on the host" in page.text("#duration")
    assert set(HOSTILE) <= {row["Operator"] for row in page.table("#operators")}
    assert set(HOSTILE) <= {event["name"] for event in tw.read_json("trace.json")["traceEvents"]}
    for i, row in enumerate(page.table("#operators")):
        page.click(f"#operators tbody tr >> nth={i}")
        page.point(TIMELINE, 0.5, 50)
        if row["Operator"] in HOSTILE:
            command = shlex.split(page.tab.text_content("#operator-details code"))
            assert command[-2:] == ["--operator", row["Operator"]]
    assert page.tab.locator("img, h1 b").count() == 0
    assert tw.json(*command[1:])["operators"]


@pytest.mark.parametrize("version", [1, 2])
def test_packages_without_notes(report, version):
    page, run = report(Path(__file__).parents[1] / f"data/version{version}.twp")
    operators = page.table("#operators")
    assert sum(number(row["Cycles"]) for row in operators) == run["cycles"]
    assert {"MatMul", "Softmax", "Add"} <= {row["Type"] for row in operators}
    assert "Compile the model again" in page.text("#estimates")
    assert {row["Kind"] for row in page.table("#memory")} == {"rows", "weight"}


def test_a_model_that_leaves_the_chip_nothing_to_do(tw, report):
    net = Net()
    output = net.Add(net.input("ids", np.arange(4)), np.int64(1))
    page, run = report(*tw.save(net.model(output)), "--tiles", 16, "--trace", "trace.json")
    assert run["cycles"] == number(page.text("#cycles")) == 0
    page.point(TIMELINE, 0.5, 200)
    assert not re.search("NaN|undefined|Infinity", page.text("body"))
    assert tw.read_json("trace.json")["otherData"]["cycles"] == 0


def test_a_package_gives_the_same_page_as_its_model(tw):
    arguments = save_mlp(tw)
    tw.call("compile", *arguments, "-o", "m.twp")
    tw.call("run", *arguments, "--report", "model.html", "--threads", 1, "--no-advice")
    tw.call("run", "m.twp", "--report", "package.html", "--threads", 3)
    pages = [(tw.folder / f"{name}.html").read_text() for name in ["model", "package"]]
    assert pages[0].replace("model.onnx", "m.twp") == pages[1].replace("tilewright audit m.twp", "")


@pytest.mark.parametrize("flag", ["--report", "--trace"])
def test_refusals_come_before_the_run(tw, flag):
    assert "--target ipu21" in tw.refuses("run", "absent.onnx", "--target", "reference", flag, "a")
    assert "no folder 'nowhere'" in tw.refuses("run", "absent.onnx", flag, "nowhere/a")
    assert "is a folder" in tw.refuses("run", "absent.onnx", flag, ".")


def test_layers_that_do_not_repeat_are_added_up_by_kind(tw, report):
    net, width = Net(), 32
    x = net.x(40, width)
    for layer in range(6):
        weight = net.random(width, width + 16, scale=0.1)
        x = net.Erf(net.MatMul(x, weight, name=f"layer{layer}/up"), name=f"layer{layer}/erf")
        width += 16
    page, _ = report(*tw.save(net.model(x), net.inputs), "--tiles", 16, "--no-advice")
    kinds = {row["Kind"]: number(row["Cycles"]) for row in page.table("#kinds")}
    erfs = [number(row["Cycles"]) for row in page.table("#operators") if "erf" in row["Operator"]]
    assert (len(erfs), kinds["layer*/erf (6 operators)"]) == (6, sum(erfs))
