"""Bad input gets a message that names its cause."""

import numpy as np
import onnx
import pytest

from models import Net


def assert_names(message, *parts):
    assert all(part in message for part in parts), message


@pytest.fixture
def lookup(tw):
    """Saves a model of ids[batch, 3], with good inputs."""
    net = Net()
    ids = net.input("ids", np.array([[0, 1, 2]]), ["batch", 3])
    model = net.model(net.linear(net.Gather(net.random(10, 64), ids, name="embed"), 64, 8))
    tw.save(model, net.inputs)
    return model


def test_control_characters_in_a_name_are_spelled_out(tw):
    net = Net()
    y = net.Novel(net.Unheard(net.x(4), name="a\0b\x1b[2J\x9bé©"), name="last")
    message = tw.refuses("run", *tw.save(net.model(y)))
    assert_names(message, r"Unheard: 'a\x00b\x1b[2J\xc2\x9bé©'", "Novel: 'last'")


def test_control_characters_in_a_table_are_spelled_out(tw):
    net = Net()
    arguments = tw.save(net.model(net.MatMul(net.x(4, 8), net.random(8, 8), name="a\x1b[2J")))
    tw.call("compile", *arguments, "--tiles", 16, "-o", "model.twp")
    for command in (
        ["explain", *arguments, "--tiles", 16],
        ["audit", "model.twp"],
        *(["run", *arguments, "--tiles", 16, "--dump", stage] for stage in ("graph", "mid", "low")),
        *(["run", *arguments, "--target", "cpu", "--dump", stage] for stage in ("graph", "tiles")),
    ):
        printed = tw.call(*command).stdout
        assert r"a\x1b[2J" in printed and "\x1b" not in printed, command


def test_lists_every_unsupported_operator(tw):
    net = Net()
    y = net.Unheard(net.Novel(net.Unheard(net.x(4), name="first"), name="second"), name="third")
    message = tw.refuses("run", *tw.save(net.model(y)))
    assert_names(message, "Unheard: 'first', 'third'", "Novel: 'second'")


def test_dimensions(tw, lookup):
    assert_names(tw.refuses("run", "model.onnx"), "'batch'", "'ids'", "--dim batch=N")
    assert_names(tw.refuses("run", "model.onnx", "--dim", "bacth=2"), "'bacth'", "batch")
    assert_names(tw.refuses("run", "model.onnx", "--dim", "batch=-1"), "'batch'", "negative")
    assert_names(tw.refuses("run", "model.onnx", "--dim", f"batch={2**40}"), "'ids'", "limit")
    assert_names(
        tw.refuses("run", "model.onnx", "--dim", "batch=2", "--inputs", "in"), "'ids'", "--dim"
    )


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        (np.zeros((1, 4), np.int64), ["'ids'", "shape", "[1,4]", "3]"]),
        (np.zeros(3, np.int64), ["'ids'", "shape", "[3]"]),
        (np.zeros((1, 3), np.float32), ["'ids'", "type", "float32", "int64"]),
        (np.array([[0, 12345, 1]]), ["'ids'", "'embed'", "12345", "10 entries"]),
        (np.array([[0, -11, 1]]), ["'ids'", "-11"]),
        (np.array([["a", "b", "c"]]), ["'ids'", "bad.npy", "<U1"]),
    ],
)
@pytest.mark.parametrize("model", ["model.onnx", "model.twp"])
def test_bad_input(tw, lookup, model, value, parts):
    tw.call("compile", "model.onnx", "--inputs", "in", "--tiles", 16, "-o", "model.twp")
    np.save(tw.folder / "bad.npy", value)
    assert_names(tw.refuses("run", model, "--tiles", 16, "--input", "ids=bad.npy"), *parts)


def test_missing_or_misnamed_input(tw, lookup):
    assert_names(tw.refuses("run", "model.onnx", "--inputs", "nowhere"), "'ids'", "nowhere/ids.npy")
    assert_names(tw.refuses("run", "model.onnx", "--input", "id=in/ids.npy"), "'id'", "ids")


@pytest.mark.parametrize("name", ["model.onnx", "in/ids.npy", "model.twp"])
@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (0.5, "cut short"), (0.97, "cut short")])
def test_empty_or_cut_file(tw, lookup, name, kept, cause):
    tw.call("compile", "model.onnx", "--inputs", "in", "--tiles", 16, "-o", "model.twp")
    data = (tw.folder / name).read_bytes()
    (tw.folder / name).write_bytes(data[: int(len(data) * kept)])
    model = "model.twp" if name.endswith("twp") else "model.onnx"
    assert_names(tw.refuses("run", model, "--inputs", "in"), name, cause)


@pytest.mark.parametrize(
    ("offset", "cause"),
    [(0, "not a tilewright package"), (4, "version"), (100, "checksum"), (-1, "checksum")],
)
def test_damaged_package(tw, lookup, offset, cause):
    tw.call("compile", "model.onnx", "--inputs", "in", "--tiles", 16, "-o", "model.twp")
    data = bytearray((tw.folder / "model.twp").read_bytes())
    data[offset] ^= 8
    (tw.folder / "model.twp").write_bytes(data)
    assert_names(tw.refuses("run", "model.twp"), "model.twp", cause)


def test_weights_file(tw, lookup):
    path = tw.folder / "model.onnx"
    onnx.save(lookup, str(path), save_as_external_data=True, location="weights.bin")
    (tw.folder / "weights.bin").write_bytes(b"1234")
    assert_names(tw.refuses("run", "model.onnx"), "weights.bin", "cut short", "'c0'")
    (tw.folder / "weights.bin").unlink()
    assert_names(tw.refuses("run", "model.onnx"), "weights.bin", "No such file", "'c0'")
    path.write_bytes(path.read_bytes().replace(b"weights.bin", b"../outs.bin"))
    assert_names(tw.refuses("run", "model.onnx"), "../outs.bin", "folder")


def test_weights_that_do_not_fit(tw):
    net = Net()
    y = net.MatMul(net.x(1, 2048), np.ones((2048, 2048), np.float32))
    message = tw.refuses("run", *tw.save(net.model(y)), "--tiles", 16)
    assert_names(message, "does not fit", "tile 0", "'c0'", "1048576 bytes", "fits on 40 tiles")


def test_activations_that_do_not_fit(tw):
    net = Net()
    y = net.Add(net.x(1024, 1024), net.x(1024, 1024), name="huge")
    message = tw.refuses("compile", *tw.save(net.model(y)), "--tiles", 16, "-o", "m.twp")
    assert_names(message, "does not fit", "tile 0", "'x0'", "262144 bytes", "it fits on")
    assert not (tw.folder / "m.twp").exists()


def test_a_shape_that_depends_on_data(tw):
    net = Net()
    y = net.Reshape(net.x(2, 3), net.input("shape", np.array([3, 2])), name="reshape")
    assert_names(tw.refuses("run", *tw.save(net.model(y))), "'reshape'", "'shape'", "compile time")


def test_failed_check_names_the_first_node_to_diverge(tw):
    net = Net()
    x = net.linear(net.x(8, 32), 32, 32)
    y = net.Tanh(
        net.Sub(net.Add(x, 4000.0, name="lift"), 4000.0, name="cancel")
    )  # F16 steps by 2 there.
    arguments = ["run", *tw.save(net.model(y)), "--tiles", 16, "--precision", "f16", "--check"]
    assert_names(tw.refuses(*arguments), "check failed", "node 'cancel' (Sub)", "--precision f32")
    tw.call(*arguments, "--min-cosine", 0.1)


def test_failed_check_names_the_layer_of_a_repeat(tw):
    net = Net()
    x = net.x(8, 32)
    for layer, offset in enumerate([1.0, 2.0, 4000.0, 3.0]):
        x = net.Tanh(net.Sub(net.Add(net.linear(x, 32, 32), offset), offset, name=f"cancel{layer}"))
    done = tw.call(
        "run", *tw.save(net.model(x)), "--tiles", 16, "--precision", "f16", "--check", status=1
    )
    assert_names(done.stdout + done.stderr, "Repeat of 4", "node 'cancel2' (Sub)")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["run"], 2),
        (["run", "model.onnx", "--tiles", "many"], 2),
        (["run", "model.onnx", "--dim", "batch"], 2),
        (["run", "model.onnx", "--dim", "batch=x"], 2),
        (["run", "model.onnx", "--dim", "batch=99999999999999999999"], 2),
        (["run", "model.onnx", "--precision", "f64"], 2),
        (["run", "model.onnx", "--inputs", "in", "--tiles", "15"], 1),
        (["run", "model.onnx", "--inputs", "in", "--tiles", "1473"], 1),
        (["run", "model.onnx", "--inputs", "in", "--runs", "0"], 1),
        (["run", "builtin:unknown"], 1),
        (["run", "in"], 1),
        (["compile", "model.onnx", "--inputs", "in", "-o", "no/such/folder.twp"], 1),
    ],
)
def test_exit_status(tw, lookup, arguments, status):
    assert tw.call(*arguments, status=status).stderr
