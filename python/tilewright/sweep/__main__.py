"""The command line of tilewright-sweep."""

import argparse
import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from tilewright import Error

from ._local import run_locally
from ._page import PAGE, draw, plot_names, stale_plots
from ._points import PATH_FLAGS, PLAIN_FLAGS, Sweep
from ._results import Results
from ._text import printable

TABLE = "sweep.csv"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tilewright-sweep",
        description="Compiles a model for ipu21 at every combination of some settings. "
        "All cycles are modelled. Run it again to resume.",
        epilog="Example: tilewright-sweep builtin:vit-small --vary tiles=368,1472 "
        "--vary barrier_cycles=265,1000 -o sweep",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="FILE.onnx, a decoder's folder, or a built-in model")
    add(
        "--vary",
        metavar="KEY=A,B,C",
        action="append",
        required=True,
        help="a key of `tilewright machine`, tiles, chips, precision or a symbolic dimension",
    )
    add("-o", "--output", metavar="DIR", type=Path, required=True, help="where the results go")
    add("--ray", metavar="ADDRESS", help="run the points on a Ray cluster: auto, or HOST:PORT")
    add("--json", action="store_true", help="print one JSON object")
    add("--threads", type=int, help="cores to use on this machine (default: every core)")
    shared = parser.add_argument_group("flags of `tilewright compile`, for every point")
    for flag in (*PATH_FLAGS, *PLAIN_FLAGS):
        shared.add_argument(flag, dest=flag, metavar="VALUE", action="append", default=[])
    return parser


def _run(arguments: argparse.Namespace) -> None:
    if arguments.threads is not None and arguments.threads < 1:
        raise Error(f"--threads is {arguments.threads}, but must be at least 1")
    flags = [(f, value) for f in (*PATH_FLAGS, *PLAIN_FLAGS) for value in getattr(arguments, f)]
    sweep = Sweep(arguments.model, flags, arguments.vary)
    results = Results(arguments.output, sweep, [TABLE, PAGE, *plot_names(sweep)])
    missing = results.missing()
    if arguments.ray is None:
        outcomes = run_locally(missing, sweep, arguments.threads)
    else:
        from ._ray import run_on_ray  # Only those who use Ray install it.

        outcomes = run_on_ray(missing, sweep, arguments.ray)
    reused = len(sweep.points) - len(missing)
    with (
        contextlib.redirect_stdout(sys.stderr),  # Ray prints its warnings.
        contextlib.closing(outcomes),
        tqdm(total=len(sweep.points), initial=reused, unit="point") as progress,
    ):
        for point, outcome in outcomes:
            results.add(point, outcome)
            progress.update()

    results.write({TABLE: results.as_csv()} | draw(results))
    for plot in stale_plots(results.folder, sweep):
        if os.access(plot, os.W_OK):
            plot.unlink()
    table, page, rows = results.folder / TABLE, results.folder / PAGE, results.rows()
    if arguments.json:
        files = {"table": str(table), "page": str(page)}
        summary = json.dumps({"cycles_are": "modelled", "reused": reused, "points": rows} | files)
    else:
        summary = results.as_text() + "\n" + printable(f"wrote {table} and {page}")
    print(summary, file=sys.stderr if results.takes_standard_output else sys.stdout, flush=True)
    if not results.any_answer():
        raise Error(f"no point could be compiled: {rows[0]['error']}")


def main() -> int:
    arguments = _parser().parse_args()
    # An exception unwinds the stack, which stops the compilers too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run(arguments)
    except (Error, OSError) as error:
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; the same command resumes the sweep", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
