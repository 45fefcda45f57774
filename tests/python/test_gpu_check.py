"""scripts/gpu-check, on stand-ins for the GPU's programs."""

import json
import os
import re
import subprocess
import sys
import time

import pytest

from command import ROOT

sys.path.append(str(ROOT / "scripts"))
import stages

REPORT = {
    "device": "NVIDIA H100",
    "run_seconds": 1e-4,
    "seconds_per_step": 1e-3,
    "bandwidth_share": 0.8,
}
OURS = f"""
[ "$1" = swimlane ] && exit
[ "$2" = builtin:smollm2-135m ] && echo "error: a fault" >&2 && exit 1
while [ $# -gt 0 ]; do [ "$1" = --trace ] && echo {{}} >"$2"; shift; done
echo '{json.dumps(REPORT)}'
"""


@pytest.fixture
def check(tmp_path):
    def run(*arguments, **scripts):
        for name, text in ({"nvidia-smi": "echo 9.0", "gpu_tests": "echo ok"} | scripts).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        return subprocess.run(
            [ROOT / "scripts/gpu-check", "--prebuilt", ".", "--out", "a folder", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )

    return run


def results(folder):
    rows = (folder / "summary.txt").read_text().splitlines()[1:-1]
    return {(row[:13].strip(), row[14:36].strip()): row[37:53].strip() for row in rows}


def test_the_first_stage_goes_on_after_failures_and_says_what_is_missed(check, tmp_path):
    done = check("first", gpu_tests="echo FAILED a_test; exit 1", tilewright=OURS)
    out = tmp_path / "a folder"
    assert done.returncode == 1 and "Passed" not in done.stdout
    assert list(results(out).values()) == ["failed", "passed", "failed", "passed"]
    log = (out / "first.log").read_text()
    assert "FAILED a_test" in log and "error: a fault" in log
    assert re.search("llama-3.2-1b, 256 tokens +1000 us.*target 920 us: missed", log)
    assert {path.name for path in out.glob("*.json*")} == {
        "minilm-l6.trace.json.gz",
        "llama-3.2-1b.trace.json.gz",
    }


def test_with_no_stage_named_all_run_and_what_is_skipped_has_not_passed(check, tmp_path):
    programs = dict.fromkeys(["gpu_axpy", "gpu_attention"], "true") | {"gpu_bench": 'echo "$@"'}
    done = check("--seed", "2", **programs, **{"compute-sanitizer": 'echo "$@"'})
    found = results(tmp_path / "a folder")
    assert done.returncode == 0 and "Passed" not in done.stdout
    assert {found["first", "llama-3.2-1b"], found["operators", "operators"]} == {"skipped"}
    assert found["runtime", "benchmarks"] == found["racecheck", "device tests"] == "passed"
    assert [stage for stage, _ in found][-9::3] == ["memcheck", "synccheck", "racecheck"]
    assert "\n--seed 2" in (tmp_path / "a folder/runtime.log").read_text()
    assert (
        "\n--error-exitcode 1 --tool memcheck" in (tmp_path / "a folder/memcheck.log").read_text()
    )


def test_the_first_stage_cannot_take_four_minutes(check):
    assert int(re.search(r"^  first +(\d+) s", check("--help").stdout, re.M)[1]) < 240


def test_refusals(check):
    assert "there is no stage firts" in check("firts").stderr
    assert "no NVIDIA GPU" in check(**{"nvidia-smi": "exit 9"}).stderr


def test_a_step_that_hangs_is_killed_with_its_children_and_keeps_its_last_line(tmp_path):
    late = tmp_path / "late"
    steps = [
        stages.Step(
            "hangs", ["sh", "-c", 'echo start a_test; (sleep 2; touch "$0") & sleep 60', late], 1
        ),
        stages.Step("absent", [tmp_path / "nothing"], 5),
        stages.Step("part", ["echo", "skipped: the peers"], 5),
    ]
    assert not stages.run_stages([stages.Stage("only", "", steps)], tmp_path)
    assert list(results(tmp_path).values()) == ["timed out", "failed", "skipped in part"]
    assert "start a_test" in (tmp_path / "summary.txt").read_text()
    time.sleep(1.5)
    assert not late.exists()


def test_only_a_whole_run_has_passed(tmp_path, capsys):
    fine = [stages.Stage("only", "", [stages.Step("fine", ["true"], 5)])]
    assert stages.run_stages(fine, tmp_path, stages_left_out=1)
    assert "Passed" not in capsys.readouterr().out
    assert stages.run_stages(fine, tmp_path)
    assert "Passed" in capsys.readouterr().out
