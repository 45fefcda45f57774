"""tilewright.ort: one script runs under both imports, and must see the same."""

import os
import queue
import random
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tilewright.ort
from models import Net, encoder, tokens
from test_outer import endless
from tilewright.ort.capi.onnxruntime_pybind11_state import InvalidArgument

CPU = "CPUExecutionProvider"


@pytest.fixture
def model(tmp_path):
    model = encoder()
    model.producer_name, model.doc_string, model.graph.doc_string = "maker", "näme", "about"
    helper.set_model_props(model, {"labels": "a,b"})
    model.graph.input[1].type.tensor_type.shape.dim[0].Clear()
    model.graph.initializer.append(numpy_helper.from_array(np.float32([2]), "gain"))
    model.graph.input.append(helper.make_tensor_value_info("gain", 1, [1]))
    model.graph.node.append(helper.make_node("Neg", ["gain"], ["loss"]))
    model.graph.output.append(helper.make_tensor_value_info("loss", 1, [1]))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def described(ort, source):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_free_dimension_override_by_name("sequence", 5)
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    lists = [
        session.get_inputs(),
        session.get_overridable_initializers(),
        session.get_outputs()[1:],
    ]
    return (
        [[(each.name, each.type, each.shape) for each in listed] for listed in lists],
        {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")},
        session.get_providers(),
        session.get_provider_options(),
        ort.get_device(),
    )


def test_a_model_is_described_alike(model):
    for source in (model, str(model), model.read_bytes()):
        assert described(tilewright.ort, source) == described(onnxruntime, source)


def results(ort, model):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 2
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(
        model, sess_options=options, providers=[("CPUExecutionProvider", {})]
    )
    feed = tokens(2, 5)
    found = session.run(None, feed) + session.run([], feed, ort.RunOptions())
    found += session.run(output_names=["loss"], input_feed=feed | {"gain": np.float32([7])})
    found += session.run(["pooled_out0"], {name: value.tolist() for name, value in feed.items()})
    values = {name: ort.OrtValue.ortvalue_from_numpy(value) for name, value in feed.items()}
    found += [value.numpy() for value in session.run_with_ort_values(["pooled_out0"], values)]

    binding, pooled = session.io_binding(), np.zeros((2, 24), "f")
    binding.bind_cpu_input("input_ids", feed["input_ids"])
    binding.bind_ortvalue_input("attention_mask", values["attention_mask"])
    binding.bind_output("states_out0")
    binding.bind_ortvalue_output("pooled_out0", ort.OrtValue.ortvalue_from_numpy(pooled))
    session.run_with_iobinding(binding)

    later = queue.Queue()
    session.run_async(["pooled_out0"], feed, lambda outputs, box, _: box.put(outputs), later)
    return [*found, *binding.copy_outputs_to_cpu(), pooled, *later.get(timeout=30)]


def test_each_way_to_run_gives_the_same(model):
    for found, wanted in zip(
        results(tilewright.ort, model), results(onnxruntime, model), strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


def test_the_options_have_the_same_names_and_defaults():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(tilewright.ort, name)(), getattr(onnxruntime, name)()
        for option in dir(theirs):
            if not option.startswith("_") and not callable(value := getattr(theirs, option)):
                assert getattr(ours, option) == getattr(value, "value", value), option
        with pytest.raises(AttributeError):
            ours.misspelt = 1


def test_what_cannot_be_honoured_is_refused(model):
    ort, options = tilewright.ort, tilewright.ort.SessionOptions()
    with pytest.raises(tilewright.Error, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(tilewright.Error, match="weights"):
        options.add_initializer("gain", None)
    options.add_free_dimension_override_by_name("batch", 3)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(model, options, ["CUDAExecutionProvider"])
    with pytest.raises(InvalidArgument, match="has 2 for 'batch'"):
        session.run(None, tokens(2, 5))
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.raises(tilewright.Error, match="optimized_model_filepath"):
        ort.InferenceSession(model, options)


def padded_states(session):
    feed = tokens(2, 5) | {"attention_mask": np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])}
    return session.run(["states_out0"], feed)[0]


@pytest.fixture
def maskable():
    """The encoder without its mean, which reads the padding."""
    model = encoder()
    del model.graph.output[1], model.graph.node[-1]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"precision": "int8"}, {"precision": "int8"}),
        ({"precision": "bf16", "skip_padding": "0"}, {"precision": "bf16"}),
        ({"skip_padding": "1", "arena_extend_strategy": 1}, {"skip_padding": True}),
        ({"skip_padding": "True"}, {"skip_padding": True}),
        ({"precision": "int8", "skip_padding": True}, {"precision": "int8", "skip_padding": True}),
    ],
)
def test_provider_options_reach_the_session(maskable, given, meant):
    wanted = padded_states(tilewright.InferenceSession(maskable, target="cpu", **meant))
    plain = padded_states(tilewright.InferenceSession(maskable, target="cpu"))
    assert not np.array_equal(wanted, plain)
    shown = {CPU: {key: str(value) for key, value in given.items()}}
    for spelling in (
        {"providers": [(CPU, given)]},
        {"providers": [CPU], "provider_options": [given]},
        {"provider_options": [given]},
    ):
        later = tilewright.ort.InferenceSession(maskable)
        later.set_providers(**spelling)
        for session in (tilewright.ort.InferenceSession(maskable, **spelling), later):
            np.testing.assert_array_equal(padded_states(session), wanted)
            assert session.get_provider_options() == shown
            session.set_providers([CPU])
            np.testing.assert_array_equal(padded_states(session), plain)
            assert session.get_provider_options() == {CPU: {}}


def test_only_the_first_cpu_providers_options_count(maskable):
    providers = ["OpenVINOExecutionProvider", CPU, CPU]
    options = [{"precision": "FP16"}, {"precision": "int8"}, {"precision": "bf16"}]
    with pytest.warns(UserWarning, match="OpenVINO"), pytest.warns(UserWarning, match="again"):
        session = tilewright.ort.InferenceSession(maskable, None, providers, options)
    assert session.get_provider_options() == {CPU: {"precision": "int8"}}


@pytest.mark.parametrize(
    ("providers", "options", "message"),
    [
        ([CPU], [{"precision": "f16"}], "precision is 'f16', but must be one of 'f32', 'bf16'"),
        ([(CPU, {"skip_padding": "maybe"})], None, "skip_padding is 'maybe'"),
        ([(CPU, {"precison": "int8"})], None, "no option 'precison'"),
        ([CPU], [{}, {}], "one dict for each"),
        ([CPU], {"precision": "int8"}, "must be a list"),
        ([(CPU, {})], [{}], "only names"),
        ([(CPU, "int8")], None, "a name or a"),
    ],
)
def test_bad_provider_options_are_refused(maskable, providers, options, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.ort.InferenceSession(maskable, None, providers, options)
    session = tilewright.ort.InferenceSession(maskable, providers=[(CPU, {"precision": "bf16"})])
    before = padded_states(session)
    with pytest.raises(tilewright.Error, match=message):
        session.set_providers(providers, options)
    assert session.get_provider_options() == {CPU: {"precision": "bf16"}}
    np.testing.assert_array_equal(padded_states(session), before)


def test_another_thread_can_terminate_a_run():
    net, y = endless()
    session = tilewright.ort.InferenceSession(net.model(y).SerializeToString())
    options = tilewright.ort.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    for _ in range(2):
        with pytest.raises(tilewright.Error, match="cancelled"):
            session.run(None, net.inputs, options)


def small_session(ort):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 18]>
        g (float[n] x) => (float[n] y, float[n] z, float[n] same, float[2] fixed) {
          y = Neg(x) z = Add(x, x) same = Identity(x) fixed = Constant<value = float[2] {1, 2}>()
        }"""
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def binding_history(ort, seed):
    """What every array and value that a caller kept holds, after each of some random calls."""
    rng, session = random.Random(seed), small_session(ort)
    binding, arrays, history = session.io_binding(), [], []

    def array():
        whole = np.float32([rng.randrange(100) for _ in range(4)])
        arrays.append(whole[:2] if rng.random() < 0.7 else whole[::2])
        return arrays[-1]

    def output():
        return rng.choice(["y", "z"])

    def run():
        if binding.get_outputs():
            session.run_with_iobinding(binding)
            arrays.extend(binding.copy_outputs_to_cpu())

    def value():
        return ort.OrtValue.ortvalue_from_numpy(array())

    def outputs():
        return [each for each in binding.get_outputs() if each.is_tensor()]

    calls = [
        *[run] * 3,
        lambda: binding.bind_cpu_input("x", array()),
        lambda: binding.bind_ortvalue_input("x", value()),
        lambda: binding.bind_output(output()),
        lambda: binding.bind_ortvalue_output(output(), value()),
        lambda: arrays.extend(each.numpy() for each in outputs()),
        lambda: [each.update_inplace(value()) for each in outputs()],
        lambda: rng.choice(arrays).fill(rng.randrange(100)),
        lambda: binding.get_outputs().clear(),
        binding.clear_binding_outputs,
    ]
    binding.bind_cpu_input("x", array())
    for _ in range(60):
        rng.choice(calls)()
        bound = [each.is_tensor() and each.numpy().tolist() for each in binding.get_outputs()]
        history.append((bound, [each.tolist() for each in arrays]))
    return history


@pytest.mark.parametrize("seed", range(10))
def test_a_binding_shares_and_keeps_memory_as_in_onnx_runtime(seed):
    assert binding_history(tilewright.ort, seed) == binding_history(onnxruntime, seed)


def test_a_bound_output_is_nobody_elses_memory_and_may_change_shape():
    session, first = small_session(tilewright.ort), np.float32([1, 2])
    binding = session.io_binding()
    for name in ("same", "fixed"):
        binding.bind_output(name)
    for x in (first, np.float32([3, 4]), np.float32([5, 6, 7])):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [x.tolist(), [1, 2]]
        binding.get_outputs()[1].numpy().fill(9)
    assert first.tolist() == [1, 2]
    binding.bind_ortvalue_output("y", tilewright.ort.OrtValue.ortvalue_from_numpy(first))
    with pytest.raises(tilewright.Error, match=r"output 'y' is float32\[3\]"):
        session.run_with_iobinding(binding)


def test_run_async_raises_or_calls_back():
    class Failing:
        def __array__(self, *_, **__):
            raise MemoryError

    session, calls = small_session(tilewright.ort), queue.Queue()

    def start(names, feed):
        session.run_async(names, feed, lambda *given: calls.put(given), "mine")

    for feed in ({}, {"x": [[1], [1, 2]]}, {"x": ["a"]}, {"x": [10**400]}, {"x": Failing()}):
        start(["y"], feed)
        outputs, data, message = calls.get(timeout=30)
        assert (outputs, data) == ([], "mine") and message
    with pytest.raises(AttributeError):
        start(["y"], None)
    with pytest.raises(TypeError, match="callable"):
        session.run_async(["y"], {"x": [1]}, None, None)

    names, feed = ["y"], {"x": [1]}
    start(names, feed)
    names[0], feed["x"][0] = "z", 5
    assert calls.get(timeout=30) == ([[-1]], "mine", "")


def uses_of_a_value(ort):
    array = np.float32([[1, 2, 3]])
    value = ort.OrtValue.ortvalue_from_numpy(array)
    ort.OrtValue.from_dlpack(array).update_inplace(ort.OrtValue.ortvalue_from_numpy(array + 1))
    numbered = [ort.OrtValue.ortvalue_from_shape_and_type([2], code) for code in (1, 3, 7, 9, 10)]
    numbered.append(ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([15360]), 10))
    return (
        [np.asarray(value).tolist(), np.from_dlpack(value).tolist(), numbered[-1].numpy().tolist()],
        [np.shares_memory(x, array) for x in (np.asarray(value), np.array(value))],
        np.asarray(value, np.int64).dtype,
        [value.data_ptr() == array.ctypes.data, value.tensor_size_in_bytes(), value.has_value()],
        [value.is_sparse_tensor(), value.is_tensor_sequence()],
        [(each.element_type(), each.data_type()) for each in numbered],
    )


def test_a_value_is_used_alike():
    assert uses_of_a_value(tilewright.ort) == uses_of_a_value(onnxruntime)


def test_options_within_a_model_are_refused_only_if_it_has_some():
    model = encoder()
    tilewright.ort.InferenceSession(model.SerializeToString(), read_config_from_model=True)
    helper.set_model_props(model, {"ort_config": "{}"})
    tilewright.ort.InferenceSession(model.SerializeToString(), read_config_from_model=False)
    with pytest.raises(tilewright.Error, match="ort_config"):
        tilewright.ort.InferenceSession(model.SerializeToString(), read_config_from_model=True)


def test_a_seed_decides_the_draws_of_later_sessions(tmp_path):
    """In a new process, since nothing takes a seed back."""
    net = Net()
    onnx.save(net.model(net.RandomNormal(shape=[4])), tmp_path / "noise.onnx")
    code = """if True:
        import sys, tilewright.ort as ort
        ort.preload_dlls()
        for seed in (7, -1, 7):
            ort.set_seed(seed)
            session = ort.InferenceSession(sys.argv[1])
            print(session.run(None, {}), session.run(None, {}), sep="\\n")
    """
    environment = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
    command = [sys.executable, "-c", code, tmp_path / "noise.onnx"]
    draws = subprocess.check_output(command, env=environment).splitlines()
    assert len(set(draws)) == 4
    assert draws[4:] == draws[:2]
