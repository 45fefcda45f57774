"""Runs named stages of commands, each with a time limit and a log, and goes on after a failure."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SHOWN_LINES = 40
# A step says in its output what it left out, and which targets fell short.
SKIP = re.compile(r"^\s*(skipped:|SKIPPED).*", re.M)
MISS = re.compile(r"\bmissed\b")

# Gives the reason if a step cannot run here. It is asked only when the step's turn comes.
Obstacle = Callable[[], str | None]


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[object]
    seconds: float
    obstacle: Obstacle = field(default=lambda: None)


@dataclass(frozen=True)
class Stage:
    name: str
    purpose: str
    steps: Sequence[Step]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


@dataclass(frozen=True)
class Outcome:
    stage: str
    step: str
    verdict: str  # "passed", "failed", "timed out", "skipped" or "skipped in part"
    seconds: float = 0
    remark: str = ""

    @property
    def has_failed(self) -> bool:
        return self.verdict in ("failed", "timed out")


def run_within(command: list[str], seconds: float, log: Path) -> int | None:
    """The exit status, or None if the command and its children had to be killed."""
    with log.open("a") as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            print(error, file=output)
            return 127
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:  # It does not wait for them: a process in a hung driver call may never end.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def judge(status: int | None, output: str) -> tuple[str, str]:
    last_line = (output.strip().splitlines() or [""])[-1].strip()
    if status is None:
        return "timed out", last_line
    if status != 0:
        return "failed", last_line or f"exit status {status}"
    misses = len(MISS.findall(output))
    remarks = [f"{misses} missed"] if misses else []
    if skip := SKIP.search(output):
        return "skipped in part", "; ".join([*remarks, skip[0].strip()])
    return "passed", "".join(remarks)


def run_step(stage: str, step: Step, log: Path) -> Outcome:
    command = [str(word) for word in step.command]
    print(f"== {stage}: {step.name}", flush=True)
    obstacle = step.obstacle()
    with log.open("a") as output:
        print(
            f"== {step.name}: {f'skipped: {obstacle}' if obstacle else shlex.join(command)}",
            file=output,
        )
    if obstacle:
        return Outcome(stage, step.name, "skipped", remark=obstacle)
    first_byte, start = log.stat().st_size, time.monotonic()
    status = run_within(command, step.seconds, log)
    text = log.read_bytes()[first_byte:].decode(errors="replace")
    print(*text.splitlines()[-SHOWN_LINES:], sep="\n", flush=True)
    verdict, remark = judge(status, text)
    return Outcome(stage, step.name, verdict, time.monotonic() - start, remark)


def table_of(outcomes: Sequence[Outcome]) -> str:
    lines = [f"{'Stage':13} {'Step':22} {'Result':16} Seconds"]
    for each in outcomes:
        row = f"{each.stage:13} {each.step:22} {each.verdict:16} {each.seconds:7.0f}"
        lines.append(f"{row}  {each.remark[:120]}".rstrip())
    return "\n".join(lines)


def conclusion_of(outcomes: Sequence[Outcome], stages_left_out: int) -> str:
    failed = sum(each.has_failed for each in outcomes)
    passed = sum(each.verdict == "passed" for each in outcomes)
    if passed == len(outcomes) and not stages_left_out:
        return "Passed: every step of every stage."
    counts = f"Steps: {passed} passed, {failed} failed, {len(outcomes) - passed - failed} skipped."
    return counts + (f" Other stages not run: {stages_left_out}." if stages_left_out else "")


def run_stages(stages: Sequence[Stage], folder: Path, stages_left_out: int = 0) -> bool:
    """Whether nothing failed. The table is saved after each step, in case this is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    summary = folder / "summary.txt"
    outcomes: list[Outcome] = []
    for stage in stages:
        log = folder / f"{stage.name}.log"
        log.write_text("")
        for step in stage.steps:
            outcomes.append(run_step(stage.name, step, log))
            summary.write_text(table_of(outcomes) + "\n")
    text = f"{table_of(outcomes)}\n{conclusion_of(outcomes, stages_left_out)}\n"
    summary.write_text(text)
    print(f"\n{text}The logs are in {folder}.")
    return not any(each.has_failed for each in outcomes)
