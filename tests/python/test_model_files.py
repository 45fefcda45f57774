"""Where a model's data may come from, and what a model may ask for before it is refused."""

import gzip
import resource

import pytest
from onnx import TensorProto

from models import Net, assert_close, onnx_runtime
from restricted import call_within

LFS_POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5e' * 32}\nsize 440473133\n"
)
REFERENCE = ["--target", "reference"]


def refuses_before_allocating(tw, *args):
    """Allocating would fail, and give "out of memory" in place of the cause."""
    return call_within(tw, {resource.RLIMIT_AS: 256 << 20}, "run", *args, "--threads", 1)


def external(name, shape, location, offset=0):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


class Split:
    """A model whose one weight is in another file."""

    def __init__(self, tw):
        self.tw, self.net = tw, Net()
        self.weight = self.net.random(8, 4)
        self.model = self.net.model(self.net.MatMul(self.net.x(2, 8), self.weight))
        self.wanted = onnx_runtime(self.model, self.net.inputs)
        tw.save(self.model, self.net.inputs)

    def path(self, name):
        (self.tw.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.tw.folder / name

    def save(self, name, location, offset=0):
        self.model.graph.initializer[0].CopyFrom(external("c0", (8, 4), location, offset))
        self.path(name).write_bytes(self.model.SerializeToString())

    def loads(self, name):
        assert_close(self.tw.run(name, "--inputs", "in", *REFERENCE)[0], self.wanted, 1e-5)


@pytest.fixture
def split(tw):
    return Split(tw)


def test_a_hugging_face_cache(split):
    split.save("repo/blobs/aaa", "model.onnx_data")
    split.weight.tofile(split.path("repo/blobs/bbb"))
    split.path("repo/snapshots/rev/onnx/model.onnx").symlink_to("../../../blobs/aaa")
    split.path("repo/snapshots/rev/onnx/model.onnx_data").symlink_to("../../../blobs/bbb")
    split.loads("repo/snapshots/rev/onnx/model.onnx")
    split.path("latest").symlink_to("repo/snapshots/rev")
    split.loads("latest/onnx/model.onnx")
    split.save("repo/snapshots/rev/onnx/edited.onnx", "model.onnx_data")
    split.loads("repo/snapshots/rev/onnx/edited.onnx")


def test_links_that_stay_with_the_model(split):
    split.save("store/model.onnx", "./data/w.bin")
    split.weight.tofile(split.path("store/real.bin"))
    split.path("store/data/w.bin").symlink_to("../real.bin")
    split.loads("store/model.onnx")
    split.path("work/model.onnx").symlink_to("../store/model.onnx")
    split.path("work/data").symlink_to("../store/data")
    split.loads("work/model.onnx")


@pytest.mark.parametrize("folder", ["m", "snapshots/rev"])
@pytest.mark.parametrize(
    "location",
    ["../m2/w.bin", "a/../../m2/w.bin", "{outside}/w.bin", "link.bin", "link/w.bin", "", "a\0b"],
)
def test_external_data_cannot_leave_the_folder(tw, split, folder, location):
    outside = split.path("m2/w.bin").parent
    split.weight.tofile(outside / "w.bin")
    split.save(f"{folder}/model.onnx", location.format(outside=outside))
    split.path(f"{folder}/link.bin").symlink_to(outside / "w.bin")
    split.path(f"{folder}/link").symlink_to(outside)
    split.path("blobs").symlink_to(outside)
    message = tw.refuses("run", f"{folder}/model.onnx", *REFERENCE)
    assert "weight 'c0'" in message
    assert "not inside the model's folder" in message


def test_a_constant_node_follows_the_same_rule(tw):
    net = Net()
    y = net.Add(net.x(4), net.Constant(value=external("w", [4], "../w.bin"), name="sneak"))
    (tw.folder / "model.onnx").write_bytes(net.model(y).SerializeToString())
    message = tw.refuses("run", "model.onnx", *REFERENCE)
    assert "'sneak'" in message
    assert "not inside the model's folder" in message


@pytest.mark.parametrize("offset", [2**31 - 64, 2**32 + 4])
def test_external_data_past_2_gb(split, offset):
    split.save("model.onnx", "w.bin", offset)
    with split.path("w.bin").open("wb") as file:  # Sparse, so it takes no room.
        file.seek(offset)
        file.write(split.weight.tobytes())
    split.loads("model.onnx")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("model.onnx", "run model.onnx"),
        ("w.bin", "run model.onnx"),
        ("in/x0.npy", "run model.onnx --inputs in"),
        ("in.npz", "run model.onnx --inputs in.npz"),
        ("model.twp", "run model.twp"),
        ("problem.json", "exchange schedule problem.json -o rows.json"),
    ],
)
def test_git_lfs_pointers(tw, split, name, command):
    split.save("model.onnx", "w.bin")
    split.weight.tofile(split.path("w.bin"))
    split.path(name).write_text(LFS_POINTER)
    assert f"{name}' is a Git LFS pointer" in tw.refuses(*command.split())


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"<!doctype html>\n<html>", "a web page"), (b"PK\3\4\0\0archive/data.pkl", "PyTorch")],
)
def test_other_downloads(tw, content, cause):
    (tw.folder / "model.onnx").write_bytes(content)
    assert cause in tw.refuses("run", "model.onnx")


def field(number, payload):
    """A length-delimited protobuf field."""
    head, size = bytearray([number << 3 | 2]), len(payload)
    while size >= 128:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


def nested_graphs(levels):
    graph = b""
    for _ in range(levels):
        graph = field(1, field(5, field(6, graph)))  # A node, its attribute, and that one's graph.
    return graph


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda: field(1, b"") * 4_000_000, "limit of 1000000 nodes"),
        (lambda: field(13, b"") * (2**24 + 1), "limit of 16777216 fields"),
        (lambda: nested_graphs(5000), "limit of 100 levels"),
    ],
)
def test_a_file_past_a_limit(tw, graph, cause):
    (tw.folder / "model.onnx").write_bytes(field(7, graph()))
    assert cause in refuses_before_allocating(tw, "model.onnx")


def test_a_file_past_2_gib(tw):
    with (tw.folder / "model.onnx").open("wb") as file:
        file.truncate(2**31)
    assert "external data" in refuses_before_allocating(tw, "model.onnx")


def ones(net, *shape):
    return net.Expand(1.0, list(shape))


def wide(net, *shape):
    return net.input("wide", net.random(1), shape)


BIG = 2**15
CONSTANTS = "limit of 2684"  # 2^28 elements, and a few for the model's own weights.


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda n: n.ConstantOfShape([BIG, BIG], name="big"), CONSTANTS),
        (lambda n: n.ConstantOfShape([BIG, BIG, BIG], name="big"), "limit of 2147483647"),
        (lambda n: n.ConstantOfShape([1] * 17, name="big"), "17 axes"),
        (lambda n: n.Range(0, BIG * BIG, 1, name="big"), CONSTANTS),
        (lambda n: n.Tile(n.random(1, 1), [1, BIG * BIG], name="big"), CONSTANTS),
        (lambda n: n.Add(ones(n, BIG, 1), ones(n, 1, BIG), name="big"), CONSTANTS),
        (lambda n: n.Trilu(wide(n, BIG, BIG), name="big"), CONSTANTS),
        (lambda n: n.Resize(n.x(1), "", "", [BIG * BIG], name="big"), CONSTANTS),
        (lambda n: n.Resize(wide(n, BIG), "", "", [2**26], mode="linear", name="big"), CONSTANTS),
        (lambda n: n.Attention(*[wide(n, 1, 1, BIG, 1)] * 3, is_causal=1, name="big"), CONSTANTS),
        (
            lambda n: n.MatMul(ones(n, 2**14, 2**10), ones(n, 2**10, 12000), name="big"),
            "operations",
        ),
        (lambda n: n.Reshape(n.x(1), n.Expand(1, [2**17]), name="big"), "limit of 65536 values"),
        (lambda n: n.Sum(*[n.x(1)] * 70000, name="big"), "limit of 65536 inputs"),
    ],
)
def test_a_node_that_asks_for_too_much(tw, build, cause):
    net = Net(opset=23)
    tw.save(net.model(build(net)))
    message = refuses_before_allocating(tw, "model.onnx")
    assert "node 'big'" in message
    assert cause in message


def test_more_than_memory_holds(tw):
    """`ulimit -m` stands in for a small machine."""
    limits = {resource.RLIMIT_RSS: 200 << 20}

    def refusal(net, y):
        (tw.folder / "model.onnx").write_bytes(net.model(y).SerializeToString())
        return call_within(tw, limits, "run", "model.onnx", *REFERENCE)

    net = Net()
    y = net.Neg(wide(net, 2**27))
    assert "input 'wide' would take 1024 MiB" in refusal(net, y)

    net = Net()
    y = net.Add(net.x(2**13, 1), net.x(1, 2**13), name="outer")
    assert "node 'outer' (Add): computing it would take" in refusal(net, y)

    net = Net()
    net.constants += [external(f"w{i}", [2**20], "w.bin") for i in range(100)]
    assert "external data would take 400 MiB" in refusal(
        net, net.Sum(*[f"w{i}" for i in range(100)])
    )

    (tw.folder / "problem.json").write_bytes(gzip.compress(b"[" + b"[]," * 2**22 + b"[]]", 1))
    command = ["exchange", "schedule", "problem.json", "-o", "rows.json"]
    assert "its JSON would take" in call_within(tw, limits, *command)


def attention_heads(first_shape):
    """x[batch, sequence, 32] is split into heads and joined again, as traced at [1, 8]."""
    net = Net()
    x = net.input("x", net.random(1, 8, 32), ["batch", "sequence", 32])
    heads = net.Reshape(net.linear(x, 32, 32), first_shape, name="/attention/split")
    return net.model(net.Reshape(net.Tanh(heads), [1, 8, 32], name="/attention/join"))


@pytest.mark.parametrize(
    ("first_shape", "batch", "sequence", "hint"),
    [
        ([1, 8, 4, 8], 2, 8, "batch=1 baked in, but 'batch' is 2"),
        ([1, 8, 4, 8], 1, 20, "sequence=8 baked in, but 'sequence' is 20"),
        ([1, -1, 4, 8], 3, 8, "batch=1 baked in, but 'batch' is 3"),
        ([1, 8, 4, 8], 3, 5, "with a size baked in"),
    ],
)
def test_a_baked_in_size_names_the_reshape(tw, first_shape, batch, sequence, hint):
    tw.save(attention_heads(first_shape))
    tw.call("run", "model.onnx", *REFERENCE, "--dim", "batch=1", "--dim", "sequence=8")
    sizes = ["--dim", f"batch={batch}", "--dim", f"sequence={sequence}"]
    message = tw.refuses("run", "model.onnx", *sizes)
    assert "node '/attention/split' (Reshape)" in message
    assert hint in message


def test_a_fixed_input_size_says_so(tw):
    net = Net()
    arguments = tw.save(net.model(net.Neg(net.x(1, 4))), {"x0": net.random(2, 4)})
    assert "fixed when the model was exported" in tw.refuses("run", *arguments)
    assert "fixed when the model was exported" in tw.refuses(
        "run", "model.onnx", "--dim", "batch=2"
    )
