"""PyTorch for gpu_models.py: torch.compile in a CUDA graph, and seeded models from transformers."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
import torch
import transformers
from torch.nn import functional

TEXT_ENCODERS = {
    "minilm-l6": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "bert-base": {},
}
# Width, layers, query heads, key heads, head size, the MLP's width, and the vocabulary.
DECODERS = {
    "smollm2-135m": (576, 30, 9, 3, 64, 1536, 49152),
    "qwen3-0.6b": (1024, 28, 16, 8, 128, 3072, 151936),
    "llama-3.2-1b": (2048, 16, 32, 8, 64, 8192, 128256),
}


def replay_seconds(work: Callable[[], object]) -> float:
    """On the device alone: unlike ours, it includes no copy from or to the host."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(101)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:]))) / 1e3


def encoder_seconds(model: Any, x: Any) -> float:
    torch.compiler.reset()
    compiled, given = torch.compile(model.half().cuda().eval(), dynamic=False), x.cuda()
    with torch.inference_mode():
        return replay_seconds(lambda: compiled(given))


def text_encoder_seconds(name: str, tokens: int) -> float:
    config = transformers.BertConfig(**TEXT_ENCODERS[name])
    model = transformers.BertModel(config, add_pooling_layer=False)
    return encoder_seconds(model, torch.randint(1000, (1, tokens)))


def vit() -> Any:
    torch.manual_seed(0)
    return transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False).eval()


def vit_seconds() -> float:
    return encoder_seconds(vit(), torch.randn(1, 3, 224, 224).half())


def decoder_step(shape: tuple[int, ...], context: int, device: str) -> Callable[[], Any]:
    """Written for the compiler: joined projections, a static cache, and one layer to compile."""
    width, layers, heads, shared, size, hidden, vocabulary = shape

    def draw(*extents: int) -> Any:
        return torch.randn(extents, device=device).mul(extents[-1] ** -0.5).half()

    def project(x: Any, gain: Any, matrix: Any) -> Any:
        return functional.linear(functional.rms_norm(x, [width], gain, 1e-5), matrix)

    def layer(x: Any, own: dict[str, Any], turn: Any, position: Any) -> Any:
        parts = project(x, own["gains"][0], own["qkv"]).view(1, -1, 1, size)
        turned = parts * turn[0] + parts.roll(size // 2, -1) * turn[1]
        own["keys"].index_copy_(2, position, turned[:, heads : heads + shared])
        own["values"].index_copy_(2, position, parts[:, heads + shared :])
        mixed = functional.scaled_dot_product_attention(
            turned[:, :heads], own["keys"], own["values"], enable_gqa=True
        )
        x = x + functional.linear(mixed.flatten(1), own["out"])
        both = project(x, own["gains"][1], own["gate_up"])
        return x + functional.linear(
            functional.silu(both[:, :hidden]) * both[:, hidden:], own["down"]
        )

    sizes = {
        "gains": (2, width),
        "qkv": ((heads + 2 * shared) * size, width),
        "keys": (1, shared, context, size),
        "values": (1, shared, context, size),
        "out": (width, heads * size),
        "gate_up": (2 * hidden, width),
        "down": (width, hidden),
    }
    stack = [{name: draw(*extents) for name, extents in sizes.items()} for _ in range(layers)]
    table, gain, turn = draw(vocabulary, width), draw(width), draw(2, size)
    token, position = (torch.tensor([n], device=device) for n in (5, context - 1))
    # The tuning turns a product of one row into a fused reduction.
    tuned = {"dynamic": False, "options": {"coordinate_descent_tuning": True}}
    compiled = torch.compile(layer, **tuned)
    choose = torch.compile(lambda x: project(x, gain, table).argmax(-1), **tuned)

    def step() -> Any:
        x = table[token]
        for own in stack:
            x = compiled(x, own, turn, position)
        return choose(x)

    return step


def step_seconds(name: str, context: int) -> float:
    torch.compiler.reset()
    with torch.no_grad():
        return replay_seconds(decoder_step(DECODERS[name], context, "cuda"))


def export(model: Any, x: Any, folder: Path) -> list[object]:
    """The command's arguments for it."""
    (folder / "inputs").mkdir(parents=True)
    np.save(folder / "inputs/x.npy", x.numpy())
    path = folder / "model.onnx"
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], verbose=False)
    return [path, "--inputs", folder / "inputs"]


def export_vit(folder: Path) -> list[object]:
    return export(vit(), torch.randn(1, 3, 224, 224), folder)


def require(what: str, error: float, most: float) -> None:
    print(f"  {what}: {error:.2g}, of {most:g} allowed", flush=True)
    if not error <= most:
        raise RuntimeError("that is too far from transformers")


def compare_with_transformers(ours: Callable[..., dict[str, Any]], folder: Path) -> None:
    print("Seeded models, against transformers in float32")
    torch.manual_seed(0)
    config = transformers.BertConfig(**TEXT_ENCODERS["minilm-l6"], use_cache=False)
    bert = transformers.BertModel(config, add_pooling_layer=False).eval()
    ids = torch.randint(1000, (2, 19))
    ours("run", *export(bert, ids, folder / "bert"), "--outputs", folder / "out")
    wanted = bert(ids).last_hidden_state.detach().numpy()
    error = np.linalg.norm(np.load(folder / "out/y.npy") - wanted) / np.linalg.norm(wanted)
    require("BERT's relative error", float(error), 5e-3)

    sizes = {"hidden_size": 384, "intermediate_size": 700, "num_hidden_layers": 3, "head_dim": 64}
    sizes |= {"vocab_size": 5000, "num_attention_heads": 6, "num_key_value_heads": 2}
    prompt = torch.randint(5000, (70,)).tolist()
    for family in ("llama", "qwen3"):
        config = transformers.AutoConfig.for_model(family, initializer_range=0.08, **sizes)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        model.save_pretrained(folder / family)
        flags = ["--tokens", ",".join(map(str, prompt)), "--max-new-tokens", 40, "--ignore-eos"]
        (tokens,) = ours("generate", folder / family, *flags)["tokens"]
        logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :].detach()
        # A near tie may go either way.
        shortfall = logits.max(1).values - logits[range(len(tokens)), tokens]
        require(
            f"{family}'s chosen logits under the best", float(shortfall.max() / logits.std()), 0.02
        )
