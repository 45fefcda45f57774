"""scikit-build-core, which also asks for CUTLASS's headers where there is an nvcc to use them."""

import os
import shutil
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

Settings = dict[str, str | list[str]] | None


def _cutlass() -> list[str]:
    folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    has_nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc"), path=folders)
    pinned = Path(__file__).parents[1] / "requirements-cuda.txt"
    return pinned.read_text().split() if has_nvcc else []


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:  # type: ignore[no-redef]
    return [*build.get_requires_for_build_wheel(config_settings), *_cutlass()]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:  # type: ignore[no-redef]
    return [*build.get_requires_for_build_editable(config_settings), *_cutlass()]
