"""A sweep's folder: a file for each finished point, and the table of them all."""

import contextlib
import csv
import io
import json
from pathlib import Path
from typing import Any

from tilewright import Error, _native

from ._compile import EFFICIENCY, FIGURES, Outcome, is_answer
from ._points import Point, Sweep
from ._text import printable

FORMAT = {"format": "tilewright-sweep-point", "version": 1}
COLUMNS = (
    *("cycles", "milliseconds", "max_tile_bytes", "free_tile_bytes", "assumed_cycle_share"),
    *("cycles_are", "hypothetical", "error", "report", *EFFICIENCY),
)
LARGEST_POINT_FILE = 1 << 20


def _as_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    is_formula = value.startswith(("=", "+", "-", "@"))  # A spreadsheet would run it.
    return printable(f"'{value}" if is_formula else value)


class Results:
    def __init__(self, folder: Path, sweep: Sweep, summaries: list[str]) -> None:
        """`summaries` names the files that `write` will be given. A clash is refused here."""
        self.folder = folder
        self.sweep = sweep
        self._figures: dict[str, dict[str, Any]] = {}
        (folder / "points").mkdir(parents=True, exist_ok=True)
        self._writer = _native.ResultWriter([*sweep.build.paths, *sweep.inputs.paths])
        paths = [folder / name for name in summaries]
        paths += [self._path(point, kind) for point in sweep.points for kind in ("json", "html")]
        self.takes_standard_output = any([*map(self._writer.announce, paths)])
        for point in sweep.points:
            # A point that is absent or damaged is just compiled again.
            with contextlib.suppress(
                FileNotFoundError,
                ValueError,
                LookupError,
                TypeError,
                AttributeError,
                RecursionError,
            ):
                self._figures[point.identity] = self._stored_figures(point)

    def _stored_figures(self, point: Point) -> dict[str, Any]:
        with self._path(point, "json").open("rb") as file:
            stored = json.loads(file.read(LARGEST_POINT_FILE))
        figures: dict[str, Any] = stored["figures"]
        if "error" in figures:
            is_whole = is_answer(figures)
        else:
            is_whole = self._path(point, "html").exists() and all(
                isinstance(figures[key], int | float) for key in (*FIGURES, "milliseconds")
            )
        if not (is_whole and FORMAT.items() <= stored.items()):
            raise Error("the point is damaged, or of another version")
        return figures

    def _path(self, point: Point, suffix: str) -> Path:
        return self.folder / "points" / f"{point.identity}.{suffix}"

    def missing(self) -> list[Point]:
        return [point for point in self.sweep.points if point.identity not in self._figures]

    def add(self, point: Point, outcome: Outcome) -> None:
        self._figures[point.identity] = outcome.figures
        files = [(self._path(point, "html"), outcome.report)] if outcome.report else []
        if is_answer(outcome.figures):
            stored = FORMAT | {"settings": point.settings, "figures": outcome.figures}
            files.append((self._path(point, "json"), json.dumps(stored).encode()))
        self._writer.write(files)

    def write(self, summaries: dict[str, str]) -> None:
        """None replaces its earlier version until all are written."""
        self._writer.write([(self.folder / n, text.encode()) for n, text in summaries.items()])

    def any_answer(self) -> bool:
        return any(map(is_answer, self._figures.values()))

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for point in self.sweep.points:
            row = {"settings": point.settings} | self._figures[point.identity]
            if "cycles" in row:
                row |= {"cycles_are": "modelled", "report": f"points/{point.identity}.html"}
            rows.append(row)
        return rows

    def as_csv(self) -> str:
        lines: list[list[Any]] = [[*self.sweep.lists, *COLUMNS]]
        lines += [[*row["settings"].values(), *map(row.get, COLUMNS)] for row in self.rows()]
        text = io.StringIO()
        csv.writer(text).writerows(map(_as_cell, line) for line in lines)
        return text.getvalue()

    def as_text(self) -> str:
        lines = []
        for row in self.rows():
            result = row.get("error") or (
                f"{row['cycles']:,} modelled cycles, {row['max_tile_bytes']:,} bytes on the "
                f"fullest tile{' (hypothetical)' if row['hypothetical'] else ''}"
            )
            if "peak_share" in row:
                rate = f"{row['items_per_second']:,.0f} {row['items_are']} a second"
                floor = f"a floor of {row['floor_cycles']:,} cycles"
                result += f"; {rate}, {row['peak_share']:.1%} of peak, {floor}"
            lines.append(printable(f"{describe(row['settings'])}: {result}"))
        return "\n".join(lines)


def describe(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())
