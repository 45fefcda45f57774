"""OrtValue and IOBinding, for arrays in this process's memory."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._native import Error
from ._options import refuse


def _require_cpu(device: str) -> None:
    if device != "cpu":
        refuse(f"the device {device!r}")


class OrtValue:
    """It shares its array's memory."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(
        array: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_cpu(device_type)
        return OrtValue(array)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: list[int], element_type: DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return OrtValue.ortvalue_from_numpy(np.zeros(shape, element_type), device_type)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        name = self._array.dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, values: NDArray[Any]) -> None:
        if (values.dtype, values.shape) != (self._array.dtype, self._array.shape):
            raise Error(
                f"{values.dtype}{list(values.shape)} does not fit {self._array.dtype}{self.shape()}"
            )
        self._array[...] = values


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None where each run makes its own.
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(self, *_: object, **__: object) -> NoReturn:
        refuse("binding a pointer; use bind_cpu_input")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr:
            refuse("binding a pointer; use bind_ortvalue_output")
        self._outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return self._results

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """No device lags behind."""

    synchronize_outputs = synchronize_inputs

    def _take(self, arrays: list[NDArray[Any]]) -> None:
        self._results = []
        for bound, array in zip(self._outputs.values(), arrays, strict=True):
            if bound:
                bound.update_inplace(array)
            self._results.append(bound or OrtValue(array))
