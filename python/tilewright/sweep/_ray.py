"""Runs points on a Ray cluster that is running already."""

import logging
import os
import pickle
import re
import socket
import sys
from collections import deque
from collections.abc import Generator
from pathlib import Path
from typing import Any

from tilewright import Error, _native

from ._compile import Outcome
from ._points import Point, Sweep
from ._worker import require_authentication

try:
    import ray
except ImportError as missing:
    raise Error("--ray needs Ray\n  help: pip install 'tilewright[ray]'") from missing

OLDEST_RAY = (2, 61)  # It asks for a token by default.
RETRIES = 5
CONNECT_SECONDS = 10
FIRST_POINT_BYTES = 256 << 20  # Beside its files. Later points ask for what earlier ones took.


def _require_recent_ray() -> None:
    if tuple(map(int, re.findall(r"\d+", ray.__version__)[:2])) < OLDEST_RAY:
        raise Error(
            f"--ray needs Ray {OLDEST_RAY[0]}.{OLDEST_RAY[1]} or later, which authenticates its "
            f"clients, but this is Ray {ray.__version__}\n"
            "  help: pip install --upgrade 'tilewright[ray]'"
        )


def _existing_cluster(address: str) -> str:
    """Given some other words, Ray would start a cluster, which asks cloud metadata addresses."""
    source = "--ray"
    if address == "auto" and os.environ.get("RAY_ADDRESS"):
        source, address = "RAY_ADDRESS", os.environ["RAY_ADDRESS"]
    if not re.fullmatch(r"auto|ray://.+|[^/]+:\d+", address):
        raise Error(
            f"{source} is '{address}', but must be auto, HOST:PORT or ray://HOST:PORT\n"
            "  help: a sweep never starts a cluster; without --ray it uses this machine's cores"
        )
    return address


def _find_head(address: str) -> str:
    """Ray would go on trying a dead address for minutes, and is deaf to Ctrl-C meanwhile."""
    from ray._private.services import canonicalize_bootstrap_address_or_die

    found = canonicalize_bootstrap_address_or_die(address)
    host, _, port = found.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise Error(f"nothing answers at {found} ({error})") from None
    return found


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")  # One attempt, and not twenty.
    try:
        head = address if address.startswith("ray://") else _find_head(address)
        ray.init(address=head, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:  # Ray has no one class for these.
        reason = str(error.__cause__ or error).strip()
        if "Traceback" in reason:  # Ray quotes its own, which ends with the cause.
            reason = reason.rpartition("\n")[2]
        if isinstance(error, ray.exceptions.AuthenticationError):
            reason += (
                "\n  help: ~/.ray/auth_token, or RAY_AUTH_TOKEN, must hold the cluster's token"
            )
        raise Error(f"cannot use the Ray cluster at '{address}': {reason}") from None


def _remote_function() -> Any:
    # A nested function is sent whole. It names no type of ours, so that any worker can load it.
    def compile_point(build_digest: str, job: bytes, *contents: bytes | None) -> object:
        from tilewright.sweep._worker import work

        return work(build_digest, job, contents)

    # Ray itself retries when a worker dies. `work` raises this when its compiler is killed.
    retried: Any = [InterruptedError]
    return ray.remote(num_cpus=1, max_retries=RETRIES, retry_exceptions=retried)(compile_point)


def _send(path: Path) -> Any:
    if path.is_dir():
        return None
    _native.require_memory(path.stat().st_size, os.fsencode(f"'{path}'"))
    return ray.put(path.read_bytes())


def _capacity() -> tuple[int, int | None]:
    """The cluster's cores, and the most memory that a point could be given, if that is known."""
    listed = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = [n["Resources"] for n in listed if n["Alive"] and n["Resources"].get("CPU")]
    largest = max((int(node.get("memory", 0)) for node in nodes), default=None)
    return int(sum(node["CPU"] for node in nodes)), largest


def _outcome_of(task: Any) -> Outcome:
    try:
        outcome: Outcome = ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, Error):
            raise cause from None
        if isinstance(cause, ImportError):
            raise Error(
                f"a worker lacks this build of tilewright: {cause}\n"
                "  help: install the same wheel on every machine of the cluster"
            ) from None
        return Outcome({"error": f"its worker failed: {cause}".partition("\n")[0]})
    return outcome


def _run(points: list[Point], sweep: Sweep) -> Generator[tuple[Point, Outcome], None, None]:
    function = _remote_function()
    paths = sweep.inputs.paths
    contents = [_send(path) for path in paths]
    file_bytes = sum(path.stat().st_size for path in paths)
    sweep.require_unchanged()
    waiting = deque(points)
    running: dict[Any, Point] = {}  # By their tasks.
    need = 0
    while waiting or running:
        cores, largest = _capacity()
        if not cores:
            print("the cluster has no cores; waiting for a machine to join it", file=sys.stderr)
        memory = file_bytes + (need or FIRST_POINT_BYTES)
        if largest is not None:  # A point that asked for more would wait for ever.
            memory = min(memory, largest)
        # The first runs alone. After that a queue keeps the cores busy, and shows an autoscaler
        # that more would help.
        while waiting and len(running) < (2 * cores + 1 if need else 1):
            point = waiting.popleft()
            job = pickle.dumps((point.invocation, paths))
            task = function.options(memory=memory).remote(sweep.build.digest, job, *contents)
            running[task] = point
        (task,), _ = ray.wait(list(running))
        outcome = _outcome_of(task)
        need = max(need, outcome.needed_bytes)
        yield running.pop(task), outcome


def run_on_ray(
    points: list[Point], sweep: Sweep, address: str
) -> Generator[tuple[Point, Outcome], None, None]:
    _require_recent_ray()
    require_authentication("here")
    address = _existing_cluster(address)
    if not points:
        return
    try:
        _connect(address)
        yield from _run(points, sweep)
    except ray.exceptions.RayError as error:
        raise Error(f"the Ray cluster at '{address}' failed: {error}") from None
    finally:
        # This stops running points. `ray.cancel` can abort the process if a task is just ending.
        ray.shutdown()
