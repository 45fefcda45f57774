import json
import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from command import BINARY, Tilewright

Trace = dict[str, Any]
EXAMPLE = BINARY.parent / "examples/paged_attention/paged_attention"


def chain(setups: list[int], gated_every: int = 3) -> Trace:
    """A version 1 trace in which each task waits 7 ns, is set up, and runs for 1,000 ns."""
    events, time = [], 0
    for task, setup in enumerate(setups):
        begin = time + 7
        time = begin + setup + 1000
        args = {
            "task": task,
            "block": 0,
            "core": task % 2,
            "gated": task % gated_every == 1,
            "submitted": 0,
            "dispatched": begin,
            "received": begin,
            "released": begin,
            "started": begin + setup,
            "finished": time,
            "producers": [task - 1] if task else [],
        }
        events.append({"ph": "X", "cat": "task", "name": "step", "args": args})
    header = {"format": "tilewright-swimlane", "version": 1, "cores": 2}
    return {"otherData": header, "traceEvents": events}


def save(tw: Tilewright, trace: Any, name: str = "trace.json") -> Path:
    path: Path = tw.folder / name
    path.write_text(json.dumps(trace))
    return path


def test_figures_agree_with_numpy(tw: Tilewright) -> None:
    setups = np.random.default_rng(0).integers(0, 5000, 700)
    report = tw.json("swimlane", save(tw, chain(setups.tolist())))
    gated = np.arange(700) % 3 == 1
    for key, samples in ("receive_to_start", setups[~gated]), ("doorbell_to_start", setups[gated]):
        median, p99 = np.percentile(samples, [50, 99], method="inverted_cdf")
        assert report[key] == {
            "count": len(samples),
            "mean_ns": pytest.approx(samples.mean()),
            "median_ns": median,
            "p99_ns": p99,
        }
    assert report["critical_path"] == {
        "count": 700,
        "total_ns": 700 * 1007 + setups.sum(),
        "kernel_ns": 700 * 1000,
        "setup_ns": setups.sum(),
        "waiting_ns": 700 * 7,
    }


def test_against_gives_both_runs_and_their_ratio(tw: Tilewright) -> None:
    slow = save(tw, chain([1340] * 9), "slow.json")
    fast = save(tw, chain([320] * 9, gated_every=1), "fast.json")
    lines = [
        line.split() for line in tw.call("swimlane", slow, "--against", fast).stdout.splitlines()
    ]
    assert ["median", "1,340", "ns", "320", "ns", "4.19"] in lines
    assert ["median", "1,340", "ns", "-"] in lines
    assert tw.json("swimlane", slow, "--against", fast)["against"] == tw.json("swimlane", fast)


def test_an_empty_swimlane_has_no_latencies(tw: Tilewright) -> None:
    assert tw.json("swimlane", save(tw, chain([])))["receive_to_start"]["median_ns"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"core": 2}, "event 1: 'core' is 2"),
        ({"finished": 0}, "'finished' is 0"),
        ({"gated": 1}, "true or false"),
        ({"producers": [1]}, "not an earlier task"),
        ({"task": 0, "producers": []}, "appears twice"),
    ],
)
def test_damaged_records_are_refused(tw: Tilewright, change: Trace, message: str) -> None:
    trace = chain([1, 2])
    trace["traceEvents"][1]["args"] |= change
    assert message in tw.refuses("swimlane", save(tw, trace))


def test_other_files_are_refused(tw: Tilewright) -> None:
    newer = chain([1])
    newer["otherData"]["version"] = 2
    assert "version 2" in tw.refuses("swimlane", save(tw, newer))
    assert "not a swimlane" in tw.refuses("swimlane", save(tw, {"traceEvents": []}))
    assert "not a swimlane" in tw.refuses("swimlane", save(tw, [1]))
    assert "gone.json" in tw.refuses("swimlane", save(tw, chain([1])), "--against", "gone.json")
    tw.call("swimlane", status=2)


def test_any_value_anywhere_is_read_or_refused(tw: Tilewright) -> None:
    rng = random.Random(0)
    for _ in range(60):
        trace = chain([5] * 4)
        event = rng.choice(trace["traceEvents"])
        place = rng.choice([trace, trace["otherData"], event, event["args"], event["args"]])
        value = rng.choice([None, -1, 0, 2**62, 2**64, 0.5, "x", [], [[]], {}, True])
        place[rng.choice(sorted(place))] = value
        tw.call("swimlane", save(tw, trace), status=None)


def test_a_real_run_is_accounted_for(tw: Tilewright) -> None:
    subprocess.run([EXAMPLE, "trace.json"], cwd=tw.folder, check=True, timeout=120)
    events = json.loads((tw.folder / "trace.json").read_text())["traceEvents"]
    tasks = [event["args"] for event in events if event.get("cat") == "task"]
    report = tw.json("swimlane", "trace.json")
    assert report["tasks"] == len(tasks) == 1024
    assert report["critical_path"]["total_ns"] == max(task["finished"] for task in tasks)
    assert sum(event["ph"] == "f" for event in events) == sum(len(t["producers"]) for t in tasks)
