"""The page of `run --target cpu --report`, against the trace of the same run."""

import re
from collections import Counter

import numpy as np
import pytest

from checkpoints import write_folder
from models import Net
from pages import number

SWIMLANE = "#timeline canvas.detail"
HISTOGRAM = "#setup canvas"
HOSTILE = "</script><img src=x onerror=alert(1)>"


def nanoseconds(text):
    value, unit = re.search(r"([\d.,]+) (ns|µs|ms|s)", text).groups()
    return float(value.replace(",", "")) * {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[unit]


@pytest.fixture
def recorded(tw, report):
    net = Net()
    x = net.x(256, 256)
    for name in "layer0/up", "layer1/up", "layer2/up", HOSTILE:
        x = net.Tanh(net.MatMul(x, net.random(256, 256), name=name))
    flags = ["--target", "cpu", "--threads", 2, "--runs", 3, "--trace", "trace.json"]
    page, run = report(*tw.save(net.model(x)), *flags)
    events = tw.read_json("trace.json")["traceEvents"]
    return page, run, [e["args"] | {"name": e["name"]} for e in events if e.get("cat") == "task"]


def test_figures_are_those_of_the_trace(recorded):
    page, run, tasks = recorded
    assert nanoseconds(page.text(".big")) == pytest.approx(1e9 * run["run_seconds"], rel=0.005)
    length = max(t["finished"] for t in tasks) - min(t["submitted"] for t in tasks)
    assert nanoseconds(page.text("#recorded")) == pytest.approx(length, rel=0.005)
    assert "modelled" not in page.text("body")

    busy = Counter()
    for task in tasks:
        busy[re.sub(r"layer\d", "layer*", task["name"])] += task["finished"] - task["started"]
    rows = {f"{row['Kernel']} {row['Operator']}": row for row in page.table("#operators")}
    rows = {name.replace("(join) (join)", "(join)"): row for name, row in rows.items()}
    shown = {name: nanoseconds(row["All cores"]) for name, row in rows.items()}
    assert shown == pytest.approx(dict(busy), rel=0.005)
    assert number(rows["gemm layer*/up"]["Layers"]) == 3
    assert f"gemm {HOSTILE}" in rows

    setups = [t["started"] - t["received"] for t in tasks if not t["gated"]]
    median = re.search(rf"{len(setups)} ready \w+\s+median ([^,]*)", page.text("#setup"))[1]
    wanted = np.percentile(setups, 50, method="inverted_cdf")
    assert nanoseconds(median) == pytest.approx(wanted, rel=0.005)


def test_a_steps_page_has_its_share_of_bandwidth(report, tmp_path):
    flags = ["--tokens", "1,2,3", "--max-new-tokens", 9, "--ignore-eos"]
    page, run = report(write_folder(tmp_path / "model"), *flags, command="generate")
    assert nanoseconds(page.text(".big")) == pytest.approx(1e9 * run["seconds_per_pass"], rel=0.005)
    speed = (run["weight_bytes"] + run["cache_bytes"]) / run["seconds_per_pass"]
    assert float(page.text("#bandwidth").removesuffix("%")) == pytest.approx(
        100 * speed / run["bytes_per_second"], abs=0.51
    )
    assert "paged_attention" in {row["Kernel"] for row in page.table("#operators")}


def test_only_a_decoders_page_has_requests(recorded):
    assert not recorded[0].tab.is_visible("#requests")


def test_swimlane_shows_each_task_where_it_ran(recorded):
    page, _, tasks = recorded
    origin, end = min(t["submitted"] for t in tasks), max(t["finished"] for t in tasks)
    task = max(tasks, key=lambda t: t["finished"] - t["started"])
    middle = ((task["started"] + task["finished"]) / 2 - origin) / (end - origin)
    at = page.point(SWIMLANE, middle, 20 + 36 * (task["core"] + 1.5))
    assert f"task {task['task']}," in page.text("#tooltip")

    assert page.count(HISTOGRAM, "dimmed") == page.count(SWIMLANE, "dimmed") == 0
    page.tab.mouse.click(*at)
    page.settle()
    (picked,) = page.table("#operators", "tr.picked")
    assert re.sub(r"layer\d", "layer*", task["name"]).endswith(picked["Operator"])
    assert page.count(HISTOGRAM, "dimmed") > 0
    whole = page.text("#timeline output")
    page.click("text=Selected operator")
    page.click("[aria-label='Zoom in']")
    assert page.text("#timeline output") != whole


def test_a_long_table_shows_its_first_rows_and_the_selection(tw, report):
    net = Net()
    x = net.x(2, 8)
    for i in range(600):
        x = net.MatMul(x, np.eye(8, dtype=np.float32), name=f"product {i}.")
    page, _ = report(*tw.save(net.model(x)), "--target", "cpu", "--threads", 1)
    page.enter("Filter", "product 599.")
    page.click("#operators tbody tr")
    page.enter("Filter", "product")
    page.click("#operators th >> text=#")
    names = [row["Operator"] for row in page.table("#operators")]
    assert names == [f"product {i}." for i in [*range(500), 599]]
    assert "other 99" in page.text("#operators caption")


def test_more_cores_are_predicted_to_help_only_where_there_is_work_for_them(tw, report):
    def predicted(net, y):
        page, run = report(*tw.save(net.model(y)), "--target", "cpu", "--threads", 16)
        assert "Predicted, not measured" in page.text("#predictions")
        seconds = {each["cores"]: each["seconds_if_memory_keeps_up"] for each in run["predicted"]}
        assert all(each["seconds"] >= seconds[each["cores"]] for each in run["predicted"])
        return run["parallelism"], seconds[1] / seconds[16]

    net = Net()
    assert min(predicted(net, net.MatMul(net.x(1024, 768), net.random(768, 768)))) > 3
    net = Net()
    y = net.x(1, 16)
    for _ in range(50):
        y = net.Tanh(net.MatMul(y, net.random(16, 16)))
    assert predicted(net, y)[0] <= 1
