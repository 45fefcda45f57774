"""Runs a deep MLP under every way of following weights through a Repeat, and audits each.

    build/venv/bin/python examples/repeat_remedies.py build/mlp

Each product's exchange phase mixes activations, whose addresses are fixed, with weights, whose
addresses move from layer to layer. The packages stay in the folder, for `tilewright audit`.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

TILEWRIGHT = Path(__file__).resolve().parents[1] / "build/release/tilewright"
REMEDIES = [
    ("patch", "supervisor"),
    ("patch", "workers"),
    ("base", "auto"),
    ("switch", "auto"),
    ("split", "auto"),
    ("auto", "auto"),
]
COLUMNS = {
    "repeat_patch_words": "Patch words",
    "longest_repeat_list": "Longest list",
    "tiles_with_base": "Tiles on a base",
    "base_switches": "Base switches",
    "horizon": "Horizons",
    "beyond_horizon": "Beyond them",
    "patch_delay": "Patch delay",
}


def residual_mlp(layers: int, tokens: int, width: int, hidden: int) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        for name, shape in ((f"up{i}", (width, hidden)), (f"down{i}", (hidden, width))):
            values = rng.standard_normal(shape, np.float32) * (0.5 / shape[0] ** 0.5)
            weights.append(numpy_helper.from_array(values.astype(np.float16), f"{name}.weight"))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"up{i}.weight"], [f"up{i}"]),
            helper.make_node("Gelu", [f"up{i}"], [f"gelu{i}"], approximate="tanh"),
            helper.make_node("MatMul", [f"gelu{i}", f"down{i}.weight"], [f"down{i}"]),
            helper.make_node("Add", [f"x{i}", f"down{i}"], [f"x{i + 1}"]),
        ]
    for node in nodes:
        node.name = node.output[0]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT16, [tokens, width])
        for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "mlp", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def tilewright(*arguments: str | Path) -> Any:
    command = [TILEWRIGHT, *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the remedies for Repeat patching.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=27)
    parser.add_argument("--shape", type=int, nargs=3, default=[729, 1152, 4304])
    parser.add_argument("--tiles", default="1472")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    model = args.folder / "mlp.onnx"
    onnx.save(residual_mlp(args.layers, *args.shape), model)

    plan = args.folder / "plan.json"  # One for all, so that only the remedy differs.
    searched = args.folder / "auto-auto.twp"
    tilewright("compile", model, "-o", searched, "--tiles", args.tiles, "--save-plan", plan)

    print(f"| Relocation | Patcher | Modelled cycles | {' | '.join(COLUMNS.values())} |")
    print("|---|---|" + "---:|" * (1 + len(COLUMNS)))
    outputs = set()
    for relocation, patcher in REMEDIES:
        package = args.folder / f"{relocation}-{patcher}.twp"
        flags = ["--relocation", relocation, "--patcher", patcher, "--tiles", args.tiles]
        tilewright("compile", model, "-o", package, "--plan", plan, *flags)
        tilewright("run", package, "--outputs", args.folder)
        outputs.add((args.folder / f"x{args.layers}.npy").read_bytes())
        audit = tilewright("audit", package)
        figures = [audit["cycles"], *(audit["layer"][key] for key in COLUMNS)]
        print(f"| {relocation} | {patcher} | {' | '.join(f'{n:,}' for n in figures)} |", flush=True)
    if len(outputs) > 1:
        raise SystemExit("The outputs differ.")
    print("\nThe outputs are bit-identical.")


if __name__ == "__main__":
    main()
