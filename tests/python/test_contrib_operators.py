"""If, ScatterND and ONNX Runtime's own operators, on every target, against ONNX Runtime."""

import numpy as np
import pytest

import tilewright
from exports import MICROSOFT, quantised
from models import Net, assert_close, matches, onnx_runtime

ON_HOST = ("reference", "cpu")


@pytest.mark.parametrize(
    ("bits", "block", "inner", "zeros", "rows"),
    [
        (4, 32, 64, None, 1),
        (4, 16, 70, "packed", 3),
        (4, 128, 300, "packed", 20),
        (4, 32, 200, "float", 9),
        (8, 32, 90, None, 20),
        (8, 64, 128, "packed", 2),
        (2, 32, 96, "packed", 5),
    ],
)
def test_matmul_n_bits(tw, bits, block, inner, zeros, rows):
    net = Net()
    operands, attributes = quantised(net, inner, 53, bits, block, zeros)
    operands += [""] * (4 - len(operands)) + [net.random(53)]
    matches(tw, net, [net.MatMulNBits(net.x(1, rows, inner), *operands, **attributes)], 1e-4)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_gather_block_quantized(tw, bits, has_zeros):
    net = Net()
    (codes, scales, zeros), _ = quantised(net, 96, 11, bits, 32, "packed")
    indices = net.input("indices", np.array([[3, -1], [0, 10]]))
    tables = [x.reshape(11, -1) for x in (scales, zeros)][: 1 + has_zeros]
    form = {"bits": bits, "block_size": 32, **MICROSOFT}
    matches(tw, net, [net.GatherBlockQuantized(codes.reshape(11, -1), indices, *tables, **form)])


def test_norms_and_activations(tw):
    net = Net()
    x, skip, rows = net.x(2, 3, 24), net.x(2, 3, 24), [net.random(24) for _ in range(3)]
    outputs = [
        net.SimplifiedLayerNormalization(x, rows[0], epsilon=0.1),
        net.SkipLayerNormalization(x, net.x(3, 24), *rows, epsilon=0.1, **MICROSOFT),
        net.SkipSimplifiedLayerNormalization(x, skip, *rows[:2], **MICROSOFT),
        net.Gelu(x, **MICROSOFT),
        net.BiasGelu(x, rows[0], **MICROSOFT),
        net.FastGelu(x, rows[0], **MICROSOFT),
        net.QuickGelu(x, **MICROSOFT),
        net.QuickGelu(x, alpha=1.0, **MICROSOFT),
    ]
    matches(tw, net, outputs, 1e-4)


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 32), [[4, 0, 2], [1, 1, 8]], 4, {}),
        ((2, 3, 32), [5], 4, {"interleaved": 1}),
        ((2, 2, 3, 16), [[4, 0, 2], [1, 1, 8]], 3, {"num_heads": 2, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(tw, shape, positions, pairs, attributes):
    net = Net()
    operands = [net.x(*shape), net.input("positions", np.array(positions))]
    operands += [net.random(9, pairs), net.random(9, pairs)]
    matches(tw, net, [net.RotaryEmbedding(*operands, **attributes, **MICROSOFT)])


@pytest.mark.parametrize(
    ("fresh", "past", "lengths", "extra", "attributes"),
    [
        (5, 0, [5, 5], None, {"local_window_size": 2}),
        (1, 6, [7, 4], None, {"softcap": 0.7, "scale": 0.4, "rotary_interleaved": 1}),
        (3, 4, [7], "bias", {}),
        (1, 9, [3, 6], None, {}),  # A buffer of fixed length.
        (1, 6, [7, 7], "sink", {}),
        (1, 6, [7, 7], "positions", {"smooth_softmax": 1}),
        (4, 0, [4, 4], "positions", {}),
    ],
)
def test_group_query_attention(tw, fresh, past, lengths, extra, attributes):
    net, batch, total = Net(), len(lengths), max(lengths)
    operands = [net.x(batch, fresh, heads * 16) for heads in (4, 2, 2)]
    for name in "kv":
        cache = net.random(batch, 2, past, 16)
        for row, length in zip(cache, lengths, strict=True):
            row[:, length - fresh :] = 0  # ONNX Runtime does not carry these on.
        operands.append(net.input(name, cache))
    operands += [net.input("last", np.array(lengths, np.int32) - 1), np.int32(total)]
    operands += [net.random(12, 8), net.random(12, 8)]
    operands += {
        None: [],
        "positions": [net.rng.integers(0, 8, (batch, fresh))],
        "bias": ["", net.random(batch, 1, fresh, total)],
        "sink": ["", "", net.random(4)],
    }[extra]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **MICROSOFT}
    targets = ON_HOST if past else (*ON_HOST, "ipu21")
    matches(tw, net, net.GroupQueryAttention(*operands, **attributes), 1e-4, targets)


def test_norms_within_group_query_attention():
    """ONNX Runtime has them only on a GPU, so it gets them as nodes of their own."""

    def model(is_within):
        net = Net()
        q, k, v = (net.x(1, 3, heads * 16) for heads in (4, 2, 2))
        gains = [net.random(16), net.random(16)]
        rest = ["", "", np.array([2], np.int32), np.int32(3), net.random(3, 8), net.random(3, 8)]
        form = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **MICROSOFT}

        def norm(x, gain, epsilon):
            heads = net.Reshape(x, [1, 3, -1, 16])
            normal = net.SimplifiedLayerNormalization(heads, gain, epsilon=epsilon)
            return net.Reshape(normal, [1, 3, -1])

        if is_within:
            rest += [""] * 5 + gains
            form |= {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.1}
        else:
            q, k = norm(q, gains[0], 0.5), norm(k, gains[1], 0.1)
        return net.model(*net.GroupQueryAttention(q, k, v, *rest, **form)), net.inputs

    within, inputs = model(True)
    found = tilewright.InferenceSession(within.SerializeToString(), target="cpu").run(inputs)
    np.testing.assert_allclose(
        found[0], next(iter(onnx_runtime(*model(False)).values())), atol=1e-5
    )


def test_a_total_length_that_is_an_input(tw):
    net = Net()
    operands = [net.x(1, 1, 32), net.x(1, 1, 16), net.x(1, 1, 16), net.x(1, 1, 3, 16)]
    operands += [net.x(1, 1, 3, 16), np.array([3], np.int32)]
    operands.append(net.input("total", np.array(4, np.int32)))
    heads = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3, **MICROSOFT}
    matches(tw, net, net.GroupQueryAttention(*operands, **heads), 1e-4, ON_HOST)


@pytest.mark.parametrize("mask", [None, [5, 2], [[1, 0, 1, 1, 1], [0, 0, 0, 1, 1]]])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(tw, mask, causal):
    net = Net()
    operands = [net.x(2, 3, 16), net.x(2, 3, 16), net.x(2, 3, 16), net.random(48)]
    operands.append(net.input("mask", np.array(mask, np.int32)) if mask else "")
    operands += [net.random(1, 2, 3, 5), net.x(2, 2, 2, 8), net.x(2, 2, 2, 8)]
    attributes = {"num_heads": 2, "unidirectional": causal, "outputs": 3, **MICROSOFT}
    matches(tw, net, net.MultiHeadAttention(*operands, **attributes), 2e-3)


def test_an_operand_of_too_low_a_rank_is_refused(tw):
    net = Net()
    y = net.RotaryEmbedding(net.x(1, 3, 8), [0], net.random(9, 4), 1.0, **MICROSOFT)
    assert "the sines must have rank 2" in tw.refuses("run", *tw.save(net.model(y)))


def test_scatter_nd(tw):
    net = Net()
    indices = net.input("indices", np.array([[[2, -1]], [[0, 1]]]))
    matches(tw, net, [net.ScatterND(net.x(3, 4, 5), indices, net.x(2, 1, 5))], targets=ON_HOST)


def nested_ifs():
    net = Net()
    x, flag = net.input("x", net.random(2, 4), ["rows", 4]), net.input("flag", np.array(True))

    def inner():
        y = net.linear(x, 4, 4)
        is_large = net.Greater(net.ReduceSum(y), 0.0)
        return [net.branch(is_large, lambda: [net.Exp(y)], lambda: [net.Concat(x, y, axis=0)])]

    return net, net.Neg(net.branch(flag, inner, lambda: [net.Tanh(x)]))


def test_ifs_follow_the_data_of_each_run():
    net, y = nested_ifs()
    model = net.model(y)
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu")
    shapes = set()
    for run in range(12):
        inputs = {"x": net.random(2, 4), "flag": np.array(run % 3 > 0)}
        wanted = onnx_runtime(model, inputs)
        assert_close({y: session.run(inputs)[0]}, wanted, 1e-5)
        shapes.add(wanted[y].shape)
    assert len(shapes) == 2


def test_a_shape_may_be_an_input():
    net = Net()
    x, shape = net.x(2, 6), net.input("shape", np.array([3, 4]))
    session = tilewright.InferenceSession(
        net.model(net.Reshape(x, shape)).SerializeToString(), target="cpu"
    )
    for wanted in ([3, 4], [12, 1], [3, 4]):
        (found,) = session.run(net.inputs | {"shape": wanted})
        np.testing.assert_array_equal(found, net.inputs[x].reshape(wanted))


def test_only_the_chip_refuses_an_if_on_data(tw):
    net, y = nested_ifs()
    matches(tw, net, [y], targets=ON_HOST)
    error = tw.refuses("run", *tw.save(net.model(y), net.inputs))
    assert "input 'flag' must be known at compile time" in error


@pytest.mark.parametrize("rows", [2, 5])
def test_an_if_on_a_shape_runs_anywhere(tw, rows):
    net = Net()
    x = net.input("x", net.random(rows, 4), ["rows", 4])
    is_long = net.Greater(net.Gather(net.Shape(x), 0), np.int64(3))
    y = net.branch(is_long, lambda: [net.linear(x, 4, 6)], lambda: [net.Relu(x)])
    # The branches' own tensors and weights may have one name.
    for branch in net.nodes[-1].attribute:
        branch.g.node[-1].output[0] = branch.g.output[0].name = "own"
        branch.g.initializer.extend(net.constants[-2:] if len(branch.g.node) > 1 else [])
    del net.constants[-2:]
    matches(tw, net, [y])


@pytest.mark.parametrize("window", [0, 1, 2])
@pytest.mark.parametrize(("fresh", "past", "length"), [(1, 3, 4), (3, 2, 5), (6, 0, 6), (6, 0, 3)])
def test_a_window_without_a_real_key_gives_zeros(tw, window, fresh, past, length):
    net = Net()
    operands = [net.x(1, fresh, heads * 16) for heads in (2, 1, 1)]
    operands += [net.x(1, 1, past, 16) if past else "" for _ in "kv"]
    operands += [net.input("last", np.int32([length - 1])), np.int32(past + fresh)]
    form = {"num_heads": 2, "kv_num_heads": 1, "local_window_size": window, "outputs": 3}
    matches(tw, net, net.GroupQueryAttention(*operands, **form, **MICROSOFT), 1e-4, ON_HOST)


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("by_head", [False, True])
def test_causal_attention_with_more_or_fewer_keys_than_queries(past, by_head):
    net = Net()
    shape = [1, 2, "keys", 8] if by_head else [1, "keys", 16]
    operands = [net.input("q", net.random(1), [1, "queries", 16])]
    operands += [net.input(name, net.random(1), shape) for name in "kv"]
    operands += ["", "", "", net.random(1, 2, past, 8), net.random(1, 2, past, 8)] * (past > 0)
    form = {"num_heads": 2, "unidirectional": 1, "outputs": 3, **MICROSOFT}
    model = net.model(*net.MultiHeadAttention(*operands, **form))
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu")
    for queries, keys in [(3, 3), (1, 4), (3, 5), (4, 2), (1, 1), (2, 3)]:
        sizes = [keys if size == "keys" else size for size in shape]
        feed = {"q": net.random(1, queries, 16), "k": net.random(*sizes), "v": net.random(*sizes)}
        wanted = onnx_runtime(model, feed)
        assert_close(dict(zip(wanted, session.run(feed), strict=True)), wanted, 1e-5)


@pytest.mark.parametrize(
    ("first", "second"),
    [((6,), ()), ((), (6,)), ((1, 6), (1,)), ((6, 1), (6,)), ((6,), (6, 1)), ((1, 1, 1), (1, 6))],
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_either_scale_of_a_fused_product_may_be_the_columns(tw, first, second, batch):
    net = Net()
    left = net.input("left", net.rng.integers(0, 255, (*batch, 6, 20), np.uint8))
    right = net.rng.integers(-60, 60, (20, 6), np.int8)
    scales = [net.random(*shape, scale=0.1) for shape in (first, second)]
    y = net.MatMulIntegerToFloat(left, right, *scales, **MICROSOFT)
    matches(tw, net, [y], 1e-5, ON_HOST)


@pytest.mark.parametrize("interleaved", [0, 1, 2])
def test_rotary_tables_that_are_wider_than_the_rotation(tw, interleaved):
    net = Net()
    operands = [net.x(1, 3, 16), net.input("positions", np.array([[4, 0, 2]]))]
    form = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved, **MICROSOFT}
    matches(tw, net, [net.RotaryEmbedding(*operands, net.random(9, 4), net.random(9, 4), **form)])


def rotary_at(net, indices):
    tables = net.random(9, 4), net.random(9, 4)
    return net.RotaryEmbedding(net.x(1, 2, 8), net.Cast(indices, to=7), *tables, **MICROSOFT)


def embedding_of(net, indices):
    tables = [net.random(5, 8), net.random(4, 8), "", net.random(8), net.random(8)]
    return net.EmbedLayerNormalization(indices, "", *tables, outputs=2, **MICROSOFT)[0]


@pytest.mark.parametrize("build", [rotary_at, embedding_of])
def test_indices_do_not_count_from_the_end(tw, build):
    net = Net()
    y = build(net, net.input("indices", np.int32([[3, 0]])))
    matches(tw, net, [y])
    arguments = tw.save(net.model(y), net.inputs | {"indices": np.int32([[3, -1]])})
    assert "_ids must not be negative" in tw.refuses("run", *arguments, "--target", "cpu")


@pytest.mark.parametrize(
    ("fresh", "new_keys", "past", "length", "attributes"),
    [
        (3, 3, 2, 5, {"causal": 0}),
        (4, 4, 0, 3, {"causal": 0}),
        (4, 0, 4, 4, {}),
        (2, 0, 5, 5, {"local_window_size": 2}),
        (1, 0, 6, 4, {}),
    ],
)
def test_group_query_attention_that_sees_all_or_shares_a_cache(
    tw, fresh, new_keys, past, length, attributes
):
    net = Net()
    operands = [net.x(1, fresh, 32), net.x(1, new_keys, 16), net.x(1, new_keys, 16)]
    operands += [net.x(1, 1, past, 16), net.x(1, 1, past, 16), np.int32([length - 1])]
    operands += [np.int32(max(length, fresh)), net.random(8, 8), net.random(8, 8)]
    form = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3, **MICROSOFT}
    matches(tw, net, net.GroupQueryAttention(*operands, **form, **attributes)[:1], 1e-4, ON_HOST)


@pytest.mark.parametrize("stage", [1, 2])
def test_the_scores_of_group_query_attention(tw, stage):
    net = Net()
    operands = [net.x(1, 3, 32), net.x(1, 3, 16), net.x(1, 3, 16), net.x(1, 1, 2, 16)]
    operands += [net.x(1, 1, 2, 16), np.int32([4]), np.int32(5), "", "", "", net.random(1, 1, 3, 5)]
    form = {"num_heads": 2, "kv_num_heads": 1, "softcap": 2.0, "outputs": 4, **MICROSOFT}
    matches(tw, net, net.GroupQueryAttention(*operands, qk_output=stage, **form), 1e-4, ON_HOST)


def test_the_scores_of_multi_head_attention():
    net = Net()
    operands = [net.x(1, 3, 16), net.x(1, 3, 16), net.x(1, 3, 16), "", "", net.random(1, 2, 3, 3)]
    form = {"num_heads": 2, "unidirectional": 1, "outputs": 4, **MICROSOFT}
    model = net.model(net.MultiHeadAttention(*operands, **form)[3])
    model.graph.output[0].type.tensor_type.elem_type = 1  # ONNX Runtime cannot infer it.
    (found,) = tilewright.InferenceSession(model.SerializeToString(), target="cpu").run(net.inputs)
    np.testing.assert_allclose(found, *onnx_runtime(model, net.inputs).values(), 1e-5, 1e-5)


@pytest.mark.parametrize("mask", [[[1], [0]], [[1]], [3, 1, 0, 3, 6, 0, 3, 6]])
def test_the_rarer_masks(tw, mask):
    net = Net()
    operands = [net.x(2, 3, 12), net.random(12, 48), net.random(48), np.int32(mask)]
    matches(tw, net, [net.Attention(*operands, num_heads=2, **MICROSOFT)], 1e-4, ON_HOST)


def test_the_statistics_of_norms(tw):
    net = Net()
    x, skip, form = net.x(2, 3, 8), net.x(2, 3, 8), {"outputs": 4, "epsilon": 0.1, **MICROSOFT}
    outputs = [
        *net.SkipLayerNormalization(x, skip, net.random(8), **form),
        *net.SkipSimplifiedLayerNormalization(x, skip, net.random(8), **form),
        *net.SimplifiedLayerNormalization(x, net.random(3, 8), axis=1, outputs=2),
    ]
    matches(tw, net, outputs, 1e-4)


def test_rotary_embedding_ignores_its_scale(tw):
    net = Net()
    operands = [net.x(1, 3, 8), [2], net.random(9, 4), net.random(9, 4)]
    matches(tw, net, [net.RotaryEmbedding(*operands, scale=2.0, **MICROSOFT)])


@pytest.mark.parametrize(
    ("queries", "keys", "values"), [(2, 2, 4), (4, 2, 2), (4, 2, 4), (2, 4, 4)]
)
def test_linear_attention_with_unequal_heads(tw, queries, keys, values):
    net = Net()
    operands = [net.x(2, 3, queries * 8), net.random(2, 3, keys * 8, scale=0.3)]
    operands += [net.x(2, 3, values * 6), net.x(2, values, 8, 6)]
    operands += [net.random(2, 3, values, scale=0.3) for _ in range(2)]
    form = {"q_num_heads": queries, "kv_num_heads": values, "outputs": 2, **MICROSOFT}
    matches(tw, net, net.LinearAttention(*operands, **form), 1e-4, ON_HOST)
