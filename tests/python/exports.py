"""Tiny seeded decoders in the forms in which they are exported, and ONNX Runtime's tokens."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from models import Net

VOCABULARY, WIDTH, HEADS, SHARED, SIZE, LAYERS, CONTEXT = 53, 64, 4, 2, 16, 2, 320
MICROSOFT = {"domain": "com.microsoft"}
LAST = np.iinfo(np.int64).max
FREQUENCIES = 100.0 ** -np.linspace(0, 1, SIZE // 2)
SWITCH = 20  # The forms with a `switch` compute otherwise in a longer text.


def quantised(net, inner, columns, bits=4, block=32, zeros=None):
    """The operands of MatMulNBits from its codes on, and its attributes."""
    blocks = -(-inner // block)
    codes = net.rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = (net.random(columns * blocks, scale=0.2) + 1) * 4 / 2**bits / inner**0.5
    operands = [codes, scales.astype(net.dtype)]
    if zeros == "packed":
        operands.append(net.rng.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8))
    if zeros == "float":
        operands.append(net.random(columns, blocks) + net.dtype(2 ** (bits - 1)))
    return operands, {"K": inner, "N": columns, "bits": bits, "block_size": block, **MICROSOFT}


class Decoder:
    """Its cache's names say nothing, and its outputs come in another order than its inputs."""

    def __init__(self, dtype=np.float32, positions=True, head_size=SIZE, batch="batch", **form):
        self.net, self.form = Net(dtype=dtype), form
        self.presents = []
        net, ints = self.net, np.zeros((1, 1), np.int64)
        self.ids = net.input("input_ids", ints, [batch, "new"])
        self.mask = net.input("attention_mask", ints, [batch, "total"])
        self.positions = positions and net.input("position_ids", ints, [batch, "new"])
        empty, shape = np.zeros(0, dtype), [batch, SHARED, "past", head_size]
        self.pasts = [net.input(f"state{i}", empty, shape) for i in range(2 * LAYERS)]
        angles = np.outer(np.arange(CONTEXT), FREQUENCIES)
        self.tables = [net.operand(f(angles).astype(dtype)) for f in (np.cos, np.sin)]
        self.weights = {}

    def weight(self, name, *shape, mean=0):
        if name not in self.weights:
            values = self.net.random(*shape, scale=shape[0] ** -0.5) + self.net.dtype(mean)
            self.weights[name] = self.net.operand(values)
        return self.weights[name]

    def linear(self, name, x, inner, columns):
        if "bits" not in self.form:
            return self.net.MatMul(x, self.weight(name, inner, columns))
        operands, attributes = quantised(self.net, inner, columns, self.form["bits"])
        return self.net.MatMulNBits(x, *operands, **attributes)

    def mlp(self, layer, x):
        net = self.net
        if self.form.get("experts"):
            scores = net.Reshape(self.linear(f"router{layer}", x, WIDTH, 4), [-1, 4])
            up, down = (net.random(4, *shape, scale=0.2) for shape in ((24, WIDTH), (WIDTH, 24)))
            return net.MoE(x, scores, up, "", down, k=2, activation_type="silu", **MICROSOFT)
        gate = self.linear(f"gate{layer}", x, WIDTH, 96)
        up = self.linear(f"up{layer}", x, WIDTH, 96)
        return self.linear(f"down{layer}", net.Mul(net.Mul(gate, net.Sigmoid(gate)), up), 96, WIDTH)

    def model(self, logits, presents):
        names = [self.net.Identity(x, name=f"carried{i}") for i, x in enumerate(presents)]
        return self.net.model(*names[::-1], logits)


class Plain(Decoder):
    """Standard operators, as PyTorch's exporter spells a Llama."""

    def size(self, x, axis):
        return self.net.Gather(self.net.Shape(x), np.int64(axis))

    def norm(self, name, x):
        net = self.net
        root = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), [-1]), 1e-5))
        return net.Mul(self.weight(name, WIDTH, mean=1), net.Mul(x, net.Div(1.0, root)))

    def prepare(self, past):
        net, one = self.net, np.int64(1)
        total = net.Add(past, self.size(self.ids, 1))
        if self.form.get("counts_mask"):  # Its shapes then depend on data.
            total = net.ReduceMax(net.ReduceSum(self.mask, [1]), keepdims=0)
        places = net.Range(past, total, one)
        rows = net.Unsqueeze(self.positions, [1]) if self.positions else places
        self.angles = [net.Concat(*[net.Gather(t, rows)] * 2, axis=-1) for t in self.tables]
        if self.form.get("switch"):
            self.angles = self.switched_angles(rows, total)
        back = net.Sub(net.Unsqueeze(places, [1]), net.Range(np.int64(0), total, one))
        window = [self.form.get("window", LAST)]
        if self.form.get("switch") == "window":
            window = net.Where(
                net.Greater(net.ReduceMax(self.positions), [SWITCH - 1]), [3], window
            )
        seen = net.And(net.GreaterOrEqual(back, [0]), net.Less(back, window))
        seen = net.And(seen, net.Cast(net.Unsqueeze(self.mask, [1, 2]), to=TensorProto.BOOL))
        self.bias = net.Where(seen, 0.0, float(np.finfo(net.dtype).min))
        if self.form.get("alibi"):
            slopes = -np.linspace(0.1, 1, HEADS, dtype=np.float32).reshape(-1, 1, 1)
            if self.form["alibi"] == "from_the_end":  # As in MPT. Softmax cancels the difference.
                back = net.Sub(total, net.Range(np.int64(0), total, one))
            self.bias = net.Add(self.bias, net.Mul(net.Cast(back, to=TensorProto.FLOAT), slopes))

    def switched_angles(self, rows, total):
        """They turn more slowly in a text of more than SWITCH tokens, at all of its positions."""
        net, kind, limit = self.net, self.form["switch"], np.int64(SWITCH)
        by_data = net.Add(net.ReduceMax(self.positions, keepdims=0), np.int64(1))

        def choose(length):
            slow, fast = (lambda x=x: [net.Identity(x)] for x in (0.25, 1.0))
            return net.branch(net.Greater(length, limit), slow, fast)

        scale = {
            "if": lambda: choose(total),
            "if_on_data": lambda: choose(by_data),
            "if_on_new_tokens": lambda: choose(self.size(self.ids, 1)),
            "where": lambda: net.Where(net.Greater(by_data, limit), 0.25, 1.0),
            "for_one_length": lambda: net.Where(
                net.Equal(by_data, np.int64(SWITCH + 1)), 0.25, 1.0
            ),
            "at_each_length": lambda: net.Div(
                float(SWITCH), net.Max(net.Cast(total, to=TensorProto.FLOAT), float(SWITCH))
            ),
            "window": lambda: 1.0,
        }[kind]()
        places = net.Unsqueeze(net.Mul(net.Cast(rows, to=TensorProto.FLOAT), scale), [-1])
        angles = net.Mul(places, np.tile(FREQUENCIES, 2).astype(np.float32))
        return [net.Cos(angles), net.Sin(angles)]

    def heads(self, name, x, count, turns):
        net = self.net
        x = net.Reshape(self.linear(name, x, WIDTH, count * SIZE), [0, 0, count, SIZE])
        x = net.Transpose(x, perm=[0, 2, 1, 3])
        if not turns:
            return x
        low, high = net.Slice(x, [0], [SIZE // 2], [3]), net.Slice(x, [SIZE // 2], [LAST], [3])
        turned = net.Concat(net.Neg(high), low, axis=3)
        return net.Add(net.Mul(x, self.angles[0]), net.Mul(turned, self.angles[1]))

    def repeated(self, x):
        """`tiled` gives head h the key head h % SHARED, which no paged kernel does."""
        net, axis = self.net, 1 if self.form.get("tiled") else 2
        times = [HEADS // SHARED if i == axis else 1 for i in range(5)]
        return net.Reshape(net.Expand(net.Unsqueeze(x, [axis]), times), [0, HEADS, -1, SIZE])

    def body(self, has_past=True):
        net, presents = self.net, []
        self.prepare(self.size(self.pasts[0], 2) if has_past else np.int64(0))
        x = net.Gather(self.weight("table", VOCABULARY, WIDTH), self.ids)
        if "changes_at" in self.form:
            is_long = net.Greater(self.size(self.mask, 1), np.int64(self.form["changes_at"]))
            x = net.branch(is_long, lambda: [net.Neg(x)], lambda: [net.Identity(x)])
        for layer in range(LAYERS):
            normal = self.norm(f"first{layer}", x)
            q = self.heads(f"q{layer}", normal, HEADS, True)
            for i, name in enumerate("kv"):
                fresh = self.heads(f"{name}{layer}", normal, SHARED, name == "k")
                past = [self.pasts[2 * layer + i]] * has_past
                presents.append(net.Concat(*past, fresh, axis=2))
            k, v = map(self.repeated, presents[-2:])
            scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), 0.5)
            mixed = net.MatMul(net.Softmax(net.Add(scores, self.bias)), v)
            mixed = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
            x = net.Add(x, self.linear(f"o{layer}", mixed, WIDTH, WIDTH))
            x = net.Add(x, self.mlp(layer, self.norm(f"second{layer}", x)))
        return [self.linear("head", self.norm("last", x), WIDTH, VOCABULARY), *presents]

    def build(self):
        if not self.form.get("merged"):
            logits, *presents = self.body()
            return self.model(logits, presents)
        flag = self.net.input("use_cache_branch", np.zeros(1, bool))
        logits, *presents = self.net.branch(flag, self.body, lambda: self.body(False))
        return self.model(logits, presents)


class Built(Decoder):
    """As onnxruntime-genai's builder writes one."""

    def attention(self, layer, x):
        net, pasts = self.net, self.pasts[2 * layer : 2 * layer + 2]
        common = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": 3, **MICROSOFT}
        common |= {"local_window_size": self.form.get("window", -1)}
        common |= {"softcap": self.form.get("softcap", 0.0)}
        if not self.positions:
            packed = self.linear(f"qkv{layer}", x, WIDTH, (HEADS + 2 * SHARED) * SIZE)
            operands = [packed, "", "", *pasts, *self.lengths, *self.tables]
            return net.GroupQueryAttention(*operands, do_rotary=1, **common)
        q, k, v = (
            self.linear(f"{name}{layer}", x, WIDTH, count * SIZE)
            for name, count in zip("qkv", (HEADS, SHARED, SHARED), strict=True)
        )
        q, k = (net.RotaryEmbedding(y, self.positions, *self.tables, **MICROSOFT) for y in (q, k))
        mixed, *presents = net.GroupQueryAttention(q, k, v, *pasts, *self.lengths, **common)
        if self.form.get("shares_cache"):  # A second attention has no keys of its own.
            none = net.Slice(k, [0], [0], [1])
            mixed, _, _ = net.GroupQueryAttention(
                mixed, none, none, *presents, *self.lengths, **common
            )
        return mixed, *presents

    def build(self):
        net, presents = self.net, []
        lengths = net.Sub(net.ReduceSum(self.mask, [1]), [1]), net.Gather(net.Shape(self.mask), 1)
        self.lengths = [net.Cast(x, to=TensorProto.INT32) for x in lengths]
        if self.form.get("switch"):
            slow = np.outer(np.arange(CONTEXT), FREQUENCIES / 4).astype(np.float32)
            self.tables = net.branch(
                net.Greater(lengths[1], np.int64(SWITCH)),
                lambda: [net.Identity(f(slow)) for f in (np.cos, np.sin)],
                lambda: [net.Identity(table) for table in self.tables],
            )
        if "bits" in self.form:  # The output layer's codes are the table too.
            (codes, scales), head = quantised(net, WIDTH, VOCABULARY, self.form["bits"])
            codes, scales = net.operand(codes), net.operand(scales.reshape(VOCABULARY, -1))
            form = {"bits": self.form["bits"], "block_size": 32, **MICROSOFT}
            table = net.Reshape(codes, [VOCABULARY, -1])
            x = net.GatherBlockQuantized(table, self.ids, scales, **form)
        else:
            x = net.Gather(self.weight("table", VOCABULARY, WIDTH), self.ids)

        def add_and_norm(name, y):
            gain = self.weight(name, WIDTH, mean=1)
            results = net.SkipSimplifiedLayerNormalization(x, y, gain, outputs=4, **MICROSOFT)
            net.nodes[-1].output[1:3] = ["", ""]
            return results[0], results[3]

        normal = net.SimplifiedLayerNormalization(x, self.weight("norm", WIDTH, mean=1))
        for layer in range(LAYERS):
            mixed, *carried = self.attention(layer, normal)
            presents += carried
            normal, x = add_and_norm(f"a{layer}", self.linear(f"o{layer}", mixed, WIDTH, WIDTH))
            normal, x = add_and_norm(f"b{layer}", self.mlp(layer, normal))
        if "bits" in self.form:
            return self.model(net.MatMulNBits(normal, codes, scales, **head), presents)
        return self.model(self.linear("head", normal, WIDTH, VOCABULARY), presents)


def greedy(model, prompt, count, keeps_cache=True):
    """ONNX Runtime's new tokens, and the logits behind each."""
    run, text, rows = runner(model), list(prompt), []
    pasts = None
    for _ in range(count):
        logits, pasts = run(text, pasts if keeps_cache else None)
        rows.append(logits[-1])
        text.append(int(rows[-1].argmax()))
    return text[len(prompt) :], np.array(rows)


def runner(model):
    """Gives `run(text, pasts)`: ONNX Runtime's logits for what the pasts lack, and its presents."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    empty = np.zeros((1, SHARED, 0, SIZE), helper.tensor_dtype_to_np_dtype(types.get("state0", 1)))
    # Any other input is a state of fixed size, which only a run with no pasts may have.
    shapes = {each.name: [1, *each.shape[1:]] for each in session.get_inputs()}

    def run(text, pasts=None):
        pasts = pasts or [empty] * 2 * LAYERS
        past = pasts[0].shape[2]
        feed = {f"state{i}": value for i, value in enumerate(pasts)} | {
            "input_ids": np.array([text[past:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(past, len(text))[None],
            "use_cache_branch": np.array([past > 0]),
        }
        feed |= {name: np.zeros(shapes[name], np.float32) for name in types if name not in feed}
        logits, *presents = session.run(None, {name: feed[name] for name in types})[::-1]
        return logits[0], presents

    return run
