"""Shows a price per fragment ranking two plans the wrong way round. All cycles are modelled.

    build/venv/bin/python examples/gelu_owners.py build/gelu

A GELU either keeps the owners of the bias before it, or first moves to tall blocks. Keeping them
saves a phase, but the next one then has more fragments. The folder keeps the model and both plans,
for `tilewright explain`.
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


def biased_mlp(tokens: int, width: int, hidden: int) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    shapes = {"w_up": (width, hidden), "b_up": (hidden,), "w_down": (hidden, width)}
    weights = [
        numpy_helper.from_array(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, name)
        for name, shape in shapes.items()
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "w_up"], ["product"], "up"),
        helper.make_node("Add", ["product", "b_up"], ["biased"], "bias"),
        helper.make_node("Gelu", ["biased"], ["hidden"], "gelu", approximate="tanh"),
        helper.make_node("MatMul", ["hidden", "w_down"], ["y"], "down"),
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [tokens, width])
        for name in "xy"
    )
    graph = helper.make_graph(nodes, "mlp", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def write_plan(path: Path, gelu_owners: str) -> None:
    operators = {
        "gelu": {"bias": "separate", "owners": gelu_owners},
        "down": {"left": "cast then direct", "pairs": "right"},
    }
    path.write_text(json.dumps({"format": "tilewright-plan", "version": 1, "operators": operators}))


def explain(folder: Path, tiles: int, cost_model: str) -> Any:
    command = [str(TILEWRIGHT), "explain", "model.onnx", "--precision", "fp8", "--effort", "0"]
    command += ["--plan", "keep.json", "--against", "move.json", "--cost-model", cost_model]
    command += ["--tiles", str(tiles), "--json"]
    return json.loads(
        subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank two layouts of a GELU by two cost models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=729)
    parser.add_argument("--tiles", type=int, default=1472)
    args = parser.parse_args()
    width, hidden = 1152, 4304
    args.folder.mkdir(parents=True, exist_ok=True)
    onnx.save(biased_mlp(args.tokens, width, hidden), args.folder / "model.onnx")
    panels = -(-hidden // 32)
    write_plan(args.folder / "keep.json", "producer")
    write_plan(args.folder / "move.json", f"{args.tiles // panels}x{panels}")

    reports = {name: explain(args.folder, args.tiles, name) for name in ("per-fragment", "payload")}
    rows = [
        (f"Estimate, `{name}`", r["estimated_cycles"], r["against"]["estimated_cycles"])
        for name, r in reports.items()
    ]
    rows.append(
        ("Scheduled", reports["payload"]["cycles"], reports["payload"]["against"]["cycles"])
    )
    print("| Modelled cycles | Keep the owners | Move first | Faster |\n|---|---:|---:|---|")
    for title, keep, move in rows:
        print(f"| {title} | {keep:,} | {move:,} | {'keep' if keep < move else 'move'} |")


if __name__ == "__main__":
    main()
