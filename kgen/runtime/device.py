"""Arrays in a CUDA device's memory, as kgen sees them. Nothing here needs CUDA."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.ir.sections import Section
from kgen.runtime import subclasses, tensors

# Where each library but PyTorch keeps its class of device arrays.
_CLASSES = {"pycuda.gpuarray": "GPUArray", "cupy": "ndarray"}


class DeviceArray(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    owner: Any = None  # the caller's object; None for workspace
    library: str = ""  # the name of its module

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """The addresses that it reaches over."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return range(low, low + sum(map(abs, reaches)) + self.dtype.itemsize if self.size else low)

    def viewed(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "DeviceArray":
        return self._replace(address=self.address + offset, shape=tuple(shape), strides=tuple(strides))

    def may_overlap(self, other: "DeviceArray") -> bool:
        return max(self.span.start, other.span.start) < min(self.span.stop, other.span.stop)


def dense_strides(shape: Sequence[int], step: int) -> tuple[int, ...]:
    return tuple(step * math.prod(shape[d + 1 :]) for d in range(len(shape)))


def viewed(array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """The memory of a host or a device array, with other axes."""
    if type(array) is DeviceArray:
        return array.viewed(shape, strides)
    bits = array.view(f"u{array.itemsize}")  # as_strided loses a dtype that NumPy doesn't have itself
    return np.lib.stride_tricks.as_strided(bits, shape, strides).view(array.dtype)


def section_of(array: Any, part: Section) -> Any:
    """Of a host or a device array."""
    offset, strides = part.in_memory(array.strides)
    if type(array) is DeviceArray:
        return array.viewed(part.shape, strides, offset)
    return viewed(array[(*(slice(first, None) for first in part.start), ...)], part.shape, strides)


def may_overlap(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    return a.may_overlap(b) if type(a) is DeviceArray else bool(np.may_share_memory(a, b))


def is_array(value: Any) -> bool:
    """Quicker than `recognise`, and also true of some kinds that are not taken for device arrays."""
    return hasattr(type(value), "__cuda_array_interface__") and getattr(value, "is_cuda", True)


def library_of(value: Any) -> str | None:
    """The name of its module, if it is a device array."""
    if tensors.is_tensor(value):
        return "torch" if value.is_cuda else None
    return next(
        (name for name, kind in _CLASSES.items() if isinstance(value, getattr(sys.modules.get(name), kind, ()))), None
    )


def recognise(op: str, value: Any) -> DeviceArray | None:
    """`value` as a device array, if it is one."""
    if tensors.is_tensor(value):
        return _checked(op, DeviceArray(*tensors.memory(op, value), value, "torch")) if value.is_cuda else None
    for library, name in _CLASSES.items():
        base: Any = getattr(sys.modules.get(library), name, ())
        if isinstance(value, base):
            subclasses.check_plain(op, type(value), base)
            return _checked(op, _from_interface(value, library))
    if is_array(value) and hasattr(value, "__cuda_array_interface__"):  # JAX's class has it even on the host
        raise TypeError(f"{op}: cannot take a {type(value).__name__}; view it as a CuPy array with cupy.asarray")
    return None


def _from_interface(value: Any, library: str) -> DeviceArray:
    address = value.data.ptr if library == "cupy" else int(value.gpudata or 0)
    return DeviceArray(address, tuple(value.shape), tuple(value.strides), np.dtype(value.dtype), value, library)


def _checked(op: str, array: DeviceArray) -> DeviceArray:
    steps = [stride for extent, stride in zip(array.shape, array.strides, strict=True) if extent > 1]
    if not array.dtype.isnative or any(part % array.dtype.itemsize for part in (array.address, *steps) if array.size):
        raise ValueError(f"{op}: a device array must be aligned, and in the device's byte order")
    return array


def is_used(op: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """Whether a call runs on a device. Single numbers among its inputs may be on the host."""
    if not any(type(operand) is DeviceArray for operand in (*inputs, *outputs)):
        return False
    if any(type(x) is np.ndarray for x in outputs) or any(type(x) is np.ndarray and x.ndim for x in inputs):
        advice = "move them with kgen.cuda.to_device or kgen.cuda.to_host"
        raise TypeError(f"{op}: some arrays are on the host and some on a device; {advice}")
    return True
