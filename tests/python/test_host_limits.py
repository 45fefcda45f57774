"""Ctrl-C and the memory limit, in operators that run on the interpreter or between pieces."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright

# Each has one input `x`, its large shape, and a small one. A run of the large takes seconds.
LONG = {
    "TopK": ("k = Constant<value_ints=[3000]>() y, i = TopK(x, k)", (3000, 4096), (1, 3000)),
    "TopK of one row": ("k = Shape(x) y, i = TopK(x, k)", (8_000_000,), (5,)),
    "Unique": ("y = Unique(x)", (12_000_000,), (5,)),
    "Det": ("y = Det(x)", (3000, 3000), (2, 2)),
    "NonMaxSuppression": (
        """most = Constant<value_ints=[1000000]>() overlap = Constant<value_floats=[0.99]>()
           last = Constant<value_ints=[2]>() sums = ReduceSum(x, last)
           scores = Transpose<perm=[0,2,1]>(sums)
           y = NonMaxSuppression(x, scores, most, overlap)""",
        (1, 100_000, 4),
        (1, 3, 4),
    ),
    "RoiAlign": (
        """box = Constant<value=float[1,4]{0,0,3,3}>() image = Constant<value_ints=[0]>()
           y = RoiAlign<sampling_ratio=300>(x, box, image)""",
        (1, 40_000, 4, 4),
        (1, 1, 4, 4),
    ),
    "MatMulInteger": ("b = Cast<to=2>(x) y = MatMulInteger(b, b)", (2000, 2000), (2, 2)),
}


def parsed(inputs, nodes):
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {nodes} }}")


@pytest.fixture
def fifth_signal_interrupts():
    """Python runs a handler only when a run asks it to, so this needs a run that asks often."""
    calls = []

    def handle(*_):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt

    former = signal.signal(signal.SIGPROF, handle)
    yield lambda: signal.setitimer(signal.ITIMER_PROF, 0.06, 0.06)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, former)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", LONG)
def test_ctrl_c_ends_a_long_operator(fifth_signal_interrupts, name, threads):
    nodes, large, small = LONG[name]
    model = parsed("float[] x", nodes).SerializeToString()
    session = tilewright.InferenceSession(model, target="cpu", threads=threads)
    rng = np.random.default_rng(0)
    short, long = ({"x": rng.random(shape, np.float32)} for shape in (small, large))
    before = session.run(short)
    with pytest.raises(KeyboardInterrupt):
        fifth_signal_interrupts()
        session.run(long)
    with pytest.raises(tilewright.Error, match="no run to describe"):
        session.cycles()
    np.testing.assert_equal(session.run(short), before)


def test_a_long_operator_gives_its_result_and_its_error_on_any_thread():
    model = parsed("int64[n] x, int64[n] by", "y = Div(x, by)").SerializeToString()
    session = tilewright.InferenceSession(model, target="cpu", threads=3)
    x = np.arange(1 << 20)
    with pytest.raises(tilewright.Error, match="division by zero"):
        session.run({"x": x, "by": x})
    np.testing.assert_array_equal(session.run({"x": x, "by": x % 7 + 1})[0], x // (x % 7 + 1))


def loop_that(carries, step):
    return f"""none = SequenceEmpty() n = Size(x) row = Constant<value_ints=[10000]>()
        all = Loop(n, "", {carries}) <body = b (int64 i, bool c, list) => (bool go, more) {{
            go = Identity(c) f = Cast<to=1>(i) fresh = Expand(f, row) {step} }}>"""


# Each needs 400 MB or more for an input of this many floats, in pieces that are small or fit.
GROWING = {
    "a sequence": (
        loop_that("none", "more = SequenceInsert(list, fresh)") + " y = SequenceLength(all)",
        20_000,
    ),
    "scan outputs": (
        """n = Size(x) row = Constant<value_ints=[10000]>()
           y = Loop(n, "") <body = b (int64 i, bool c) => (bool go, fresh) {
               go = Identity(c) fresh = Expand(i, row) }>""",
        20_000,
    ),
    "SplitToSequence": ("all = SplitToSequence(x) y = SequenceLength(all)", 3_000_000),
    "ConcatFromSequence": (
        f"all = SequenceConstruct({','.join('x' * 200)}) y = ConcatFromSequence<axis=0>(all)",
        1_000_000,
    ),
    "NonZero": (
        """times = Constant<value_ints=[50, 1]>() flags = Cast<to=9>(x)
           many = Expand(flags, times) y = NonZero(many)""",
        400_000,
    ),
    "Unique": ("y = Unique(x)", 6_000_000),
    "RoiAlign": (
        """shape = Constant<value_ints=[1, -1, 1, 1]>() image = Reshape(x, shape)
           box = Constant<value=float[1,4]{0,0,1,1}>() first = Constant<value_ints=[0]>()
           y = RoiAlign<output_height=100, output_width=100>(image, box, first)""",
        2_500,
    ),
}

WITHIN_LIMIT = """
import resource, sys
import numpy as np
import tilewright

def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if field in line) >> 10

session = tilewright.InferenceSession(sys.stdin.buffer.read(), target="cpu", threads=1)
x = np.arange(1, int(sys.argv[1]) + 1, dtype=np.float32)
(before,) = session.run({"x": x[:3]})
limit = megabytes("VmRSS") + 150
resource.setrlimit(resource.RLIMIT_RSS, (limit << 20, limit << 20))
try:
    session.run({"x": x})
except tilewright.Error as error:
    print(error)
assert megabytes("VmHWM") <= limit + 16, (megabytes("VmHWM"), limit)
np.testing.assert_array_equal(session.run({"x": x[:3]})[0], before)
"""


@pytest.mark.parametrize("name", GROWING)
def test_what_grows_is_refused_at_the_memory_limit(name):
    nodes, count = GROWING[name]
    done = subprocess.run(
        [sys.executable, "-c", WITHIN_LIMIT, str(count)],
        input=parsed("float[n] x", nodes).SerializeToString(),
        env=os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])},
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert b"are left of the limit" in done.stdout
