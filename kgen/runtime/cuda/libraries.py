"""What kgen asks of the libraries whose device arrays it takes."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from sys import modules
from typing import Any, Protocol

import numpy as np

from kgen.runtime import tensors
from kgen.runtime.cuda import driver, memory

_LEGACY_STREAM = 1


class ArrayLibrary(Protocol):
    keeps_captured: bool  # what is freed while a graph is being captured stays that graph's

    def address(self, array: Any, /) -> int: ...

    def traits(self, array: Any, /) -> object:
        """All that a call depends on, besides the address."""

    def ordinal(self, op: str, array: Any) -> int | None: ...

    def current_stream(self, ordinal: int) -> int:
        """The handle of the stream that the library would use now, or 0 for the default one."""

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        """A function that makes a C-ordered array."""


class _PyTorch:
    keeps_captured = True

    def address(self, array: Any) -> Any:
        return array.data_ptr()

    def traits(self, array: Any) -> object:
        """Each reason to refuse a tensor comes after a quicker test that mostly rules it out."""
        torch = modules["torch"]
        core = torch._C
        may_trace = core._is_tracing() or core._len_torch_dispatch_stack() or core._len_torch_function_stack()
        return (
            array.shape,
            array.stride(),
            array.dtype,
            array.device,
            array.is_neg(),
            array.requires_grad and torch.is_grad_enabled(),
            array.is_inference() and not torch.is_inference_mode_enabled(),
            torch.autograd.forward_ad._current_level >= 0 and tensors.has_tangent(array),
            tensors.tracer() if may_trace else None,
        )

    def ordinal(self, op: str, array: Any) -> int:
        return int(array.device.index)

    def current_stream(self, ordinal: int) -> int:
        torch = modules["torch"]
        try:
            handle: int = torch._C._cuda_getCurrentRawStream(ordinal)  # what its own compiler calls
        except AttributeError:
            handle = torch.cuda.current_stream(ordinal).cuda_stream
        return 0 if handle == _LEGACY_STREAM else handle

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        torch = modules["torch"]
        return partial(torch.empty, shape, dtype=getattr(torch, dtype.name), device=like.device)


class _CuPy:
    keeps_captured = False
    address = attrgetter("data.ptr")
    traits = attrgetter("shape", "strides", "dtype", "data.device_id")

    def ordinal(self, op: str, array: Any) -> int:
        return int(array.device.id)

    def current_stream(self, ordinal: int) -> int:
        handle: int = modules["cupy"].cuda.get_current_stream(ordinal).ptr
        return 0 if handle == _LEGACY_STREAM else handle

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        cupy = modules["cupy"]

        def make() -> Any:
            if cupy.cuda.runtime.getDevice() == device.ordinal:
                return cupy.empty(shape, dtype)
            with cupy.cuda.Device(device.ordinal):
                return cupy.empty(shape, dtype)

        return make


class _PyCuda:
    keeps_captured = False

    def address(self, array: Any) -> int:
        return int(array.gpudata or 0)

    def traits(self, array: Any) -> object:
        data = array.gpudata
        if isinstance(data, memory.Block):
            return array.shape, array.strides, array.dtype, data.context
        place = array.size and (driver.context_of(int(data)) or driver.ordinal_of(int(data)))
        return array.shape, array.strides, array.dtype, place

    def ordinal(self, op: str, array: Any) -> int | None:
        """None for an empty array, which is nowhere."""
        if not array.size:
            return None
        ordinal = driver.ordinal_of(int(array.gpudata))
        driver.device(ordinal).check_owns(op, int(array.gpudata))
        return ordinal

    def current_stream(self, ordinal: int) -> int:
        """The default stream cannot be captured, so a graph would lack the call, with no sign of that."""
        torch, cupy = modules.get("torch"), modules.get("cupy")
        has_torch = torch and torch.cuda.is_initialized()
        if (has_torch and _is_capturing("torch", ordinal)) or (cupy and _is_capturing("cupy", ordinal)):
            problem = "a CUDA graph cannot capture a call on GPUArrays, which use the default stream"
            raise driver.CudaError(f"{problem}; view them as arrays of the library that is capturing")
        return 0

    def maker(self, like: Any, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Callable[[], Any]:
        """A GPUArray's constructor takes many microseconds, so it runs once, and its fields are copied."""
        kind, pool = modules["pycuda.gpuarray"].GPUArray, memory.pool(device)
        with device.current("allocating"):
            fields = vars(kind(shape, dtype, pool.allocate, gpudata=0))
        allocate = pool.allocator(fields["nbytes"]) if fields["size"] else lambda: None

        def make() -> Any:
            array = kind.__new__(kind)
            array.__dict__ = fields.copy()
            array.gpudata = allocate()
            return array

        return make


def _is_capturing(library: str, ordinal: int) -> bool:
    return driver.is_capturing(LIBRARIES[library].current_stream(ordinal))


LIBRARIES: dict[str, ArrayLibrary] = {"torch": _PyTorch(), "cupy": _CuPy(), "pycuda.gpuarray": _PyCuda()}
