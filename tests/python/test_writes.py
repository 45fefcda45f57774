"""A command loses nothing: not an input, and not an earlier result if it cannot finish writing."""

import resource
import subprocess

import numpy as np
import onnx
import pytest

import tilewright
from command import BINARY
from models import Net
from restricted import call_within


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "compile model.onnx --tiles 16 -o model.twp",
        "run model.onnx --target reference --outputs out",
    ],
)
def test_a_full_disk(tw, command):
    """The limit on a file's size lets the first output through, and stops the second."""
    for scale in [1.0, 2.0]:
        net = Net()
        small, large = net.Mul(net.x(4), scale, name="a"), net.Mul(net.x(4096), scale, name="b")
        tw.save(net.model(small, large))
        if scale == 1:
            tw.call(*command.split())
    before = contents(tw.folder)
    message = call_within(tw, {resource.RLIMIT_FSIZE: 1024}, *command.split())
    assert "File too large" in message
    assert contents(tw.folder) == before
    tw.call(*command.split())
    assert contents(tw.folder) != before


def test_more_outputs_than_open_files(tw):
    net = Net()
    x = net.x(4)
    arguments = tw.save(net.model(*[net.Mul(x, float(i)) for i in range(200)]), net.inputs)
    flags = ["--target", "reference", "--outputs", "out"]
    call_within(tw, {resource.RLIMIT_NOFILE: 128}, "run", *arguments, *flags, status=0)
    found = {path.stem: np.load(path) for path in (tw.folder / "out").iterdir()}
    assert len(found) == 200
    np.testing.assert_array_equal(found["Mul_199_out0"], net.inputs[x] * np.float32(199))


@pytest.mark.parametrize(
    "command",
    [
        "compile model.onnx --tiles 16 -o model.onnx",
        "compile model.onnx --tiles 16 -o link",
        "compile model.onnx --tiles 16 -o in/../weights.bin",
        "compile model.onnx --tiles 16 -o new.twp --plan plan.json --save-plan plan.json",
        "compile model.onnx --tiles 16 --precision fp8 --calibrate in.npz -o in.npz",
        "explain model.onnx --tiles 16 --save-plan model.onnx",
        "run model.onnx --tiles 16 --inputs in.npz --report in.npz",
        "run model.onnx --target cpu --inputs in --trace in/x.npy",
        "run model.onnx --target cpu --input x=in/y_out0.npy --outputs in",
        "run model.twp --report model.twp",
        "run model.twp --check --reference model.onnx --trace model.onnx",
        "exchange export model.twp --problem new.json --rows model.twp",
        "exchange schedule problem.json -o problem.json",
    ],
)
def test_no_result_replaces_an_input(tw, command):
    net = Net()
    model = net.model(net.MatMul(net.input("x", net.random(40, 64)), net.random(64, 64), name="y"))
    tw.save(model, net.inputs | {"y_out0": net.inputs["x"]})
    onnx.save(model, tw.folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    np.savez(tw.folder / "in.npz", **net.inputs)
    (tw.folder / "link").symlink_to("model.onnx")
    tw.call("compile", "model.onnx", "--tiles", 16, "-o", "model.twp", "--save-plan", "plan.json")
    tw.call("exchange", "export", "model.twp", "--problem", "problem.json", "--rows", "rows.json")
    before = contents(tw.folder)
    assert "would replace the input" in tw.refuses(*command.split())
    assert contents(tw.folder) == before


def test_two_results_in_one_place(tw):
    net = Net()
    flags = ["--target", "cpu", "--report", "page", "--trace", "./page"]
    assert "two results" in tw.refuses("run", *tw.save(net.model(net.Neg(net.x(2)))), *flags)


def test_a_sessions_report_does_not_replace_its_model(tw):
    net = Net()
    tw.save(net.model(net.Neg(net.x(2))))
    session = tilewright.InferenceSession(tw.folder / "model.onnx", tiles=16)
    session.run(net.inputs)
    with pytest.raises(tilewright.Error, match="would replace the input"):
        session.report(tw.folder / "model.onnx")


@pytest.mark.parametrize("flags", [["--target", "cpu"], ["--tiles", "16", "--json"]])
def test_a_trace_on_the_standard_output_has_it_to_itself(tw, flags):
    net = Net()
    command = [BINARY, "run", *tw.save(net.model(net.Neg(net.x(2)))), "--trace", "/dev/stdout"]
    with (tw.folder / "trace.json").open("w") as out:
        done = subprocess.run(
            command + flags, cwd=tw.folder, stdout=out, stderr=subprocess.PIPE, check=True
        )
    assert tw.read_json("trace.json")["traceEvents"]
    assert b"target" in done.stderr
