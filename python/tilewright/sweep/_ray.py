"""Runs points on a Ray cluster, whose workers have tilewright but none of the caller's files."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright import Error, __version__

from ._compile import Invocation, Outcome, compile_point
from ._points import Point

try:
    import ray
except ImportError as missing:
    raise Error("--ray needs Ray\n  help: pip install 'tilewright[ray]'") from missing

RETRIES = 5


class _KilledError(Exception):
    """Another try, perhaps on another worker, may do better."""


def _work(invocation: Invocation, version: str, paths: list[Path], *contents: bytes) -> Outcome:
    if version != __version__:
        raise Error(f"a worker has tilewright {__version__}, and the caller {version}")
    with tempfile.TemporaryDirectory(prefix="tilewright-") as root:
        for path, content in zip(paths, contents, strict=True):
            copy = Path(f"{root}{path}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        outcome = compile_point(invocation, 1, root)
    if outcome.was_killed:
        raise _KilledError(outcome.figures["error"])
    return outcome


def _outcome_of(task: Any) -> Outcome:
    try:
        outcome: Outcome = ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, Error):
            raise cause from None
        return Outcome({"error": f"its workers failed: {cause}".splitlines()[0]}, was_killed=True)
    return outcome


def run_on_ray(
    points: list[Point], files: list[Path], address: str
) -> Iterator[tuple[Point, Outcome]]:
    if not points:
        return
    ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    try:
        work: Any = ray.remote(num_cpus=1, max_retries=RETRIES, retry_exceptions=True)(_work)
        contents = [ray.put(path.read_bytes()) for path in files]
        running = {work.remote(p.invocation, __version__, files, *contents): p for p in points}
        while running:
            (task,), _ = ray.wait(list(running))
            yield running.pop(task), _outcome_of(task)
    finally:
        ray.shutdown()
