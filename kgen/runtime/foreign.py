"""Other libraries' arrays on the host. None of those libraries is imported here."""

from typing import Any

import numpy as np

from kgen.ir.dtypes import OF_ML_DTYPES
from kgen.runtime import subclasses, tensors

Array = np.ndarray[Any, Any]

_DLPACK_HOST = (1, 3, 11)  # plain memory, and that which CUDA or ROCm has pinned
_PROTOCOLS = ("__dlpack__", "__array__", "__torch_function__")


def is_array(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in _PROTOCOLS) or _buffer(value) is not None


def view(op: str, value: Any, *, written: bool = False) -> Array | None:
    """The elements of a tensor, or of anything with DLPack or the buffer protocol. If `written`, they are no copy."""
    if tensors.is_tensor(value):
        return tensors.view(op, value)
    subclasses.check_wrapper(op, value)
    if hasattr(type(value), "__dlpack__"):
        return _through_dlpack(op, value, written)
    buffer = _buffer(value)
    return None if buffer is None else np.asarray(buffer)


def _through_dlpack(op: str, value: Any, written: bool) -> Array:
    name = type(value).__name__
    try:
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOST:
            raise BufferError("it is on a device; view it as a CuPy array with cupy.from_dlpack")
        array = np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, Warning) as error:  # Arrow warns when NumPy tries again
        # Arrow packs its bools, and NumPy's DLPack lacks ml_dtypes. Any other conversion would be a guess.
        if (
            not written
            and hasattr(value, "__array__")
            and (array := np.asarray(value)).dtype.name in ("bool", *map(str, OF_ML_DTYPES))
        ):
            return array
        raise TypeError(f"{op}: cannot {'write to' if written else 'take'} this {name}: {error}") from None
    if written and array.size and not np.may_share_memory(array, np.from_dlpack(value)):
        raise TypeError(f"{op}: cannot write to this {name}, which hands out copies of its memory")
    return array


def _buffer(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except TypeError:
        return None
