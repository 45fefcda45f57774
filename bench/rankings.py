"""Does the low estimate rank plans as the simulator does? All cycles are modelled.

build/venv/bin/python bench/rankings.py [--seed N]

Each plan pins a random handful of choices to random runners-up, and is compiled with no search.
"""

import argparse
import itertools
import random
import statistics
import tempfile
from pathlib import Path

from common import Refused, Report, minilm, tilewright, write_mlp, write_plan

MOST_TOTAL_ERROR = 0.05
MOST_MEDIAN_PHASE_ERROR = 0.10
LEAST_TAU = 0.8
NEAR_BEST = 1.2
RUNNERS_UP = 12


def kendall_tau(pairs: list[tuple[int, int]]) -> float:
    """Tau-b, which allows for ties."""
    signs = [
        ((a > c) - (a < c), (b > d) - (b < d))
        for (a, b), (c, d) in itertools.combinations(pairs, 2)
    ]
    untied = sum(x != 0 for x, _ in signs) * sum(y != 0 for _, y in signs)
    return sum(x * y for x, y in signs) / float(untied**0.5)


def varied_plans(model: list[object], count: int, rng: random.Random, folder: Path) -> list[Report]:
    explain = ["explain", *model, "--effort", 0]
    reports = [tilewright(*explain, "--runners-up", RUNNERS_UP)]
    most_repeats = max(op["repeats"] for op in reports[0]["operators"])
    questions = [
        (op["name"], choice["choice"], [answer["answer"] for answer in choice["answers"][1:]])
        for op in reports[0]["operators"]
        for choice in op["choices"]
        if len(choice["answers"]) > 1 and op["repeats"] == most_repeats
    ]
    while len(reports) < count:
        operators: dict[str, dict[str, str]] = {}
        for name, aspect, answers in rng.sample(questions, rng.randint(1, len(questions) // 3)):
            operators.setdefault(name, {})[aspect] = rng.choice(answers)
        try:
            report = tilewright(
                *explain, "--runners-up", 0, "--plan", write_plan(folder / "plan.json", operators)
            )
        except Refused as refusal:
            if "is not possible" not in str(refusal) and "does not fit" not in str(refusal):
                raise
            continue
        if all(
            report["phases"] != other["phases"] or report["cycles"] != other["cycles"]
            for other in reports
        ):
            reports.append(report)
    return reports


def judge(title: str, reports: list[Report]) -> bool:
    best = min(report["cycles"] for report in reports)
    near = [
        (r["estimated_cycles"], r["cycles"]) for r in reports if r["cycles"] <= NEAR_BEST * best
    ]
    worst = max((r["estimated_cycles"] / r["cycles"] - 1 for r in reports), key=abs)
    phase_error = statistics.median(
        abs(p["estimate"] / p["horizon"] - 1) for r in reports for p in r["phases"]
    )
    tau = kendall_tau(near)
    met = (
        abs(worst) <= MOST_TOTAL_ERROR
        and phase_error < MOST_MEDIAN_PHASE_ERROR
        and tau >= LEAST_TAU
    )
    print(
        f"{title:<36} {len(reports):>5} {worst:>+12.1%} {phase_error:>13.1%} "
        f"{len(near):>10} {tau:>6.2f}"
        f"{'' if met else '  missed'}",
        flush=True,
    )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description="The low estimate against the simulator.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plans", type=int, default=26, help="for each model")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    print(f"{'model':<36} plans  worst total  median phase  near best    tau")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokens = ["--dim", "batch_size=2", "--dim", "sequence_length=128"]
        models: dict[str, list[object]] = {
            "vit-small, fp8": ["builtin:vit-small", "--precision", "fp8"],
            "vit-small, f32, 368 tiles": ["builtin:vit-small", "--tiles", 368],
            "MiniLM-L6, 2 x 128, f16, 736 tiles": [
                minilm(),
                *tokens,
                "--precision",
                "f16",
                "--tiles",
                736,
            ],
            "MLP 729 x 1152 x 4304, fp8": [write_mlp(folder / "mlp.onnx"), "--precision", "fp8"],
        }
        met = [
            judge(title, varied_plans(model, arguments.plans, rng, folder))
            for title, model in models.items()
        ]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
