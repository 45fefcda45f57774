"""Compiles one point, in a process of its own."""

import json
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright import Error, _native

from ._build import program

BAD_COMMAND_LINE = 2
HEADROOM = 1.5  # A later point may need more memory than any so far.
# Each compiler would bind its first thread to the same core.
OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
FIGURES = ("cycles", "max_tile_bytes", "free_tile_bytes", "assumed_cycle_share", "hypothetical")
# A point from an earlier release has none of these.
EFFICIENCY = (
    *("floor_cycles", "peak_share", "items_per_second", "items_are"),
    *("vendor_cycle_share", "guessed_cycle_share", "host_bytes"),
)


@dataclass(frozen=True)
class Invocation:
    model: str
    # Each has its name, then its value as some text and a whole path. Either may be empty.
    flags: tuple[tuple[str, str, str], ...]

    def arguments(self, root: str = "") -> list[str]:
        """For files that have been copied to the same paths under `root`."""
        model = self.model if self.model.startswith("builtin:") else root + self.model
        return [model, *(f"{n}={text}{path and root + path}" for n, text, path in self.flags)]


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]  # Those of FIGURES and EFFICIENCY, or an error.
    report: bytes = b""
    needed_bytes: int = 0  # The host memory to allow for a point like it. Zero if that is unknown.
    was_killed: bool = False  # From outside, so another try may do better.


def is_answer(figures: dict[str, Any]) -> bool:
    """Any other error may lie with the host, and says nothing about the point."""
    return "cycles" in figures or "the model does not fit" in figures["error"]


def machine_keys() -> list[str]:
    printed = subprocess.run([program(), "machine"], check=True, capture_output=True).stdout
    return [key for key in json.loads(printed) if key not in ("format", "version")]


class Compilation:
    """It starts at once. Closing it stops the process, and removes its files."""

    def __init__(self, invocation: Invocation, threads: int, root: str = "") -> None:
        self._root = root
        self._scratch = tempfile.TemporaryDirectory(prefix="tilewright-", dir=root or None)
        self._page, self._summary, self._log = (
            Path(self._scratch.name, name) for name in ("page.html", "summary", "log")
        )
        command = [str(program()), "compile", *invocation.arguments(root), "-o", os.devnull]
        command += ["--report", str(self._page), "--no-advice", "--json", "--threads", str(threads)]
        environment = {key: os.environ[key] for key in os.environ if key not in OPENMP_BINDING}
        _native.leave_openmp_place()  # Or the compiler would inherit that.
        with self._summary.open("wb") as out, self._log.open("wb") as errors:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=errors, env=environment
            )

    def __enter__(self) -> "Compilation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._scratch.cleanup()

    def has_ended(self) -> bool:
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT  # This leaves its memory use for `wait`.
        return os.waitid(os.P_PID, self._process.pid, flags) is not None

    def wait(self) -> Outcome:
        _, status, usage = os.wait4(self._process.pid, 0)
        code = self._process.returncode = os.waitstatus_to_exitcode(status)
        if code < 0:
            reason = f"the compiler was stopped by signal {-code}"
            return Outcome({"error": reason}, was_killed=-code in (signal.SIGKILL, signal.SIGTERM))
        needed_bytes = int(HEADROOM * 1024 * usage.ru_maxrss)
        if code > 0:
            failure = {"error": self._reason_for(code)}
            return Outcome(failure, needed_bytes=needed_bytes if is_answer(failure) else 0)
        found = json.loads(self._summary.read_bytes())
        figures = {key: found[key] for key in (*FIGURES, *EFFICIENCY)}
        figures["milliseconds"] = 1e3 * found["cycles"] / found["machine"]["clock_hz"]
        report = self._page.read_bytes().replace(self._root.encode(), b"")
        return Outcome(figures, report, needed_bytes)

    def _reason_for(self, code: int) -> str:
        said = self._log.read_bytes().decode(errors="backslashreplace").replace(self._root, "")
        if code == BAD_COMMAND_LINE:
            raise Error(said.partition("\n")[0])
        lines = (said.partition("error: ")[2] or said).strip().split("\n")
        return "; ".join(map(str.strip, lines)) or f"the compiler ended with status {code}"
