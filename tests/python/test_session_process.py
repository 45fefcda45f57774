"""A session and its process: Ctrl-C, the GIL, fork and exit. Each case has an interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright
from models import Net

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import tilewright

def load(target, **options):
    options |= {"tiles": 16, "effort": 0} if target == "ipu21" else {}
    return tilewright.InferenceSession("model.onnx", target=target, **options)

def check(session, rows=3):
    x = np.linspace(-1, 1, rows * 256, dtype=np.float32).reshape(rows, 256)
    (found,) = session.run({"x": x})
    weight = np.load("weight.npy")
    for _ in range(int(sys.argv[1])):
        x = np.tanh(x @ weight)
    np.testing.assert_allclose(found, x, atol=1e-3)

def refusal(work):
    try:
        work()
    except tilewright.Error as error:
        return str(error)

def interrupt(session, rows):
    feed = {"x": np.ones((rows, 256), np.float32)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ready = threading.Event()
    threading.Thread(target=lambda: ready.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
    sys.setswitchinterval(1000)  # So that thread runs only once the session releases the GIL.
    ready.set()
    try:
        session.run(feed)
    except KeyboardInterrupt:
        assert "no run to describe" in refusal(session.cycles), "the run went on to its end"
    else:
        raise AssertionError("not interrupted")

def in_child(work):
    sys.stdout.flush()
    if os.fork() == 0:
        signal.alarm(60)
        work()
        sys.exit()
    assert os.wait()[1] == 0
"""


@pytest.fixture
def script(tmp_path):
    """Runs Python beside a model of `layers` times tanh(x W), and returns what it printed."""

    def run(text, layers=2):
        net = Net()
        weight = np.linalg.qr(net.random(256, 256))[0]
        x, shared = net.input("x", net.random(1, 256), ["rows", 256]), net.operand(weight)
        for _ in range(layers):
            x = net.Tanh(net.MatMul(x, shared))
        onnx.save(net.model(x), tmp_path / "model.onnx")
        np.save(tmp_path / "weight.npy", weight)
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(text), str(layers)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_ctrl_c_ends_a_compile(script):
    printed = script("""
        session = tilewright.InferenceSession("model.onnx", threads=1)
        interrupt(session, rows=40_000)
        check(session)
        print("usable")
    """)
    assert printed == "usable\n"


def test_ctrl_c_ends_a_simulation(script):
    text = """
        session = load("ipu21", threads=1)
        check(session, rows=1024)
        interrupt(session, rows=1024)
        check(session)
        print("usable")
    """
    assert script(text, layers=300) == "usable\n"


def test_ctrl_c_ends_a_run_on_cpu(script):
    text = """
        session = load("cpu", threads=2)
        interrupt(session, rows=8192)
        check(session)
        print("usable")
    """
    assert script(text, layers=100) == "usable\n"


@pytest.mark.parametrize("target", ["ipu21", "cpu"])
def test_a_child_makes_its_own_session(script, target):
    printed = script(f"""
        session = load("{target}", threads=2)
        check(session)
        in_child(lambda: (check(load("{target}", threads=2)), print("child")))
        check(session, rows=5)
    """)
    assert printed == "child\n"


@pytest.mark.parametrize(("target", "threads"), [("ipu21", 2), ("cpu", 1), ("cpu", 3)])
def test_a_child_inherits_a_session(script, target, threads):
    printed = script(f"""
        session = load("{target}", threads={threads})
        check(session)
        in_child(lambda: (check(session), check(session, rows=5), print("child")))
        check(session, rows=7)
    """)
    assert printed == "child\n"


def test_a_grandchild_inherits_a_session_that_has_not_run_and_may_drop_it(script):
    printed = script("""
        sessions = [load("cpu", threads=2), load("cpu", threads=2)]
        def child():
            check(sessions[0])
            in_child(lambda: (check(sessions[0], rows=3), sessions.clear(), print("grandchild")))
            sessions.clear()
        in_child(child)
        check(sessions[1])
    """)
    assert printed == "grandchild\n"


def test_a_child_is_refused_a_session_that_was_running(script):
    printed = script("""
        session = tilewright.InferenceSession("builtin:vit-small", threads=1)
        def fork_then_stop(*_):
            in_child(lambda: (print(refusal(session.cycles), flush=True), os._exit(0)))
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, fork_then_stop)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            session.run({"pixel_values": np.ones((1, 3, 224, 224))})
        except KeyboardInterrupt:
            print("stopped")
    """)
    assert "when the process forked" in printed and printed.endswith("stopped\n")


@pytest.mark.parametrize("target", ["ipu21", "cpu"])
def test_exits_cleanly_while_daemon_threads_run(script, target):
    printed = script(f"""
        session, running = load("{target}", threads=2), threading.Event()
        def serve():
            while True:
                session.run({{"x": np.ones((3, 256), np.float32)}})
                running.set()
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        print(running.wait())
    """)
    assert printed == "True\n"
