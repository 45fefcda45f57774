"""Large external weights, which the cpu target leaves in their file and packs a slab at a time."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.numpy_helper import from_array

import tilewright
from models import Net, assert_close, onnx_runtime

ROWS, WIDTH = 2_111, 1_013  # Three slabs, with ragged edges.


def product(net):
    return net.linear(net.x(3, ROWS), ROWS, WIDTH)


def transposed_product(net):
    return net.Gemm(net.x(3, WIDTH), net.random(ROWS, WIDTH, scale=0.03), transB=1)


def tied_embedding(net):
    table = net.operand(net.random(ROWS, WIDTH, scale=0.03))
    rows = net.Gather(table, net.input("ids", np.array([0, 1_000, ROWS - 1])))
    return net.MatMul(rows, net.Transpose(table))


def save(folder, model, offset=0):
    """With its largest weight in weights.bin."""
    saved = onnx.ModelProto()
    saved.CopyFrom(model)
    weight = max(saved.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    (folder / "weights.bin").write_bytes(bytes(offset) + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights.bin")
    weight.external_data.add(key="offset", value=str(offset))
    (folder / "model.onnx").write_bytes(saved.SerializeToString())
    return folder / "model.onnx"


def running(folder, build, dtype=np.float32, offset=0):
    """A function that runs a loaded model and checks its result. It has been called once."""
    net = Net(dtype=dtype)
    model = net.model(build(net))
    wanted = onnx_runtime(model, net.inputs)
    session = tilewright.InferenceSession(save(folder, model, offset), target="cpu", threads=3)

    def run_and_check():
        found = dict(zip(wanted, session.run(None, net.inputs), strict=True))
        assert_close(found, wanted, 1e-4 if dtype == np.float32 else 1e-2)

    run_and_check()
    return run_and_check


@pytest.mark.parametrize("build", [product, transposed_product, tied_embedding])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("offset", [0, 12, 7])
def test_match_onnx_runtime(tmp_path, build, dtype, offset):
    running(tmp_path, build, dtype, offset)


def overwrite_keeping_its_times(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"\1")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_through_a_mapping(path):
    np.memmap(path, np.float32, "r+")[:] *= 2


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(
    "damage",
    [overwrite_keeping_its_times, overwrite_through_a_mapping, lambda path: os.truncate(path, 0)],
)
def test_a_table_that_has_changed_is_refused(tmp_path, damage, renamed):
    run = running(tmp_path, tied_embedding)
    weights = tmp_path / "weights.bin"
    damage(weights.rename(tmp_path / "other") if renamed else weights)
    with pytest.raises(tilewright.Error, match=r"weights\.bin' has changed"):
        run()


def test_a_weight_that_changes_before_it_is_packed(tmp_path):
    net = Net()
    session = tilewright.InferenceSession(save(tmp_path, net.model(product(net))), target="cpu")
    overwrite_keeping_its_times(tmp_path / "weights.bin")
    for _ in range(2):
        with pytest.raises(tilewright.Error, match="has changed"):
            session.run(net.inputs)


def test_an_external_constant_is_read_while_loading(tmp_path):
    net = Net()
    value = net.random(600)
    y = net.Add(net.input("x", value[None], ["rows", 600]), net.Constant(value=from_array(value)))
    options = {"location": "weights.bin", "convert_attribute": True}
    onnx.save(net.model(y), tmp_path / "model.onnx", save_as_external_data=True, **options)
    session = tilewright.InferenceSession(tmp_path / "model.onnx", target="cpu")
    overwrite_through_a_mapping(tmp_path / "weights.bin")
    np.testing.assert_array_equal(session.run(net.inputs)[0], 2 * value[None])


def test_a_table_outlives_its_file(tmp_path):
    run = running(tmp_path, tied_embedding)
    (tmp_path / "weights.bin").unlink()
    run()
    (tmp_path / "weights.bin").write_bytes(b"another file of that name")
    run()


def test_packed_weights_no_longer_need_their_file(tmp_path):
    run = running(tmp_path, product)
    (tmp_path / "weights.bin").write_bytes(b"")
    run()


def test_a_file_that_is_cut_short(tmp_path):
    net = Net()
    path = save(tmp_path, net.model(product(net)))
    os.truncate(tmp_path / "weights.bin", 4 * ROWS * WIDTH - 1)
    with pytest.raises(tilewright.Error, match="cut short"):
        tilewright.InferenceSession(path, target="cpu")
