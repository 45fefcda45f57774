"""All of ONNX's node cases as they are, through tilewright.backend in one process."""

import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tilewright
import tilewright.backend
from command import ROOT
from models import assert_close, onnx_runtime

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases(None)

LINES = (ROOT / "tests/python/refused_node_cases.txt").read_text().splitlines()
REFUSED = [re.compile(line) for line in LINES if line and not line.startswith("#")]
OPSETS = range(7, 30)
TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}

RANDOM = "bernoulli"
# Their expected values hold NumPy's rounding errors, are finer than the spelled-out graph can be,
# or count the places past the pads. So ONNX Runtime is the judge.
DISPUTED = (
    r"dft_inverse|small_log_probability.*expanded(?!_ver29)"
    r"|large_count_include_pad_is_1_ceil_mode_is_True"
)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_out_of_scope(model):
    ends = [*model.graph.input, *model.graph.output]
    return (
        any(end.type.tensor_type.elem_type not in TYPES for end in ends)
        or any(node.domain for node in model.graph.node)
        or any(not each.domain and each.version not in OPSETS for each in model.opset_import)
    )


def is_refused(case):
    return is_out_of_scope(case.model) or any(each.fullmatch(case.name[5:]) for each in REFUSED)


def data_of(case):
    return [[as_array(value) for value in side] for side in case.data_sets[0]]


def test_each_known_refusal_names_a_case():
    names = [case.name[5:] for case in CASES if not is_out_of_scope(case.model)]
    assert [each.pattern for each in REFUSED if not any(map(each.fullmatch, names))] == []


def check_on_cpu(case):
    if is_refused(case):
        with pytest.raises(tilewright.Error):
            prepared = tilewright.backend.prepare(case.model, threads=1)
            prepared.run(data_of(case)[0])
        return
    inputs, wanted = data_of(case)
    found = tilewright.backend.run_model(case.model, inputs, threads=1)
    rtol, atol = case.rtol, case.atol
    if re.search(DISPUTED, case.name):
        feed = dict(zip([each.name for each in case.model.graph.input], inputs, strict=True))
        wanted, atol = onnx_runtime(case.model, feed).values(), 1e-4
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype == ml_dtypes.bfloat16:  # As ONNX's own runner compares them.
            ours, theirs, rtol = ours.astype("f"), theirs.astype("f"), max(rtol, 2**-6)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
        elif RANDOM not in case.name:
            np.testing.assert_allclose(ours, theirs, rtol, atol)


def for_each(cases, check):
    failures = []
    for case in cases:
        try:
            check(case)
        except (AssertionError, pytest.fail.Exception, tilewright.Error) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:200]}")
    assert not failures, "\n".join(failures)


def test_every_case_passes_or_is_known_to_be_refused():
    for_each(CASES, check_on_cpu)


def check_on_ipu21(case):
    """With every integer input but the first as a constant, as in a model."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, wanted = data_of(case)
    feed = {}
    for place, (declared, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if place > 0 and value.dtype.kind in "iu":
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            feed[declared.name] = value
    session = tilewright.InferenceSession(model.SerializeToString(), tiles=16, threads=1, effort=0)
    try:
        found = session.run(feed)
    except tilewright.Error as error:
        assert "help: the cpu target" in str(error)
        return
    halves = any(value.dtype == np.float16 for value in [*inputs, *wanted])
    assert_close(dict(enumerate(found)), dict(enumerate(wanted)), 2e-2 if halves else 2e-4)


@pytest.mark.parametrize("part", range(2))
def test_ipu21_is_right_or_says_what_it_lacks(part):
    unfit = f"{DISPUTED}|expanded|bfloat16|bf16|BFLOAT16|attention_[34]d|negative_one_float64"
    cases = [case for case in CASES if not is_refused(case) and not re.search(unfit, case.name)]
    for_each(cases[part::2], check_on_ipu21)


def test_the_other_ways_in():
    x = np.float32([-1, 2])
    assert tilewright.backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [x]).y.tolist() == [
        0,
        2,
    ]
    relu, unknown = (
        next(c.model for c in CASES if c.name == n) for n in ("test_relu", "test_string_concat")
    )
    assert tilewright.backend.is_compatible(relu) and not tilewright.backend.is_compatible(unknown)
    assert not tilewright.backend.supports_device("CUDA")
    with pytest.raises(tilewright.Error, match="takes 1 inputs, but was given 2"):
        tilewright.backend.run_model(relu, [x, x])
