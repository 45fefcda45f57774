"""Compiles one point, in a process of its own."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright import Error

BAD_COMMAND_LINE = 2
FIGURES = ("cycles", "max_tile_bytes", "free_tile_bytes", "assumed_cycle_share", "hypothetical")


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
    figures: dict[str, Any]  # Those of FIGURES, or an error.
    report: bytes = b""
    peak_bytes: int = 0  # Of this host's memory.
    was_killed: bool = False


def program() -> Path:
    """The tilewright that came with this package: in its build folder, or among the scripts."""
    build = Path(__file__).parents[3]
    folders = [str(build), sysconfig.get_path("scripts"), *os.get_exec_path()]
    found = shutil.which("tilewright", path=os.pathsep.join(folders))
    if found is None:
        raise Error("cannot find the tilewright program; add its folder to PATH")
    return Path(found)


def machine_keys() -> list[str]:
    printed = subprocess.run([program(), "machine"], check=True, capture_output=True).stdout
    return [key for key in json.loads(printed) if key not in ("format", "version")]


def compile_point(invocation: Invocation, threads: int, root: str = "") -> Outcome:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        page, summary, log = (Path(scratch, name) for name in ("page.html", "summary", "log"))
        command = [str(program()), "compile", *invocation.arguments(root), "-o", os.devnull]
        command += ["--report", str(page), "--no-advice", "--json", "--threads", str(threads)]
        with summary.open("wb") as out, log.open("wb") as errors:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        said = log.read_text(errors="replace").replace(root, "")
        if process.returncode == BAD_COMMAND_LINE:
            raise Error(said.splitlines()[0])
        if process.returncode < 0:
            reason = f"the compiler was stopped by signal {-process.returncode}"
            return Outcome({"error": reason}, was_killed=True)
        if process.returncode > 0:
            lines = said.partition("error: ")[2].splitlines()
            return Outcome({"error": "; ".join(line.strip() for line in lines)})
        found = json.loads(summary.read_bytes())
        figures = {key: found[key] for key in FIGURES}
        figures["milliseconds"] = 1e3 * found["cycles"] / found["machine"]["clock_hz"]
        report = page.read_bytes().replace(root.encode(), b"")
        return Outcome(figures, report, usage.ru_maxrss * 1024)
