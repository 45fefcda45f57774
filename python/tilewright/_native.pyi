import enum
import os
from collections.abc import Callable, Sequence
from typing import Any, Final, Literal

from numpy.typing import NDArray

version: str

def inspect_model(name: str, /) -> tuple[list[os.PathLike[str]], list[bytes], bool]: ...
def default_thread_count() -> int: ...
def leave_openmp_place() -> None: ...
def seed_new_sessions(seed: int) -> None: ...
def memory_limit() -> int: ...
def require_memory(size: int, purpose: bytes, /) -> None: ...

class ResultWriter:
    def __init__(self, inputs: Sequence[os.PathLike[str]], /) -> None: ...
    def announce(self, result: os.PathLike[str], /) -> bool: ...
    def write(self, files: Sequence[tuple[os.PathLike[str], bytes]], /) -> None: ...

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
    int16 = 10
    uint16 = 11
    uint32 = 12
    uint64 = 13
    int4 = 14

class Target(enum.Enum):
    ipu21 = 0
    cpu = 1
    cuda = 2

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

class StopFlag:
    is_set: bool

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
        skip_padding: bool,
        chips: int | None,
    ) -> None: ...
    def inputs(self) -> list[TensorInfo]: ...
    def outputs(self) -> list[TensorInfo]: ...
    def inputs_with_defaults(self) -> list[TensorInfo]: ...
    def model_info(self) -> dict[str, Any]: ...
    def run(
        self, feed: list[tuple[str, DType, NDArray[Any]]], stop: StopFlag | None
    ) -> list[NDArray[Any]]: ...
    def cycles(self) -> int: ...
    def audit(self) -> str: ...
    def write_report(self, path: str | os.PathLike[str]) -> None: ...
    def write_trace(self, path: str | os.PathLike[str]) -> None: ...

def choose_export(files: Sequence[str]) -> str | None: ...
def is_gguf(path: os.PathLike[str]) -> bool: ...
def gguf_metadata(path: os.PathLike[str]) -> str: ...
def check_decoder_config(folder: os.PathLike[str]) -> None: ...
def check_encoder_config(folder: os.PathLike[str]) -> None: ...
def read_weight(folder: os.PathLike[str], name: str) -> NDArray[Any]: ...

class Encoding(enum.Enum):
    tokens = 0
    first_token = 1
    labels = 2

class Encoder:
    def __init__(
        self,
        folder: os.PathLike[str],
        encoding: Encoding,
        threads: int,
        precision: DType | None,
        profile: bool,
    ) -> None: ...
    def context(self) -> int: ...
    def token_types(self) -> int: ...
    def run(self, tokens: list[int], types: list[int], lengths: list[int]) -> NDArray[Any]: ...
    def write_trace(self, path: str | os.PathLike[str]) -> None: ...

class WeightPrecision(enum.Enum):
    f32 = 0
    bf16 = 1
    int8 = 2
    int4 = 3
    f16 = 4
    fp8 = 5

# For each name: whether it is an integer, and its help.
sampling_options: dict[str, tuple[bool, str]]

class GenerateOptions:
    max_new_tokens: int
    ignore_eos: bool
    seed: int
    stop_tokens: list[int]
    logit_bias: dict[int, float]
    logprobs: int | None
    prompt_logprobs: int | None
    def set_mask(self, mask_for: Callable[[list[int]], NDArray[Any] | None]) -> None: ...

class TokenLogprobs:
    logprob: Final[float]
    top: Final[list[tuple[int, float]]]

class Usage:
    waiting_seconds: Final[float]
    prompt_seconds: Final[float]
    decoding_seconds: Final[float]
    reused_tokens: Final[int]
    recomputed_tokens: Final[int]
    drafted_tokens: Final[int]
    accepted_tokens: Final[int]

class Update:
    request: Final[int]
    tokens: Final[list[int]]
    logprobs: Final[list[TokenLogprobs]]
    prompt_logprobs: Final[list[TokenLogprobs]]
    finish: Final[Literal["stop", "length", "error"] | None]
    error: Final[Exception | None]
    usage: Final[Usage]

class Generation:
    tokens: Final[list[list[int]]]
    prefill_seconds: Final[float]
    seconds_per_step: Final[float | None]
    seconds_per_pass: Final[float | None]
    reused_tokens: Final[int]
    usage: Final[list[Usage]]
    logprobs: Final[list[list[TokenLogprobs]]]
    prompt_logprobs: Final[list[list[TokenLogprobs]]]

class Stream:
    def next(self) -> Update: ...
    def so_far(self) -> Generation: ...

class Generator:
    def __init__(
        self,
        model: str,
        target: Target,
        threads: int,
        precision: WeightPrecision | None,
        cache_tokens: int,
        profile: bool,
        speculation: bool,
        draft: str,
        tiles: int | None,
        chips: int | None,
        cache_bits: int,
    ) -> None: ...
    def vocabulary(self) -> int: ...
    def context(self) -> int | None: ...
    def stop_tokens(self) -> list[int]: ...
    def generate(self, prompts: list[list[int]], options: GenerateOptions) -> Generation: ...
    def stream(self, prompt: list[int], options: GenerateOptions) -> Stream: ...
    def add(self, prompt: list[int], options: GenerateOptions) -> int: ...
    def step(self) -> list[Update]: ...
    def cancel(self, request: int) -> None: ...
    def unfinished(self) -> int: ...
    def logits(self, tokens: list[int]) -> NDArray[Any]: ...
    def write_report(self, path: str | os.PathLike[str]) -> None: ...
    def write_trace(self, path: str | os.PathLike[str]) -> None: ...
