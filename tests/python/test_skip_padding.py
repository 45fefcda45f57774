"""`skip_padding`, against ONNX Runtime on the padded batch."""

import numpy as np
import pytest

import tilewright
from models import Net, onnx_runtime

WIDTH = 32
MASKS = {
    "right": [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]],
    "gaps": [[1, 0, 1, 1, 0], [1, 0, 0, 1, 1]],
    "as_many_as_heads": [[1, 1], [1, 0]],
    "one_sequence": [[1, 1, 0]],
    "none_hidden": [[1, 1, 1]],
}


class Encoder:
    def __init__(self, mask, hides=True, rotates=False, has_bias=False):
        net = self.net = Net(opset=23)
        mask = np.array(mask)
        ids = net.input("input_ids", net.rng.integers(0, 11, mask.shape), ["batch", "length"])
        self.mask = net.Cast(net.input("attention_mask", mask, ["batch", "length"]), to=1)
        length = net.Shape(ids, start=1)
        x = net.Add(
            net.Gather(net.random(11, WIDTH), ids), net.Slice(net.random(9, WIDTH), [0], length)
        )
        hidden = net.Mul(net.Sub(1.0, net.Unsqueeze(self.mask, [1, 2])), -1e4 if hides else -5.0)
        if has_bias:
            bias = net.Slice(
                net.random(2, 9, 9), [0, 0], net.Concat(length, length, axis=0), [1, 2]
            )
            hidden = net.Add(bias, hidden)
        for _ in range(2):
            q, k, v = (
                net.Transpose(
                    net.Reshape(net.linear(x, WIDTH, WIDTH), [0, 0, 2, -1]), perm=[0, 2, 1, 3]
                )
                for _ in "qkv"
            )
            if rotates:
                angles = net.Slice(net.random(9, WIDTH // 2), [0], length)
                halves = net.Split(q, axis=3, num_outputs=2, outputs=2)
                q = net.Mul(net.Concat(*halves[::-1], axis=3), angles)
            scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), 0.25)
            mixed = net.MatMul(net.Softmax(net.Add(scores, hidden)), v)
            mixed = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
            x = net.LayerNormalization(
                net.Add(x, net.linear(mixed, WIDTH, WIDTH)), net.random(WIDTH)
            )
        self.states = x

    def session(self, *outputs, **options):
        model = self.net.model(*outputs).SerializeToString()
        return tilewright.InferenceSession(model, target="cpu", skip_padding=True, **options)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("form", [{}, {"rotates": True}, {"has_bias": True}])
def test_real_tokens_are_the_same_and_the_others_zero(mask, form):
    encoder = Encoder(MASKS[mask], **form)
    net, states = encoder.net, encoder.states
    weights = net.Unsqueeze(encoder.mask, [2])
    mean = net.Div(net.ReduceSum(net.Mul(states, weights), [1]), net.ReduceSum(weights, [1]))
    first = net.Tanh(net.linear(net.Gather(states, 0, axis=1), WIDTH, 3))
    outputs = [states, mean, first, net.Slice(states, [0], [1], [1])]
    wanted = onnx_runtime(net.model(*outputs), net.inputs)
    wanted[states] *= net.inputs["attention_mask"][..., None]
    for found, value in zip(
        encoder.session(*outputs).run(net.inputs), wanted.values(), strict=True
    ):
        np.testing.assert_allclose(found, value, atol=2e-5, strict=True)


def test_each_run_follows_its_own_mask():
    encoder = Encoder(MASKS["right"])
    net, session = encoder.net, encoder.session(encoder.states)
    for mask in (MASKS["right"], [[0, 0, 1, 1, 1], [0] * 5, [1] * 5], MASKS["right"]):
        inputs = net.inputs | {"attention_mask": np.array(mask)}
        (wanted,) = onnx_runtime(net.model(encoder.states), inputs).values()
        np.testing.assert_allclose(
            session.run(inputs)[0], wanted * np.array(mask)[..., None], atol=2e-5
        )


@pytest.mark.parametrize(
    ("op_type", "read"),
    [
        ("ReduceMean", lambda net, x: net.ReduceMean(x, [1])),
        ("Gather", lambda net, x: net.Gather(x, -1, axis=1)),
        ("CumSum", lambda net, x: net.CumSum(x, 1)),
        ("MatMul", lambda net, x: net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))),
        ("Add", lambda net, x: net.Add(x, net.Slice(x, [-1], [-99], [1], [-1]))),
        (
            "Conv",
            lambda net, x: net.Conv(net.Transpose(x, perm=[0, 2, 1]), net.random(2, WIDTH, 3)),
        ),
        ("DynamicQuantizeLinear", lambda net, x: net.DynamicQuantizeLinear(x, outputs=3)[1]),
        ("ReduceSum", lambda net, x: net.ReduceSum(net.Mul(x, net.random(5, 1)), [1])),
    ],
)
def test_a_model_that_reads_hidden_tokens_is_refused(op_type, read):
    encoder = Encoder(MASKS["right"])
    with pytest.raises(tilewright.Error, match=rf"cannot be skipped: .*\({op_type}\): it may read"):
        encoder.session(read(encoder.net, encoder.states)).run(encoder.net.inputs)


def test_a_mask_that_only_weakens_keys_is_refused():
    encoder = Encoder(MASKS["right"], hides=False)
    with pytest.raises(tilewright.Error, match="may read the tokens that the mask hides"):
        encoder.session(encoder.states).run(encoder.net.inputs)


def test_the_command_checks_it_and_does_less_work(tw):
    encoder = Encoder(MASKS["right"])
    arguments = [*tw.save(encoder.net.model(encoder.states), encoder.net.inputs), "--skip-padding"]
    done = tw.call("run", *arguments, "--target", "cpu", "--check", "--dump", "tiles")
    products = [line for line in done.stdout.splitlines() if "= product(" in line]
    assert len(products) == 8 and all(f"[8,{WIDTH}] = " in line for line in products)
    assert "applies to the cpu target only" in tw.refuses("run", *arguments)
    assert "'mask' in its name" in tw.refuses(
        "run", "builtin:vit-small", "--target", "cpu", "--skip-padding"
    )


def test_a_slice_of_hidden_tokens_is_refused():
    encoder = Encoder(MASKS["right"])
    for start, end in ((-1, 9), (1, 9), (0, 2)):
        session = encoder.session(encoder.net.Slice(encoder.states, [start], [end], [1]))
        with pytest.raises(tilewright.Error, match=r"\(Slice\): it may read the tokens"):
            session.run(encoder.net.inputs)


def with_fixed_shapes(net):
    for value in net.declared:
        shape = net.inputs[value.name].shape
        for axis, extent in zip(value.type.tensor_type.shape.dim, shape, strict=True):
            axis.dim_value = extent


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("mask", ["right", "one_sequence", "as_many_as_heads"])
@pytest.mark.parametrize("source", ["ids", "vectors", "spread text"])
def test_other_things_that_are_as_many_as_the_tokens_keep_their_rows(source, mask, fixed):
    encoder = Encoder(MASKS[mask])
    net, shape = encoder.net, np.shape(MASKS[mask])
    text = net.ReduceSum(net.Mul(encoder.states, net.Unsqueeze(encoder.mask, [2])), [1])
    if source == "ids":
        ids = net.input("items", net.rng.integers(0, 7, shape), ["batch", "items"])
        things = net.Gather(net.random(7, WIDTH), ids)
    elif source == "vectors":
        things = net.input("items", net.random(*shape, WIDTH), ["batch", "items", WIDTH])
    else:
        things = net.Add(net.Expand(text, [*shape, WIDTH]), net.random(shape[1], WIDTH))
    scores = net.linear(net.Add(net.linear(things, WIDTH, WIDTH), text), WIDTH, 3)
    if fixed:
        with_fixed_shapes(net)
    wanted = onnx_runtime(net.model(scores, encoder.states), net.inputs)
    wanted[encoder.states] *= net.inputs["attention_mask"][..., None]
    found = encoder.session(scores, encoder.states).run(net.inputs)
    for array, value in zip(found, wanted.values(), strict=True):
        np.testing.assert_allclose(array, value, atol=5e-5, strict=True)


def test_attention_shows_the_tokens_of_a_model_with_fixed_shapes():
    encoder = Encoder(MASKS["right"])
    with_fixed_shapes(encoder.net)
    (states,) = encoder.session(encoder.states).run(encoder.net.inputs)
    np.testing.assert_array_equal(states.any(-1), MASKS["right"])
