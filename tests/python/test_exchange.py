"""The exchange commands, against a hardware-tested compiler and an independent checker."""

import copy
import csv
import gzip
import json
import random

import pytest

CASES = [
    "bias-64-2",
    "forward-368-2",
    "gather-1472-1",
    "gemm-128-2",
    "paired-400-2",
    "permutation-1472-1",
    "reduce-64-2",
    "relayout134-64-2",
    "repeat-128-1",
]


def write(tw, name, document):
    (tw.folder / name).write_text(json.dumps(document))
    return name


def problem_of(*transfers, tiles=4):
    return {
        "schema_version": 4,
        "tile_count": tiles,
        "phases": [{"phase": 7, "transfers": list(transfers)}],
    }


def transfer(**changes):
    return {
        "source": 0,
        "source_addresses": [0x58000],
        "destinations": [[2, 0x60000]],
        "words": 4,
    } | changes


def random_problem(rng):
    """Few tiles and a small range of addresses, so that transfers depend on each other."""
    tiles, iterations = rng.choice([3, 8, 100]), rng.choice([1, 1, 3])
    transfers = []
    for _ in range(rng.randint(1, 60)):
        source, step = rng.randrange(tiles), rng.choice([0, 0, 64, -4096])
        first = 0x7F000 + 4 * rng.randrange(2048)
        addresses = [first + step * i * rng.choice([1, 1, 1, 2]) for i in range(iterations)]
        listeners = rng.sample(range(tiles), rng.randint(2, 3))
        destinations = [
            [tile, 0x7F000 + 4 * rng.randrange(2048) + 0x4000 * (tile == source)]
            for tile in listeners
        ]
        words = rng.choice([1, 2, 3, 27, 28, 52, 64, 65, 300])
        transfers.append(
            transfer(
                source=source, source_addresses=addresses, destinations=destinations, words=words
            )
        )
    return problem_of(*transfers, tiles=tiles)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scheduler", ["peer", "pipelined"])
def test_accepts_known_good_rows(tw, shared, case, scheduler):
    folder = shared / "ipu21/cases"
    report = tw.json(
        "exchange",
        "simulate",
        folder / f"{case}.problem.json.gz",
        folder / f"{case}.{scheduler}.rows.json.gz",
    )
    with (folder / "expected.tsv").open() as file:
        table = {(row["case"], row["rows"]): row for row in csv.DictReader(file, delimiter="\t")}
    for key in ("horizon", "row_words", "max_row_words", "patch_words"):
        assert report["phases"][0][key] == int(table[case, scheduler][key])


@pytest.mark.parametrize("case", CASES)
def test_our_rows_pass_the_independent_checker(tw, shared, oracle, case):
    problem = shared / f"ipu21/cases/{case}.problem.json.gz"
    report = tw.json("exchange", "schedule", problem, "-o", "rows.json")
    verdict = oracle(problem, "rows.json")
    assert verdict.returncode == 0, verdict.stderr
    assert json.loads(verdict.stdout)["horizon"] == report["phases"][0]["horizon"]


@pytest.mark.parametrize("case", ["forward-368-2", "paired-400-2", "reduce-64-2", "repeat-128-1"])
def test_rejects_damaged_rows(tw, shared, oracle, case):
    problem = shared / f"ipu21/cases/{case}.problem.json.gz"
    good = json.loads(
        gzip.decompress((problem.parent / f"{case}.pipelined.rows.json.gz").read_bytes())
    )
    rng = random.Random(case)
    rejected = 0
    for _ in range(8):
        rows = copy.deepcopy(good)
        words = rng.choice(rows["phases"][0]["tiles"])["words"]
        words[rng.randrange(len(words))] ^= 1 << rng.randrange(32)
        done = tw.call("exchange", "simulate", problem, write(tw, "rows.json", rows), status=None)
        rejected += done.returncode
        # Some flips are harmless, such as one that lengthens the last delay.
        assert done.returncode == 1 or oracle(problem, "rows.json", strict=False).returncode == 0
    assert rejected >= 4


def test_rejects_a_dropped_patch(tw, shared):
    problem = shared / "ipu21/cases/repeat-128-1.problem.json.gz"
    rows = json.loads(
        gzip.decompress((problem.parent / "repeat-128-1.peer.rows.json.gz").read_bytes())
    )
    rows["phases"][0]["tiles"][5]["patches"].pop()
    assert "iteration 1" in tw.refuses(
        "exchange", "simulate", problem, write(tw, "rows.json", rows)
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_problem_passes_the_independent_checker(tw, oracle, seed):
    write(tw, "problem.json", random_problem(random.Random(seed)))
    relocation = ["auto", "patch", "base", "switch"][seed % 4]
    tw.call("exchange", "schedule", "problem.json", "-o", "rows.json", "--relocation", relocation)
    tw.call("exchange", "simulate", "problem.json", "rows.json")
    verdict = oracle("problem.json", "rows.json")
    assert verdict.returncode == 0, verdict.stderr


def test_older_problem_versions_give_the_same_rows(tw):
    tw.call("exchange", "schedule", write(tw, "new.json", problem_of(transfer())), "-o", "a.json")
    old = problem_of(transfer(destinations=[{"tile": 2, "address": 0x60000}])) | {
        "schema_version": 2
    }
    tw.call("exchange", "schedule", write(tw, "old.json", old), "-o", "b.json")
    assert (tw.folder / "a.json").read_text() == (tw.folder / "b.json").read_text()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"source": 4}, "'source' is 4"),
        ({"words": 0}, "'words' is 0"),
        ({"words": "4"}, "'words'"),
        ({"destinations": []}, "no destination"),
        ({"destinations": [[2, 0x60002]]}, "misaligned"),
        ({"destinations": [[2, 0xE7FFC]]}, "leave SRAM"),
        ({"destinations": [[0, 0x60000]]}, "itself alone"),
        ({"source_addresses": []}, "empty"),
        ({"width": "Word16"}, "'width'"),
    ],
)
def test_malformed_problem_names_the_transfer(tw, changes, cause):
    write(tw, "p.json", problem_of(transfer(), transfer(**changes)))
    message = tw.refuses("exchange", "schedule", "p.json", "-o", "rows.json")
    assert "phase 7, transfer 1" in message
    assert cause in message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b'{"schema_version": 4,', "line 1"),
        (b"[" * 10**6, "nested"),
        (gzip.compress(b"{}" * 999)[:-9], "end of file"),
    ],
    ids=["empty", "cut", "deep", "cut gzip"],
)
def test_unreadable_problem(tw, data, cause):
    (tw.folder / "p.json").write_bytes(data)
    message = tw.refuses("exchange", "schedule", "p.json", "-o", "rows.json")
    assert "p.json" in message
    assert cause in message
