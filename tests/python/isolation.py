"""Runs a test where nothing that it starts can reach another machine. Ray needs this: it asks
cloud metadata addresses where it runs, and reports that its usage statistics are off."""

import fcntl
import functools
import inspect
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# With process ids of its own, a test finds no other Ray, and leaves no process behind.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SCRATCH = "TILEWRIGHT_ISOLATED_HOME"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray on loopback.
}


def interfaces():
    return [name for _, name in socket.if_nameindex()]


@functools.cache
def namespace_command():
    """None if this machine gives no namespace with only loopback."""
    for command in (UNSHARE, [*UNSHARE, "--map-root-user"]):
        try:
            done = subprocess.run([*command, sys.executable, __file__], capture_output=True)
        except FileNotFoundError:
            return None
        if done.stdout.split() == [b"lo"]:
            return command
    return None


def raise_loopback():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def run_isolated(test_id):
    if namespace_command() is None:
        pytest.skip("unshare cannot make a network namespace that has only loopback")
    with tempfile.TemporaryDirectory() as home:  # Ray's sockets need a short path.
        # With this file, Ray does not ask which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "PYTEST_"))}
        environment = (
            kept | QUIET_RAY | dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR", SCRATCH), home)
        )
        command = [*namespace_command(), sys.executable, "-m", "pytest", "-q", test_id]
        command += ["-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def isolated(test):
    """Runs the test in another pytest, with only loopback and a scratch home."""

    @functools.wraps(test)
    def wrapper(**fixtures):
        if SCRATCH not in os.environ:
            return run_isolated(f"{inspect.getfile(test)}::{test.__name__}")
        assert interfaces() == ["lo"]
        assert Path.home() == Path(os.environ[SCRATCH])
        assert (Path.home() / "ray_bootstrap_config.yaml").exists()
        raise_loopback()
        return test(**fixtures)

    return wrapper


if __name__ == "__main__":
    raise_loopback()
    print(*interfaces())
