"""A point on a worker of a cluster, which has tilewright but none of the caller's files."""

import functools
import os
import pickle
import socket
import subprocess
import tempfile
from pathlib import Path

from tilewright import Error

from ._build import this_build
from ._compile import Compilation, Outcome


def require_authentication(where: str) -> None:
    mode = os.environ.get("RAY_AUTH_MODE", "token")
    if mode.lower() != "token":
        raise Error(
            f"RAY_AUTH_MODE is '{mode}' {where}, so anyone could run code on the cluster\n"
            "  help: unset it, run `ray get-auth-token --generate`, and start the cluster again"
        )


@functools.cache
def _scratch_folder() -> str:
    """It is removed when this process ends. That cannot be left to the process itself, since Ray
    kills a worker, and its children, when a sweep stops."""
    folder = tempfile.mkdtemp(prefix="tilewright-")
    pipe, _open_until_exit = os.pipe()
    subprocess.run(
        ["sh", "-c", 'exec 3<&0; (cat <&3; rm -rf -- "$0") >/dev/null 2>&1 &', folder],
        stdin=pipe,
        start_new_session=True,
        check=True,
    )
    os.close(pipe)
    return folder


def work(build_digest: str, job: bytes, contents: tuple[bytes | None, ...]) -> Outcome:
    """Other builds call this too, so `job` stays pickled until the builds are known to match.

    It holds the invocation, and a path for each of `contents`, where None stands for a folder.
    """
    build, host = this_build(), socket.gethostname()
    if build.digest != build_digest:
        raise Error(
            f"the worker on {host} has another build of tilewright\n"
            "  help: install the same wheel on every machine of the cluster"
        )
    require_authentication(f"on the worker {host}")
    invocation, paths = pickle.loads(job)
    with tempfile.TemporaryDirectory(dir=_scratch_folder()) as root:
        for path, content in zip(paths, contents, strict=True):
            copy = Path(f"{root}{path}")
            (copy if content is None else copy.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                copy.write_bytes(content)
        with Compilation(invocation, 1, root) as compilation:
            outcome = compilation.wait()
    build.require_unchanged()
    if outcome.was_killed:
        raise InterruptedError(outcome.figures["error"])
    return outcome
