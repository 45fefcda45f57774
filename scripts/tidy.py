"""Runs clang-tidy on each unit of a build, unless that unit has passed as it now stands.

A unit is known by its preprocessed text, comments included, its flags, the checks and the linter's
version. The digests of those that passed are kept in the build's folder.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = [
    "clang-tidy",
    "--quiet",
    "--extra-arg=-fno-caret-diagnostics",
    "--checks=-bugprone-suspicious-include",
]
SEPARATE_PROJECTS = ["tests/fuzz/*.cpp", "tests/*/package/*.cpp", "examples/session/*.cpp"]
SEPARATE_FLAGS = ["-std=c++20", "-Isrc", "-Iinclude", "-DONNX_ML=1", "-DONNX_NAMESPACE=onnx"]


@dataclass(frozen=True)
class Unit:
    file: str
    flags: list[str]
    folder: Path


def built_units(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = entry["file"]
        if (
            file.endswith((".cpp", ".cxx"))
            and "/nanobind" not in file
            and "/generated/" not in file
        ):
            words = shlex.split(entry["command"])
            units.append(Unit(file, words[1 : words.index("-o")], Path(entry["directory"])))
    return units


def separate_units() -> list[Unit]:
    files = [file for pattern in SEPARATE_PROJECTS for file in sorted(ROOT.glob(pattern))]
    return [Unit(str(file), SEPARATE_FLAGS, ROOT) for file in files]


def passes(unit: Unit, settings: bytes, passed: Path) -> bool:
    preprocess = ["c++", "-E", "-C", "-dD", *unit.flags, unit.file]
    text = subprocess.run(preprocess, cwd=unit.folder, stdout=subprocess.PIPE, check=True).stdout
    stamp = passed / hashlib.sha256(settings + repr(unit.flags).encode() + text).hexdigest()
    if not stamp.exists():
        lint = [*TIDY, unit.file, "--", *unit.flags]
        if subprocess.run(lint, cwd=unit.folder, check=False).returncode != 0:
            return False
        stamp.touch()
    return True


def main(build: Path) -> int:
    version = subprocess.run(["clang-tidy", "--version"], capture_output=True, check=True).stdout
    settings = version + repr(TIDY).encode() + (ROOT / ".clang-tidy").read_bytes()
    passed = build / "tidy-passed"
    passed.mkdir(exist_ok=True)
    units = built_units(build) + separate_units()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: passes(unit, settings, passed), units))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
