"""Plan files, and a small transformer that gives the planner every kind of choice."""

import json
import re

import numpy as np

from models import Net


def write_plan(tw, operators, name="plan.json", **extra):
    plan = {"format": "tilewright-plan", "version": 1, "operators": operators, **extra}
    (tw.folder / name).write_text(json.dumps(plan))
    return name


def questions(tw, arguments):
    """(operator, choice, answers) for every choice of the planner's own plan."""
    report = tw.json("explain", *arguments, "--effort", 0, "--runners-up", 8)
    return [
        (op["name"], choice["choice"], [answer["answer"] for answer in choice["answers"]])
        for op in report["operators"]
        for choice in op["choices"]
    ]


UNLISTED = {
    "passes": ["2x1", "1x2", "3x2"],
    "blocks": ["2", "3", "5"],
    "partials": ["1", "2"],
    "fuse": ["yes"],
    "fuse cast": ["yes"],
    "owners": ["3x2", "1x5"],
    "keep": ["yes", "no"],
    "interleave": ["no"],
    "method": ["panels", "dots", "swapped"],
    "grid": ["1x1x2", "2x1x3"],
}


def random_plan(tw, arguments, rng):
    """Pins most choices to random answers, and returns the flags that load it."""
    operators = {}
    for name, aspect, answers in questions(tw, arguments):
        if rng.random() < 0.8:
            operators.setdefault(name, {})[aspect] = str(
                rng.choice(answers + UNLISTED.get(aspect, []))
            )
    while True:
        flags = ["--plan", write_plan(tw, operators), "--effort", 0]
        done = tw.call("compile", *arguments, *flags, "-o", "random.twp", status=None)
        if done.returncode == 0:
            return flags
        impossible = re.search(r"operator '(.*)' the ([a-z ]+) \"", done.stderr)
        assert impossible, done.stderr
        names = [name for name in operators if name.split(" (chip ")[0] == impossible[1]]
        dropped = [operators[name].pop(impossible[2], None) for name in names]
        assert any(dropped), done.stderr


def transformer(seed=0, batch=2, tokens=37, heads=3, size=24, layers=2, masked=True):
    """Returns the net and its output."""
    net, width = Net(seed, opset=20), heads * size
    x = net.x(batch, tokens, width)
    mask = net.input("mask", np.float32(-4) * (net.rng.random((batch, 1, 1, tokens)) < 0.2))

    def norm(x):
        return net.LayerNormalization(
            x, 1 + net.random(width, scale=0.2), net.random(width, scale=0.2)
        )

    def split(x, order):
        return net.Transpose(
            net.Reshape(net.linear(x, width, width), [batch, tokens, heads, size]), perm=order
        )

    for _ in range(layers):
        normal = norm(x)
        scores = net.Mul(
            net.MatMul(split(normal, [0, 2, 1, 3]), split(normal, [0, 2, 3, 1])), size**-0.5
        )
        weights = net.Softmax(net.Add(scores, mask) if masked else scores, axis=-1)
        mixed = net.Transpose(net.MatMul(weights, split(normal, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        # One norm before its block and one after, so that both kinds of residual occur.
        x = norm(net.Add(x, net.linear(net.Reshape(mixed, [batch, tokens, width]), width, width)))
        hidden = net.Gelu(net.linear(x, width, 2 * width + 8), approximate="tanh")
        x = net.Add(x, net.linear(hidden, 2 * width + 8, width))
    return net, x
