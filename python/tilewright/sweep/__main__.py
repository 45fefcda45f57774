"""The command line of tilewright-sweep."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from tqdm import tqdm

from tilewright import Error

from ._local import run_locally
from ._page import write_page
from ._points import PATH_FLAGS, PLAIN_FLAGS, Sweep
from ._results import Results


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tilewright-sweep",
        description="Compiles a model for ipu21 at every combination of some settings. "
        "All cycles are modelled. Run it again to resume.",
        epilog="Example: tilewright-sweep builtin:vit-small --vary tiles=368,1472 "
        "--vary barrier_cycles=265,1000 -o sweep",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="FILE.onnx or a built-in model")
    add(
        "--vary",
        metavar="KEY=A,B,C",
        action="append",
        required=True,
        help="a key of `tilewright machine`, tiles, precision or a symbolic dimension",
    )
    add("-o", "--output", metavar="DIR", type=Path, required=True, help="where the results go")
    add("--ray", metavar="ADDRESS", help="run the points on this Ray cluster")
    add("--json", action="store_true", help="print one JSON object")
    add("--threads", type=int, help="cores to use on this machine (default: every core)")
    shared = parser.add_argument_group("flags of `tilewright compile`, for every point")
    for flag in (*PATH_FLAGS, *PLAIN_FLAGS):
        shared.add_argument(flag, dest=flag, metavar="VALUE", action="append", default=[])
    return parser


def _run(arguments: argparse.Namespace) -> int:
    if arguments.threads is not None and arguments.threads < 1:
        raise Error(f"--threads is {arguments.threads}, but must be at least 1")
    flags = [(f, value) for f in (*PATH_FLAGS, *PLAIN_FLAGS) for value in getattr(arguments, f)]
    sweep = Sweep(arguments.model, flags, arguments.vary)
    results = Results(arguments.output, sweep)
    missing = results.missing()
    if arguments.ray is None:
        outcomes = run_locally(missing, arguments.threads)
    else:
        from ._ray import run_on_ray  # Only those who use Ray install it.

        outcomes = run_on_ray(missing, sweep.files, arguments.ray)
    reused = len(sweep.points) - len(missing)
    with contextlib.redirect_stdout(sys.stderr):  # Ray prints its warnings.
        for point, outcome in tqdm(outcomes, total=len(sweep.points), initial=reused, unit="point"):
            results.add(point, outcome)

    table, page = results.write_table(), write_page(results)
    rows = results.rows()
    if arguments.json:
        files = {"table": str(table), "page": str(page)}
        print(json.dumps({"cycles_are": "modelled", "reused": reused, "points": rows} | files))
    else:
        print(results.as_text(), f"wrote {table} and {page}", sep="\n")
    if results.any_answer():
        return 0
    print(f"error: no point could be compiled: {rows[0]['error']}", file=sys.stderr)
    return 1


def main() -> int:
    arguments = _parser().parse_args()
    try:
        return _run(arguments)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; the same command resumes the sweep", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
