"""Nodes are checked against ONNX's schemas, as the onnx package has them."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import tilewright
from models import Net

SAMPLES = {
    AttributeProto.INT: 1,
    AttributeProto.FLOAT: 1.0,
    AttributeProto.STRING: "a",
    AttributeProto.INTS: [1],
    AttributeProto.FLOATS: [1.0],
    AttributeProto.STRINGS: ["a"],
    AttributeProto.TENSOR: numpy_helper.from_array(np.zeros(1)),
    AttributeProto.SPARSE_TENSOR: onnx.SparseTensorProto(),
}
OPSETS = range(11, 30)
UNSUPPORTED = {
    "DequantizePacked",
    "ImageDecoder",
    "MaxRoiPool",
    "Optional",
    "RegexFullMatch",
    "SequenceMap",
    "TfIdfVectorizer",
}
WITH_GRAPHS = {"If", "Loop", "Scan"}
OPERATORS = sorted(
    {
        s.name
        for s in onnx.defs.get_all_schemas_with_history()
        if not s.domain and s.since_version <= OPSETS[-1] and "String" not in s.name
    }
    - UNSUPPORTED
    - WITH_GRAPHS
)


def loads(op, opset, inputs, outputs, attributes):
    """A session checks the form of each node before it knows any shape."""
    net = Net(opset=opset)
    getattr(net, op)(*[net.x(1)] * inputs, outputs=outputs, **attributes)
    try:
        tilewright.InferenceSession(
            net.model(net.x(1)).SerializeToString(), target="cpu", threads=1
        )
    except tilewright.Error as error:
        assert f"({op})" in str(error)
        return False
    return True


@pytest.mark.parametrize("op", OPERATORS)
def test_the_form_of_a_node(op):
    schemas = {n: onnx.defs.get_schema(op, n) for n in OPSETS if onnx.defs.has(op, n)}
    ever = {name: each.type for s in schemas.values() for name, each in s.attributes.items()}
    for opset in OPSETS:
        if opset not in schemas:
            # ONNX Runtime's optimiser wrote LayerNormalization before it was standard.
            assert loads(op, opset, 2, 1, {}) == (op == "LayerNormalization")
            continue
        schema = schemas[opset]
        if schema.deprecated or (
            opset not in (OPSETS[0], OPSETS[-1], schema.since_version)
            and opset + 1 != schemas[opset + 1].since_version
        ):
            continue
        needed = {n: SAMPLES[a.type.value] for n, a in schema.attributes.items() if a.required}

        def accepts(inputs=schema.min_input, outputs=1, base=needed, opset=opset, **more):
            return loads(op, opset, inputs, outputs, base | more)

        assert accepts()
        assert not accepts(unheard_of=1)
        assert accepts(base={}) == (not needed)
        for name, kind in ever.items():
            assert accepts(**{name: SAMPLES[kind.value]}) == (name in schema.attributes), name
            assert not accepts(**{name: 1.0 if kind.value == AttributeProto.INT else 1}), name
        for count in range(9):
            # Opsets 11 and 12 need Resize's unused operands, which exporters leave unnamed.
            fewest = 1 if op == "Resize" else schema.min_input
            assert accepts(inputs=count) == (fewest <= count <= schema.max_input), count
            assert accepts(outputs=count + 1) == (count < schema.max_output), count


def integers(net, *shape):
    return net.input("i", np.ones(shape, np.int32))


def image(net):
    return net.x(1, 2, 4, 4)


def kernel(net):
    return net.random(2, 2, 3, 3)


FORBIDDEN = [
    (lambda n: n.Gemm(n.x(2, 2), n.x(2, 2), alpha=2), "'alpha' is INT, but must be FLOAT"),
    (lambda n: n.Gemm(n.x(1, 2), n.x(2, 2), n.x(3, 2)), "larger than Y"),
    (lambda n: n.Softmax(n.x(2), axes=0), "no attribute 'axes'"),
    (lambda n: n.Sqrt(integers(n, 2)), "input 0 is int32"),
    (lambda n: n.And(n.x(2), n.x(2)), "must be bool"),
    (lambda n: n.Add(n.x(2), integers(n, 2)), "do not mix"),
    (lambda n: n.Reshape(n.x(2), n.random(1)), "must be int64"),
    (lambda n: n.Reshape(n.x(2), [2, 0]), "no axis 1"),
    (lambda n: n.Resize(n.x(2), "", "", [4], nearest_mode="up"), "nearest_mode 'up'"),
    (lambda n: n.Resize(n.x(2), "", "", [4], keep_aspect_ratio_policy="no"), "'no' is not one"),
    (lambda n: n.Resize(n.x(2), "", np.float32([2]), [4]), "either scales or sizes"),
    (lambda n: n.Resize(n.x(2), "", "", [4, 4], axes=[0, -1]), "repeat"),
    (lambda n: n.Conv(image(n), kernel(n), kernel_shape=[2, 2]), "kernel_shape"),
    (lambda n: n.Conv(image(n), kernel(n), auto_pad="VALID", pads=[1] * 4), "both pads and"),
    (lambda n: n.Conv(image(n), kernel(n), n.random(1)), "a bias of [1]"),
    (lambda n: n.Clip(n.x(2), n.x(2)), "not a scalar"),
    (lambda n: n.Mod(n.x(2), n.x(2), fmod=2), "0 or 1"),
    (lambda n: n.Slice(n.x(4), [0, 1], [3, 3], [0, 0]), "repeat"),
    (lambda n: n.Split(n.x(4), num_outputs=3, outputs=2)[0], "3 parts, but has 2"),
    (lambda n: n.Split(n.x(5), outputs=2)[0], "evenly"),
    (lambda n: n.Constant(value_int=1, value_float=2.0), "must have one"),
    (lambda n: n.LayerNormalization(n.x(1, 4), n.x(3, 4)), "larger than input"),
    (lambda n: n.Attention(*[image(n)] * 3, n.x(3, 2, 4, 4)), "larger than the scores"),
    (lambda n: n.Attention(*[image(n)] * 3, "", image(n)), "only one of past_key"),
    (lambda n: n.Gather(n.x(0), [0]), "out of range"),
]


@pytest.mark.parametrize(("build", "cause"), FORBIDDEN, ids=[cause for _, cause in FORBIDDEN])
def test_what_the_schema_forbids(tw, build, cause):
    net = Net(opset=23)
    message = tw.refuses("run", *tw.save(net.model(build(net))), "--target", "reference")
    assert f"node '{net.nodes[-1].name}'" in message
    assert cause in message


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_of_two_imports_of_one_opset_the_higher_counts(tw, versions):
    net = Net()
    y = net.Softmax(net.x(2, 3, 4))  # Over the last axis from 13, and the last two before.
    model = net.model(y)
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, ["", "ai.onnx"], versions))
    found, _ = tw.run(*tw.save(model, net.inputs), "--target", "cpu")
    np.testing.assert_allclose(found[y].sum(-1), 1, rtol=1e-6)


@pytest.mark.parametrize("offset", ["4x", "0x10", "4.5", "4 ", ""])
def test_an_external_offset_is_parsed_whole(tw, offset):
    net = Net()
    weight = TensorProto(name="w", dims=[2], data_type=1, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="w.bin")
    weight.external_data.add(key="offset", value=offset)
    net.constants.append(weight)
    (tw.folder / "w.bin").write_bytes(bytes(64))
    (tw.folder / "model.onnx").write_bytes(net.model(net.Neg("w")).SerializeToString())
    assert "is not a number" in tw.refuses("run", "model.onnx", "--target", "reference")
