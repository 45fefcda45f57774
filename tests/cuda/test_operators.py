"""Every operator on cuda, against ONNX's own cases and ONNX Runtime."""

import os
import re
import warnings
from importlib.metadata import version

import pytest

tilewright = pytest.importorskip("tilewright")

import test_backend as node_cases  # noqa: E402
from command import ROOT  # noqa: E402
from edge_graphs import EdgeGraph  # noqa: E402
from edge_steps import largest  # noqa: E402
from models import Net, assert_close, onnx_runtime  # noqa: E402
from test_edge_graphs import assert_same  # noqa: E402
from test_random_graphs import RandomGraph  # noqa: E402
from test_windows import draw_convolution  # noqa: E402

SEEDS = int(os.environ.get("TILEWRIGHT_SEEDS", "600"))
PARTS = range(4)

PINNED = (ROOT / "requirements-dev.txt").read_text().split()
HAS_PINNED_ORACLES = all(f"{name}=={version(name)}" in PINNED for name in ("onnx", "onnxruntime"))


def on_cuda(model, inputs, precision=None, target="cuda"):
    session = tilewright.InferenceSession(
        model.SerializeToString(), target=target, precision=precision, threads=1
    )
    return dict(zip([each.name for each in model.graph.output], session.run(inputs), strict=True))


def check_on_cuda(check, case):
    """A GPU machine may have other versions of the oracles, which differ in some corners. A case
    that fails on cpu too then says nothing about cuda."""
    try:
        check(case, on_cuda)
    except AssertionError as on_gpu:
        if HAS_PINNED_ORACLES:
            raise
        try:
            check(case, lambda model, inputs, precision=None: on_cuda(model, inputs, target="cpu"))
        except AssertionError:
            warnings.warn(f"the oracle differs on {getattr(case, 'name', case)}", stacklevel=1)
        else:
            raise on_gpu


def for_each_seed(emulate, seeds, check):
    failures = []
    for seed in seeds:
        emulate(seed=seed, capability=[90, 80, 86][seed % 3], multiprocessors=1 + seed % 5)
        try:
            check_on_cuda(check, seed)
        except (AssertionError, tilewright.Error) as error:
            failures.append(f"seed {seed}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)


def check_node_case(case, run):
    inputs, wanted = node_cases.data_of(case)
    feed = dict(zip([each.name for each in case.model.graph.input], inputs, strict=True))
    found = run(case.model, feed)
    narrow = any(value.dtype.itemsize == 2 for value in wanted)
    tolerance = (
        2e-2 if narrow else 2e-3 if re.search("attention|conv|dft|stft", case.name) else 1e-4
    )
    for ours, theirs in zip(found.values(), wanted, strict=True):
        theirs = theirs.astype("f") if theirs.dtype.name == "bfloat16" else theirs
        assert_close({0: ours}, {0: theirs}, tolerance if theirs.dtype.kind == "f" else 0)


@pytest.mark.parametrize("part", PARTS)
def test_node_cases(part):
    unfit = f"{node_cases.DISPUTED}|{node_cases.RANDOM}"
    cases = [
        c for c in node_cases.CASES if not node_cases.is_refused(c) and not re.search(unfit, c.name)
    ]
    node_cases.for_each(cases[part :: len(PARTS)], lambda c: check_on_cuda(check_node_case, c))


@pytest.mark.parametrize("part", PARTS)
def test_edge_graphs(emulate, part):
    def check(seed, run):
        graph = EdgeGraph(seed)
        wanted = onnx_runtime(graph.model, graph.net.inputs)
        scale = max(1, min(30, graph.largest), *[largest(value) / 100 for value in wanted.values()])
        assert_same(run(graph.model, graph.net.inputs).values(), wanted, 4e-3, scale)

    for_each_seed(emulate, range(part, SEEDS, len(PARTS)), check)


@pytest.mark.parametrize("part", PARTS)
def test_random_graphs(emulate, part):
    def check(seed, run):
        graph = RandomGraph(seed)
        model = graph.net.model(
            *sorted({graph.values[-1][0], graph.values[graph.integer(1, 8)][0]})
        )
        precision, tolerance = [("f16", 4e-3), ("bf16", 3e-2), ("int8", 4e-2)][seed // 3 % 3]
        found = run(model, graph.net.inputs, precision)
        assert_close(found, onnx_runtime(model, graph.net.inputs), tolerance)

    for_each_seed(emulate, range(part, SEEDS // 4, len(PARTS)), check)


@pytest.mark.parametrize("part", PARTS)
def test_convolutions(emulate, part):
    def check(seed, run):
        net, y = draw_convolution(seed)
        model = net.model(y)
        assert_close(run(model, net.inputs), onnx_runtime(model, net.inputs), 4e-3)

    for_each_seed(emulate, range(part, SEEDS // 25, len(PARTS)), check)


def test_a_mixture_of_experts():
    net = Net()
    up, down = net.random(4, 24, 32, scale=0.2), net.random(4, 32, 24, scale=0.2)
    result = net.MoE(net.x(7, 32), net.x(7, 4), up, "", down, k=2, domain="com.microsoft")
    model = net.model(result)
    assert_close(on_cuda(model, net.inputs), onnx_runtime(model, net.inputs), 2e-3)
