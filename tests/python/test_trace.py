"""`run --trace` for ipu21."""

from collections import Counter, defaultdict

import pytest

from models import Net
from plans import transformer

PATH, FIRST_TILE = 1, 10_000
PARTS = ["compute", "exchange", "patching", "waiting"]


def slices_by_track(trace):
    tracks = defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            tracks[event["tid"]].append(event)
    return tracks


def cycles_by_category(events):
    totals = Counter()
    for event in events:
        totals[event["cat"]] += event["args"]["cycles"]
    return totals


def deepest_nesting(events):
    """Fails if two slices overlap without one holding the other, which viewers refuse."""
    spans = [(round(e["ts"] * 1000), round((e["ts"] + e["dur"]) * 1000)) for e in events]
    ends, deepest = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        ends = [outer for outer in ends if outer > start]
        assert not ends or end <= ends[-1]
        ends.append(end)
        deepest = max(deepest, len(ends))
    return deepest


def test_slices_add_up_to_the_summary(tw):
    net, output = transformer(layers=3)
    flags = ["--tiles", 23, "--effort", 0, "--relocation", "patch", "--trace", "t.json"]
    run = tw.json("run", *tw.save(net.model(output), net.inputs), *flags)
    trace = tw.read_json("t.json")
    wanted = {"format": "tilewright-ipu-trace", "version": 1, "cycles_are": "modelled"}
    assert (wanted | {"tiles_traced": 23}).items() <= trace["otherData"].items()

    tracks = slices_by_track(trace)
    path = tracks.pop(PATH)
    totals = cycles_by_category(path)
    assert {part: totals[part] for part in PARTS} == run["critical_path_cycles"]
    assert totals["layer"] == totals["operator"] == run["cycles"]
    assert {"layer 0", "layer 1", "layer 2"} <= {e["name"] for e in path}
    assert max(e["ts"] + e["dur"] for e in path) == pytest.approx(run["cycles"] / 1500, abs=0.001)
    assumed = sum(e["args"].get("assumed_cycles", 0) for e in path)
    assert assumed / run["cycles"] == pytest.approx(run["assumed_cycle_share"])
    assert deepest_nesting(path) == 3

    assert sorted(tracks) == list(range(FIRST_TILE, FIRST_TILE + 23))
    totals = cycles_by_category(event for events in tracks.values() for event in events)
    for part in PARTS[:3]:
        assert totals[part] // 23 == run["average_tile_cycles"][part] > 0
    assert {deepest_nesting(events) for events in tracks.values()} == {1}
    # The path's kernels are those of the tile that it follows.
    for event in (e for e in path if e["cat"] == "compute"):
        theirs = tracks[FIRST_TILE + event["args"]["tile"]]
        assert (event["ts"], event["name"]) in {(e["ts"], e["name"]) for e in theirs}


def test_a_long_run_keeps_only_some_tiles(tw):
    net = Net()
    x = net.x(1472, 64)
    for _ in range(200):
        x = net.Tanh(net.Add(x, net.random(64)))
    run = tw.json("run", *tw.save(net.model(x)), "--effort", 0, "--trace", "t.json")
    trace = tw.read_json("t.json")
    tracks = slices_by_track(trace)
    path = tracks.pop(PATH)
    assert cycles_by_category(path)["operator"] == run["cycles"]
    assert 100 < len(tracks) == trace["otherData"]["tiles_traced"] < 1472
    assert sum(map(len, tracks.values())) <= 250_000
    assert {FIRST_TILE + e["args"]["tile"] for e in path if "tile" in e["args"]} <= tracks.keys()
    assert max(tracks) > FIRST_TILE + 1400
