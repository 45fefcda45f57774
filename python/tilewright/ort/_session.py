"""InferenceSession, as ONNX Runtime has it."""

import copy
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _session
from .._native import DType, Error, TensorInfo
from ._options import RunOptions, SessionOptions, refuse
from ._providers import PROVIDER, ProviderOptions, Providers, cpu_options, session_arguments
from ._values import ElementType, IOBinding, OrtValue, held

_NO_VERSION = 2**63 - 1

Names = Sequence[str] | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str | None
    shape: list[int | str | None]
    """A dimension that has neither a size nor a name is None."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    version: int
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        disabled_optimizers: Sequence[str] | None = None,
        enable_fallback: bool = True,
        read_config_from_model: bool = False,
    ) -> None:
        options = self._options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            refuse("optimized_model_filepath")
        self._provider_options = cpu_options(providers, provider_options)
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._dimensions = dict(options._dimensions)
        self._profile_prefix = options.profile_file_prefix if options.enable_profiling else None
        self._inner = _session.InferenceSession(
            path_or_bytes,
            target="cpu",
            threads=options.intra_op_num_threads,
            profile=options.enable_profiling,
            **session_arguments(self._provider_options),
        )
        if read_config_from_model and "ort_config" in self.get_modelmeta().custom_metadata_map:
            refuse("the options in a model's ort_config")
        native = self._inner._session
        self._inputs = {info.name: info for info in native.inputs() + native.inputs_with_defaults()}

    def get_inputs(self) -> list[NodeArg]:
        return list(map(self._describe, self._inner._session.inputs()))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(self._describe, self._inner._session.outputs()))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(self._describe, self._inner._session.inputs_with_defaults()))

    def get_modelmeta(self) -> ModelMetadata:
        info = self._inner._session.model_info()
        info["version"] = _NO_VERSION if info["version"] is None else info["version"]
        return ModelMetadata(**info)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: dict(self._provider_options)}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Replaces all the options, and loads the model again if that changes their meaning."""
        options = cpu_options(providers, provider_options)
        arguments = session_arguments(options)
        if arguments != session_arguments(self._provider_options):
            arguments = {**self._inner._arguments, **arguments}
            self._inner = _session.InferenceSession(**arguments)
        self._provider_options = options

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: ElementType, device_type: str, device_id: int = 0
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def disable_fallback(self) -> None:
        """There is only one provider."""

    enable_fallback = disable_fallback

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        if run_options and run_options.terminate:
            raise Error("the run was cancelled, since its options say to terminate")
        feed = {name: self._to_array(name, value) for name, value in input_feed.items()}
        return self._inner._run(output_names, feed, run_options._stop if run_options else None)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Either raises at once, or calls `callback` once, with a message if the run failed."""
        if not callable(callback):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        # The caller may change these as soon as this returns.
        names = copy.copy(output_names)
        feed = {
            name: value if isinstance(value, OrtValue) else held(value)
            for name, value in input_feed.items()
        }

        def work() -> None:
            try:
                outputs, message = self.run(names, feed, run_options), ""
            except BaseException as error:  # An empty message would mean success.
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._outputs:
            raise Error("no output is bound")
        iobinding._take(self.run(list(iobinding._outputs), iobinding._inputs, run_options))

    def end_profiling(self) -> str:
        """Writes a trace of the last run, and gives its path."""
        if self._profile_prefix is None:
            return ""
        path = f"{self._profile_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._inner.trace(path)
        return path

    def _describe(self, info: TensorInfo) -> NodeArg:
        own = _session.node_arg(info)
        shape = [
            None if size == f"{own.name}.{axis}" else self._dimensions.get(str(size), size)
            for axis, size in enumerate(own.shape or [])
        ]
        return NodeArg(own.name, own.type, shape)

    def _to_array(self, name: str, value: Any) -> Any:
        info = self._inputs.get(name)
        if isinstance(value, OrtValue):
            value = value.numpy()
        if (
            info and info.dtype is not None and isinstance(value, list)
        ):  # It has no type of its own.
            value = np.array(value, "float32" if info.dtype == DType.bfloat16 else info.dtype.name)
        if info and self._dimensions:
            for declared, size in zip(info.shape or [], np.shape(value), strict=False):
                if self._dimensions.get(declared.symbol, size) != size:
                    raise Error(
                        f"input '{name}' has {size} for '{declared.symbol}', "
                        f"which the options make {self._dimensions[declared.symbol]}"
                    )
        return value
