"""Runs points side by side on this machine, as far as its cores and memory allow."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import psutil

from tilewright import _native

from ._compile import Outcome, compile_point
from ._points import Point

HEADROOM = 1.5  # A later point may need more memory than any so far.


def _workers(cores: int, memory: int, peak: int) -> int:
    """One runs alone until it is known what a point takes."""
    return max(1, min(cores, int(memory / (HEADROOM * peak)))) if peak else 1


def run_locally(points: list[Point], cores: int | None) -> Iterator[tuple[Point, Outcome]]:
    cores = cores or len(os.sched_getaffinity(0))
    memory = min(psutil.virtual_memory().available, _native.memory_limit())
    waiting = deque(points)
    running: dict[Future[Outcome], tuple[Point, bool]] = {}
    peak = 0
    with ThreadPoolExecutor(cores) as pool:
        while waiting or running:
            workers = _workers(cores, memory, peak)
            while waiting and len(running) < workers:
                threads = cores // min(workers, len(waiting) + len(running))
                point = waiting.popleft()
                running[pool.submit(compile_point, point.invocation, threads)] = point, workers == 1
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                point, was_alone = running.pop(future)
                outcome = future.result()
                peak = max(peak, outcome.peak_bytes)
                if outcome.was_killed and not was_alone:  # Most likely for lack of memory.
                    peak = memory
                    waiting.append(point)
                else:
                    yield point, outcome
