"""Our exchange scheduler beside ipu-stack's, on the problems of a baseline table.

    build/venv/bin/python bench/exchange.py FOLDER [--check]

FOLDER has baseline.tsv, the generator make_problems.py and the checker check_rows.py.
"""

import argparse
import csv
import json
import random
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"
MOST_OVER_BUSIEST_LANE = 1.08


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def problem_file(folder: Path, case: dict[str, str]) -> Path:
    path = BUILD / "problems" / "{family}-{tiles}-{seed}.json".format(**case)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        options = [case["family"], "--tiles", case["tiles"], "--seed", case["seed"]]
        path.write_text(output_of(sys.executable, "-B", folder / "make_problems.py", *options))
    return path


def schedule(problem: Path, rows: Path) -> dict[str, float]:
    command: list[str | Path] = [
        BUILD / "release/tilewright",
        "exchange",
        "schedule",
        problem,
        "-o",
        rows,
    ]
    report = json.loads(output_of(*command, "--threads", "1", "--json"))
    return {**report["phases"][0], "ms": 1000 * report["schedule_seconds"]}


def shuffle_problem(transfers: int, tiles: int = 1472) -> Path:
    """Every tile sends short fragments to tiles drawn at random."""
    rng = random.Random(transfers)
    sent, received = [0x58000] * tiles, [0x90000] * tiles
    entries = []
    for i in range(transfers):
        source, words = i % tiles, rng.randint(8, 40)
        target = (source + rng.randint(1, tiles - 1)) % tiles
        ends = {"source_addresses": [sent[source]], "destinations": [[target, received[target]]]}
        entries.append({"source": source, "words": words, **ends})
        sent[source] += 4 * words
        received[target] += 4 * words
    phases = [{"phase": 0, "transfers": entries}]
    path = BUILD / "problems/shuffle.json"
    path.write_text(json.dumps({"schema_version": 4, "tile_count": tiles, "phases": phases}))
    return path


def compare_reductions(folder: Path) -> None:
    """Problems that no weight of the scheduler was tuned on."""
    for seed, tiles in enumerate([64, 96, 184, 368, 500, 736, 1472], 100):
        case = {"family": "reduce", "tiles": str(tiles), "seed": str(seed)}
        problem = problem_file(folder, case)
        lanes: Counter[tuple[str, int]] = Counter()
        for transfer in json.loads(problem.read_text())["phases"][0]["transfers"]:
            lanes["out", transfer["source"]] += transfer["words"]
            lanes["in", transfer["destinations"][0][0]] += transfer["words"]
        ratio = schedule(problem, problem.with_name("rows.json"))["horizon"] / max(lanes.values())
        missed = "   missed" if ratio > MOST_OVER_BUSIEST_LANE else ""
        print(f"{problem.stem:20} {ratio:.3f} of its busiest lane's words{missed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Our exchange scheduler beside ipu-stack's.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="also run the independent checker")
    args = parser.parse_args()
    with (args.folder / "baseline.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))

    # Each of our figures, over the baseline's.
    ratios = [
        ("horizon", "pipelined_horizon"),
        ("horizon", "best_known_horizon"),
        ("horizon", "timed_bound"),
        ("row_words", "pipelined_row_words"),
    ]
    print(
        f"{'':20}  horizon  /pipelined  /best known  /timed bound  words/pipelined  patches     ms"
    )
    results = []
    for case in cases:
        problem = problem_file(args.folder, case)
        rows = problem.with_name("rows.json")
        ours = schedule(problem, rows)
        if args.check:
            output_of(
                sys.executable, "-B", args.folder / "check_rows.py", "--strict", problem, rows
            )
        found = [ours[mine] / int(case[theirs]) for mine, theirs in ratios]
        results.append([*found, ours["ms"]])
        columns = "{:11.3f}  {:11.3f}  {:12.3f}  {:15.3f}".format(*found)
        print(
            f"{problem.stem:20} {ours['horizon']:8} {columns}",
            f"{ours['patch_words']:8} {ours['ms']:6.0f}",
        )

    *each, milliseconds = zip(*results, strict=True)
    means = map(statistics.geometric_mean, each)
    print("{:29} {:11.3f}  {:11.3f}  {:12.3f}  {:15.3f}".format("geometric mean", *means))
    peer = sum(int(case["peer_cpu_ms"]) for case in cases)
    print(f"{sum(milliseconds):.0f} ms in all, {sum(milliseconds) / peer:.3f} of the peer's time")
    compare_reductions(args.folder)
    for count in (200_000, 2_000_000):
        took = schedule(shuffle_problem(count), BUILD / "problems/rows.json")["ms"]
        print(f"{count:,} transfers: {took:.0f} ms, {1000 * took / count:.1f} us each")


if __name__ == "__main__":
    main()
