"""The public session, in the manner of ONNX Runtime's."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import choose, count
from ._arrays import to_input
from ._native import DType, Error

_PRECISIONS = {
    None: None,
    "f32": DType.float32,
    "f16": DType.float16,
    "fp8": DType.fp8,
    "bf16": DType.bfloat16,
    "int8": DType.int8,
    "int4": DType.int4,
}
_PICKLE_VERSION = 1
_ONNX_SPELLINGS = {DType.float32: "float", DType.float64: "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output as the model declares it. It may lack a shape, and an output a type."""

    name: str
    type: str | None
    """As ONNX spells it, such as "tensor(float)"."""
    shape: list[int | str] | None
    """A symbolic dimension is given by its name."""


def node_arg(info: _native.TensorInfo) -> NodeArg:
    dtype, shape = info.dtype, info.shape
    return NodeArg(
        info.name,
        None if dtype is None else f"tensor({_ONNX_SPELLINGS.get(dtype, dtype.name)})",
        None if shape is None else [each.symbol or each.size for each in shape],
    )


def _from_anywhere(path: str | os.PathLike[str]) -> str:
    """Whoever unpickles a session may have another working directory."""
    text = os.fsdecode(path)
    return text if text.startswith("builtin:") else str(Path(text).absolute())


class InferenceSession:
    """A model that is loaded once and run many times.

    Any thread may call it, and calls take turns. Whatever it refuses is a tilewright.Error, after
    which it is still usable. A pickle holds the model's path or bytes and the options, and loads
    the model again.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        target: Literal["ipu21", "cpu", "cuda"] = "ipu21",
        threads: int = 0,
        cached_shapes: int = 0,
        profile: bool = False,
        precision: Literal["f32", "f16", "fp8", "bf16", "int8", "int4"] | None = None,
        tiles: int | None = None,
        effort: int | None = None,
        calibration: str | os.PathLike[str] | None = None,
        skip_padding: bool = False,
        chips: int | None = None,
    ) -> None:
        """Loads a model. `tiles`, `chips`, `effort` and `calibration` steer the compiler of ipu21.

        Args:
            model: An ONNX file, "builtin:NAME", or for ipu21 a .twp package. Or the bytes of
                such a file, if it has no external data.
            target: The simulated chip, this machine's cores, or its GPU.
            threads: Host threads. Zero is one for each physical core. Results do not depend on it.
            cached_shapes: How many sets of input shapes stay compiled. Zero is 4 on ipu21, and
                otherwise 32.
            profile: Whether to time every task on cpu or cuda, which a report or a trace needs.
            precision: On ipu21 f32, f16 or fp8, by default the model's own. On cpu f32, the
                default, bf16 or int8. On cuda f16, the default, bf16, int8 or int4.
            tiles: On each chip, from 16 to 1,472, the default.
            effort: How long to search, from 0 to 1,000. The default is 4.
            calibration: A folder of samples to choose FP8 scales from. The default is the inputs
                that cause a compile.
            skip_padding: On cpu, do no work for tokens that the mask hides, and give zeros there.
            chips: Over how many chips in a line to cut the model, from 1, the default, to 8.
        """
        if isinstance(model, bytearray | memoryview):
            model = bytes(model)
        if not isinstance(model, str | os.PathLike | bytes):
            raise TypeError(f"model must be a path or bytes, not {type(model).__name__}")
        self._session = _native.Session(
            model,
            choose("target", target, _native.Target.__members__),
            count("threads", threads),
            count("cached_shapes", cached_shapes),
            bool(profile),
            choose("precision", precision, _PRECISIONS),
            None if tiles is None else count("tiles", tiles),
            None if effort is None else count("effort", effort),
            calibration,
            bool(skip_padding),
            None if chips is None else count("chips", chips),
        )
        self._output_places = {info.name: i for i, info in enumerate(self._session.outputs())}
        self._arguments = {
            "model": model if isinstance(model, bytes) else _from_anywhere(model),
            "target": target,
            "threads": threads,
            "cached_shapes": cached_shapes,
            "profile": profile,
            "precision": precision,
            "tiles": tiles,
            "effort": effort,
            "calibration": _from_anywhere(calibration) if calibration else None,
            "skip_padding": skip_padding,
            "chips": chips,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, "arguments": self._arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise Error(
                f"the pickle has format version {state['version']}, "
                f"but this tilewright reads version {_PICKLE_VERSION}"
            )
        InferenceSession.__init__(self, **state["arguments"])

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self._session.outputs()]

    @overload
    def run(self, input_feed: Mapping[str, ArrayLike], /) -> list[NDArray[Any]]: ...
    @overload
    def run(
        self, output_names: Sequence[str] | None = None, input_feed: Mapping[str, ArrayLike] = ...
    ) -> list[NDArray[Any]]: ...
    def run(self, output_names: Any = None, input_feed: Any = None) -> list[NDArray[Any]]:
        """Gives the named outputs, or with no names every one, in the order of get_outputs.

        `run(feed)` is short for `run(None, feed)`. The first run at a shape compiles for it. Other
        Python threads go on meanwhile, and Ctrl-C ends the run.
        """
        if input_feed is None:
            output_names, input_feed = None, output_names
        return self._run(output_names, input_feed, None)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        stop: _native.StopFlag | None,
    ) -> list[NDArray[Any]]:
        if not hasattr(input_feed, "items"):
            raise TypeError(f"run needs a dict of arrays by name, not {type(input_feed).__name__}")
        places = None if output_names is None else self._places_of(output_names)
        feed = [to_input(name, value) for name, value in input_feed.items()]
        outputs = self._session.run(feed, stop)
        return [outputs[place] for place in places] if places else outputs

    def cycles(self) -> int:
        """The modelled cycles of the last run, on ipu21."""
        return self._session.cycles()

    def audit(self) -> dict[str, Any]:
        """What patches, bases and barriers cost in the last run, as `tilewright audit --json`."""
        audit: dict[str, Any] = json.loads(self._session.audit())
        return audit

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes a self-contained HTML page about the last run."""
        self._session.write_report(path)

    def trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the last run as JSON that Perfetto opens."""
        self._session.write_trace(path)

    def _places_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list, such as [{names!r}]")
        try:
            return [self._output_places[name] for name in names]
        except KeyError as unknown:
            known = ", ".join(map(repr, self._output_places))
            raise Error(f"the model has no output {unknown}; it has {known}") from None
