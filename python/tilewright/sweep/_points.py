"""What a sweep's command line asks for: the points, and the files that they read."""

import hashlib
import itertools
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

from tilewright import Error, _native

from ._build import this_build
from ._compile import Invocation, machine_keys
from ._snapshot import Snapshot
from ._text import printable, shell_word

PATH_FLAGS = ("--inputs", "--input", "--calibrate", "--plan", "--machine")
PLAIN_FLAGS = (
    *("--dim", "--set", "--precision", "--tiles", "--chips", "--effort", "--cache-tokens"),
    *("--cost-model", "--relocation", "--patcher", "--pointers", "--order"),
)
MOST_POINTS = 100_000

Flag = tuple[str, str]
Value = int | float | str


@dataclass(frozen=True)
class Point:
    settings: dict[str, Value]
    invocation: Invocation
    identity: str  # Changes with anything that could change the result.
    verb: str = "run"  # Of the command that shows it again. A decoder's step does not run alone.

    def command(self) -> str:
        return " ".join(map(shell_word, ["tilewright", self.verb, *self.invocation.arguments()]))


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


def _start_of(value: str) -> str:
    """The `KEY=` of a flag's value, if it has one. A dimension's name may itself hold an `=`."""
    return value[: value.rfind("=") + 1]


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


def _sample_folders(path: Path) -> list[Path]:
    """Calibration takes each as a sample, even an empty one, unless arrays lie beside them."""
    if not path.is_dir() or any(path.glob("*.npy")):
        return []
    return sorted(filter(Path.is_dir, path.iterdir()))


def _locate(name: str, value: str) -> tuple[str, str, str]:
    if name not in PATH_FLAGS:
        return name, value, ""
    before, path = _split_path(name, value)
    return name, before, str(_whole_path(Path(path)))


class Sweep:
    def __init__(self, model: str, flags: list[Flag], lists: list[str]) -> None:
        self.title = model
        if not model.startswith("builtin:"):
            model = str(_whole_path(Path(model)))
        self.build = this_build()
        inspected = files, dimensions, self._is_decoder = _native.inspect_model(model)
        self._model_files = [Path(file) for file in files]
        self._dimensions = [os.fsdecode(name) for name in dimensions]
        self._machine_keys = machine_keys()
        self._invocation = Invocation(model, tuple(_locate(*flag) for flag in flags))
        self.inputs = Snapshot(self._find_inputs)
        if _native.inspect_model(model) != inspected:  # Before its snapshot was taken.
            raise Error(f"'{model}' changed while it was read")
        self._sources = [self.build.digest, self.inputs.digest, *map(str, self.inputs.paths)]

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

    def require_unchanged(self) -> None:
        """A point's identity holds only for the files as they were at the start."""
        self.build.require_unchanged()
        self.inputs.require_unchanged()

    def _find_inputs(self) -> list[Path]:
        found = list(self._model_files)
        for name, _, path in self._invocation.flags:
            if path:
                found += _files_under(Path(path))
            if name == "--calibrate":
                found += _sample_folders(Path(path))
        return found

    def _flag_for(self, key: str) -> tuple[str, str]:
        """The flag that sets a key, and what its value starts with."""
        own = ["tiles", "chips", "precision", *(["cache_tokens"] if self._is_decoder else [])]
        if key in own:
            return f"--{key.replace('_', '-')}", ""
        if key in self._machine_keys or key in self._dimensions:
            return "--set" if key in self._machine_keys else "--dim", f"{key}="
        known = ", ".join([*own, *self._machine_keys, *self._dimensions])
        raise Error(printable(f"cannot vary '{key}'; for this model there are {known}"))

    def _point(self, settings: dict[str, Value]) -> Point:
        flags = list(self._invocation.flags)
        for key, value in sorted(settings.items()):
            name, start = self._flag_for(key)
            flags = [flag for flag in flags if (flag[0], _start_of(flag[1])) != (name, start)]
            flags.append((name, f"{start}{value}", ""))
        if settings.get("precision", "fp8") != "fp8":
            flags = [flag for flag in flags if flag[0] != "--calibrate"]
        invocation = Invocation(self._invocation.model, tuple(flags))
        described = [invocation.arguments(), self._sources]  # In order, since the last --set wins.
        identity = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]
        return Point(settings, invocation, identity, "explain" if self._is_decoder else "run")
