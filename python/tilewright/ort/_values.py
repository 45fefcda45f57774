"""OrtValue and IOBinding, for arrays in this process's memory."""

import copy
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._native import Error
from ._options import refuse


def _require_cpu(device: str) -> None:
    if device != "cpu":
        refuse(f"the device {device!r}")


def _describe(array: NDArray[Any]) -> str:
    return f"{array.dtype}{list(array.shape)}"


def held(value: Any) -> Any:
    """Like ONNX Runtime, this shares a contiguous array's memory, and copies anything else."""
    if isinstance(value, np.ndarray):
        return np.asarray(value, order="C").view()
    return copy.deepcopy(value)


class OrtValue:
    """It shares a contiguous array's memory. A bound output has no array until the first run."""

    def __init__(self, array: NDArray[Any] | None) -> None:
        self._array: NDArray[Any] | None = held(array)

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
        if self._array is None:
            raise Error("the output has no value, since nothing has run since it was bound")
        return self._array.view()

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        name = self.numpy().dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return self._array is not None

    def update_inplace(self, values: "NDArray[Any] | OrtValue") -> None:
        """The shapes may differ, if they have as many elements."""
        own, given = self.numpy(), values.numpy() if isinstance(values, OrtValue) else values
        if (given.dtype, given.size) != (own.dtype, own.size):
            raise Error(f"{_describe(given)} does not fit {_describe(own)}")
        if not own.flags.writeable:
            raise Error("the value's array is read-only")
        own[...] = given.reshape(own.shape)


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._callers_own: set[str] = set()  # Outputs whose values the caller supplied.

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = held(arr_on_cpu)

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
        self._outputs[name] = OrtValue(None)
        self._callers_own.discard(name)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        self._callers_own.add(name)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._callers_own.clear()

    def synchronize_inputs(self) -> None:
        """No device lags behind."""

    synchronize_outputs = synchronize_inputs

    def _take(self, arrays: list[NDArray[Any]]) -> None:
        """Each run writes into the values of the run before it."""
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound.is_tensor() and bound.numpy().shape == array.shape:
                bound.update_inplace(array)
            elif name in self._callers_own:
                raise Error(
                    f"output '{name}' is {_describe(array)}, "
                    f"which does not fit the bound {_describe(bound.numpy())}"
                )
            else:
                self._outputs[name] = OrtValue(array)
