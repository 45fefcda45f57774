import enum
import os
from typing import Any

from numpy.typing import NDArray

version: str

class Error(ValueError):
    """A model, an input or a request that tilewright refuses."""

class DType(enum.Enum):
    float32 = 0
    float16 = 1
    float64 = 2
    int64 = 3
    int32 = 4
    int8 = 5
    uint8 = 6
    bool = 7
    fp8 = 8
    bfloat16 = 9

class Target(enum.Enum):
    ipu21 = 0
    cpu = 1

class Dimension:
    @property
    def size(self) -> int: ...
    @property
    def symbol(self) -> str: ...

class TensorInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> DType | None: ...
    @property
    def shape(self) -> list[Dimension] | None: ...

class Session:
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        target: Target,
        threads: int,
        cached_shapes: int,
        profile: bool,
        precision: DType | None,
        tiles: int | None,
        effort: int | None,
        calibration: str | os.PathLike[str] | None,
    ) -> None: ...
    def inputs(self) -> list[TensorInfo]: ...
    def outputs(self) -> list[TensorInfo]: ...
    def run(self, feed: list[tuple[str, DType, NDArray[Any]]]) -> list[NDArray[Any]]: ...
    def cycles(self) -> int: ...
    def audit(self) -> str: ...
    def write_report(self, path: str | os.PathLike[str]) -> None: ...
    def write_trace(self, path: str | os.PathLike[str]) -> None: ...
