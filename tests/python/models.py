"""Builds small ONNX models, and runs them on ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

OPERATORS = """
Abs Add And Attention Cast CastLike Clip Concat Constant ConstantOfShape Conv CumSum Div Dropout
Equal Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm Greater GreaterOrEqual
Identity IsNaN LayerNormalization Less LessOrEqual Log MatMul Max Min Mod Mul Neg Not Or Pow Range
Reciprocal ReduceL2 ReduceMax ReduceMean ReduceSum Relu Reshape Resize Shape Sigmoid Slice Softmax
Cos RMSNormalization RotaryEmbedding Sin Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu
Unsqueeze Where Xor
""".split()  # noqa: SIM905


class Net:
    """`net.Add(x, y)` adds a node and returns its output. Numbers and arrays become constants."""

    def __init__(self, seed=0, opset=18, dtype=np.float32):
        self.rng, self.opset, self.dtype = np.random.default_rng(seed), opset, dtype
        self.nodes, self.constants, self.declared, self.inputs = [], [], [], {}
        self.hidden = 0  # Nodes that are in branches.

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, self.dtype)

    def input(self, name, value, shape=None):
        self.inputs[name] = value
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.declared.append(helper.make_tensor_value_info(name, code, shape or value.shape))
        return name

    def x(self, *shape):
        return self.input(f"x{len(self.inputs)}", self.random(*shape))

    def operand(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, self.dtype if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op_type):
        def add(*operands, name=None, outputs=1, **attributes):
            name = name or f"{op_type}_{len(self.nodes) + self.hidden}"
            results = [f"{name}_out{i}" for i in range(outputs)]
            sources = [self.operand(value) for value in operands]
            self.nodes.append(helper.make_node(op_type, sources, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def branch(self, condition, then, otherwise):
        """An If. Each function adds its branch's nodes, and returns a list of results."""
        graphs = {}
        for name, build in (("then_branch", then), ("else_branch", otherwise)):
            first = len(self.nodes)
            results = [helper.make_empty_tensor_value_info(each) for each in build()]
            graphs[name] = helper.make_graph(self.nodes[first:], name, [], results)
            self.hidden += len(self.nodes) - first
            del self.nodes[first:]
        return self.If(condition, outputs=len(results), **graphs)

    def linear(self, x, fan_in, width):
        product = self.MatMul(x, self.random(fan_in, width, scale=fan_in**-0.5))
        return self.Add(product, self.random(width, scale=0.2))

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.declared, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain for node in self.nodes):
            opsets.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def encoder():
    """A text encoder with symbolic shapes. Its outputs are not in the order of their names."""
    net = Net()
    ids = net.input("input_ids", np.zeros((1, 1), np.int64), ["batch", "sequence"])
    mask = net.input("attention_mask", np.ones((1, 1), np.int64), ["batch", "sequence"])
    x = net.Mul(net.Gather(net.random(11, 24), ids), net.Unsqueeze(net.Cast(mask, to=1), [2]))
    for _ in range(3):
        x = net.Add(x, net.Tanh(net.linear(x, 24, 24)))
    states = net.Identity(x, name="states")
    model = net.model(states, net.ReduceMean(x, [1], keepdims=0, name="pooled"))
    for output, shape in zip(model.graph.output, (["sequence", 24], [24]), strict=True):
        output.CopyFrom(helper.make_tensor_value_info(output.name, 1, ["batch", *shape]))
    return model


def tokens(batch, sequence, seed=0):
    """Inputs for `encoder`."""
    rng = np.random.default_rng(seed)
    shape = (batch, sequence)
    return {"input_ids": rng.integers(0, 11, shape), "attention_mask": rng.integers(0, 2, shape)}


def onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(found, wanted, tolerance):
    """`tolerance` is absolute for values up to 1, and grows with the largest beyond that."""
    for name, value in wanted.items():
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
        value = value.astype(np.float64)
        scale = np.abs(value[np.isfinite(value)]).max(initial=1)
        np.testing.assert_allclose(found[name], value, rtol=0, atol=tolerance * scale, err_msg=name)


def agrees(tw, net, outputs, tiles=16, precision="f32", flags=()):
    """Asserts that both targets give what ONNX Runtime gives. Returns the simulator's report."""
    model = net.model(*outputs)
    arguments, wanted = tw.save(model, net.inputs), onnx_runtime(model, net.inputs)
    halves = any(value.dtype == np.float16 for value in net.inputs.values())
    found, _ = tw.run(*arguments, "--target", "cpu", "--threads", 1 + tiles % 4)
    assert_close(found, wanted, 2e-2 if halves else 1e-4)
    found, report = tw.run(*arguments, "--tiles", tiles, "--precision", precision, *flags)
    assert_close(found, wanted, {"f32": 1e-4, "f16": 2e-2, "fp8": 0.15}[precision])
    return report


def matches(tw, net, outputs, tolerance=1e-5, targets=("reference", "cpu", "ipu21"), flags=()):
    """Asserts that each target gives what ONNX Runtime gives, element by element."""
    model = net.model(*outputs)
    arguments, wanted = tw.save(model, net.inputs), onnx_runtime(model, net.inputs)
    for target in targets:
        more = ["--tiles", 16, *flags] if target == "ipu21" else []
        more += [] if target == "reference" else ["--check"]
        found, _ = tw.run(*arguments, "--target", target, *more)
        for name, value in wanted.items():
            assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
            if value.dtype.kind == "f":
                np.testing.assert_allclose(found[name], value, tolerance, tolerance, err_msg=target)
            else:
                np.testing.assert_array_equal(found[name], value, err_msg=target)


def cosine(a, b):
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
