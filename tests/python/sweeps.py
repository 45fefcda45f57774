"""Starts tilewright-sweep, and makes models and builds for it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time

import onnx

from command import BINARY
from models import Net

ENVIRONMENT = os.environ | {"PYTHONPATH": str(BINARY.parent / "python")}
LISTS = [
    "tile_bytes=245760,638976,737280",
    "barrier_cycles=100,900",
    "tiles=16,48",
    "precision=f32,f16",
]


def start(tw, *arguments, lists=LISTS, environment=ENVIRONMENT, before=(), as_json=True):
    command = [*before, sys.executable, "-m", "tilewright.sweep", *arguments, "--effort", "0"]
    command += ["--json"] * as_json + [f"--vary={each}" for each in lists]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        command, cwd=tw.folder, env=environment, text=True, start_new_session=True, **pipes
    )


def finish(process, status=0):
    printed, said = process.communicate(timeout=300)
    assert process.returncode == status and "Traceback" not in said, said
    return json.loads(printed) if status == 0 else said


def wait_for(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.01)


def wait_for_points(folder, count, process):
    wait_for(lambda: len(list(folder.glob("points/*.json"))) >= count, process)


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


def save_small(tw, columns=64, dimension="batch"):
    net = Net(0)
    x = net.input("x", net.random(8, 64), [dimension, 64])
    return tw.save(net.model(net.linear(x, 64, columns)), net.inputs)


def other_build(tw, script, name="build"):
    """The environment of a build whose program runs a shell script before each compile."""
    build = tw.folder / name
    shutil.copytree(BINARY.parent / "python/tilewright", build / "python/tilewright")
    (build / "tilewright").write_text(
        f'#!/bin/sh\nif [ "$1" = compile ]; then\n{script}\nfi\n'
        f'exec {shlex.quote(str(BINARY))} "$@"\n'
    )
    (build / "tilewright").chmod(0o755)
    return ENVIRONMENT | {"PYTHONPATH": str(build / "python")}
