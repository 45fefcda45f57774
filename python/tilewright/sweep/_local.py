"""Runs points side by side on this machine, as far as its cores and memory allow."""

import time
from collections import deque
from collections.abc import Generator

import psutil

from tilewright import _native

from ._compile import Compilation, Outcome
from ._points import Point, Sweep

POLL_SECONDS = 0.01


def _workers(cores: int, memory: int, need: int) -> int:
    """One runs alone until it is known what a point takes."""
    return max(1, min(cores, memory // need)) if need else 1


def run_locally(
    points: list[Point], sweep: Sweep, cores: int | None
) -> Generator[tuple[Point, Outcome], None, None]:
    """Closing it stops the compilers that still run."""
    cores = cores or _native.default_thread_count()
    memory = min(psutil.virtual_memory().available, _native.memory_limit())
    waiting = deque(points)
    running: dict[Compilation, tuple[Point, bool]] = {}
    need = 0
    try:
        while waiting or running:
            workers = _workers(cores, memory, need)
            while waiting and len(running) < workers:
                threads = cores // min(workers, len(waiting) + len(running))
                point = waiting.popleft()
                running[Compilation(point.invocation, threads)] = point, workers == 1
            time.sleep(POLL_SECONDS)
            for compilation in [each for each in running if each.has_ended()]:
                with compilation:
                    point, was_alone = running.pop(compilation)
                    sweep.require_unchanged()
                    outcome = compilation.wait()
                need = max(need, outcome.needed_bytes)
                if outcome.was_killed and not was_alone:  # Most likely for lack of memory.
                    need = memory
                    waiting.append(point)
                else:
                    yield point, outcome
    finally:
        for compilation in running:
            compilation.close()
