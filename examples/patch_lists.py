"""What makes a list of patches long, on the MLP where ipu-stack met one of 87 words.

    build/venv/bin/python examples/patch_lists.py build/lists

The down product's input is cast early, so its fragments share a phase with the weights. Only the
order of that phase's messages changes, and which operand travels in paired mode. The packages stay
in the folder, for `tilewright audit`. All cycles are modelled.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import onnx
from repeat_remedies import residual_mlp, tilewright

LAYERS, TOKENS, WIDTH, HIDDEN = 3, 729, 1152, 4304
PAIRS = {"paired": "right", "unpaired": "left"}  # The weights are the right operand.


def audit_down_phase(folder: Path, order: str, weights: str) -> Any:
    up = {"precision": "fp8", "grid": "9x27x6", "reduction": "rows 729x2"}
    down = {"precision": "fp8", "grid": "6x9x27", "left": "cast then direct"}
    operators = {"up0": up, "gelu0": {"owners": "producer"}, "down0": down}
    down["pairs"] = PAIRS[weights]
    plan, package = folder / f"{weights}.json", folder / f"{order}-{weights}.twp"
    plan.write_text(json.dumps({"format": "tilewright-plan", "version": 1, "operators": operators}))
    tilewright(
        *("compile", folder / "mlp.onnx", "-o", package, "--precision", "fp8", "--effort", "0"),
        *("--plan", plan, "--order", order, "--pointers", "on-arrival"),
        *("--relocation", "base", "--patcher", "supervisor"),
    )
    return next(p for p in tilewright("audit", package)["phases"] if "down0" in p["origin"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Show what makes a list of patches long.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(residual_mlp(LAYERS, TOKENS, WIDTH, HIDDEN), folder / "mlp.onnx")
    print("| Order | Weights | Horizon | Moving address words | Longest list | Patch delay |")
    print("|---|---|---:|---:|---:|---:|")
    for order, weights in itertools.product(["grouped", "mixed"], PAIRS):
        phase = audit_down_phase(folder, order, weights)
        figures = [phase["horizon"], phase["sends"]["moving_words"], phase["longest_repeat_list"]]
        cells = " | ".join(f"{n:,}" for n in [*figures, phase["patch_delay"]])
        print(f"| {order} | {weights} | {cells} |", flush=True)
    print(f"\ntilewright audit {folder / f'{order}-{weights}.twp'} --phase {phase['phase']}")


if __name__ == "__main__":
    main()
