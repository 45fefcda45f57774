"""One backend of sentence-transformers, for embedding.py. It embeds once for each line of input."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import numpy as np
import sentence_transformers as st
import torch


def load(backend: str, name: str, folder: Path, samples: list[str], threads: int) -> Any:
    """PyTorch in float32, and the others in int8, by the recipes of the library's own manual."""
    torch.set_num_threads(threads)
    model = st.SentenceTransformer(name, backend=backend, device="cpu")
    if backend == "torch":
        return model
    saved = str(folder / "model")
    model.save(saved)
    if backend == "onnx":
        import onnxruntime

        st.export_dynamic_quantized_onnx_model(model, "avx512_vnni", saved, file_suffix="int8")
        session = onnxruntime.SessionOptions()
        session.intra_op_num_threads = threads
        options = {"file_name": "onnx/model_int8.onnx", "session_options": session}
    else:
        (data := folder / "samples").mkdir()
        lines = (json.dumps({"text": text}) + "\n" for text in samples[:64])
        (data / "train.jsonl").write_text("".join(lines))
        st.export_static_quantized_openvino_model(
            model, None, saved, str(data), "default", "train", "text", file_suffix="int8"
        )
        config = {"INFERENCE_NUM_THREADS": threads}
        options = {"file_name": "openvino/openvino_model_int8.xml", "ov_config": config}
    return st.SentenceTransformer(saved, backend=backend, device="cpu", model_kwargs=options)


def main() -> None:
    backend, name, folder, threads = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
    texts = {key: each.tolist() for key, each in np.load(folder / "texts.npz").items()}
    model = load(backend, name, folder, texts["others"], threads)

    def timed(some: list[str], batch: int) -> float:
        start = time.perf_counter()
        vectors = model.encode(some, batch_size=batch, show_progress_bar=False)
        seconds = time.perf_counter() - start
        np.save(folder / "vectors.npy", vectors)
        return seconds

    best = min(
        (1, 2, 4, 8, 16, 32, 64),
        key=lambda batch: min(timed(texts["others"], batch) for _ in range(2)),
    )
    print(f"\n> {best}", flush=True)
    for _ in sys.stdin:
        print(f"\n> {timed(texts['timed'], best)}", flush=True)


if __name__ == "__main__":
    main()
