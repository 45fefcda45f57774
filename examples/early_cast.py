"""A plan that looks faster and loses, because its rows need patches.

    build/venv/bin/python examples/early_cast.py build/early-cast

Two plans for one MLP differ in where the down product's input is cast to FP8. Cast late, it moves
in a phase of its own, and the weights' rows just follow a base. Cast early, it moves as half the
bytes and shares the weights' phase, so tiles hear short fragments while they send weights.
The packages stay in the folder, for `tilewright audit`. All cycles are modelled.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import onnx
from repeat_remedies import residual_mlp, tilewright

TILES = TOKENS = 160
WIDTH, HIDDEN = 256, 3200
# The GELU's owners, and the route to the down product. An early cast needs whole rows.
PLANS = {"late": ("producer", "relay then cast"), "early": (f"{TOKENS}x1", "cast then direct")}
# The first is how ipu-stack's rows worked when it met this fault.
REMEDIES = {
    "None": ("base", "supervisor"),
    "Workers patch": ("base", "workers"),
    "Switch the base": ("switch", "supervisor"),
    "Split the phase": ("split", "supervisor"),
}


def write_plan(path: Path, owners: str, route: str) -> Path:
    # The inner parts are uneven, so some tiles finish hearing weights long before others.
    down = {"precision": "fp8", "grid": "2x1x80", "pairs": "left", "left": route, "own share": "no"}
    up = {"precision": "fp8", "grid": "4x40x1"}
    operators = {"up0": up, "gelu0": {"owners": owners}, "down0": down}
    path.write_text(json.dumps({"format": "tilewright-plan", "version": 1, "operators": operators}))
    return path


def audit(folder: Path, plan: str, relocation: str, patcher: str) -> Any:
    package = folder / f"{plan}-{relocation}-{patcher}.twp"
    compiled = tilewright(
        *("compile", folder / "mlp.onnx", "-o", package, "--precision", "fp8"),
        *("--tiles", str(TILES), "--effort", "0", "--pointers", "on-arrival"),
        *("--plan", write_plan(folder / f"{plan}.json", *PLANS[plan])),
        *("--relocation", relocation, "--patcher", patcher),
    )
    return compiled | tilewright("audit", package)


def down_phases(report: Any) -> list[Any]:
    return [phase for phase in report["phases"] if "down0" in phase["origin"]]


def row(title: str, figures: list[int]) -> str:
    return f"| {title} | {' | '.join(f'{n:,}' for n in figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank two plans with and without their patches.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=27)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    onnx.save(residual_mlp(args.layers, TOKENS, WIDTH, HIDDEN), args.folder / "mlp.onnx")
    reports = {
        (remedy, plan): audit(args.folder, plan, *flags)
        for remedy, flags in REMEDIES.items()
        for plan in PLANS
    }

    print(
        "| Cast | Kernels and horizons | Whole sequence | Patch words | Longest list | Estimate |"
    )
    print("|---|---:|---:|---:|---:|---:|")
    for plan in PLANS:
        report = reports["None", plan]
        words = sum(phase["repeat_patch_words"] for phase in down_phases(report))
        longest = max(phase["longest_repeat_list"] for phase in down_phases(report))
        cycles = report["cycles"]
        unpatched = cycles - report["patch_delay"]
        print(row(plan, [unpatched, cycles, words, longest, report["estimated_cycles"]]))
    causes = [phase["cause"] for phase in down_phases(reports["None", "early"])]
    print(f"\nThe audit of the early plan: {next(filter(None, causes))}.\n")

    print("| Remedy | Late | Early | Recovered in the early plan |\n|---|---:|---:|---:|")
    for remedy in REMEDIES:
        late, early = (reports[remedy, plan]["cycles"] for plan in PLANS)
        print(row(remedy, [late, early, reports["None", "early"]["cycles"] - early]))


if __name__ == "__main__":
    main()
