"""The sweep's page: each figure plotted against each setting, and a table of the points."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from ._points import Sweep, Value
from ._results import Results, describe
from ._text import printable

PAGE = "index.html"
PLOTTED = {"cycles": "Modelled cycles", "max_tile_bytes": "Bytes on the fullest tile"}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31")
LEFT, RIGHT, TOP, BOTTOM = 90, 500, 36, 260  # Of the plotting area.


@dataclass
class Line:
    label: str
    colour: str
    dots: list[tuple[float, float, dict[str, Any]]]  # With its row.


@dataclass
class Plot:
    key: str
    figure: str
    title: str
    across: list[tuple[float, str]]  # Ticks.
    up: list[tuple[float, str]]
    lines: list[Line]
    failed: list[float]  # Where a point has no figure.


def _positions(values: list[Value]) -> dict[Value, float]:
    """Numbers lie to scale, and names evenly."""
    places = [float(i if isinstance(value, str) else value) for i, value in enumerate(values)]
    low, span = min(places), max(places) - min(places)
    return {
        value: LEFT + (RIGHT - LEFT) * (0.05 + 0.9 * (place - low) / span if span else 0.5)
        for value, place in zip(values, places, strict=True)
    }


def _ticks(found: list[int]) -> list[int]:
    """A few round numbers, from below the least to above the most."""
    low, high = min(found, default=0), max(found, default=1)
    rough = max(high - low, high / 100, 4) / 4
    unit = 10 ** int(math.log10(rough))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough)
    return list(range(low // step * step, high + step + 1, step))


def _plot(rows: list[dict[str, Any]], key: str, values: list[Value], figure: str) -> Plot:
    across = _positions(values)
    good = [row for row in rows if figure in row]
    ticks = _ticks([row[figure] for row in good])

    def height(value: int) -> float:
        return BOTTOM - (BOTTOM - TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0])

    lines: dict[str, Line] = {}
    colours = itertools.cycle(COLOURS)
    for row in sorted(good, key=lambda row: across[row["settings"][key]]):
        label = describe({k: v for k, v in row["settings"].items() if k != key})
        if label not in lines:
            lines[label] = Line(label, next(colours), [])
        lines[label].dots.append((across[row["settings"][key]], height(row[figure]), row))
    hypothetical = any(row["hypothetical"] for row in good)
    return Plot(
        key,
        figure,
        PLOTTED[figure] + (", with hypothetical machines" if hypothetical else ""),
        [(x, value if isinstance(value, str) else f"{value:,}") for value, x in across.items()],
        [(height(tick), f"{tick:,}") for tick in ticks],
        list(lines.values()),
        sorted({across[row["settings"][key]] for row in rows if figure not in row}),
    )


def _plot_name(figure: str, number: int) -> str:
    return f"{figure}-{number}.svg"


def plot_names(sweep: Sweep) -> list[str]:
    return [_plot_name(figure, n + 1) for n in range(len(sweep.lists)) for figure in PLOTTED]


def stale_plots(folder: Path, sweep: Sweep) -> list[Path]:
    """Those of an earlier sweep that had more lists."""
    stale: list[Path] = []
    for figure in PLOTTED:
        later = (folder / _plot_name(figure, n) for n in itertools.count(len(sweep.lists) + 1))
        stale += itertools.takewhile(Path.is_file, later)
    return stale


def draw(results: Results) -> dict[str, str]:
    """The page, and each plot as a file of its own, by their names."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"describe": describe, "grouped": "{:,}".format}
    templates.globals |= {"LEFT": LEFT, "RIGHT": RIGHT, "BOTTOM": BOTTOM}
    sweep, rows = results.sweep, results.rows()
    plots, files = [], {}
    for number, (key, values) in enumerate(sweep.lists.items(), 1):
        for figure in PLOTTED:
            plots.append(plot := _plot(rows, key, values, figure))
            drawn = templates.get_template("plot.svg.jinja").render(plot=plot)
            files[_plot_name(figure, number)] = drawn
    page = templates.get_template("page.html.jinja").render(
        sweep=sweep, plots=plots, entries=zip(sweep.points, rows, strict=True), links=True
    )
    return files | {PAGE: page}
