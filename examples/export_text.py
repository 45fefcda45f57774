"""Exports a pretrained text model from Hugging Face to ONNX, with one text as its input.

pip install torch transformers onnx onnxscript
python examples/export_text.py bert-base --model google-bert/bert-base-uncased
tilewright run bert-base/model.onnx --inputs bert-base/inputs --precision f16 --check
"""

import argparse
import os
from pathlib import Path

# The exporter may load ONNX Runtime, which reports its use unless this is set first.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

TEXT = (
    "A tile machine has no cache and no operating system. Each of its cores works on what lies in "
    "its own small memory, waits for all the others, and then trades data with them on a timetable "
    "that the compiler drew up in advance. When a program is slow, the arithmetic is seldom to "
    "blame: the time goes to moving values between cores, and to the work that must be done before "
    "they can move. A planner that prices this wrongly picks the wrong plan, however long it "
    "searches. So we let estimates draw up a shortlist, and judge the finalists by running them, "
    "barriers and patches included, on a simulator that executes every instruction of the exchange."
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export a pretrained text model to ONNX.")
    parser.add_argument("folder", type=Path, help="gets model.onnx and inputs/input_ids.npy")
    parser.add_argument("--model", required=True)
    parser.add_argument("--logits", action="store_true", help="include a language-model head")
    parser.add_argument("--tokens", type=int, default=128)
    args = parser.parse_args()

    kind = AutoModelForCausalLM if args.logits else AutoModel
    model = kind.from_pretrained(args.model)  # Comes in evaluation mode.
    model.config.use_cache = False
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer(TEXT, truncation=True, max_length=args.tokens, return_tensors="pt").input_ids
    (args.folder / "inputs").mkdir(parents=True, exist_ok=True)
    np.save(args.folder / "inputs" / "input_ids.npy", ids.numpy())
    torch.onnx.export(
        model, (ids,), args.folder / "model.onnx", input_names=["input_ids"], opset_version=18
    )


if __name__ == "__main__":
    main()
