"""Opens a session in any engine. As a program, it times that and some runs, for cpu.py."""

import json
import re
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
from numpy.typing import NDArray

ENGINES = ("tilewright", "onnxruntime")
MODULES = {"drop-in": "tilewright.ort"}

Run = Callable[[dict[str, NDArray[Any]]], list[NDArray[Any]]]


def in_openvino(model: Path | bytes, threads: int, precision: str, shapes: Any = None) -> Run:
    """It is faster when it is compiled for one set of `shapes`."""
    core = import_module("openvino").Core()
    network = core.read_model(model)
    if shapes:
        network.reshape(shapes)
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda inputs: [request.infer(inputs, share_inputs=True, share_outputs=True)[0]]


def open_session(engine: str, model: Path | bytes, threads: int, **ours: Any) -> Run:
    if engine == "openvino":
        return in_openvino(model, threads, "f32")
    module = import_module(MODULES.get(engine, engine))  # Only this one may count towards the peak.
    if engine == "tilewright":
        session = module.InferenceSession(model, target="cpu", threads=threads, **ours)
    else:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        session = module.InferenceSession(model, options)
    return lambda inputs: session.run(None, inputs)


def main() -> None:
    engine, model, threads, first, *others = sys.argv[1:]
    inputs = dict(np.load(first))
    import_module(MODULES.get(engine, engine))
    start = time.perf_counter()
    run = open_session(engine, Path(model), int(threads))
    run(inputs)
    for file in others:
        run(dict(np.load(file)))
    seconds = time.perf_counter() - start
    # Not getrusage, whose peak starts from the parent's.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps([seconds, 1024 * int(kilobytes)]))


if __name__ == "__main__":
    main()
