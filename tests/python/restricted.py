"""Runs the command with fewer resources than usual."""

import resource
import subprocess

from command import BINARY


def call_within(tw, limits, *args, status=1):
    """Gives what the command printed on stderr. `limits` maps each RLIMIT to its value."""

    def restrict():
        for kind, value in limits.items():
            resource.setrlimit(kind, (value, value))

    command = [BINARY, *map(str, args)]
    done = subprocess.run(
        command, cwd=tw.folder, capture_output=True, text=True, timeout=300, preexec_fn=restrict
    )
    assert done.returncode == status, done.stderr
    return done.stderr
