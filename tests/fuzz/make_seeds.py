"""Writes small valid files for each reader of the fuzzer: make_seeds.py FOLDER."""

import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, parser

from conftest import Tilewright
from ggufs import BLOCK_TYPES, llama_of, random_blocks, write_case, write_gguf
from models import Net
from plans import transformer
from test_exchange import problem_of, random_problem, transfer
from test_swimlane import chain


def integers(net, *shape):
    return net.input(f"i{len(net.inputs)}", np.zeros(shape, np.int64), ["batch", *shape[1:]])


def external(net):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], data_location=1)
    for key, value in {"location": "weights.bin", "offset": "8", "length": "16"}.items():
        tensor.external_data.add(key=key, value=value)
    net.constants.append(tensor)
    return "w"


def listed(net, code):
    return net.Constant(value=helper.make_tensor("t", code, [2], [1, 0]))


def attention(net):
    q, k, past = net.x(1, 3, 8), net.x(1, 3, 4), net.x(1, 1, 2, 4)
    heads = {"q_num_heads": 2, "kv_num_heads": 1, "qk_matmul_output_mode": 1}
    mask = np.ones((3, 4), bool)
    return net.Attention(q, k, k, mask, past, past, is_causal=1, softcap=2.0, outputs=4, **heads)[0]


def resize(net, mode, coordinates, **rest):
    rest |= {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [1, 2]}
    if "keep_aspect_ratio_policy" in rest:
        return net.Resize(net.x(1, 4, 6), "", "", [3, 9], **rest)
    return net.Resize(net.x(1, 4, 6), "", np.float32([0.5, 2]), **rest)


def conv(net, **window):
    return net.Conv(net.x(1, 2, 5, 5), net.random(4, 1, 2, 2), net.random(4), group=2, **window)


IMPORTS = [
    attention,
    lambda n: conv(n, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]),
    lambda n: conv(n, strides=[2, 1], dilations=[1, 2], auto_pad="SAME_LOWER"),
    lambda n: resize(n, "nearest", "asymmetric", nearest_mode="floor"),
    lambda n: resize(n, "linear", "align_corners", keep_aspect_ratio_policy="not_larger"),
    lambda n: resize(n, "cubic", "half_pixel_symmetric", antialias=1, exclude_outside=1),
    lambda n: n.Gemm(n.x(3, 2), n.random(4, 3), n.random(4), transA=1, transB=1, alpha=2.0),
    lambda n: n.MatMul(n.MatMul(n.x(3), n.random(2, 3, 4)), n.random(4)),
    lambda n: n.Gather(n.random(5, 4), n.Clip(integers(n, 2, 3), 0, 4), axis=0),
    lambda n: n.GatherElements(n.x(2, 3), [[0, -1], [2, 1]], axis=1),
    lambda n: n.GatherND(n.x(2, 3, 4), [[[1, 2]], [[0, 3]]], batch_dims=1),
    lambda n: n.Slice(n.x(4, 6), [3, 0], [-9, 5], [0, -1], [-1, 2]),
    lambda n: n.Concat(*n.Split(n.x(2, 6), [2, 4], axis=1, outputs=2)[::-1], axis=-1),
    lambda n: n.Sum(*n.Split(n.x(6), num_outputs=3, outputs=3), 1.0),
    lambda n: n.Add(n.x(4), external(n)),
    lambda n: n.Tile(n.Squeeze(n.Unsqueeze(n.Flatten(n.x(2, 3), axis=1), [0, -1]), [0]), [2, 1, 3]),
    lambda n: n.Reshape(n.Reshape(integers(n, 2, 6), [2, 0, -1]), n.Shape(n.x(1, 4, 3), start=1)),
    lambda n: n.Trilu(n.Expand(n.ConstantOfShape([3]), [2, 3, 1]), 1, upper=0),
    lambda n: n.ReduceSum(n.CumSum(n.Range(1, 9, 2), 0, exclusive=1, reverse=1), [0], keepdims=0),
    lambda n: n.ReduceMean(n.Mod(n.Pow(n.Div([7, 9], [2, -1]), [2]), n.Neg([5]), fmod=1)),
    lambda n: n.ReduceL2(n.ReduceMax(n.Transpose(n.x(2, 3, 4), perm=[2, 0, 1]), [1]), [0, 2]),
    lambda n: n.Softmax(n.Dropout(n.Range(0.0, 2.0, 0.5)), axis=0),
    lambda n: n.LayerNormalization(n.x(2, 3, 4), n.random(4), n.random(4), axis=1, outputs=3)[2],
    lambda n: n.Where(
        listed(n, TensorProto.BOOL), n.Cast(listed(n, TensorProto.FLOAT16), to=1), 2.0
    ),
    lambda n: n.CastLike(n.Constant(value_ints=[1, 2]), n.Constant(value_floats=[0.5])),
]


def layers(net):
    x = net.x(4, 16)
    for _ in range(3):
        x = net.Gelu(net.linear(x, 16, 16), approximate="tanh")
    return x


def wide_norm(net):
    return net.LayerNormalization(net.x(1, 2048), net.random(2048), net.random(2048))


def attends(net):
    q = net.x(1, 1, 5, 8)
    return net.Attention(q, q, q, net.x(5, 5))


PROGRAMS = [
    (layers, "f32"),
    (layers, "fp8"),
    (wide_norm, "f16"),
    (attends, "f16"),
    (lambda n: n.MatMul(n.x(2, 256), n.random(256, 4)), "f16"),
    (lambda n: n.ReduceMax(n.Transpose(n.x(5, 7)), [1]), "f16"),
    (lambda n: n.Softmax(n.Gather(n.random(5, 6), n.CumSum(integers(n, 1, 3), 1))), "f32"),
    (lambda n: n.ReduceSum(n.Where(n.Less(n.x(3, 5), 0.0), n.x(5), n.x(3, 1)), [1]), "f32"),
    (lambda n: n.LayerNormalization(n.Concat(n.x(3, 5), n.x(3, 2), axis=1), n.random(7)), "f16"),
    (lambda n: conv(n, pads=[1, 0, 0, 1]), "f32"),
    (lambda n: n.Cast(n.CumSum(n.Gather(n.Neg(n.x(3, 5)), integers(n, 1)), 1), to=10), "f16"),
    (lambda n: n.Tanh(n.Mul(n.Mul(n.x(2, 4), 6e4), 6e4)), "f16"),
]


WITH_FUNCTIONS = """
<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
main (float[2, 2] x) => (float[2, 2] y) { y = my.Outer <factor = 3.0> (x) }
<domain: "my", opset_import: ["" : 18, "my" : 1]>
Outer <factor> (a) => (b) { b = my.Inner <by: float = @factor> (a) }
<domain: "my", opset_import: ["" : 18]>
Inner <by: float = 0.5> (a, c) => (b) { b = Gemm <alpha: float = @by> (a, a, c) }
"""


def model_of(build):
    net = Net(opset=23)
    return net.model(build(net)), net.inputs


def write_models(folder):
    net, y = transformer(batch=1, tokens=2, heads=2, size=2)
    models = [model_of(build)[0] for build in IMPORTS] + [net.model(y), model_of(layers)[0]]
    models.append(parser.parse_model(WITH_FUNCTIONS))
    for i, model in enumerate(models):
        (folder / f"{i}.onnx").write_bytes(model.SerializeToString())


def write_arrays(npy, npz):
    arrays = {}
    for i, code in enumerate(["<f4", ">f8", "<f2", "<i8", ">i2", "<u8", "|b1"]):
        arrays[f"a/{i}"] = np.arange(6).reshape(2, 3).astype(code, order="CF"[i % 2])
        with (npy / f"{i}.npy").open("wb") as file:
            np.lib.format.write_array(file, arrays[f"a/{i}"], (1 + i % 3, 0))
    np.savez(npz / "stored.npz", arrays["a/0"], arrays["a/4"])
    np.savez_compressed(npz / "compressed.npz", **arrays)


def write_ggufs(folder):
    plain = ("llama_3", "qwen2_yarn", "gemma3_by_layer", "phi3_long", "gpt2")
    for case in (*plain, "granite4_hybrid", "gpt_oss", "lfm2", "qwen3_5_moe", "gemma4"):
        write_case(folder / f"{case}.gguf", case)
    for name in BLOCK_TYPES:
        width = 256 if name.endswith(("K", "XS")) else 32
        keys, tensors = llama_of(3, width, lambda _, *shape, name=name: random_blocks(name, *shape))
        keys["tokenizer.ggml.tokens"] = ["a", "b", "<|end|>"]
        write_gguf(folder / f"{name}.gguf", "llama", keys, tensors)


def write_programs(tw, packages, plans):
    for i, (build, precision) in enumerate(PROGRAMS):
        flags = ["--tiles", 16, "--precision", precision, "--save-plan", plans / f"{i}.json"]
        tw.call("compile", *tw.save(*model_of(build)), *flags, "-o", packages / f"{i}.twp")
    for stored in (Path(__file__).parents[1] / "data").glob("*.twp"):  # Of every version.
        shutil.copy(stored, packages)


def write_exchanges(tw, problems, rows):
    paired = transfer(words=128, width="Paired64", destinations=[[2, 0x60000], [3, 0x60000]])
    documents = [problem_of(paired, transfer(source=1, destinations=[[0, 0x58000]]))]
    for seed in range(12):
        document = random_problem(random.Random(seed))
        del document["phases"][0]["transfers"][6:]
        documents += [document] if document["tile_count"] <= 8 else []
    for i, document in enumerate(documents):
        problem = problems / f"{i}.json"
        problem.write_text(json.dumps(document))
        way = ["patch", "base", "switch"][i % 3]
        tw.call("exchange", "schedule", problem, "--relocation", way, "-o", "rows.json")
        solved = json.loads((tw.folder / "rows.json").read_text())
        solved["phases"][0] |= document["phases"][0]
        (rows / f"{i}.json").write_text(json.dumps(document | solved))


def main(root):
    shutil.rmtree(root, ignore_errors=True)

    def folder(name):
        (root / name).mkdir(parents=True)
        return root / name

    tw = Tilewright(folder("scratch"))
    write_models(folder("onnx"))
    write_arrays(folder("npy"), folder("npz"))
    write_ggufs(folder("gguf"))
    write_programs(tw, folder("package"), folder("plan"))
    write_exchanges(tw, folder("problem"), folder("rows"))
    (folder("swimlane") / "chain.json").write_text(json.dumps(chain([5, 0, 70, 9])))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
