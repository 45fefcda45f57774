"""The build of tilewright that compiles the points."""

import os
import shutil
import sysconfig
from pathlib import Path

from tilewright import Error, _native

from ._snapshot import Snapshot


def program() -> Path:
    """The tilewright that came with this package: in its build folder, or among the scripts."""
    packages, build = Path(__file__).parents[2:4]
    # A portable wheel keeps the program here. Its script is a launcher that differs between hosts.
    wheel = packages / "tilewright.scripts"
    folders = [str(wheel), str(build), sysconfig.get_path("scripts"), *os.get_exec_path()]
    found = shutil.which("tilewright", path=os.pathsep.join(folders))
    if found is None:
        raise Error("cannot find the tilewright program; add its folder to PATH")
    return Path(found)


def this_build() -> Snapshot:
    """Its digest is the same wherever one wheel is installed."""
    sources = sorted(filter(Path.exists, Path(__file__).parent.glob("*.py")))
    return Snapshot(lambda: [program(), Path(_native.__file__), *sources])
