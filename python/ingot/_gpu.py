"""Runs on tensors that are already in GPU memory, in order with the work that made them."""

import contextlib
import sys
from typing import Any

from . import _core
from ._error import Error

_DLPACK_CUDA = (2, 13)  # device and managed memory
_LEGACY_DEFAULT_STREAM = 0


def is_on_gpu(array: Any) -> bool:
    if _is_torch_cuda(array):
        return True
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA


def _is_torch_cuda(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor) and array.is_cuda


def _exported(arrays: dict[str, Any]) -> dict[str, Any]:
    """For one call. PyTorch's `__dlpack__` takes ten times as long as the export behind it."""
    return {
        name: sys.modules["torch"].to_dlpack(array) if _is_torch_cuda(array) and not array.requires_grad else array
        for name, array in arrays.items()
    }


def _torch_stream(inputs: dict[str, Any], out: dict[str, Any]) -> Any:
    """PyTorch's current stream, or None if none of the tensors are its own."""
    tensor = next(filter(_is_torch_cuda, (*inputs.values(), *out.values())), None)
    return None if tensor is None else sys.modules["torch"].cuda.current_stream(tensor.device)


def _bindable(array: Any) -> Any:
    if not _is_torch_cuda(array):
        return array
    dense = (array.detach() if array.requires_grad else array).contiguous()
    return dense if dense.data_ptr() % 16 == 0 else dense.clone()


def _complete(
    context: _core.Context, ports: list[_core.Port], inputs: dict[str, Any], out: dict[str, Any], device: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Makes PyTorch's inputs fit to bind, and allocates each missing output whose shape is known."""
    torch = sys.modules["torch"]
    inputs = {name: _bindable(array) for name, array in inputs.items()}
    missing = [port for port in ports if port.name not in out]
    shapes = context.output_shapes(_exported(inputs)) if missing else {}
    allocated = {
        port.name: torch.empty(shapes[port.name], dtype=getattr(torch, port.dtype), device=device)
        for port in missing
        if port.shape is not None and -1 not in shapes[port.name]
    }
    return inputs, allocated | out


def run(context: _core.Context, ports: list[_core.Port], inputs: dict[str, Any], out: dict[str, Any]) -> dict[str, Any]:
    stream = _torch_stream(inputs, out)
    if stream is None:
        out = enqueue(context, ports, inputs, out, None)
        context.synchronize()
        return out
    inputs = {name: _bindable(array) for name, array in inputs.items()}
    stream.synchronize()
    torch = sys.modules["torch"]
    missing = {port.name: getattr(torch, port.dtype) for port in ports if port.name not in out}
    rest = {}

    def allocate(name: str, shape: list[int]) -> Any:
        rest[name] = torch.empty(shape, dtype=missing[name], device=stream.device)
        return torch.to_dlpack(rest[name])

    context.run_allocating(_exported(inputs), _exported(out), list(missing), allocate)
    return {name: rest[name] for name in missing} | out


def enqueue(
    context: _core.Context, ports: list[_core.Port], inputs: dict[str, Any], out: dict[str, Any], stream: Any
) -> dict[str, Any]:
    current = _torch_stream(inputs, out)
    if stream is None:
        # DLPack has other libraries order their work before the legacy default stream.
        stream = _LEGACY_DEFAULT_STREAM if current is None else current
    handle = int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    if current is not None:
        cuda = sys.modules["torch"].cuda
        # PyTorch reuses a tensor's memory in the order of the stream that it was allocated on.
        is_current = handle == current.cuda_stream
        with contextlib.nullcontext() if is_current else cuda.stream(cuda.ExternalStream(handle, current.device)):
            inputs, out = _complete(context, ports, inputs, out, current.device)
    for name, array in (inputs | {port.name: out.get(port.name) for port in ports}).items():
        if not is_on_gpu(array):
            raise Error(f"'{name}' must be given as a tensor in GPU memory for a run on a stream")
    context.run_into(_exported(inputs), _exported(out), [], handle)
    return out
