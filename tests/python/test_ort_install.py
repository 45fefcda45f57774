"""tilewright.ort.install(). It lasts as long as the process, so each test starts its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime.quantization
import pytest

import tilewright.ort
from models import encoder, onnx_runtime, tokens
from tilewright.ort._tools import MODULES

INSTALL = "import tilewright.ort\ntilewright.ort.install()\n"

# What Optimum imports, whether or not it goes on to quantise or optimise.
OPTIMUM_IMPORTS = """
from onnxruntime import InferenceSession, IOBinding, SessionOptions, __version__
from onnxruntime.quantization import CalibraterBase, CalibrationDataReader, CalibrationMethod
from onnxruntime.quantization import QuantFormat, QuantizationMode, QuantType
from onnxruntime.quantization.calibrate import create_calibrator
from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
from onnxruntime.quantization.registry import IntegerOpsRegistry, QDQRegistry, QLinearOpsRegistry
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.io_binding_helper import TypeHelper
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.onnx_model_bert import BertOnnxModel
from onnxruntime.transformers.optimizer import optimize_model
"""


def run(*parts, flags=(), path=()):
    """Runs the parts as one script, and gives the lines that it prints."""
    folders = [Path(tilewright.__file__).parents[1], *path]
    done = subprocess.run(
        [sys.executable, *flags, "-c", "\n".join(map(textwrap.dedent, parts))],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def packages_but_onnx_runtime(folder):
    folder.mkdir()
    for each in Path(onnxruntime.__file__).parents[1].iterdir():
        if not each.name.startswith("onnxruntime"):
            (folder / each.name).symlink_to(each)
    return folder


@pytest.mark.parametrize("real", [True, False], ids=["beside_onnx_runtime", "alone"])
def test_a_client_finds_imports_and_runs_ours(tmp_path, real):
    feed = tokens(2, 5)
    onnx.save(encoder(), tmp_path / "model.onnx")
    np.savez(tmp_path / "feed.npz", **feed)
    hidden = {} if real else {"flags": ["-S"], "path": [packages_but_onnx_runtime(tmp_path / "p")]}
    run(
        f"""
        import importlib.metadata as metadata, os, numpy
        from importlib.util import find_spec
        os.chdir({str(tmp_path)!r})
        assert bool(find_spec("onnxruntime")) is {real}
        """,
        INSTALL,
        OPTIMUM_IMPORTS,
        """
        import onnxruntime.capi.onnxruntime_pybind11_state
        assert onnxruntime is tilewright.ort
        assert onnxruntime.capi.onnxruntime_pybind11_state.Fail is tilewright.Error
        assert onnxruntime.transformers.optimizer.optimize_model is optimize_model

        assert find_spec("onnxruntime") and find_spec("onnxruntime.quantization")
        assert not find_spec("onnxruntime.tools")
        assert not find_spec("onnxruntime.transformers.float16")
        assert metadata.version("onnxruntime") == tilewright.ort.__version__
        assert "onnxruntime" in metadata.packages_distributions()["onnxruntime"]
        assert metadata.version("numpy") == numpy.__version__
        assert not list(metadata.distributions(name="onnxruntime-gpu"))
        assert not list(metadata.distributions(path=["."]))

        outputs = InferenceSession("model.onnx").run(None, dict(numpy.load("feed.npz")))
        numpy.save("states.npy", outputs[0])
        """,
        **hidden,
    )
    wanted = onnx_runtime(encoder(), feed)["states_out0"]
    np.testing.assert_allclose(np.load(tmp_path / "states.npy"), wanted, atol=1e-5)


def test_a_second_call_changes_nothing():
    state = "(list(sys.meta_path), dict(sys.modules))"
    run("import sys", INSTALL, f"before = {state}", INSTALL, f"assert before == {state}")


def test_it_is_refused_once_onnx_runtime_is_imported():
    (message,) = run(
        """
        import importlib.metadata, sys, onnxruntime, tilewright.ort
        try:
            tilewright.ort.install()
        except tilewright.Error as error:
            print(error)
        assert sys.modules["onnxruntime"] is onnxruntime
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        """
    )
    assert "onnxruntime is already imported" in message


def test_the_tools_refuse_when_used():
    uses = {
        "quantization.quantize_dynamic('a.onnx', 'b.onnx')": "quantising",
        "ONNXQuantizer(model=None)": "quantising",
        "create_calibrator(model='a.onnx')": "quantising",
        "type('Reader', (CalibrationDataReader,), {})()": "quantising",
        "optimize_model('a.onnx', 'bert')": "optimising",
        "FusionOptions.parse(None)": "optimising",
    }
    messages = run(
        INSTALL,
        OPTIMUM_IMPORTS,
        f"""
        from onnxruntime import quantization
        for use in {list(uses)}:
            try:
                eval(use)
            except tilewright.Error as error:
                print(error)
        """,
    )
    for message, job in zip(messages, uses.values(), strict=True):
        assert f"does not support {job}" in message


@pytest.mark.parametrize(
    "name", ["CalibrationMethod", "QuantFormat", "QuantizationMode", "QuantType"]
)
def test_an_enum_has_onnx_runtimes_members(name):
    ours, theirs = MODULES["quantization"][name], getattr(onnxruntime.quantization, name)
    assert {each.name: each.value for each in ours} == {each.name: each.value for each in theirs}


def test_the_type_helper_gives_numpys_types():
    convert = MODULES["transformers.io_binding_helper"]["TypeHelper"].ort_type_to_numpy_type
    for name in ("BOOL", "DOUBLE", "FLOAT", "FLOAT16", "INT8", "INT64", "UINT8", "UINT32"):
        wanted = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name))
        assert convert(f"tensor({name.lower()})") is wanted.type
    with pytest.raises(tilewright.Error, match="string"):
        convert("tensor(string)")
