"""Tensors that are bound ahead of a run. Those on a GPU are PyTorch's."""

import ctypes
import importlib.util
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._options import refuse

# By ONNX's code.
_TYPES = {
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


def type_name(dtype: str) -> str:
    return "tensor({})".format({"float32": "float", "float64": "double"}.get(dtype, dtype))


def _numpy_type(element_type: Any) -> np.dtype[Any]:
    return np.dtype(_TYPES[element_type] if isinstance(element_type, int) else element_type)


def _torch_for(device_type: str) -> Any:
    if device_type not in ("cuda", "gpu") or importlib.util.find_spec("torch") is None:
        refuse(f"memory on '{device_type}'" + " without PyTorch" * (device_type in ("cuda", "gpu")))
    return importlib.import_module("torch")


def _at_address(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> Any:
    dtype = _numpy_type(element_type)
    if device_type == "cpu":
        memory = (ctypes.c_byte * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)
    described = {"shape": tuple(shape), "typestr": dtype.str, "data": (address, False), "version": 2}
    return _torch_for(device_type).as_tensor(
        SimpleNamespace(__cuda_array_interface__=described), device=f"cuda:{device_id}"
    )


class OrtValue:
    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        return cls(
            numpy_obj if device_type == "cpu" else _torch_for(device_type).tensor(numpy_obj, device=f"cuda:{device_id}")
        )

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _numpy_type(element_type)), device_type, device_id)

    def numpy(self) -> NDArray[Any]:
        return self._array if isinstance(self._array, np.ndarray) else self._array.cpu().numpy()

    def device_name(self) -> str:
        return "cpu" if isinstance(self._array, np.ndarray) else "cuda"

    def data_ptr(self) -> int:
        return self._array.ctypes.data if isinstance(self._array, np.ndarray) else self._array.data_ptr()

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(str(self._array.dtype).removeprefix("torch."))

    def element_type(self) -> int:
        return next(code for code, name in _TYPES.items() if type_name(name) == self.data_type())

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        self._array[...] = np_arr if isinstance(self._array, np.ndarray) else self._array.new_tensor(np_arr)


class IOBinding:
    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}  # None for one that the run makes
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._array

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are to be provided if pre-allocated memory is provided")
        else:
            self._outputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue._array

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run waits for PyTorch's stream by itself."""

    def synchronize_outputs(self) -> None:
        """A run has ended when it returns."""
