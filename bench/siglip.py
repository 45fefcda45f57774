"""SigLIP So400m/14 in FP8 on the simulated IPU21, beside ONNX Runtime in the same run.

build/venv/bin/python bench/siglip.py [RELEASE]

RELEASE is the program of an earlier release, whose compile is then timed beside ours.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from common import TILEWRIGHT, run_onnx_runtime, tilewright

MODEL = ["builtin:siglip-so400m", "--precision", "fp8"]
PIXELS, PATCH, WIDTH, HEADS, HIDDEN, LAYERS = 384, 14, 1152, 16, 4304, 27
# ipu-stack's best plans, measured on hardware.
HARDWARE_CYCLES = {1: 10_088_124, 2: 16_065_444}
MOST_CYCLES = 6_200_000
LEAST_COSINE = 0.9968


class Peer:
    """The same shapes as an ONNX model, for ONNX Runtime to be timed on."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, op: str, *operands: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, operands, [f"n{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def random(self, *shape: int, fan_in: int = 25) -> str:
        return self.constant(self.rng.standard_normal(shape, np.float32) / fan_in**0.5)

    def linear(self, x: str, fan_in: int, width: int) -> str:
        product = self.node("MatMul", x, self.random(fan_in, width, fan_in=fan_in))
        return self.node("Add", product, self.random(width))

    def norm(self, x: str) -> str:
        return self.node("LayerNormalization", x, self.random(WIDTH, fan_in=1), self.random(WIDTH))

    def attention(self, queries: str, context: str) -> str:
        def heads(x: str, order: list[int]) -> str:
            shape = self.constant([1, -1, HEADS, WIDTH // HEADS])
            return self.node(
                "Transpose", self.node("Reshape", self.linear(x, WIDTH, WIDTH), shape), perm=order
            )

        scores = self.node("MatMul", heads(queries, [0, 2, 1, 3]), heads(context, [0, 2, 3, 1]))
        weights = self.node(
            "Softmax", self.node("Mul", scores, self.constant(np.float32((WIDTH // HEADS) ** -0.5)))
        )
        mixed = self.node(
            "Transpose",
            self.node("MatMul", weights, heads(context, [0, 2, 1, 3])),
            perm=[0, 2, 1, 3],
        )
        return self.linear(self.node("Reshape", mixed, self.constant([1, -1, WIDTH])), WIDTH, WIDTH)

    def add_mlp(self, x: str) -> str:
        hidden = self.node("Gelu", self.linear(self.norm(x), WIDTH, HIDDEN), approximate="tanh")
        return self.node("Add", x, self.linear(hidden, HIDDEN, WIDTH))

    def write(self, path: Path) -> None:
        kernel = self.random(WIDTH, 3, PATCH, PATCH, fan_in=3 * PATCH**2)
        x = self.node("Conv", "pixels", kernel, self.random(WIDTH), strides=[PATCH, PATCH])
        x = self.node(
            "Transpose", self.node("Reshape", x, self.constant([1, WIDTH, -1])), perm=[0, 2, 1]
        )
        x = self.node("Add", x, self.random((PIXELS // PATCH) ** 2, WIDTH))
        for _ in range(LAYERS):
            normal = self.norm(x)
            x = self.add_mlp(self.node("Add", x, self.attention(normal, normal)))
        x = self.norm(x)
        pooled = self.add_mlp(self.attention(self.random(1, 1, WIDTH), x))
        pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 3, PIXELS, PIXELS])
        outputs = [helper.make_empty_tensor_value_info(name) for name in (x, pooled)]
        graph = helper.make_graph(self.nodes, "siglip", [pixels], outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        onnx.save(model, path, save_as_external_data=True)


def peer_seconds(folder: Path) -> float:
    Peer().write(folder / "peer.onnx")
    pixels = np.random.default_rng(1).standard_normal((1, 3, PIXELS, PIXELS), np.float32)
    return run_onnx_runtime(folder / "peer.onnx", {"pixels": pixels}, runs=3)[1]


def seconds_to_compile(program: str, folder: Path) -> float:
    start = time.perf_counter()
    command = [program, "compile", *MODEL, "-o", str(folder / "other.twp")]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def show(title: str, value: float, limit: float, form: str, least: bool = False) -> bool:
    met = value >= limit if least else value <= limit
    target = f"{'at least' if least else 'at most'} {limit:{form}}"
    print(f"{title:<44} {value:>12{form}}   {target}{'' if met else '   missed'}", flush=True)
    return met


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        one = tilewright("compile", *MODEL, "-o", folder / "model.twp")
        met = [
            show("batch 1: modelled cycles", one["cycles"], MOST_CYCLES, ","),
            show("  over ipu-stack's on hardware", one["cycles"] / HARDWARE_CYCLES[1], 1, ".3f"),
            show(
                "  error of the estimate",
                abs(one["estimated_cycles"] / one["cycles"] - 1),
                0.02,
                ".1%",
            ),
            show("  seconds to compile", one["compile_seconds"], 120, ".0f"),
            show("  peak gigabytes", one["peak_gigabytes"], 8, ".1f"),
        ]
        print(
            f"  {one['assumed_cycle_share']:.1%} at assumed costs; "
            f"{one['guessed_cycle_share']:.1%} guessed; "
            f"estimated {one['estimated_cycles']:,}; "
            f"{one['max_tile_bytes']:,} bytes on the fullest tile"
        )
        if len(sys.argv) > 1:
            # They take turns, and each counts its best, since the machine's speed drifts.
            programs = (str(TILEWRIGHT), sys.argv[1])
            rounds = [[seconds_to_compile(each, folder) for each in programs] for _ in range(2)]
            ours, other = map(min, zip(*rounds, strict=True))
            print(f"  the whole command takes {ours:.1f} s, and RELEASE's {other:.1f} s")
            title = "  speed of compiling, over RELEASE's"
            met.append(show(title, other / ours, 1.5, ".2f", least=True))
        run = tilewright("run", folder / "model.twp", "--check", "--reference", MODEL[0])
        peer = peer_seconds(folder)
        print(f"  one inference takes {run['run_seconds']:.1f} s, and ONNX Runtime's {peer:.2f} s")
        met += [
            show("  time over ONNX Runtime's", run["run_seconds"] / peer, 15, ".1f"),
            show("  cosine against float32", run["min_cosine"], LEAST_COSINE, ".4f", least=True),
        ]
        two = tilewright("compile", *MODEL, "--dim", "batch=2", "-o", folder / "model.twp")
        met.append(show("batch 2: modelled cycles", two["cycles"], HARDWARE_CYCLES[2] - 1, ","))
        print(
            f"  compiled in {two['compile_seconds']:.0f} s; "
            f"{two['max_tile_bytes']:,} bytes on the fullest tile"
        )
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
