"""Our modelled cycles for plans that the ipu-stack project measured on a Graphcore C600.

build/venv/bin/python bench/credibility.py [mlp] [siglip]

The plans are pinned as far as its reports state them. Operands go straight to the tiles that
multiply them, with no relay, and partial sums are added within their K group, by the kernel that it
measured.
"""

import sys
import tempfile
from pathlib import Path

from common import Report, tilewright, write_mlp, write_plan

Operators = dict[str, dict[str, str]]

# The up product's reduction, the down product's, its partials at a time, and measured cycles.
MLP_PLANS = [
    ("4x1", "15x1", "all", 175_140),
    ("4x1", "5x3", "all", 173_442),
    ("4x1", "4x3", "all", 176_652),
    ("4x1", "3x3", "all", 179_214),
    ("2x2", "15x1", "all", 179_274),
    ("4x1", "15x1", "7", 179_382),
    ("4x1", "15x1", "2", 207_654),
    ("4x1", "15x1", "1", 235_032),
]
SIGLIP_CYCLES = 10_371_582
LAYERS = 27
# The cycles of one layer, from builds close to that plan, and the kernels of ours that match.
# The exchange is derived: a build before base switching measured 165,210.
SIGLIP_PARTS = [
    ("Exchange, with barriers", 157_000, ["exchange"]),
    ("Matrix products", 101_964, ["gemm"]),
    ("Softmax with FP8 output", 28_500, ["softmax"]),
    ("LayerNorms", 13_464, ["layernorm"]),
    ("Bias and GELU", 8_556, ["bias_gelu"]),
]


def explain(model: list[object], operators: Operators, folder: Path) -> Report:
    for choices in operators.values():
        if "reduction" in choices:
            choices["interleave"] = "no"
    plan = write_plan(folder / "plan.json", operators, fold_norms=False)
    return tilewright("explain", *model, "--plan", plan, "--effort", 0, "--runners-up", 0)


def compare_mlp(folder: Path) -> None:
    model: list[object] = [write_mlp(folder / "mlp.onnx"), "--precision", "f16"]
    print(
        "| Up split | Down split | Partials | Hardware | Modelled | Ratio "
        "| Hardware less first | Modelled less first |\n|---|---|---|---:|---:|---:|---:|---:|"
    )
    first = None
    for up, down, partials, measured in MLP_PLANS:
        shared = {"pairs": "left", "left": "direct"}
        operators = {
            "up": shared | {"grid": "4x92x4", "reduction": f"group {up}"},
            "gelu": {"owners": "producer"},
            "down": shared
            | {"grid": "4x24x15", "reduction": f"group {down}", "partials": partials},
        }
        report = explain(model, operators, folder)
        cycles = report["cycles"]
        first = first or cycles
        print(
            f"| {up} | {down} | {partials} | {measured:,} | {cycles:,} | {cycles / measured:.2f} "
            f"| {measured - MLP_PLANS[0][3]:+,} | {cycles - first:+,} |",
            flush=True,
        )


def compare_siglip(folder: Path) -> None:
    def product(grid: str, left: str = "cast then direct") -> dict[str, str]:
        return {"grid": grid, "pairs": "left", "left": left, "reduction": "group"}

    operators = {
        "embedding": {"precision": "f16"},
        "repeat from layer0/norm1": {"owners": "729x1"},
        "layer0/norm1": {"owners": "729x1"},
        "layer0/attention/query": product("3x54x9"),
        "layer0/attention (scores)": {
            "precision": "f16",
            "grid": "16x9x10x1",
            "left": "direct",
            "right": "direct",
        },
        "layer0/attention (values)": product("16x13x1x6")
        | {"right": "direct then cast", "fuse cast": "yes"},
        "layer0/attention/output": product("5x24x12"),
        "layer0/norm2": {"owners": "729x1"},
        "layer0/mlp/up": product("9x27x6"),
        "layer0/mlp/gelu": {"bias": "fused", "owners": "729x2"},
        "layer0/mlp/down": product("6x9x27"),
    }
    report = explain(["builtin:siglip-so400m", "--precision", "fp8"], operators, folder)
    rows = [
        (title, measured, sum(report["kernels"][k] for k in kernels) // LAYERS)
        for title, measured, kernels in SIGLIP_PARTS
    ]
    rest = SIGLIP_CYCLES // LAYERS - sum(row[1] for row in rows)
    rows.append(
        (
            "Sums, casts, adds, packing and copies",
            rest,
            report["cycles"] // LAYERS - sum(row[2] for row in rows),
        )
    )
    rows.append(("Whole model", SIGLIP_CYCLES, report["cycles"]))
    print("| Part | Hardware | Modelled | Difference |\n|---|---:|---:|---:|")
    for title, measured, ours in rows:
        print(f"| {title} | {measured:,} | {ours:,} | {ours - measured:+,} |")
    layer = [phase for phase in report["phases"] if phase["repeats"] == LAYERS]
    print(
        f"A layer has {len(layer)} phases, with {sum(p['horizon'] for p in layer):,} cycles "
        "of horizons "
        f"and {sum(p['payload_bytes'] for p in layer) // 4:,} words on their busiest lanes."
    )
    print(", ".join(f"{name} {cycles // LAYERS:,}" for name, cycles in report["kernels"].items()))


def main() -> None:
    parts = {"mlp": compare_mlp, "siglip": compare_siglip}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
