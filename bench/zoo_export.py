"""Exports the models of zoo.py with seeded weights. It needs torch, torchvision, timm,
transformers and onnxscript, and downloads nothing.

python bench/zoo_export.py build/zoo
"""

import argparse
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

# isort: split
import timm
import torch
import torchvision
import transformers
from torch import nn

from zoo_models import MODELS, Model


class Network(nn.Module):  # type: ignore[misc]
    """A function of some layers, as a module with one result."""

    def __init__(self, function: Any, *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: torch.Tensor) -> Any:
        result = self.function(*self.parts, *inputs)
        return next(iter(result.values())) if isinstance(result, dict) else result


def unet() -> Network:
    def block(before: int, after: int) -> nn.Module:
        convolutions = (nn.Conv2d(width, after, 3, padding=1) for width in (before, after))
        return nn.Sequential(*(nn.Sequential(each, nn.ReLU()) for each in convolutions))

    def run(down: Any, up: Any, last: Any, x: torch.Tensor) -> Any:
        skips = []
        for layer in down[:-1]:
            skips.append(layer(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = down[-1](x)
        for layer in up:
            x = nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = layer(torch.cat([x, skips.pop()], 1))
        return last(x)

    down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64), block(64, 128)])
    up = nn.ModuleList([block(192, 64), block(96, 32), block(48, 16)])
    return Network(run, down, up, nn.Conv2d(16, 2, 1))


def recurrent(layer: nn.Module) -> Network:
    return Network(lambda layer, last, x: last(layer(x)[0]), layer, nn.Linear(256, 32))


def recommender() -> Network:
    def run(items: Any, tower: Any, x: torch.Tensor) -> Any:
        return torch.topk(tower(items(x).mean(1)) @ items.weight.T, 100).values

    tower = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))
    return Network(run, nn.Embedding(50000, 64), tower)


OWN = {
    "unet": unet,
    "lstm": lambda: recurrent(nn.LSTM(80, 128, 2, bidirectional=True)),
    "gru": lambda: recurrent(nn.GRU(80, 256, 2)),
    "recommender": recommender,
}


def build(model: Model) -> Network:
    if model.source == "torch":
        return OWN[model.name]()
    if model.source == "timm":
        module = timm.create_model(model.name)
    elif model.source == "transformers":
        config = transformers.AutoConfig.for_model(model.name, **model.settings)
        module = transformers.AutoModel.from_config(config)
    else:
        settings = {"weights_backbone": None} if model.name.startswith("lraspp") else {}
        module = torchvision.models.get_model(model.name, **settings)
    return Network(lambda module, *inputs: module(*inputs), module)


def make_ordinary(network: Network, inputs: tuple[torch.Tensor, ...]) -> None:
    """Fresh norms have gains of 0 or 1, and leave activations that vanish. Trained ones do not."""
    network.eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm | nn.GroupNorm):
            nn.init.uniform_(layer.weight, 0.5, 1)
            nn.init.normal_(layer.bias, 0, 0.2)
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1
    network(*(torch.cat([x, x.flip(-1)]) for x in inputs))
    network.eval()


def export(model: Model, path: Path) -> None:
    torch.manual_seed(0)
    network = build(model)
    given = model.feed.at(model.feed.small + model.feed.step)
    inputs = tuple(map(torch.from_numpy, given.values()))
    make_ordinary(network, inputs)
    axes = {axis: f"size{axis}" for axis in model.feed.free_axes}
    # Users bring the files of both of PyTorch's exporters.
    options: dict[str, Any] = (
        {"dynamic_shapes": ((axes,) * len(inputs),), "external_data": False, "verbose": False}
        if model.source == "transformers"
        else {"dynamic_axes": dict.fromkeys(given, axes), "dynamo": False, "opset_version": 17}
    )
    torch.onnx.export(network, inputs, path, input_names=list(given), **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path)
    folder = parser.parse_args().exports
    folder.mkdir(parents=True, exist_ok=True)
    for model in MODELS:
        if "file" not in model.settings and not model.path(folder).exists():
            print(model.name, flush=True)
            with torch.no_grad():
                export(model, model.path(folder))


if __name__ == "__main__":
    main()
