"""ONNX Runtime's interface, on the cpu target.

import tilewright.ort as onnxruntime

For a library that imports onnxruntime itself, call tilewright.ort.install() first.

An option that would change results is honoured or refused. Those that only tune ONNX Runtime's
speed or logging are accepted, and do nothing.
"""

import operator

from .._native import seed_new_sessions
from ._install import install
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._providers import PROVIDER
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# That of the interface, since clients compare it with the release that they need.
__version__ = "1.32.0+tilewright"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"ORT Build Info: {__version__}"


def set_seed(seed: int) -> None:
    """Each later session of this process draws the same series of random values."""
    seed_new_sessions(operator.index(seed) % 2**64)


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """The cpu target needs no further libraries."""


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """There is no log."""


def set_default_logger_verbosity(level: int) -> None:
    """There is no log."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


enable_telemetry_events = disable_telemetry_events
