"""What some files held at one moment, and whether they still do."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from tilewright import Error

Stamp = list[tuple[int, ...]] | None


def _stamp(path: Path) -> Stamp:
    """Unlike a digest, this also shows an edit that has been undone."""
    try:
        if path.is_dir():
            return []
        statuses = path.lstat(), path.stat()
    except FileNotFoundError:
        return None
    return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    if not path.is_dir():
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.digest()


class Snapshot:
    def __init__(self, find_paths: Callable[[], list[Path]]) -> None:
        """`find_paths` is called again for each check, since a folder may gain a file."""
        self._find_paths = find_paths
        self._stamps = self._look()
        self.paths = list(self._stamps)
        self.digest = hashlib.sha256(b"".join(map(_digest, self.paths))).hexdigest()

    def _look(self) -> dict[Path, Stamp]:
        return {path: _stamp(path) for path in self._find_paths()}

    def require_unchanged(self) -> None:
        before, now = self._stamps, self._look()
        for path in before | now:
            if before.get(path) != now.get(path):
                raise Error(
                    f"'{path}' changed during the sweep\n"
                    "  help: run the same command again, and leave its files alone until it ends"
                )
