"""Puts tilewright.ort in ONNX Runtime's place, for this process."""

import importlib.metadata
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

from .. import ort
from .._native import Error
from . import capi
from ._tools import MODULES
from .capi import onnxruntime_pybind11_state

_NAME = "onnxruntime"


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return {
            "METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {ort.__version__}\n",
            "top_level.txt": f"{_NAME}\n",
        }.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[2] / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    """Clients take a module for installed only if importlib.metadata knows its distribution."""

    def find_spec(self, *_: object, **__: object) -> None:
        """The modules are already in sys.modules."""

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> list[_Distribution]:
        context = context or self.Context()
        wanted = (context.name or _NAME).lower() == _NAME and context.path == sys.path
        return [_Distribution()] if wanted else []


def _add_module(name: str, contents: dict[str, object]) -> None:
    # As a package with an empty path, it lets no import reach ONNX Runtime's own files.
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(contents)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)


def install() -> None:
    """Makes `import onnxruntime` give tilewright.ort, whether or not ONNX Runtime is installed.

    Call it before importing a library that uses ONNX Runtime. It changes no file, and a second
    call does nothing.
    """
    if sys.modules.get(_NAME) not in (None, ort):
        raise Error(
            "onnxruntime is already imported, so tilewright.ort cannot take its place; "
            "call tilewright.ort.install() before importing it, or any library that uses it"
        )
    if any(isinstance(finder, _DistributionFinder) for finder in sys.meta_path):
        return
    sys.modules[_NAME] = ort
    sys.modules[f"{_NAME}.capi"] = capi
    sys.modules[f"{_NAME}.capi.onnxruntime_pybind11_state"] = onnxruntime_pybind11_state
    for name, contents in MODULES.items():
        _add_module(f"{_NAME}.{name}", contents)
    sys.meta_path.insert(0, _DistributionFinder())
