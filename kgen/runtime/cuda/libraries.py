"""What kgen asks of the libraries whose device arrays it takes."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from kgen.runtime import tensors
from kgen.runtime.cuda import driver

_LEGACY_STREAM = 1


class ArrayLibrary(Protocol):
    def address(self, array: Any) -> int: ...

    def traits(self, array: Any) -> object:
        """All that a call depends on, besides the address."""

    def ordinal(self, op: str, array: Any) -> int | None: ...

    def current_stream(self, ordinal: int) -> int:
        """The handle of the stream that the library would use now, or 0 for the default one."""

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        """A function that makes a C-ordered array."""


class _PyTorch:
    def address(self, array: Any) -> Any:
        return array.data_ptr()

    def traits(self, array: Any) -> object:
        refusals = tensors.needs_grad(array), tensors.has_tangent(array), tensors.is_frozen(array), tensors.tracer()
        return array.shape, array.stride(), array.dtype, array.device, array.is_neg(), refusals

    def ordinal(self, op: str, array: Any) -> int:
        return int(array.device.index)

    def current_stream(self, ordinal: int) -> int:
        torch = sys.modules["torch"]
        try:
            handle: int = torch._C._cuda_getCurrentRawStream(ordinal)  # what its own compiler calls
        except AttributeError:
            handle = torch.cuda.current_stream(ordinal).cuda_stream
        return 0 if handle == _LEGACY_STREAM else handle

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        torch = sys.modules["torch"]
        return partial(torch.empty, shape, dtype=getattr(torch, dtype.name), device=like.device)


class _CuPy:
    def address(self, array: Any) -> Any:
        return array.data.ptr

    def traits(self, array: Any) -> object:
        return array.shape, array.strides, array.dtype, array.device.id

    def ordinal(self, op: str, array: Any) -> int:
        return int(array.device.id)

    def current_stream(self, ordinal: int) -> int:
        handle: int = sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr
        return 0 if handle == _LEGACY_STREAM else handle

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        def make() -> Any:
            cupy = sys.modules["cupy"]
            with cupy.cuda.Device(device.ordinal):
                return cupy.empty(shape, dtype)

        return make


class _PyCuda:
    def address(self, array: Any) -> int:
        return int(array.gpudata or 0)

    def traits(self, array: Any) -> object:
        return array.shape, array.strides, array.dtype, self.ordinal("", array)

    def ordinal(self, op: str, array: Any) -> int | None:
        """None for an empty array, which is nowhere."""
        if not array.size:
            return None
        ordinal = driver.ordinal_of(int(array.gpudata))
        driver.device(ordinal).check_owns(op, int(array.gpudata))
        return ordinal

    def current_stream(self, ordinal: int) -> int:
        return 0

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        def make() -> Any:
            with device.current("allocating"):
                return sys.modules["pycuda.gpuarray"].GPUArray(shape, dtype, device.allocate)

        return make


LIBRARIES: dict[str, ArrayLibrary] = {"torch": _PyTorch(), "cupy": _CuPy(), "pycuda.gpuarray": _PyCuda()}
