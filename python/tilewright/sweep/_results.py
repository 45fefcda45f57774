"""A sweep's folder: a file for each finished point, and the table of them all."""

import contextlib
import csv
import io
import json
import os
from pathlib import Path
from typing import Any

from ._compile import Outcome
from ._points import Point, Sweep

FORMAT = {"format": "tilewright-sweep-point", "version": 1}
COLUMNS = (
    *("cycles", "milliseconds", "max_tile_bytes", "free_tile_bytes", "assumed_cycle_share"),
    *("cycles_are", "hypothetical", "error", "report"),
)


def write_whole(path: Path, content: bytes) -> Path:
    """An interruption leaves the earlier file, or none."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_bytes(content)
        return unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _is_answer(figures: dict[str, Any]) -> bool:
    """Any other error may lie with this host, and is not kept."""
    return "cycles" in figures or "the model does not fit" in figures["error"]


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


class Results:
    def __init__(self, folder: Path, sweep: Sweep) -> None:
        self.folder = folder
        self.sweep = sweep
        self._figures: dict[str, dict[str, Any]] = {}
        (folder / "points").mkdir(parents=True, exist_ok=True)
        for point in sweep.points:
            # A point that is absent or damaged is just compiled again.
            with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                stored = json.loads(self._path(point, "json").read_bytes())
                figures = stored["figures"]
                is_whole = "error" in figures or self._path(point, "html").exists()
                if FORMAT.items() <= stored.items() and is_whole:
                    self._figures[point.identity] = figures

    def _path(self, point: Point, suffix: str) -> Path:
        return self.folder / "points" / f"{point.identity}.{suffix}"

    def missing(self) -> list[Point]:
        return [point for point in self.sweep.points if point.identity not in self._figures]

    def add(self, point: Point, outcome: Outcome) -> None:
        self._figures[point.identity] = outcome.figures
        if outcome.report:
            write_whole(self._path(point, "html"), outcome.report)
        if _is_answer(outcome.figures):
            stored = FORMAT | {"settings": point.settings, "figures": outcome.figures}
            write_whole(self._path(point, "json"), json.dumps(stored).encode())

    def any_answer(self) -> bool:
        return any(map(_is_answer, self._figures.values()))

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for point in self.sweep.points:
            row = {"settings": point.settings} | self._figures[point.identity]
            if "cycles" in row:
                row |= {"cycles_are": "modelled", "report": f"points/{point.identity}.html"}
            rows.append(row)
        return rows

    def write_table(self) -> Path:
        lines: list[list[Any]] = [[*self.sweep.lists, *COLUMNS]]
        lines += [[*row["settings"].values(), *map(row.get, COLUMNS)] for row in self.rows()]
        text = io.StringIO()
        csv.writer(text).writerows(map(_as_cell, line) for line in lines)
        return write_whole(self.folder / "sweep.csv", text.getvalue().encode())

    def as_text(self) -> str:
        lines = []
        for row in self.rows():
            result = row.get("error") or (
                f"{row['cycles']:,} modelled cycles, {row['max_tile_bytes']:,} bytes on the "
                f"fullest tile{' (hypothetical)' if row['hypothetical'] else ''}"
            )
            lines.append(f"{describe(row['settings'])}: {result}")
        return "\n".join(lines)


def describe(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())
