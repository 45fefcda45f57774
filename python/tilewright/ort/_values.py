"""OrtValue and IOBinding, for arrays in this process's memory."""

import copy
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._native import Error
from ._options import refuse

ElementType = DTypeLike | int

# By ONNX's numbers for them.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


def _dtype_of(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _DTYPES:
        refuse(f"a value of ONNX's element type {element_type}, which NumPy lacks")
    return np.dtype(_DTYPES[element_type])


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
        array: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _require_cpu(device_type)
        return OrtValue(array)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return OrtValue.ortvalue_from_numpy(np.zeros(shape, _dtype_of(element_type)), device_type)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(
        data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        """The array's bits are read as that type."""
        dtype = _dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise Error(f"{_describe(data)} cannot be read as {dtype}, which has another size")
        return OrtValue(data.view(dtype))

    @staticmethod
    def from_dlpack(data: Any) -> "OrtValue":
        return OrtValue(np.from_dlpack(data))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)
        if copy is False and array.dtype != self.numpy().dtype:
            raise Error(f"{_describe(self.numpy())} cannot become {array.dtype} without a copy")
        return array

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def numpy(self) -> NDArray[Any]:
        if self._array is None:
            raise Error("the output has no value, since nothing has run since it was bound")
        return self._array.view()

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        name = self.numpy().dtype.name
        return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"

    def element_type(self) -> int:
        for number, name in _DTYPES.items():
            if name == self.numpy().dtype.name:
                return number
        refuse(f"a value of {self.numpy().dtype}")

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return self._array is not None

    has_value = is_tensor

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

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
