"""Exports a pretrained ViT image classifier from Hugging Face to ONNX.

pip install torch transformers onnx onnxscript
python examples/export_vit.py vit-base
tilewright run vit-base/model.onnx --inputs vit-base/inputs --precision f16 --check
"""

import argparse
import os
from pathlib import Path

# The exporter may load ONNX Runtime, which reports its use unless this is set first.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import numpy as np
import torch
from transformers import ViTForImageClassification


def test_pattern(size: int) -> torch.Tensor:
    """Coloured rings and stripes in [-1, 1], the range that the model's preprocessing gives."""
    y, x = torch.meshgrid(torch.linspace(-1, 1, size), torch.linspace(-1, 1, size), indexing="ij")
    rings = torch.cos(20 * torch.hypot(x, y))
    return torch.stack([rings, torch.sin(9 * x) * rings, y])[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Export a pretrained ViT classifier to ONNX.")
    parser.add_argument("folder", type=Path, help="gets model.onnx and inputs/pixel_values.npy")
    parser.add_argument("--model", default="google/vit-base-patch16-224")
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], default="dynamo")
    args = parser.parse_args()

    model = ViTForImageClassification.from_pretrained(args.model)  # Comes in evaluation mode.
    pixels = test_pattern(model.config.image_size)
    (args.folder / "inputs").mkdir(parents=True, exist_ok=True)
    np.save(args.folder / "inputs" / "pixel_values.npy", pixels.numpy())
    torch.onnx.export(
        model,
        (pixels,),
        args.folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        opset_version=18,
        dynamo=args.exporter == "dynamo",
    )


if __name__ == "__main__":
    main()
