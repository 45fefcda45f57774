"""ONNX Runtime's MoE and QMoE, on every target."""

import numpy as np
import pytest

import tilewright
from exports import MICROSOFT
from models import Net, assert_close, matches, onnx_runtime

EXPERTS, WIDTH, HIDDEN = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702}
SWIGLU |= {"activation_beta": 1.0, "swiglu_limit": 1.5}


def shapes(attributes):
    sides = 2 if attributes.get("swiglu_fusion") else 1
    return [(EXPERTS, sides * HIDDEN, WIDTH), (EXPERTS, WIDTH, HIDDEN)]


@pytest.mark.parametrize(
    ("attributes", "rows"),
    [
        ({"k": 1, "activation_type": "relu"}, (1,)),
        ({"k": 2, "activation_type": "gelu", "normalize_routing_weights": 1}, (2, 7)),
        ({"k": 5, "activation_type": "identity"}, (3,)),
        ({"k": 3, "activation_type": "silu"}, (70,)),
        ({"k": 2, "normalize_routing_weights": 1} | SWIGLU, (9,)),
    ],
)
def test_moe(tw, attributes, rows):
    net = Net()
    up, down = (net.random(*shape, scale=0.15) for shape in shapes(attributes))
    operands = [net.x(*rows, WIDTH), net.x(int(np.prod(rows)), EXPERTS)]
    operands += [up, net.random(*up.shape[:2]), down, ""]
    matches(tw, net, [net.MoE(*operands, **attributes, **MICROSOFT)], 2e-4)


def test_a_third_layer_is_gated_by_the_first():
    """ONNX Runtime has this form only on CUDA, so it gets the same weights in turns."""
    net = Net()
    gate, up, down = (net.random(*s, scale=0.15) for s in [shapes({})[0], *shapes({})])
    both = np.stack([gate, up], axis=2).reshape(shapes(SWIGLU)[0])
    given = [net.x(6, WIDTH), net.x(6, EXPERTS)]
    fused = {"activation_type": "swiglu", "swiglu_fusion": 1}
    wanted = onnx_runtime(
        net.model(net.MoE(*given, both, "", down, k=2, **fused, **MICROSOFT)), net.inputs
    )
    net.nodes.clear()
    result = net.MoE(*given, gate, "", down, "", up, k=2, activation_type="silu", **MICROSOFT)
    session = tilewright.InferenceSession(net.model(result).SerializeToString(), target="cpu")
    assert_close({result: session.run(net.inputs)[0]}, wanted, 1e-5)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros", "has_weights"),
    [
        (4, 0, False, False),
        (4, 32, True, False),
        (8, 0, True, False),
        (4, 0, True, True),
        (2, 16, False, False),
    ],
)
def test_qmoe(tw, bits, block, has_zeros, has_weights):
    net = Net()

    def codes(*shape):
        return net.rng.integers(0, 256, [*shape[:-1], -(-shape[-1] * bits // 8)], np.uint8)

    operands, zeros = [net.x(11, WIDTH), net.x(11, EXPERTS)], []
    for shape in shapes(SWIGLU):
        blocks = (*shape[:2], shape[2] // block) if block else shape[:2]
        scales = np.float32(net.rng.uniform(0.2, 0.4, blocks) / 2**bits)
        operands += [codes(*shape), scales, net.random(*shape[:2], scale=0.1)]
        zeros.append(codes(*blocks) if has_zeros else "")
    operands += ["", "", "", *zeros, "", abs(net.random(11, EXPERTS)) if has_weights else ""]
    attributes = SWIGLU | {"k": 2, "normalize_routing_weights": 1, "expert_weight_bits": bits}
    attributes |= {"block_size": block} if block else {}
    matches(tw, net, [net.QMoE(*operands, **attributes, **MICROSOFT)], 5e-4)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ({"k": 6}, "cannot choose 6 experts"),
        (SWIGLU, r"but must be float32\[5,64,16\]"),
    ],
)
def test_what_cannot_run_is_named(attributes, message):
    net = Net()
    up, down = (net.random(*shape) for shape in shapes({}))
    result = net.MoE(net.x(2, WIDTH), net.x(2, EXPERTS), up, "", down, **attributes, **MICROSOFT)
    with pytest.raises(tilewright.Error, match=message):
        tilewright.InferenceSession(net.model(result).SerializeToString(), target="cpu").run(
            net.inputs
        )


def test_one_session_serves_any_length_and_any_routing():
    net = Net()
    ids = net.input("input_ids", np.ones((1, 1), np.int64), ["batch", "sequence"])
    x = net.Gather(net.random(11, WIDTH), ids)
    scores = net.Reshape(net.linear(x, WIDTH, EXPERTS), [-1, EXPERTS])
    up, down = (net.random(*shape, scale=0.15) for shape in shapes({}))
    result = net.MoE(x, scores, up, "", down, k=2, **MICROSOFT)
    model = net.model(result)
    session = tilewright.InferenceSession(model.SerializeToString(), target="cpu", threads=3)
    for shape in ((1, 1), (3, 70), (2, 5), (1, 1), (3, 70)):
        feed = {"input_ids": net.rng.integers(0, 11, shape)}
        assert_close({result: session.run(feed)[0]}, onnx_runtime(model, feed), 1e-5)
