"""The steps that edge_graphs.py draws from, which cover every operator and attribute.

A step takes the graph `g`, its `net` and a value `x`, and returns the names of what it adds.
"""

import math

import numpy as np
from onnx import helper, numpy_helper

FLOATS = [np.float32, np.float32, np.float32, np.float16, np.float64]
INTEGERS = [np.int64, np.int32, np.int8, np.uint8]
TYPES = [*FLOATS, *INTEGERS, np.bool_]
STEPS = []


class Unsuited(Exception):
    """The step cannot follow this value."""


def need(condition):
    if not condition:
        raise Unsuited


def step(exact=False):
    """Registers a step. An exact one rounds nothing, or only moves what it is given."""

    def register(function):
        STEPS.append((function, exact))
        return function

    return register


def largest(array):
    values = np.abs(array.astype(np.float64))
    return values[np.isfinite(values)].max(initial=0)


@step()
def smooth(g, net, x):
    op = g.pick(["Erf", "Sigmoid", "Tanh", "Gelu", "Exp", "Sin", "Cos"])
    need(op not in ("Exp", "Sin", "Cos") or largest(x.array) < 9 or x.exact)
    attributes = g.some(approximate=["none", "tanh"]) if op == "Gelu" else {}
    return getattr(net, op)(x.name, **attributes)


@step()
def with_a_pole(g, net, x):
    need(x.exact)
    op = g.pick(["Log", "Sqrt", "Reciprocal", "Div", "Pow"])
    if op == "Pow":
        need(largest(x.array) < 100)
        whole = [2, 3, 0] if not x.is_float else [2, 3, 0, -1]
        if g.chance():
            return net.Pow(x.name, g.give(np.array(g.pick(whole), g.pick([np.int32, np.int64]))))
        return net.Pow(x.name, g.give(np.array(g.pick(whole + [0.5] * x.is_float), x.dtype)))
    if op != "Div":
        return getattr(net, op)(x.name)
    divisor = g.values(g.beside(x.shape), x.dtype)
    need(x.is_float or divisor.all())
    return net.Div(x.name, g.give(divisor))


@step(exact=True)
def with_a_jump(g, net, x):
    need(x.exact)
    op = g.pick(["Floor", "Mod", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
    if op == "Floor":
        return net.Floor(x.name)
    other = g.values(g.beside(x.shape), x.dtype)
    need(op != "Mod" or x.is_float or other.all())
    attributes = {"fmod": 1 if x.is_float else g.integer(0, 1)} if op == "Mod" else {}
    return getattr(net, op)(x.name, g.give(other), **attributes)


@step(exact=True)
def unary(g, net, x):
    return getattr(net, g.pick(["Abs", "Neg", "Relu", "IsNaN", "Not", "Identity"]))(x.name)


@step()
def arithmetic(g, net, x):
    op = g.pick(["Add", "Sub", "Mul", "Sum"])
    others = [g.tensor(g.beside(x.shape), x.dtype) for _ in range(g.integer(1, 1 + (op == "Sum")))]
    need(x.exact or op != "Mul" or (not g.awkward and x.is_finite))
    return getattr(net, op)(*[x.name, *others][:: g.pick([1, -1])])


@step(exact=True)
def choice(g, net, x):
    op = g.pick(["Max", "Min", "And", "Or", "Xor", "Where", "Clip"])
    if op == "Clip":
        low, high = (g.tensor([], x.dtype, plain=True) if g.chance(0.8) else "" for _ in range(2))
        # Before opset 12 ONNX Runtime clips float16 to float32's limits.
        need((low and high) or x.dtype != np.float16 or g.opset >= 12)
        return net.Clip(x.name, low, high)
    operands = [x.name, g.tensor(g.beside(x.shape), x.dtype)][:: g.pick([1, -1])]
    if op == "Where":
        operands.insert(0, g.give(g.mask(g.beside(x.shape))))
    return getattr(net, op)(*operands)


@step(exact=True)
def cast(g, net, x):
    to = np.dtype(g.pick(TYPES))
    need(x.exact or to.kind == "f")
    if x.is_float and to.kind in "iu":  # Out of range, it is undefined.
        need(x.is_finite and largest(x.array) < np.iinfo(to).max)
        need(to.kind == "i" or (x.array >= 0).all())
    # ONNX Runtime drops a cast to float16 before an operator that it computes in float32.
    need(to != np.float16 or largest(x.array) < 500)
    need(to.kind != "f" or x.is_float or largest(x.array) < 2**24)
    attributes = g.some(saturate=[0, 1]) if g.opset >= 19 else {}
    attributes |= g.some(round_mode=["up"]) if g.opset >= 24 else {}
    if g.chance(0.3):
        return net.CastLike(x.name, g.tensor([1], to), **attributes)
    return net.Cast(x.name, to=helper.np_dtype_to_tensor_dtype(to), **attributes)


@step(exact=True)
def dropout(g, net, x):
    if g.opset < 12:
        return net.Dropout(x.name, **g.some(ratio=[0.3]))
    operands = [np.float32(0.3), np.array(False)][: g.integer(0, 2)]
    return net.Dropout(x.name, *operands, outputs=g.integer(1, 2), **g.some(seed=[7]))


@step()
def reduce(g, net, x):
    op = g.pick(["ReduceSum", "ReduceMean", "ReduceL2", "ReduceMax"])
    # ONNX Runtime's maximum drops NaN, and its mean of nothing varies.
    need(op != "ReduceMax" or not np.isnan(x.array).any())
    need(op != "ReduceMean" or x.size > 0)
    need(x.is_float or largest(x.array) < 2**53)  # It reduces integers in float64.
    axes = sorted({g.axis(x.ndim) % x.ndim for _ in range(g.integer(0, 2))})
    axes = [axis - x.ndim * g.integer(0, 1) for axis in axes]
    since = 13 if op == "ReduceSum" else 18
    operands, attributes = g.listed("axes", axes if axes or g.chance() else None, since)
    attributes |= g.some(keepdims=[0, 1])
    attributes |= g.some(noop_with_empty_axes=[0, 1]) if g.opset >= since else {}
    return getattr(net, op)(x.name, *operands, **attributes)


@step()
def cumulative_sum(g, net, x):
    axis = np.array(g.axis(x.ndim), g.pick([np.int32, np.int64]))
    return net.CumSum(x.name, axis, **g.some(exclusive=[0, 1], reverse=[0, 1]))


@step()
def softmax(g, net, x):
    need(x.ndim > 1 or g.opset >= 13)
    return net.Softmax(x.name, **g.some(axis=[g.axis(x.ndim)]))


@step()
def layer_norm(g, net, x):
    # ONNX Runtime's variance loses its digits beside a large mean.
    need(x.size > 0 and largest(x.array) < 10 and x.exact)
    axis = g.axis(x.ndim)
    row = [g.tensor(x.shape[axis:], x.dtype) for _ in range(g.integer(1, 2))]
    attributes = {"axis": axis, "epsilon": g.pick([0.01, 0.5])} | g.some(stash_type=[1])
    outputs = g.pick([1, 1, 3]) if x.is_finite else 1
    return net.LayerNormalization(x.name, *row, outputs=outputs, **attributes)


@step()
def rms_norm(g, net, x):
    need(x.size > 0 and largest(x.array) < 10 and x.exact and x.is_finite)
    axis = g.axis(x.ndim)
    attributes = {"axis": axis, "epsilon": g.pick([0.01, 0.5])} | g.some(stash_type=[1])
    return net.RMSNormalization(x.name, g.tensor(x.shape[axis:], x.dtype), **attributes)


@step()
def rotary_embedding(g, net, x):
    takes_products(g, x)
    need(x.ndim in (3, 4) and x.size > 0 and x.shape[-1] % 2 == 0)
    attributes = g.some(interleaved=[0, 1], rotary_embedding_dim=[0, 2])
    if x.ndim == 3:
        attributes["num_heads"] = g.pick([1, x.shape[-1] // 2])
    turned = attributes.get("rotary_embedding_dim") or x.shape[-1] // attributes.get("num_heads", 1)
    tokens = [x.shape[0], x.shape[-2]]
    positions = [g.give(g.rng.integers(0, 20, tokens))] if g.chance() else []
    caches = [g.tensor([*([20] if positions else tokens), turned // 2], x.dtype) for _ in range(2)]
    return net.RotaryEmbedding(x.name, *caches, *positions, **attributes)


def takes_products(g, x):
    """Whether zero times infinity is NaN depends on an exact zero."""
    need(x.is_float and (x.exact or (x.is_finite and not g.awkward)))


@step()
def matmul(g, net, x):
    takes_products(g, x)
    need(x.ndim > 0)
    if g.chance():
        shape = [*g.beside(x.shape[:-2]), x.shape[-1], g.size()]
        return net.MatMul(x.name, g.tensor(shape if g.chance(0.8) else x.shape[-1:], x.dtype))
    return net.MatMul(g.tensor([g.size(), x.shape[-min(2, x.ndim)]], x.dtype), x.name)


@step()
def gemm(g, net, x):
    takes_products(g, x)
    need(x.ndim == 2)
    flags = g.some(transA=[0, 1], transB=[0, 1], alpha=[0.5, -2.0, 1e-3], beta=[0.0, 0.25, 1.0])
    rows, inner = x.shape[:: -1 if flags.get("transA") else 1]
    columns = g.size()
    right = g.tensor([inner, columns][:: -1 if flags.get("transB") else 1], x.dtype)
    addend = [g.tensor(g.beside([rows, columns]), x.dtype)] * g.integer(0, 1)
    return net.Gemm(x.name, right, *addend, **flags)


@step()
def convolution(g, net, x):
    takes_products(g, x)
    need(x.ndim >= 3 and min(x.shape[1:]) > 0)
    axes, channels = x.ndim - 2, x.shape[1]
    groups = g.pick([n for n in (1, 2, channels) if channels % n == 0])
    kernel = [g.integer(1, min(3, n)) for n in x.shape[2:]]
    filters = groups * g.integer(1, 3)
    attributes = g.some(kernel_shape=[kernel], strides=[[g.integer(1, 2) for _ in kernel]])
    if g.chance():
        attributes |= g.some(auto_pad=["VALID", "SAME_UPPER", "SAME_LOWER", "NOTSET"])
    else:
        attributes["pads"] = [g.integer(0, 2) for _ in range(2 * axes)]
        attributes["dilations"] = [g.integer(1, 1 + (n >= 5)) for n in x.shape[2:]]
    # Whether padding times an infinite weight is NaN differs between ONNX Runtime's own kernels.
    weights = g.tensor([filters, channels // groups, *kernel], x.dtype, plain=True)
    bias = [g.tensor([filters], x.dtype)] * g.integer(0, 1)
    return net.Conv(x.name, weights, *bias, group=groups, **attributes)


@step()
def spelled_attention(g, net, x):
    need(x.is_float and x.ndim >= 2 and x.exact and largest(x.array) < 10)
    keys, number = g.size(), x.dtype.type
    shape = [*x.shape[:-1], keys]
    k = g.values([*x.shape[:-2], x.shape[-1], keys], x.dtype)
    need(largest(k) < 10)
    scores = net.MatMul(net.Mul(x.name, number(0.5)) if g.chance() else x.name, g.give(k))
    scores = net.Div(scores, number(g.pick([4, 0.5]))) if g.chance() else scores
    lowest = np.finfo(np.float32 if x.dtype == np.float64 else x.dtype).min
    for _ in range(g.integer(0, 2)):
        keep, fill = g.mask(g.beside(shape)), number(g.pick([-np.inf, lowest, -1e4, -1.0]))
        if g.chance():
            scores = net.Where(g.give(keep), scores, fill)
        elif g.chance():
            scores = net.Where(g.give(~keep), fill, scores)
        else:  # In float16, whether a finite mask swallows a score is up to the runtime.
            need(x.dtype == np.float32 or fill in (-np.inf, -1))
            scores = net.Add(scores, g.give(np.where(keep, number(0), fill)))
    weights = net.Softmax(scores, axis=-1)
    if g.chance():
        weights = net.Where(net.IsNaN(weights), number(g.pick([0, 0, 0.5])), weights)
    # An infinite value would show whether a tiny weight was rounded to zero.
    return net.MatMul(weights, g.tensor([*x.shape[:-2], keys, g.size()], x.dtype, plain=True))


@step()
def attention(g, net, x):
    need(x.ndim in (3, 4) and x.size > 0 and x.is_finite and largest(x.array) < 10)
    flat = x.ndim == 3
    heads = g.pick([n for n in (1, 2, 3) if x.shape[2] % n == 0]) if flat else x.shape[1]
    batch, queries, size = x.shape[0], x.shape[-2], x.shape[-1] // (heads if flat else 1)
    shared, keys, past = g.pick([1, heads]), g.integer(1, 5), g.pick([0, 0, 2])
    shape = [batch, keys, shared * size] if flat else [batch, shared, keys, size]
    operands = [g.tensor(shape, x.dtype, plain=True) for _ in range(2)]
    keep = g.mask([queries, past + keys])
    masks = [keep, np.where(keep, 0.25, -np.inf).astype(x.dtype)]
    operands.append(g.give(g.pick(masks)) if g.chance(0.7) else "")
    if past:
        operands += [g.tensor([batch, shared, past, size], x.dtype, plain=True) for _ in range(2)]
    attributes = {"q_num_heads": heads, "kv_num_heads": shared} if flat else {}
    attributes |= g.some(is_causal=[0, 1], scale=[0.3, 2.0], softcap=[0.0, 3.0])
    attributes |= g.some(qk_matmul_output_mode=[0, 1, 3], softmax_precision=[1])
    return net.Attention(x.name, *operands, outputs=g.pick([3, 4]) if past else 1, **attributes)


@step()
def resize(g, net, x):
    mode = g.pick(["nearest", "linear", "cubic"])
    need(x.ndim in (2, 4) and x.size > 0)
    # ONNX Runtime also reads neighbours whose weight is zero.
    need(mode == "nearest" or (x.is_float and x.is_finite and largest(x.array) < 100))
    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ways += ["half_pixel_symmetric"] * (g.opset >= 19) + ["tf_half_pixel_for_nn"] * (g.opset < 13)
    attributes = {"mode": mode} | g.some(coordinate_transformation_mode=ways)
    attributes |= g.some(extrapolation_value=[1.0])
    if mode == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        attributes |= g.some(nearest_mode=roundings)
    if mode == "cubic":
        attributes |= g.some(cubic_coeff_a=[-0.5, -0.75], exclude_outside=[0, 1])
    kept = list(x.shape[:-2])
    if g.opset >= 18 and g.chance():
        attributes["axes"], kept = [x.ndim - 2, x.ndim - 1], []
    if g.opset >= 18 and mode != "nearest":
        attributes |= g.some(antialias=[0, 1])
    nothing = np.zeros(0, np.float32) if g.opset < 13 else ""
    if g.chance():
        scales = [1.0] * len(kept) + [g.pick([0.5, 0.7, 1.5, 2.0, 3.0]) for _ in range(2)]
        # ONNX Runtime skips a resize that keeps the shape, whatever its scale.
        need(min(x.shape[-2:]) > 1)
        return net.Resize(x.name, nothing, np.array(scales, np.float32), **attributes)
    sizes = kept + [g.integer(1, 19) for _ in range(2)]
    if "axes" in attributes and min(x.shape[-2:]) > 3:
        attributes |= g.some(keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"])
    return net.Resize(x.name, nothing, nothing, np.array(sizes), **attributes)


@step(exact=True)
def reshape(g, net, x):
    op = g.pick(
        ["Reshape", "Flatten", "Unsqueeze", "Transpose", *["Squeeze"] * (1 + 9 * (1 in x.shape))]
    )
    if op == "Flatten":
        return net.Flatten(x.name, **g.some(axis=[g.integer(-x.ndim, x.ndim)]))
    if op == "Transpose":
        need(x.ndim > 0)
        return net.Transpose(x.name, **g.some(perm=[g.rng.permutation(x.ndim).tolist()]))
    if op == "Reshape":
        shape = [*g.rng.permutation(x.shape).tolist(), 1]
        shape[g.axis(len(shape))] = g.pick([-1, -1, 0])
        attributes = g.some(allowzero=[0, 1]) if g.opset >= 14 else {}
        need(not attributes.get("allowzero") or 0 not in shape or -1 not in shape)
        return net.Reshape(x.name, np.array(shape), **attributes)
    units = [axis for axis, n in enumerate(x.shape) if n == 1 and g.chance(0.9)]
    axes = [g.axis(x.ndim + 1)] if op == "Unsqueeze" else g.pick([units, units, None])
    operands, attributes = g.listed("axes", axes, 13)
    return getattr(net, op)(x.name, *operands, **attributes)


@step(exact=True)
def slice_or_split(g, net, x):
    axis = g.axis(x.ndim)
    size = x.shape[axis]
    if g.chance():
        index = g.pick([np.int32, np.int64])
        limits = [np.iinfo(index).min, np.iinfo(index).max]
        ends = [g.pick([g.integer(-size - 2, size + 2), *limits]) for _ in range(2)]
        operands = [*ends, axis, g.pick([1, 2, -1, -3])][: g.integer(2, 4)]
        return net.Slice(x.name, *[np.array([each], index) for each in operands])
    cut = g.integer(0, size)
    operands, attributes = g.listed("split", g.pick([[cut, size - cut], None]), 13)
    if g.opset >= 18 and not operands:
        attributes["num_outputs"] = 2
    return net.Split(x.name, *operands, axis=axis, outputs=2, **attributes)


@step(exact=True)
def grow(g, net, x):
    op = g.pick(["Concat", "Expand", "Tile", "Trilu"])
    if op == "Concat":
        axis, shape = g.axis(x.ndim), list(x.shape)
        shape[axis] = g.size()
        return net.Concat(*[x.name, g.tensor(shape, x.dtype)][:: g.pick([1, -1])], axis=axis)
    if op == "Expand":
        shape = [g.size(), *[g.size() if n == 1 else g.pick([1, n]) for n in x.shape]]
        return net.Expand(x.name, np.array(shape))
    if op == "Tile":
        need(x.ndim > 0)
        return net.Tile(x.name, np.array([g.integer(1 - g.empty, 2) for _ in x.shape]))
    diagonal = [np.array(g.integer(-3, 3))] * g.integer(0, 1)
    return net.Trilu(x.name, *diagonal, **g.some(upper=[0, 1]))


@step(exact=True)
def gather(g, net, x):
    need(x.size > 0)
    axis, index = g.axis(x.ndim), g.pick([np.int32, np.int64])
    size, op = x.shape[axis], g.pick(["Gather", "GatherElements", "GatherND"])
    if op == "GatherND":
        batch = g.integer(0, x.ndim - 1) if g.opset >= 12 else 0
        sizes = np.array(x.shape[batch : g.integer(batch + 1, x.ndim)])
        indices = g.rng.integers(-sizes, sizes, [*x.shape[:batch], g.size(), len(sizes)])
        return net.GatherND(x.name, g.give(indices), **({"batch_dims": batch} if batch else {}))
    shape = [g.size() for _ in range(g.integer(0, 2))]
    if op == "GatherElements":
        shape = [g.integer(1, n) for n in x.shape]
        shape[axis] = g.size()
    indices = np.asarray(g.rng.integers(-size, size, shape), index)
    return getattr(net, op)(x.name, g.give(indices), axis=axis)


@step()
def constant(g, net, x):
    op = g.pick(["Shape", "ConstantOfShape", "Range", "Constant"])
    if op == "Shape":
        return net.Shape(x.name, **(g.some(start=[-9, 1], end=[-1, 9]) if g.opset >= 15 else {}))
    if op == "ConstantOfShape":
        fill = numpy_helper.from_array(g.values([1], g.pick(TYPES)))
        return net.ConstantOfShape(net.Shape(x.name), **g.some(value=[fill]))
    if op == "Range":
        dtype = g.pick([np.float32, np.float64, np.int32, np.int64])
        start = g.pick({np.int64: [2**53 + 1, -3], np.int32: [2**31 - 99, -3]}.get(dtype, [-0.25]))
        ends = (start, start + g.integer(-20, 20), g.pick([1, 3, -2]))
        return net.Range(*[np.array(each, dtype) for each in ends])
    forms = {"value": numpy_helper.from_array(g.values(x.shape, x.dtype))}
    if g.opset >= 12:
        forms |= {"value_float": math.pi, "value_floats": [1.5, math.inf]}
        forms |= {"value_int": 2**60 + 1, "value_ints": [3, -4]}
    form = g.pick(list(forms))
    return net.Constant(**{form: forms[form]})
