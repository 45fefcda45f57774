"""Convolutions, speech and other pretrained models beside ONNX Runtime, on two threads.

Export them with optimum-onnx, each into a folder that is named as in MODELS:

optimum-cli export onnx -m microsoft/resnet-50 build/models/resnet-50
PYTHONPATH=build/release/python build/venv/bin/python bench/cpu_models.py build/models
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

from common import THREADS, Tensors
from cpu import load_in_new_process, ratio, take_turns
from cpu_load import ENGINES, open_session

RNG = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RNG.standard_normal(shape, np.float32)


def ids(count: int) -> Any:
    return RNG.integers(3, 100, (1, count))


def image(side: int) -> Tensors:
    return {"pixel_values": normal(1, 3, side, side)}


MODELS: dict[str, Tensors] = {
    "detr-resnet-50/model": image(512),
    "dinov2-small/model": image(224),
    "wav2vec2-base-960h/model": {"input_values": normal(1, 48000)},
    "whisper-tiny/encoder_model": {"input_features": normal(1, 80, 3000)},
    "flan-t5-small/encoder_model": {"input_ids": ids(30), "attention_mask": ids(30) * 0 + 1},
}
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
SPEECH = {"input": ids(60), "input_lengths": np.array([60]), "scales": np.array([0, 1, 0], "f")}


def write_depthwise_net(path: Path) -> Path:
    """Inverted residual blocks, as mobile networks have them, with kernels of 3, 5 and 7."""
    nodes: list[onnx.NodeProto] = []
    weights = [numpy_helper.from_array(np.array(n, np.float32), f"bound{n}") for n in (0, 6)]

    def add(op: str, inputs: list[str], **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"y{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def conv(x: str, shape: tuple[int, int], kernel: int = 1, stride: int = 1) -> str:
        filters = normal(*shape, kernel, kernel) / kernel / shape[1] ** 0.5
        for values in (filters, normal(shape[0]) / 10):
            weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        inputs = [x, weights[-2].name, weights[-1].name]
        group = shape[0] if shape[1] == 1 else 1
        return add("Conv", inputs, group=group, pads=[kernel // 2] * 4, strides=[stride] * 2)

    def clipped(x: str) -> str:
        return add("Clip", [x, "bound0", "bound6"])

    x, channels = clipped(conv("pixel_values", (16, 3), 3, 2)), 16
    for width, kernel in ((24, 3), (40, 5), (80, 7), (160, 3)):
        for stride in (2, 1, 1):
            y = clipped(conv(x, (4 * channels, channels)))
            y = clipped(conv(y, (4 * channels, 1), kernel, stride))
            y = conv(y, (width, 4 * channels))
            x, channels = add("Add", [x, y]) if stride == 1 else y, width
    given = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["n", 3, "h", "w"])
    result = helper.make_empty_tensor_value_info(add("GlobalAveragePool", [x]))
    graph = helper.make_graph(nodes, "depthwise", [given], [result], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def compare(title: str, model: Path, inputs: Tensors, rounds: int, has_targets: bool) -> Any:
    """Prints a row, and returns our time and peak memory."""
    runs = [open_session(engine, model, THREADS) for engine in ENGINES]
    found, wanted = (run(inputs)[0] for run in runs)
    ours, peer = take_turns(runs, inputs, rounds)
    loads = [[load_in_new_process(engine, model, inputs) for engine in ENGINES] for _ in range(3)]
    (first, peak), (peer_first, peer_peak) = np.median(loads, axis=0)
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    missed = has_targets and (ratio(peer, ours) < 1 or first > 3 * peer_first)
    print(
        f"| {title} | {statistics.median(ours) * 1e3:.1f} | {statistics.median(peer) * 1e3:.1f} "
        f"| {ratio(peer, ours):.2f} | {first:.2f} / {peer_first:.2f} "
        f"| {peak / 1e6:.0f} / {peer_peak / 1e6:.0f} "
        f"| {error:.0e} |{' MISSED' if missed else ''}",
        flush=True,
    )
    return np.array([statistics.median(ours), peak])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only-convolutions", action="store_true")
    arguments = parser.parse_args()
    print("| Model | Ours, ms | ONNX Runtime | Speed-up | First result, s | Peak, MB | Error |")
    with tempfile.TemporaryDirectory() as folder:
        for title, model in (
            ("ResNet-50", arguments.models / "resnet-50/model.onnx"),
            ("Depthwise", write_depthwise_net(Path(folder) / "depthwise.onnx")),
        ):
            small, large = (
                compare(f"{title}, {side} px", model, image(side), arguments.rounds, side == 224)
                for side in (224, 708)
            )
            print(
                "(ten times the pixels: {:.1f} times as long, {:.1f} times the memory)".format(
                    *large / small
                )
            )
    if arguments.only_convolutions:
        return
    for name, inputs in MODELS.items():
        compare(name, arguments.models / f"{name}.onnx", inputs, arguments.rounds, False)
    compare("Piper", Path(hf_hub_download(*PIPER)), SPEECH, arguments.rounds, False)


if __name__ == "__main__":
    main()
