"""Seeded random graphs with odd shapes and tile counts, against ONNX Runtime."""

import os

import numpy as np
import pytest

from models import Net, agrees
from plans import random_plan

SEEDS = range(int(os.environ.get("TILEWRIGHT_SEEDS", "120")))


class RandomGraph:
    """Each step takes an earlier (name, shape) and returns a new one."""

    def __init__(self, seed):
        self.net = Net(seed)
        self.rng = self.net.rng
        shape = [self.size() for _ in range(self.integer(1, 4))]
        while np.prod(shape) > 20000:
            shape[self.axis(shape)] = 2
        self.values = [(self.net.x(*shape), shape)]
        steps = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        while len(self.values) < 9:
            x, shape = self.values[max(0, len(self.values) - self.integer(1, 2))]
            result = steps[self.integer(0, len(steps) - 1)](x, list(shape))
            if result and np.prod(result[1]) <= 40000:
                self.values.append(result)

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self):
        return int(self.rng.choice([1, 2, 3, 5, 8, 15, 16, 17, 33, 48, 70]))

    def axis(self, shape):
        return self.integer(0, len(shape) - 1)

    def tensor(self, shape, scale=1.0):
        """A constant or an input."""
        value = self.net.random(*shape, scale=scale)
        return self.net.input(f"x{len(self.net.inputs)}", value) if self.integer(0, 1) else value

    def step_matmul(self, x, shape):
        batch = [n if self.integer(0, 2) else 1 for n in shape[:-2]] * self.integer(0, 1)
        width = self.size()
        right = self.tensor([*batch, shape[-1], width], shape[-1] ** -0.5)
        return self.net.MatMul(x, right), [*shape[:-1], width]

    def step_matmul_from_left(self, x, shape):
        if len(shape) < 2:
            return None
        rows = self.size()
        left = self.tensor([rows, shape[-2]], shape[-2] ** -0.5)
        return self.net.MatMul(left, x), [*shape[:-2], rows, shape[-1]]

    def step_broadcast(self, x, shape):
        other = [n if self.integer(0, 1) else 1 for n in shape][self.integer(0, len(shape)) :]
        op = getattr(self.net, self.rng.choice(["Add", "Sub", "Mul", "Max"]))
        return op(*[x, self.tensor(other)][:: self.rng.choice([1, -1])]), shape

    def step_residual(self, x, shape):
        return self.net.Add(x, next(y for y, other in self.values if other == shape)), shape

    def step_unary(self, x, shape):
        return getattr(self.net, self.rng.choice(["Tanh", "Erf", "Sigmoid", "Relu"]))(x), shape

    def step_where(self, x, shape):
        mask = self.net.input(f"m{len(self.net.inputs)}", self.rng.random(shape[-1:]) < 0.5)
        return self.net.Where(mask, x, 0.25), shape

    def step_transpose(self, x, shape):
        order = self.rng.permutation(len(shape)).tolist()
        return self.net.Transpose(x, perm=order), [shape[i] for i in order]

    def step_reshape(self, x, shape):
        result = self.rng.permutation(shape).tolist()
        if len(result) > 1 and self.integer(0, 1):
            result = [result[0] * result[1], *result[2:]]
        return self.net.Reshape(x, result), result

    def step_slice(self, x, shape):
        axis, step = self.axis(shape), int(self.rng.choice([1, 1, 2, -1]))
        start = self.integer(0, shape[axis] - 1)
        shape[axis] = len(range(shape[axis])[start::step])
        return self.net.Slice(x, [start], [10**6 * step], [axis], [step]), shape

    def step_concat(self, x, shape):
        axis, other = self.axis(shape), list(shape)
        other[axis] = self.integer(1, 5)
        shape[axis] = 2 * shape[axis] + other[axis]
        return self.net.Concat(x, self.tensor(other), x, axis=axis), shape

    def step_gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.rng.integers(-shape[axis], shape[axis], self.size())
        shape[axis] = len(indices)
        if self.integer(0, 1):
            indices = self.net.input(f"i{len(self.net.inputs)}", indices)
        return self.net.Gather(x, indices, axis=axis), shape

    def step_tile(self, x, shape):
        repeats = [self.integer(1, 2) for _ in shape]
        return self.net.Tile(x, repeats), [n * k for n, k in zip(shape, repeats, strict=True)]

    def step_reduce(self, x, shape):
        axis = self.axis(shape)
        shape[axis] = 1
        return getattr(self.net, self.rng.choice(["ReduceMean", "ReduceMax"]))(x, [axis]), shape

    def step_softmax(self, x, shape):
        return self.net.Softmax(x, axis=self.axis(shape)), shape

    def step_layer_norm(self, x, shape):
        gain, bias = self.tensor(shape[-1:]), self.tensor(shape[-1:])
        # A large epsilon keeps nearly constant rows from magnifying F16's rounding.
        return self.net.LayerNormalization(x, gain, bias, epsilon=0.1), shape

    def step_layers(self, x, shape):
        width = shape[-1]
        for _ in range(self.integer(2, 3)):
            x = self.net.Add(x, self.net.Tanh(self.net.linear(x, width, width)))
        return x, shape


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(tw, seed):
    graph = RandomGraph(seed)
    outputs = {graph.values[-1][0], graph.values[graph.integer(1, 8)][0]}
    tiles = int(graph.rng.choice([16, 17, 23, 47, 64, 93, 200, 1472]))
    relocation = ["auto", "patch", "base", "switch", "split"][seed % 5]
    precision = ["f32", "f16", "fp8"][seed % 3]
    flags = ["--relocation", relocation]
    if seed % 2 and tiles < 1472:
        arguments = tw.save(graph.net.model(*sorted(outputs)), graph.net.inputs)
        flags += random_plan(
            tw, [*arguments, "--tiles", tiles, "--precision", precision], graph.rng
        )
    agrees(tw, graph.net, sorted(outputs), tiles, precision, flags)
