"""Exports with a state of fixed size or an input for their logits' rows, and folders of exports."""

import json
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tilewright
from exports import LAST, MICROSOFT, SWITCH, VOCABULARY, WIDTH, Built, Plain, greedy, runner

TEXT = np.random.default_rng(0).integers(0, VOCABULARY, 40).tolist()
NEW = 5


def saved(path, model):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def generate(tw, path, prompts):
    flags = [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]
    return tw.json("generate", path, *flags, "--max-new-tokens", NEW)


def keeping_logits(form, name, shape, spelling):
    """Its output layer reads only the rows that a new input chooses."""
    linear, net = form.linear, form.net
    kept = net.input(name, np.zeros([1] * len(shape), np.int64), shape)

    def rows_of(x):
        count = net.Reshape(kept, [1])
        if spelling == "indices":
            return net.Gather(x, kept, axis=1)
        length = net.Shape(x, start=1, end=2) if spelling == "from_the_length" else [0]
        return net.Slice(x, net.Sub(length, count), [LAST], [1])

    form.linear = lambda layer, x, *sizes: linear(
        layer, rows_of(x) if layer == "head" else x, *sizes
    )
    return form.build()


@pytest.mark.parametrize("form", [Plain, Built])
@pytest.mark.parametrize(
    ("name", "shape", "spelling"),
    [
        ("num_logits_to_keep", [], "from_the_end"),
        ("logits_to_keep", [1], "from_the_end"),
        ("logits_to_keep", [], "from_the_length"),
        ("logits_to_keep", ["rows"], "indices"),
    ],
)
def test_an_input_that_chooses_the_logits(tw, tmp_path, form, name, shape, spelling):
    path = saved(tmp_path / "model.onnx", keeping_logits(form(), name, shape, spelling))
    whole, prompts = form().build(), [TEXT[:1], TEXT[:9]]
    found = generate(tw, path, prompts)
    assert found["tokens"] == [greedy(whole, prompt, NEW)[0] for prompt in prompts]
    assert found["cache"] == "paged"
    logits = tilewright.Generator(path).logits(TEXT)
    np.testing.assert_allclose(logits, runner(whole)(TEXT)[0], atol=1e-4)


@pytest.mark.parametrize(("shape", "spelling"), [([], "from_the_end"), (["rows"], "indices")])
def test_such_an_input_beside_a_copied_cache(tmp_path, shape, spelling):
    model = keeping_logits(Plain(alibi=True), "logits_to_keep", shape, spelling)
    logits = tilewright.Generator(saved(tmp_path / "model.onnx", model)).logits(TEXT[:9])
    np.testing.assert_allclose(logits, runner(Plain(alibi=True).build())(TEXT[:9])[0], atol=1e-4)


class Hybrid(Plain):
    """Before each MLP is a mixer with a state. `names` spell the state's input and output."""

    def __init__(self, mixer, names=("past_state.{}", "present_state.{}"), **form):
        super().__init__(**form)
        self.mixer, self.names, self.carried = getattr(self, mixer), names, []

    def state(self, *shape):
        name = self.names[0].format(len(self.carried))
        return self.net.input(name, np.zeros((1, *shape), np.float32), ["batch", *shape])

    def convolution(self, x, forgets=False):
        net, state = self.net, self.state(WIDTH, 2)
        if forgets:  # As transformers takes several tokens for a prompt.
            is_prompt = net.Greater(self.size(self.ids, 1), np.int64(1))
            state = net.Where(is_prompt, 0.0, state)
        history = net.Concat(state, net.Transpose(x, perm=[0, 2, 1]), axis=2)
        y = net.Conv(history, net.random(WIDTH, 1, 3), group=WIDTH)
        return net.Transpose(y, perm=[0, 2, 1]), net.Slice(history, [-2], [LAST], [2])

    def forgetful_convolution(self, x):
        return self.convolution(x, forgets=True)

    def fused_convolution(self, x):
        net = self.net
        operands = [net.Transpose(x, perm=[0, 2, 1]), net.random(WIDTH, 1, 3), ""]
        form = {"activation": "silu", "dilation": 2, "outputs": 2, **MICROSOFT}
        y, state = net.CausalConvWithState(*operands, self.state(WIDTH, 4), **form)
        return net.Transpose(y, perm=[0, 2, 1]), state

    def delta_net(self, x):
        net = self.net
        q, k = (net.Mul(net.Tanh(net.linear(x, WIDTH, 16)), 0.3) for _ in "qk")
        decay, rate = (net.Sigmoid(net.linear(x, WIDTH, 4)) for _ in range(2))
        operands = [q, k, x, self.state(4, 8, 16), net.Mul(decay, -0.3), rate]
        return net.LinearAttention(*operands, q_num_heads=2, kv_num_heads=4, outputs=2, **MICROSOFT)

    def scan(self, x):
        net, node = self.net, helper.make_node
        steps = [node("Mul", ["old", net.operand(0.8)], ["less"])]
        steps += [node("Add", ["less", "row"], ["new"]), node("Tanh", ["new"], ["result"])]
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
            for names in (["old", "row"], ["new", "result"])
        ]
        form = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [1]}
        body = helper.make_graph(steps, "step", *ends)
        return net.Scan(self.state(WIDTH), x, body=body, outputs=2, **form)[::-1]

    def mlp(self, layer, x):
        y, state = self.mixer(x)
        self.carried.append(self.names[1].format(len(self.carried)))
        self.net.nodes.append(helper.make_node("Identity", [state], self.carried[-1:]))
        return self.net.Add(y, super().mlp(layer, x))

    def model(self, logits, presents):
        if self.form.get("has_loops"):  # Only names can pair its cache.
            for i, present in enumerate(presents):
                self.carried.append(f"new_state{i}")
                self.net.nodes.append(helper.make_node("Identity", [present], self.carried[-1:]))
            presents = []
        model = super().model(logits, presents)
        outputs = [
            *map(helper.make_empty_tensor_value_info, self.carried[::-1]),
            *model.graph.output,
        ]
        del model.graph.output[:]
        model.graph.output.extend(outputs)
        return model


class Recurrent(Hybrid):
    """It has no attention, and so no past, mask or positions."""

    def build(self):
        net = self.net
        del net.declared[1:]
        x = net.Gather(self.weight("table", VOCABULARY, WIDTH), self.ids)
        for layer in range(2):
            x = net.Add(x, self.mlp(layer, self.norm(f"norm{layer}", x)))
        return self.model(self.linear("head", x, WIDTH, VOCABULARY), [])


STATEFUL = {
    "convolution": lambda: Hybrid("convolution", ("past_conv.{}", "present_conv.{}")),
    "fused_convolution": lambda: Hybrid("fused_convolution"),
    "forgetful_convolution": lambda: Hybrid("forgetful_convolution"),
    "delta_net": lambda: Hybrid("delta_net", ("past_key_values.{}.ssm", "present.{}.ssm")),
    "names_that_say_nothing": lambda: Hybrid("delta_net", ("a{}", "b{}")),
    "scan": lambda: Hybrid("scan", has_loops=True),
    "no_attention": lambda: Recurrent("delta_net"),
    "switch_by_if": lambda: Hybrid("delta_net", switch="if"),
    "switch_by_where": lambda: Hybrid("delta_net", switch="where"),
}


def whole_text(model, prompt, count=NEW):
    return greedy(model, prompt, count, keeps_cache=False)[0]


@pytest.mark.parametrize("name", STATEFUL)
def test_a_state_in_a_batch_and_on_a_next_turn(tmp_path, name):
    model = STATEFUL[name]().build()
    generator = tilewright.Generator(saved(tmp_path / "model.onnx", model), threads=1)
    prompts = [TEXT[:1], TEXT[: SWITCH - 2], TEXT[:7]]
    assert generator.generate(prompts, NEW) == [whole_text(model, prompt) for prompt in prompts]
    text = TEXT[20:26]
    for turn in (TEXT[:3], TEXT[3:9], []):
        (reply,) = generator.generate([text], NEW)
        assert reply == whole_text(model, text)
        text = text + reply + turn
    np.testing.assert_allclose(generator.logits(text), runner(model)(text)[0], atol=3e-4)


@pytest.mark.parametrize("name", ["convolution", "delta_net", "scan", "no_attention"])
def test_a_state_is_carried_on_and_not_computed_again(tw, tmp_path, name):
    path = saved(tmp_path / "model.onnx", STATEFUL[name]().build())
    prompt = ",".join(map(str, TEXT[:30]))
    done = tw.call("generate", path, "--tokens", prompt, "--max-new-tokens", 4, "--dump", "graph")
    dump = done.stdout + done.stderr
    assert "'input_ids' : int64[1,30]" in dump
    assert "'input_ids' : int64[1,31]" not in dump
    assert "'input_ids' : int64[1,2]" not in dump


def test_a_state_after_interrupted_steps(tmp_path):
    model = STATEFUL["delta_net"]().build()
    generator = tilewright.Generator(saved(tmp_path / "model.onnx", model), threads=1)
    generator.add(TEXT[:9], 60)
    tokens, interruptions, is_stepping = [], 0, False

    def interrupt(*_):
        if is_stepping:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for attempt in range(12):
            signal.setitimer(signal.ITIMER_REAL, 0.0005 * (1 + attempt))
            try:
                is_stepping = True
                generator.generate([TEXT[:9]], 200)
            except KeyboardInterrupt:
                interruptions += 1
            is_stepping = False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    while generator.unfinished:
        tokens += [token for update in generator.step() for token in update.tokens]
    assert interruptions > 0
    assert tokens == whole_text(model, TEXT[:9], 60)


def test_positions_for_each_axis_of_an_image(tmp_path):
    form = Plain(positions=False)
    positions = form.net.input("position_ids", np.zeros((3, 1, 1), np.int64), [3, "batch", "new"])
    form.positions = form.net.Gather(positions, np.int64(2))
    generator = tilewright.Generator(saved(tmp_path / "model.onnx", form.build()))
    assert generator.generate([TEXT[:9]], NEW) == [whole_text(Plain().build(), TEXT[:9])]


def test_a_state_that_nothing_carries_on_is_refused(tmp_path):
    model = STATEFUL["delta_net"]().build()
    del model.graph.output[0]
    with pytest.raises(tilewright.Error, match=r"'past_key_values.1.ssm' is no state"):
        tilewright.Generator(saved(tmp_path / "model.onnx", model))


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.onnx", ["model_int8.onnx", "onnx/model.onnx"]),
        ("onnx/model.onnx", ["onnx/model_q4.onnx"]),
        ("decoder_model_merged.onnx", ["decoder_model.onnx", "decoder_with_past_model.onnx"]),
        ("onnx/model_quantized.onnx", []),
    ],
)
def test_the_folder_of_an_export(tw, tmp_path, chosen, others):
    model, folder = Plain(merged="merged" in chosen).build(), tmp_path / "export"
    tokens, _ = greedy(model, TEXT[:6], NEW)
    (folder / "onnx").mkdir(parents=True)
    saved(folder / chosen, model)
    for name in others:
        (folder / name).write_text("not this one")
    config = {"model_type": "unheard_of", "eos_token_id": tokens[2]}
    (folder / "config.json").write_text(json.dumps(config))
    wanted = [tokens[: tokens.index(tokens[2]) + 1]]
    assert generate(tw, folder, [TEXT[:6]])["tokens"] == wanted
    assert tilewright.Generator(folder).generate([TEXT[:6]], NEW) == wanted
    assert len(tilewright.Generator(folder, precision="int8").generate([TEXT[:6]], 1)[0]) == 1


def test_a_folder_with_no_obvious_export(tw, tmp_path):
    folder = tmp_path / "export"
    for name in ("a.onnx", "b.onnx"):
        saved(folder / name, Plain().build())
    (folder / "config.json").write_text('{"model_type": "unheard_of"}')
    assert "one of a.onnx, b.onnx" in tw.refuses("generate", folder, "--tokens", 1)
    (folder / "model.safetensors").touch()  # These come first.
    assert "unheard_of" in tw.refuses("generate", folder, "--tokens", 1)
