"""Which cores a session's threads may use, when OpenMP binds the thread that makes it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright

CORES = sorted(os.sched_getaffinity(0))
PROGRAM = """
import json, os, tilewright
others = set(os.listdir("/proc/self/task"))
session = tilewright.InferenceSession("builtin:vit-small", target="cpu", threads=2)
(worker,) = set(os.listdir("/proc/self/task")) - others
print(json.dumps([sorted(os.sched_getaffinity(int(thread))) for thread in (0, worker)]))
"""


@pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")
@pytest.mark.parametrize(
    ("setting", "allowed"),
    [
        ({"OMP_PROC_BIND": "true"}, CORES),
        ({"OMP_PLACES": "threads"}, CORES),
        ({"OMP_PLACES": f"{{{CORES[-1]}}},{{{CORES[0]}}}"}, [CORES[0], CORES[-1]]),
    ],
)
def test_a_worker_is_not_held_to_its_callers_place(setting, allowed):
    package = {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=os.environ | package | setting
    )
    caller, worker = json.loads(printed)
    assert len(caller) == 1
    # A sleeping worker keeps off its caller's core.
    assert sorted({*caller, *worker}) == allowed
