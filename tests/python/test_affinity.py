"""Which cores a session's threads may use, when OpenMP binds the thread that makes it."""

import json
import os
import subprocess
import sys

import pytest

from sweeps import ENVIRONMENT

CORES = sorted(os.sched_getaffinity(0))
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")
PROGRAM = """
import json, os, tilewright
others = set(os.listdir("/proc/self/task"))
session = tilewright.InferenceSession("builtin:vit-small", target="cpu", threads=2)
(worker,) = set(os.listdir("/proc/self/task")) - others
print(json.dumps([sorted(os.sched_getaffinity(int(thread))) for thread in (0, worker)]))
"""


@pytest.mark.parametrize(
    ("setting", "allowed"),
    [
        ({"OMP_PROC_BIND": "true"}, CORES),
        ({"OMP_PLACES": "threads"}, CORES),
        ({"OMP_PLACES": f"{{{CORES[-1]}}},{{{CORES[0]}}}"}, [CORES[0], CORES[-1]]),
    ],
)
def test_a_worker_is_not_held_to_its_callers_place(setting, allowed):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=ENVIRONMENT | setting)
    caller, worker = json.loads(printed)
    assert len(caller) == 1
    # A sleeping worker keeps off its caller's core.
    assert sorted({*caller, *worker}) == allowed


COMPILER = """
import os, time
from tilewright.sweep._compile import Compilation, Invocation
with Compilation(Invocation("builtin:vit-small", ()), 1) as compilation:
    time.sleep(0.3)  # For its OpenMP to load.
    print(sorted(os.sched_getaffinity(compilation._process.pid)))
"""


def test_the_compilers_of_a_sweep_may_use_every_core():
    environment = ENVIRONMENT | {"OMP_PROC_BIND": "true"}
    assert (
        json.loads(subprocess.check_output([sys.executable, "-c", COMPILER], env=environment))
        == CORES
    )
