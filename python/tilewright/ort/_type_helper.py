"""TypeHelper, with which Optimum converts a model's inputs."""

from typing import Any

import numpy as np

from .._arguments import choose

# NumPy and PyTorch name these alike.
_NAMES = {
    "tensor(bool)": "bool",
    "tensor(double)": "float64",
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    **{f"tensor(int{bits})": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"tensor(uint{bits})": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        # A session takes and gives bf16 as float32 arrays.
        return np.dtype(choose("the type", ort_type, _NAMES | {"tensor(bfloat16)": "float32"})).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch  # tilewright does not depend on it.

        name = choose("the type", ort_type, _NAMES | {"tensor(bfloat16)": "bfloat16"})
        return getattr(torch, name)
