"""tilewright-sweep on Ray. Every test here is `isolated`, even one that should start no Ray."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from command import ROOT
from isolation import isolated
from sweeps import (
    ENVIRONMENT,
    finish,
    other_build,
    save,
    save_small,
    start,
    wait_for,
    wait_for_points,
)

NODE = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}


@contextlib.contextmanager
def cluster_of(environment):
    from ray.cluster_utils import Cluster

    os.environ["PYTHONPATH"] = environment["PYTHONPATH"]
    cluster = Cluster(True, head_node_args=NODE | {"include_dashboard": False})
    try:
        yield cluster
    finally:
        cluster.shutdown()


def with_startup_code(tw, code):
    """An environment in which Python runs `code` first."""
    (tw.folder / "site").mkdir(exist_ok=True)
    (tw.folder / "site/sitecustomize.py").write_text(code)
    path = f"{tw.folder / 'site'}:{ENVIRONMENT['PYTHONPATH']}"
    return {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def scratch_files():
    return [
        Path(top, name)
        for folder in Path.home().glob("tilewright-*")
        for top, _, names in os.walk(folder)
        for name in names
    ]


def refusal(tw, address, changes):
    flags = ["model.onnx", "--dim=batch=2", "-o", "refused", "--ray", address]
    return finish(start(tw, *flags, lists=["tiles=16"], environment=ENVIRONMENT | changes), 1)


@isolated
def test_ray_gives_the_same_table_though_a_node_stops(tw):
    model = save(tw)
    finish(start(tw, *model, "-o", "local"))
    with cluster_of(ENVIRONMENT) as cluster:
        worker = cluster.add_node(**NODE)
        sweep = start(tw, *model, "-o", "ray", "--ray", cluster.address)
        wait_for_points(tw.folder / "ray", 4, sweep)
        # Workers have nothing but what they were sent.
        (tw.folder / "weights.bin").unlink()
        cluster.remove_node(worker, allow_graceful=False)
        finish(sweep)
    assert (tw.folder / "ray/sweep.csv").read_text() == (tw.folder / "local/sweep.csv").read_text()


@isolated
def test_a_point_asks_for_memory_and_runs_again_only_if_it_was_killed(tw):
    import ray

    script = f"""cd '{tw.folder}'
        point=$(echo "$*" | sed 's/.*tiles=\\([0-9]*\\).*/\\1/')
        echo $point >> tries
        case $point-$(grep -c $point tries) in
          17-1) kill -KILL $PPID;;
          18-1) kill -KILL $$;;
          19-*) kill -SEGV $$;;
          20-*) echo 'error: no luck' >&2; exit 1;;
          21-*|22-*) echo $$ > pid; touch waiting; while [ -e waiting ]; do sleep 0.1; done;;
        esac"""
    build = other_build(tw, f"ulimit -c 0\n{script}")
    with cluster_of(build) as cluster:
        flags = [*save_small(tw), "-o", "out", "--ray", cluster.address]
        sweep = start(tw, *flags, lists=["tiles=16,17,18,19,20,21"], environment=build)
        ray.init(cluster.address)
        wait_for((tw.folder / "waiting").exists, sweep)
        total = ray.cluster_resources()["memory"]
        # Nodes report their use only now and then.
        assert eventually(lambda: ray.available_resources().get("memory", 0) < total)
        (tw.folder / "waiting").unlink()
        points = finish(sweep)["points"]
        tries = (tw.folder / "tries").read_text().split()

        # Neither a killed worker nor Ctrl-C leaves a copy of the model, or a compiler.
        assert eventually(lambda: not scratch_files())
        sweep = start(tw, *flags, lists=["tiles=22"], environment=build)
        wait_for((tw.folder / "waiting").exists, sweep)
        assert "model.onnx" in [path.name for path in scratch_files()]
        compiler = Path("/proc", (tw.folder / "pid").read_text().strip(), "cwd")
        assert compiler.exists()
        sweep.send_signal(signal.SIGINT)
        finish(sweep, status=130)
        assert eventually(lambda: not list(Path.home().glob("tilewright-*")))
        assert eventually(lambda: not compiler.exists())
        ray.shutdown()
    assert ["cycles" in point for point in points] == [True, True, True, False, False, True]
    assert " ".join(sorted(tries)) == "16 17 17 18 18 19 20 21"


@isolated
def test_the_documented_start_works_and_strangers_are_refused(tw):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/what-if.md").read_text(), re.S)
    (documented,) = (block for block in blocks if "ray start --head" in block)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", documented], env=ENVIRONMENT | {"PATH": path}, check=True)
    flags = [*save_small(tw), "-o", "out", "--ray", "auto"]
    assert "cycles" in finish(start(tw, *flags, lists=["tiles=16"]))["points"][0]

    assert "another build" in refusal(tw, "auto", other_build(tw, ":"))
    assert "token" in refusal(tw, "auto", {"RAY_AUTH_TOKEN": "wrong"})
    (Path.home() / ".ray/auth_token").rename(tw.folder / "token")
    assert "token" in refusal(tw, "auto", {})
    (tw.folder / "token").rename(Path.home() / ".ray/auth_token")
    newer_ray = with_startup_code(tw, "import ray; ray.__version__ = '9.0.0'")
    assert "Ray: 9.0.0" in refusal(tw, "auto", newer_ray)
    other_python = "import ray._private.utils as u; v = u.compute_version_info(); "
    other_python += "u.compute_version_info = lambda: (v[0], '3.99.0')"
    assert "Python: 3.99.0" in refusal(tw, "auto", with_startup_code(tw, other_python))


@isolated
def test_a_worker_without_tilewright_is_refused(tw):
    save_small(tw)
    with cluster_of({"PYTHONPATH": ""}) as cluster:
        assert "lacks this build" in refusal(tw, cluster.address, {})


@isolated
def test_a_sweep_starts_no_cluster_and_joins_no_open_one(tw):
    save_small(tw)
    old_ray = with_startup_code(tw, "import ray; ray.__version__ = '2.40.0'")
    for address, changes, reason in [
        ("local", {}, "never starts a cluster"),
        ("", {}, "never starts a cluster"),
        ("auto", {"RAY_ADDRESS": "local"}, "RAY_ADDRESS is 'local'"),
        ("auto", {}, "Could not find any running Ray"),
        ("127.0.0.1:6379", {"RAY_AUTH_TOKEN": "any"}, "nothing answers"),
        ("auto", {"RAY_AUTH_MODE": "disabled"}, "anyone could run code"),
        ("auto", old_ray, "needs Ray 2.61"),
    ]:
        assert reason in refusal(tw, address, changes)
    assert list(Path.home().glob("ray/session_*")) == []
