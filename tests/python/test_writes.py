"""A command that cannot finish writing leaves the earlier files whole, and nothing else."""

import resource

import numpy as np
import pytest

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
