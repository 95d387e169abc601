"""Other libraries' arrays on the host. None of those libraries is imported here."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kgen.runtime import device
from kgen.spec.dtypes import BFLOAT16

Array = np.ndarray[Any, Any]

_DLPACK_HOST = (1, 3, 11)  # plain memory, and that which CUDA or ROCm has pinned


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") or hasattr(type(value), "__array__") or _buffer(value) is not None


def is_tensor_dtype(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "dtype", None)


def has_lazy(values: Iterable[Any]) -> bool:
    lazy = getattr(sys.modules.get("dask.array"), "Array", ())
    return any(isinstance(value, lazy) for value in values)


def view(op: str, value: Any) -> Array | None:
    """A NumPy array that shares the memory of a tensor, or of anything with DLPack or the buffer protocol."""
    if _is_tensor(value):
        array: Array = tensor_view(op, value)
        return array
    if not hasattr(type(value), "__dlpack__"):
        buffer = _buffer(value)
        return None if buffer is None else np.asarray(buffer)
    name = type(value).__name__
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOST:
        raise TypeError(f"{op}: this {name} is on a device; view it as a CuPy array with cupy.from_dlpack")
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:  # NumPy's DLPack has no bfloat16
        if hasattr(value, "__array__"):
            return np.asarray(value)
        raise TypeError(f"{op}: cannot take this {name}: {error}") from None


def tensor_view(op: str, value: Any) -> Any:
    """A host tensor as an array, and anything else as it is."""
    if not _is_tensor(value) or value.is_cuda:
        return value
    if not value.is_cpu:
        raise TypeError(f"{op}: cannot take a tensor on the device {value.device}")
    is_bfloat16 = device.tensor_dtype(op, value) == BFLOAT16
    return value.view(sys.modules["torch"].int16).numpy().view(BFLOAT16.numpy) if is_bfloat16 else value.numpy()


def like_inputs(result: Any, inputs: Sequence[Any], written: Any) -> Any:
    """New results are tensors if an input is one. `written` is the caller's `out`, or None."""
    if written is not None:
        note_written(written)
        return result
    return mapped(result, _as_tensor) if any(map(_is_tensor, inputs)) else result


def note_written(written: Any) -> None:
    """Lets autograd see that tensors have changed."""
    for target in written if isinstance(written, tuple | list) else [written]:
        if _is_tensor(target) and not target.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(target)


def mapped(result: Any, function: Callable[[Any], Any]) -> Any:
    """What a call has returned, with `function` applied to each array."""
    if isinstance(result, dict):
        return {key: mapped(item, function) for key, item in result.items()}
    if isinstance(result, tuple | list):
        return getattr(type(result), "_make", type(result))(mapped(item, function) for item in result)
    return function(result)


def _as_tensor(result: Any) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        return result
    torch, array = sys.modules["torch"], np.asarray(result)
    is_bfloat16 = array.dtype.kind == "V"
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _buffer(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except TypeError:
        return None
