"""What a sweep's command line asks for: the points, and the files that they read."""

import hashlib
import itertools
import json
import math
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from tilewright import Error, _native

from ._compile import Invocation, machine_keys, program

PATH_FLAGS = ("--inputs", "--input", "--calibrate", "--plan", "--machine")
PLAIN_FLAGS = (
    *("--dim", "--set", "--precision", "--tiles", "--effort"),
    *("--cost-model", "--relocation", "--patcher", "--pointers"),
)
MOST_POINTS = 100_000

Flag = tuple[str, str]
Value = int | float | str


@dataclass(frozen=True)
class Point:
    settings: dict[str, Value]
    invocation: Invocation
    identity: str  # Changes with anything that could change the result.

    def command(self) -> str:
        return shlex.join(["tilewright", "run", *self.invocation.arguments()])


def _number(key: str, text: str) -> Value:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise Error(f"--vary {key} has '{text}', which is not a number")
    return int(value) if value.is_integer() else value


def _parse_list(text: str) -> tuple[str, list[Value]]:
    key, equals, rest = text.rpartition("=")
    if not equals or not key:
        raise Error(f"--vary {text} does not have the form KEY=A,B,C")
    texts = [item.strip() for item in rest.split(",")]
    return key, list(dict.fromkeys(t if key == "precision" else _number(key, t) for t in texts))


def _split_path(name: str, value: str) -> tuple[str, str]:
    """What stands before the path in a flag's value, and the path."""
    before, equals, path = value.partition("=") if name == "--input" else ("", "", value)
    return before + equals, path


def _whole_path(path: Path) -> Path:
    """A link to a file is kept, since a model's external data may lie beside the link."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (
        Path(folder, name)
        for folder, _, names in os.walk(path, followlinks=True)
        for name in names
        if name.lower().endswith((".npy", ".npz"))
    )
    return sorted(found)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class Sweep:
    def __init__(self, model: str, flags: list[Flag], lists: list[str]) -> None:
        self.title = model
        if not model.startswith("builtin:"):
            model = str(_whole_path(Path(model)))
        files, self._dimensions = _native.inspect_model(model)
        self.files = [Path(file) for file in files]
        self._machine_keys = machine_keys()
        self._invocation = Invocation(model, tuple(self._locate(*flag) for flag in flags))
        compiler = [program(), Path(_native.__file__)]  # A wheel's program is only a launcher.
        self._contents = [_digest(path) for path in (*compiler, *self.files)]

        self.lists: dict[str, list[Value]] = {}
        for key, values in map(_parse_list, lists):
            if key in self.lists:
                raise Error(f"'{key}' is varied twice")
            self.lists[key] = values
        if (count := math.prod(map(len, self.lists.values()))) > MOST_POINTS:
            raise Error(f"the sweep has {count} points, past the limit of {MOST_POINTS}")
        self.points = [
            self._point(dict(zip(self.lists, values, strict=True)))
            for values in itertools.product(*self.lists.values())
        ]

    def _locate(self, name: str, value: str) -> tuple[str, str, str]:
        if name not in PATH_FLAGS:
            return name, value, ""
        before, path = _split_path(name, value)
        whole = _whole_path(Path(path))
        self.files += _files_under(whole)
        return name, before, str(whole)

    def _flag_for(self, key: str) -> tuple[str, str]:
        """The flag that sets a key, and what its value starts with."""
        if key in ("tiles", "precision"):
            return f"--{key}", ""
        if key in self._machine_keys or key in self._dimensions:
            return "--set" if key in self._machine_keys else "--dim", f"{key}="
        known = ", ".join(["tiles", "precision", *self._machine_keys, *self._dimensions])
        raise Error(f"cannot vary '{key}'; for this model there are {known}")

    def _point(self, settings: dict[str, Value]) -> Point:
        flags = list(self._invocation.flags)
        for key, value in settings.items():
            name, start = self._flag_for(key)
            flags = [flag for flag in flags if flag[0] != name or not flag[1].startswith(start)]
            flags.append((name, f"{start}{value}", ""))
        if settings.get("precision", "fp8") != "fp8":
            flags = [flag for flag in flags if flag[0] != "--calibrate"]
        invocation = Invocation(self._invocation.model, tuple(flags))
        described = [sorted(invocation.arguments()), list(map(str, self.files)), self._contents]
        identity = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]
        return Point(settings, invocation, identity)
