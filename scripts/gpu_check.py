"""Runs the tests, benchmarks and sanitizers that need a GPU, in stages. It installs nothing.

It builds the runtime's programs with CMake and nvcc, and takes the cuda target from scripts/build
if that has run. For a GPU machine that cannot build, use --pack elsewhere and --prebuilt there.
"""

import argparse
import functools
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from stages import Obstacle, Stage, Step, run_stages

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/gpu-check"
PACKED_MACHINES = "80-real;90-real;100-real;120-real"
BUILD_SECONDS = 900
# The sanitizers cannot count these for themselves. See WorkerNotes in list_launch.h.
MBARRIERS = 34


def last_line_if_failing(*command: object) -> str | None:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    lines = (done.stdout + done.stderr).strip().splitlines()
    return None if done.returncode == 0 else (lines or ["it failed"])[-1]


@dataclass(frozen=True)
class Checks:
    programs: Path  # The runtime's.
    target: Path  # With the command, and the Python package.
    out: Path
    seed: int

    def lacks_command(self) -> str | None:
        is_there = (self.target / "tilewright").exists()
        return None if is_there else "the cuda target needs scripts/build, or --prebuilt"

    def lacks_test_tools(self) -> str | None:
        imports = "import pytest, ml_dtypes, onnx, onnxruntime"
        return self.lacks_command() or last_line_if_failing(sys.executable, "-c", imports)

    def lacks_transformers(self) -> str | None:
        absent = [name for name in ("torch", "transformers", "onnx") if not find_spec(name)]
        return self.lacks_command() or (f"it needs {absent[0]}" if absent else None)

    def lacks_package(self) -> str | None:
        code = "import sys; sys.path.insert(0, sys.argv[1]); import tilewright"
        if obstacle := self.lacks_test_tools():
            return obstacle
        error = last_line_if_failing(sys.executable, "-B", "-c", code, self.target / "python")
        version = "{}.{}".format(*sys.version_info)
        return error and f"no package for Python {version}; see --python: {error}"

    @functools.cached_property
    def lacks_sanitizer(self) -> str | None:
        """A machine that cannot be debugged fails even a program that has run on GPUs."""
        axpy = self.programs / "gpu_axpy"
        error = last_line_if_failing("compute-sanitizer", "--error-exitcode", 1, axpy)
        return error and f"compute-sanitizer fails on gpu_axpy: {error}"

    def models(self, name: str, seconds: int, obstacle: Obstacle, *flags: object) -> Step:
        command = [sys.executable, "-B", "bench/gpu_models.py", self.target / "tilewright", *flags]
        return Step(name, command, seconds, obstacle)

    def pytest(self, name: str, seconds: int, obstacle: Obstacle) -> Step:
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        command += ["--maxfail=10", "--tb=short", f"tests/cuda/test_{name}.py"]
        return Step(name, command, seconds, obstacle)

    def sanitizer(self, tool: str) -> Stage:
        def step(name: str, program: Path, arguments: str) -> Step:
            command: list[object] = ["compute-sanitizer", "--error-exitcode", 1, "--tool", tool]
            command += ["--num-cuda-barriers", MBARRIERS, program, *arguments.split()]
            is_target = program.name == "tilewright"
            return Step(
                name,
                command,
                180,
                lambda: (is_target and self.lacks_command()) or self.lacks_sanitizer,
            )

        ours = self.target / "tilewright"
        return Stage(
            tool,
            f"compute-sanitizer's {tool}",
            [
                step("device tests", self.programs / "gpu_tests", "--sanitized"),
                step("minilm-l6", ours, "run builtin:minilm-l6 --target cuda --dim sequence=20"),
                step(
                    "smollm2-135m",
                    ours,
                    "generate builtin:smollm2-135m --target cuda --precision int4"
                    " --tokens 5 --max-new-tokens 3",
                ),
            ],
        )

    def stages(self) -> list[Stage]:
        def traced(model: str, seconds: int) -> Step:
            return self.models(
                model, seconds, self.lacks_command, "--trace", model, "--out", self.out
            )

        def compared(name: str, purpose: str, obstacle: Obstacle = self.lacks_command) -> Stage:
            return Stage(name, purpose, [self.models(name, 540, obstacle, "--only", name)])

        bench = self.programs / "gpu_bench"
        return [
            Stage(
                "first",
                "the device tests, then times and traces of three models",
                [
                    Step("device tests", [self.programs / "gpu_tests"], 65),
                    traced("minilm-l6", 25),
                    traced("smollm2-135m", 40),
                    traced("llama-3.2-1b", 105),
                ],
            ),
            Stage(
                "target",
                "the cuda target's tests",
                [
                    self.pytest("kernels", 200, self.lacks_test_tools),
                    self.pytest("command", 220, self.lacks_test_tools),
                    self.pytest("python", 120, self.lacks_package),
                ],
            ),
            Stage(
                "operators",
                "every operator, against ONNX's cases and ONNX Runtime",
                [self.pytest("operators", 540, self.lacks_package)],
            ),
            compared("transformers", "seeded models against transformers", self.lacks_transformers),
            compared("encoders", "encoders beside PyTorch"),
            compared("decoders", "decoders beside PyTorch"),
            compared("variants", "a batch, int4, a long context, and no staging behind the gate"),
            Stage(
                "runtime",
                "the runtime's examples and benchmarks",
                [
                    Step("axpy", [self.programs / "gpu_axpy"], 30),
                    Step(
                        "paged attention",
                        [self.programs / "gpu_attention", self.out / "attention.json"],
                        30,
                    ),
                    Step("benchmarks", [bench, "--seed", self.seed], 300),
                ],
            ),
            *map(self.sanitizer, ("memcheck", "synccheck", "racecheck")),
        ]


def folder(text: str) -> Path:
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    stages = Checks(BUILD, BUILD, BUILD, 0).stages()
    listing = [f"  {stage.name:13} {stage.seconds:3.0f} s  {stage.purpose}" for stage in stages]
    parser = argparse.ArgumentParser(
        prog="scripts/gpu-check",
        description=__doc__,
        epilog="\n".join(["stages, with their time limits:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="by default all, in order")
    parser.add_argument(
        "--out",
        default=BUILD / "results",
        help="for logs, figures and traces",
        type=folder,
        metavar="DIR",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--pack", help="only build, into this folder; it needs no GPU", type=folder, metavar="DIR"
    )
    source.add_argument("--prebuilt", help="run what --pack has left", type=folder, metavar="DIR")
    parser.add_argument(
        "--python", default=sys.executable, help="for --pack: a Python of the GPU machine's version"
    )
    parser.add_argument("--seed", type=int, default=1, help="for the runtime's benchmarks")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - {stage.name for stage in stages}:
        parser.error(f"there is no stage {min(unknown)}; --help lists them")
    return arguments


def pack(programs: Path, python: str) -> None:
    found = shutil.which(python) or sys.exit(f"gpu-check: there is no {python}")
    command = [ROOT / "scripts/gpu-build", programs, PACKED_MACHINES, os.path.abspath(found)]
    if subprocess.run(list(map(str, command))).returncode != 0:
        sys.exit("gpu-check: the build failed")
    print("On the GPU's machine, in a checkout, run:")
    print(f"  scripts/gpu-check --prebuilt {shlex.quote(os.path.relpath(programs))}")


def machines_here() -> str:
    """As CMake names them."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    if last_line_if_failing(*query):
        sys.exit(
            "gpu-check: no NVIDIA GPU, or no driver for it; "
            "scripts/test runs the checks that need none"
        )
    capabilities = set(subprocess.check_output(query, text=True).split())
    return ";".join(f"{each.replace('.', '')}-real" for each in sorted(capabilities))


def main() -> None:
    arguments = parse_arguments()
    os.environ["PATH"] += ":/usr/local/cuda/bin"
    if arguments.pack:
        return pack(arguments.pack, arguments.python)
    machines = machines_here()
    if arguments.prebuilt and not (arguments.prebuilt / "gpu_tests").exists():
        sys.exit(f"gpu-check: '{arguments.prebuilt}' is not what --pack leaves")
    checks = Checks(
        arguments.prebuilt or BUILD / "programs",
        arguments.prebuilt or ROOT / "build/release",
        arguments.out,
        arguments.seed,
    )
    every = checks.stages()
    stages = [stage for stage in every if stage.name in arguments.stages or not arguments.stages]
    left_out = len(every) - len(stages)
    if not arguments.prebuilt:
        shutil.rmtree(checks.programs, ignore_errors=True)  # Or a failed build would run old ones.
        build = Step("runtime", ["scripts/gpu-build", checks.programs, machines], BUILD_SECONDS)
        stages.insert(0, Stage("build", "", [build]))

    os.chdir(ROOT)
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.environ |= {"PYTHONUNBUFFERED": "1", "TILEWRIGHT_BUILD": str(checks.target)}
    os.environ["TILEWRIGHT_CACHE_GB"] = "0"  # Leaves the user's cache of weights alone.
    sys.exit(0 if run_stages(stages, checks.out, left_out) else 1)


if __name__ == "__main__":
    main()
