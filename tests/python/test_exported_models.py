"""Real exporter output, against results stored from ONNX Runtime."""

import numpy as np
import pytest

MODELS = [
    "dinov2_ts_op17",
    "gpt2_ts_op17",
    "minilm_dynamo_op18",
    "minilm_ts_op14",
    "siglip_dynamo_op20",
    "vit_dynamo_op23_fp16",
    "vit_ts_op17",
]


def arguments(shared, name):
    folder = shared / "models" / name
    return [folder / "model.onnx", "--inputs", folder / "inputs"]


def assert_expected(shared, name, found, tolerance):
    paths = list((shared / "models" / name / "expected").iterdir())
    assert {path.stem for path in paths} == set(found)
    for path in paths:
        wanted = np.load(path)
        assert found[path.stem].dtype == wanted.dtype
        np.testing.assert_allclose(found[path.stem], wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("tiles", [16, 64, 1472])
def test_matches_onnx_runtime(tw, shared, name, tiles):
    found, report = tw.run(*arguments(shared, name), "--tiles", tiles, "--check", "--runs", 2)
    assert_expected(shared, name, found, 2e-2 if "fp16" in name else 1e-4)
    assert report["repeat_counts"] == [2]
    assert report["precision"] == ("f16" if "fp16" in name else "f32")


@pytest.mark.parametrize("name", MODELS)
def test_matches_on_the_cpu_with_any_threads(tw, shared, name):
    first, _ = tw.run(*arguments(shared, name), "--target", "cpu", "--threads", 1, "--check")
    assert_expected(shared, name, first, 2e-2 if "fp16" in name else 1e-4)
    for threads in [2, 7]:
        flags = ["--target", "cpu", "--threads", threads, "--runs", 3]
        found, _ = tw.run(*arguments(shared, name), *flags)
        assert all(np.array_equal(found[output], first[output]) for output in first)


@pytest.mark.parametrize("name", MODELS)
def test_matches_in_f16(tw, shared, name):
    found, _ = tw.run(*arguments(shared, name), "--tiles", 100, "--precision", "f16", "--check")
    assert_expected(shared, name, found, 2e-2)


@pytest.mark.parametrize("name", MODELS)
def test_layers_are_recognised(tw, shared, name):
    graph = tw.call("run", *arguments(shared, name), "--tiles", 16, "--dump", "graph").stdout
    body = "\n".join(line for line in graph.splitlines() if line.startswith("  %"))
    assert [body.count(f"= {op}") for op in ["layernorm", "attention", "gelu_", "softmax"]] == [
        2,
        1,
        1,
        0,
    ]


@pytest.mark.parametrize("name", ["gpt2_ts_op17", "vit_dynamo_op23_fp16"])
def test_exported_rows_pass_the_independent_checker(tw, shared, oracle, name):
    tw.call("compile", *arguments(shared, name), "--tiles", 64, "-o", "model.twp")
    tw.call("exchange", "export", "model.twp", "--problem", "p.json", "--rows", "r.json")
    verdict = oracle("p.json", "r.json")
    assert verdict.returncode == 0, verdict.stderr
