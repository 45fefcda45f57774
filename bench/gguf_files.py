"""Writes a Llama folder as llama.cpp's files, for the comparison in decode.py."""

import ctypes
import json
import struct
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# Our precisions, and the formats that they stand beside.
FORMATS = {"bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def read_bfloat16(path: Path) -> dict[str, NDArray[Any]]:
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + length])
    entries.pop("__metadata__", None)
    body = memoryview(data)[8 + length :]
    return {
        name: np.frombuffer(body[slice(*each["data_offsets"])], ml_dtypes.bfloat16).reshape(
            each["shape"]
        )
        for name, each in entries.items()
    }


def write_bfloat16(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    size = config["hidden_size"] // heads["q_proj"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(size)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in read_bfloat16(folder / "model.safetensors").items():
        theirs = names.get_name(name, try_suffixes=[".weight"])
        if count := heads.get(name.split(".")[-2]):  # It rotates neighbouring pairs.
            array = array.reshape(count, 2, size // 2, -1).swapaxes(1, 2).reshape(array.shape)
        if array.ndim == 1:
            writer.add_tensor(theirs, array.astype(np.float32))
        else:
            writer.add_tensor(
                theirs, array.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_all(folder: Path, to: Path) -> dict[str, Path]:
    """By our precision. llama.cpp quantises them itself, at its defaults."""
    paths = {ours: to / f"{theirs}.gguf" for ours, theirs in FORMATS.items()}
    write_bfloat16(folder, paths["bf16"])
    for precision in ("int8", "int4"):
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FORMATS[precision]}")
        source, target = bytes(paths["bf16"]), bytes(paths[precision])
        if llama_cpp.llama_model_quantize(source, target, ctypes.byref(settings)) != 0:
            raise RuntimeError(f"llama.cpp could not write {paths[precision]}")
    return paths
