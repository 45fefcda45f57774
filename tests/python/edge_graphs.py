"""Short seeded graphs of every operator, attribute and type, on awkward values.

ONNX Runtime runs the graph after each step, which gives the next step its shape and values. Two
right results may differ wherever rounding is magnified, so a step with a jump or a pole takes only
values that are exact, and a graph ends once its values are both large and rounded.
"""

from dataclasses import dataclass

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from edge_steps import STEPS, TYPES, Unsuited, largest, need
from models import Net, onnx_runtime

REFUSALS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)


def is_disputed(node):
    """ONNX Runtime differs from the standard's own code for some fully masked rows of Attention,
    and where a symmetric Resize falls exactly on a pixel."""
    texts = {attribute.s for attribute in node.attribute}
    return node.op_type == "Attention" or texts >= {b"half_pixel_symmetric", b"nearest"}


def agrees_with_onnx(model, inputs, found):
    with np.errstate(all="ignore"):
        standard = ReferenceEvaluator(model).run(None, inputs)
    pairs = zip(standard, found.values(), strict=True)
    return all(np.allclose(a, b, 0.02, 0.02, equal_nan=True) for a, b in pairs)


@dataclass
class Value:
    name: str
    array: np.ndarray
    exact: bool

    def __getattr__(self, attribute):
        return getattr(self.array, attribute)

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    @property
    def is_finite(self):
        return bool(np.isfinite(self.array).all())


class EdgeGraph:
    def __init__(self, seed):
        opsets = [11, 12, 13, 17, 18, 19, 20, 23, 23, 24]
        self.net = Net(seed, opset=opsets[seed % len(opsets)])
        self.rng, self.opset = self.net.rng, self.net.opset
        self.awkward = self.pick([[], [np.nan], [np.inf, -np.inf], ["large"], [np.nan, np.inf, 0]])
        self.empty = self.chance(0.1)
        self.symbolic = self.chance()  # Whether inputs leave their shapes open.
        self.largest = 0.0  # Of all that was given or computed.
        self.has_halves = False
        self.outputs = []
        x, steps = None, self.integer(1, 4)
        while steps > 0:
            result = self.try_step(x or self.fresh)
            if result is None and x and self.chance(0.05):
                break
            if result is not None:
                x, steps = result, steps - 1
                if largest(x.array) > 100 and not x.exact:
                    break
        self.model = self.net.model(*self.outputs)

    def fresh(self):
        shape = [self.size() for _ in range(self.pick([0, 1, 2, 2, 3, 3, 4, 4]))]
        array = self.values(shape, self.pick(TYPES))
        return Value(self.give(array, constant=self.chance(0.15)), array, True)

    def try_step(self, start):
        """Adds a step and returns its first result, or else leaves the graph as it was."""
        net = self.net
        before = [list(net.nodes), list(net.constants), list(net.declared), dict(net.inputs)]
        function, exact = self.pick(STEPS)
        try:
            x = start if isinstance(start, Value) else start()
            names = function(self, net, x)
            names = [names] if isinstance(names, str) else names
            found = onnx_runtime(net.model(*names), net.inputs)
            # Float64 arithmetic may be float32, and integers that overflow are undefined.
            limits = {"float64": 1e37, "int32": 2**31 - 2}
            for array in found.values():
                need(array.size <= 4000 and largest(array) < limits.get(array.dtype.name, np.inf))
            if is_disputed(net.nodes[-1]):
                need(agrees_with_onnx(net.model(*names), net.inputs, found))
        except (Unsuited, *REFUSALS):
            net.nodes, net.constants, net.declared, net.inputs = before
            return None
        self.outputs = names
        for array in found.values():
            self.note(array)
        array = found[names[0]]
        return Value(names[0], array, array.dtype.kind != "f" or (exact and x.exact))

    def note(self, array):
        self.largest = max(self.largest, largest(array))
        self.has_halves |= array.dtype == np.float16

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share=0.5):
        return self.rng.random() < share

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self):
        return 0 if self.empty and self.chance(0.3) else self.pick([1, 2, 3, 3, 4, 5, 7, 17])

    def axis(self, rank):
        need(rank > 0)
        return self.integer(-rank, rank - 1)

    def some(self, **choices):
        """Attributes, of which each is left to its default at times."""
        return {name: self.pick(values) for name, values in choices.items() if self.chance(0.7)}

    def values(self, shape, dtype, plain=False):
        """Floats are quarters, so that sums and products of a few are exact."""
        if dtype == np.bool_:
            return np.asarray(self.rng.random(shape) < 0.5)
        is_float = np.dtype(dtype).kind == "f"
        array = np.asarray(self.rng.integers(-8, 9, shape) / (4 if is_float else 1)).astype(dtype)
        for special in [] if plain or array.size == 0 else self.awkward:
            if special == "large":
                limits = {np.float16: 200, np.int32: 2**14, np.int64: 2**28}
                limit = limits.get(np.dtype(dtype).type, 10**6 if is_float else 8)
                special = self.integer(limit // 2, limit) * self.pick([1, -1])
            elif not is_float:
                continue
            if self.chance(0.7):
                array.flat[self.rng.integers(array.size)] = np.array(special).astype(dtype)
        return array

    def give(self, array, constant=None):
        """As a constant or an input."""
        array = np.asarray(array)
        self.note(array)
        if self.chance() if constant is None else constant:
            return self.net.operand(array)
        name = f"x{len(self.net.inputs)}"
        symbols = [f"{name}_{axis}" for axis in range(array.ndim)]
        return self.net.input(name, array, symbols if self.symbolic else None)

    def tensor(self, shape, dtype, plain=False):
        return self.give(self.values(list(shape), dtype, plain))

    def beside(self, shape):
        """A shape that broadcasts to `shape`."""
        return [n if self.chance(0.7) else 1 for n in shape][self.integer(0, len(shape)) :]

    def listed(self, name, values, since):
        """The operands and attributes for a list that became an operand in opset `since`."""
        if values is None:
            return [], {}
        need(values or self.opset >= since)
        return ([np.array(values, np.int64)], {}) if self.opset >= since else ([], {name: values})

    def mask(self, shape):
        """Which to keep. Often a whole row is hidden."""
        keep = np.asarray(self.rng.random(shape) < 0.7)
        if keep.ndim > 1 and keep.size and self.chance():
            keep[..., 0, :] = False
        return keep
