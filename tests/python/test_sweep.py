"""tilewright-sweep, on this machine and on a Ray cluster of two nodes."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx

from command import BINARY
from isolation import isolated
from models import Net
from pages import Page

ENVIRONMENT = os.environ | {"PYTHONPATH": str(BINARY.parent / "python")}
LISTS = [
    "tile_bytes=245760,638976,737280",
    "barrier_cycles=100,900",
    "tiles=16,48",
    "precision=f32,f16",
]


def start(tw, *arguments, lists=LISTS):
    command = [sys.executable, "-m", "tilewright.sweep", *arguments, "--effort", "0", "--json"]
    command += [word for each in lists for word in ("--vary", each)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        command, cwd=tw.folder, env=ENVIRONMENT, text=True, start_new_session=True, **pipes
    )


def finish(process, status=0):
    printed, said = process.communicate(timeout=300)
    assert process.returncode == status, said
    return json.loads(printed) if status == 0 else said


def save(tw, seed=0):
    """A model with external data, which the smallest machine cannot hold."""
    net = Net(seed)
    x = net.input("x", net.random(8, 512), ["batch", 512])
    for _ in range(3):
        x = net.Tanh(net.linear(x, 512, 512))
    arguments = tw.save(net.model(x), net.inputs)
    (tw.folder / "weights.bin").unlink(missing_ok=True)
    onnx.save(
        net.model(x), tw.folder / "model.onnx", save_as_external_data=True, location="weights.bin"
    )
    return arguments


def wait_for_points(folder, count, process):
    while len(list(folder.glob("points/*.json"))) < count and process.poll() is None:
        time.sleep(0.01)


def test_points_are_what_compile_gives_and_a_sweep_resumes(tw, browser):
    model = save(tw)
    first = start(tw, *model, "-o", "out")
    wait_for_points(tw.folder / "out", 3, first)
    os.killpg(first.pid, signal.SIGINT)
    assert "resumes" in finish(first, status=130)
    found = finish(start(tw, *model, "-o", "out"))
    assert 3 <= found["reused"] < len(found["points"]) == 24
    assert "does not fit" in found["points"][0]["error"]
    for point in found["points"][3::7]:
        given = point["settings"]
        flags = [
            f"--{'' if k in ('tiles', 'precision') else 'set='}{k}={v}" for k, v in given.items()
        ]
        alone = tw.json("compile", *model, "--effort", 0, *flags, "-o", "m.twp")
        assert (alone["cycles"], alone["hypothetical"]) == (point["cycles"], point["hypothetical"])
    with (tw.folder / "out/sweep.csv").open(newline="") as file:
        cycles = [row["cycles"] for row in csv.DictReader(file)]
    assert cycles == [str(point.get("cycles", "")) for point in found["points"]]

    page = Page(browser, tw.folder / "out/index.html")
    assert page.tab.locator("svg").count() == 2 * len(LISTS)
    links = page.tab.locator("table a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert len(links) == sum(map(bool, cycles))
    assert all((tw.folder / "out" / link).exists() for link in links)
    page.tab.close()


def test_changed_files_are_compiled_again(tw):
    model = save(tw)

    def reused():
        return finish(start(tw, *model, "-o", "out", lists=["tiles=16"]))["reused"]

    assert (reused(), reused()) == (0, 1)
    np.save(tw.folder / "in/x.npy", np.ones((8, 512), np.float32))
    assert reused() == 0
    with (tw.folder / "weights.bin").open("r+b") as file:
        file.write(bytes(8))
    assert reused() == 0
    for path in tw.folder.glob("out/points/*.json"):
        path.write_text("{")
    assert (reused(), reused()) == (0, 1)


def test_a_dimension_and_refusals(tw):
    save(tw)
    flags = ["model.onnx", "--tiles", "16", "--dim", "batch=3", "-o", "out"]
    small, large = finish(start(tw, *flags, lists=["batch=1,64"]))["points"]
    assert small["cycles"] < large["cycles"]
    for lists, reason in [
        (["rows=1"], "cannot vary 'rows'"),
        (["tiles=a"], "not a number"),
        (["tiles=16", "tiles=17"], "twice"),
        (["precision=f64"], "f64"),
        (["tile_bytes=800000"], "18-bit"),
    ]:
        assert reason in finish(start(tw, *flags, lists=lists), status=1)


@isolated
def test_ray_gives_the_same_table_though_a_node_stops(tw, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    from ray.cluster_utils import Cluster

    model = save(tw)
    finish(start(tw, *model, "-o", "local"))
    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
    try:
        worker = cluster.add_node(**node)
        sweep = start(tw, *model, "-o", "ray", "--ray", cluster.address)
        wait_for_points(tw.folder / "ray", 4, sweep)
        # Workers have nothing but what they were sent.
        (tw.folder / "weights.bin").unlink()
        cluster.remove_node(worker, allow_graceful=False)
        finish(sweep)
    finally:
        cluster.shutdown()
    assert (tw.folder / "ray/sweep.csv").read_text() == (tw.folder / "local/sweep.csv").read_text()
