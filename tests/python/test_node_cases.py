"""ONNX's own cases for the operators of transformers, through the command on every target."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from models import OPERATORS, assert_close

# The edge graphs have none of the others.
TESTED = [*OPERATORS, "If", "ScatterND", "TensorScatter", "QuantizeLinear", "DequantizeLinear"]
TESTED += ["DynamicQuantizeLinear", "MatMulInteger", "QLinearMatMul", "ConvInteger"]

TYPES = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "FLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL"]
}

# The first operand that decides a shape. The cases pass these as inputs; a model has constants.
FIRST_STATIC = dict.fromkeys(["ConstantOfShape", "Range"], 0) | dict.fromkeys(
    "CumSum Dropout Expand ReduceL2 ReduceMax ReduceMean ReduceSum Reshape Resize Slice Split "  # noqa: SIM905
    "Squeeze Tile Trilu Unsqueeze".split(),
    1,
)

# Forms for training, or for cropping; and what their refusal must say.
REFUSED = {
    r"tf_crop_and_resize": "tf_crop_and_resize",
    r"training_dropout(?!_zero)": "training mode",
}


def supported_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in TESTED
        and "expanded" not in case.name
        and all(
            value.type.tensor_type.elem_type in TYPES
            for value in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


CASES = supported_cases()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def prepare(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, node = model.graph, model.graph.node[0]
    model.opset_import[0].version = min(max(model.opset_import[0].version, 7), 29)
    given, wanted = case.data_sets[0]
    inputs = {v.name: as_array(value) for v, value in zip(graph.input, given, strict=True)}
    for name in node.input[FIRST_STATIC.get(node.op_type, len(node.input)) :]:
        if name:
            graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    outputs = {v.name: as_array(value) for v, value in zip(graph.output, wanted, strict=True)}
    return model, inputs, outputs


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(TESTED)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(tw, case):
    model, inputs, wanted = prepare(case)
    arguments = tw.save(model, inputs)
    for pattern, message in REFUSED.items():
        if re.search(pattern, case.name):
            assert message in tw.refuses("run", *arguments, "--target", "reference")
            return

    halves = any(value.dtype == np.float16 for value in [*inputs.values(), *wanted.values()])
    for target in ["reference", "cpu"]:
        found, _ = tw.run(*arguments, "--target", target)
        assert_close(found, wanted, 2e-3 if halves else 1e-5)
        for name, value in wanted.items():
            assert value.dtype.kind == "f" or np.array_equal(found[name], value)

    op_type = model.graph.node[0].op_type
    if op_type in TESTED[len(OPERATORS) :] and op_type != "TensorScatter":
        done = tw.call("run", *arguments, "--tiles", 16, status=None)
        if done.returncode != 0:
            assert re.search("cannot scatter|known at compile time|from activations", done.stderr)
            return
    found, _ = tw.run(*arguments, "--tiles", 16)
    assert_close(found, wanted, 2e-2 if halves else 1e-4)
