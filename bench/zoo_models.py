"""The models of zoo.py, and their inputs at any size."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]


def normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def ids(*shape: int, below: int = 1000) -> NDArray[np.int64]:
    return np.random.default_rng(shape).integers(3, below, shape)


@dataclass(frozen=True)
class Feed:
    """Inputs by one number, such as a side or a length."""

    at: Callable[[int], Tensors]
    small: int
    large: int
    step: int  # New shapes are `small` plus so many steps. Zero if the model has one shape.
    free_axes: tuple[int, ...] = ()


IMAGE = Feed(lambda side: {"x": normal(1, 3, side, side)}, 224, 512, 32, (2, 3))
BATCH = Feed(lambda count: {"x": normal(count, 3, 224, 224)}, 1, 4, 1, (0,))
TOKENS = Feed(
    lambda length: {"x": ids(1, length), "mask": ids(1, length) * 0 + 1}, 32, 256, 7, (1,)
)
FRAMES = Feed(lambda length: {"x": normal(length, 1, 80)}, 100, 1000, 9, (0,))
SAMPLES = Feed(lambda length: {"x": normal(1, length)}, 16000, 64000, 1600, (1,))
USERS = Feed(lambda count: {"x": ids(count, 20, below=50000)}, 2, 32, 1, (0,))
PAGE = Feed(lambda side: {"x": normal(1, 3, side, 480)}, 320, 960, 32)
LINE = Feed(lambda width: {"x": normal(1, 3, 48, width)}, 320, 1280, 24)
CROPS = Feed(lambda count: {"x": normal(count, 3, 48, 192)}, 1, 6, 1)
VOICE = Feed(
    lambda count: {
        "input": normal(count, 576) / 10,
        "state": normal(2, count, 128) / 10,
        "sr": np.array(16000),
    },
    1,
    16,
    1,
)
# With no noise, so that the engines can be compared.
PHONEMES = Feed(
    lambda length: {
        "input": ids(1, length, below=100),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    },
    30,
    120,
    3,
)


@dataclass(frozen=True)
class Model:
    name: str
    source: str  # Who exports or ships it.
    feed: Feed
    settings: dict[str, Any] = field(default_factory=dict)
    convolutional: bool = False

    def path(self, exports: Path) -> Path:
        if self.source == "piper":
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download("rhasspy/piper-voices", self.settings["file"]))
        if "file" in self.settings:
            return Path(str(distribution(self.source).locate_file(self.settings["file"])))
        return exports / f"{self.name}.onnx"


def images(source: str, names: str) -> list[Model]:
    return [Model(name, source, IMAGE, convolutional=True) for name in names.split()]


def shipped(name: str, source: str, feed: Feed, file: str) -> Model:
    return Model(name, source, feed, {"file": file})


def layers(count: int, width: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": count,
        "hidden_size": width,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
        "vocab_size": 8000,
    }


RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 256}

MODELS = [
    *images(
        "torchvision",
        "resnet18 resnet50 resnext50_32x4d densenet121 googlenet squeezenet1_1 mobilenet_v2 "
        "mobilenet_v3_small efficientnet_b0 shufflenet_v2_x1_0 regnet_y_400mf mnasnet1_0 "
        "lraspp_mobilenet_v3_large",
    ),
    *images("timm", "convnext_atto ghostnet_100 repvgg_a0 hrnet_w18_small resnest14d"),
    Model("deit_tiny_patch16_224", "timm", BATCH),
    Model("swin_tiny_patch4_window7_224", "timm", BATCH),
    Model("poolformer_s12", "timm", IMAGE),
    Model("distilbert", "transformers", TOKENS, {"vocab_size": 8000}),
    Model("deberta-v2", "transformers", TOKENS, layers(6, 384) | RELATIVE),
    Model("albert", "transformers", TOKENS, layers(6, 768)),
    Model("mobilebert", "transformers", TOKENS, {"num_hidden_layers": 12, "vocab_size": 8000}),
    Model("mpnet", "transformers", TOKENS, layers(6, 384)),
    Model("wav2vec2", "transformers", SAMPLES, layers(4, 384)),
    Model("segformer", "transformers", IMAGE),
    Model("unet", "torch", IMAGE, convolutional=True),
    Model("lstm", "torch", FRAMES),
    Model("gru", "torch", FRAMES),
    Model("recommender", "torch", USERS),
    shipped("ocr_detector", "rapidocr", PAGE, "rapidocr/models/PP-OCRv6_det_small.onnx"),
    shipped("ocr_reader", "rapidocr", LINE, "rapidocr/models/PP-OCRv6_rec_small.onnx"),
    shipped("ocr_angle", "rapidocr", CROPS, "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
    shipped("silero_vad", "silero-vad", VOICE, "silero_vad/data/silero_vad.onnx"),
    shipped("piper", "piper", PHONEMES, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
]
