"""PyCUDA, the few driver calls that it lacks, and each device's primary context."""

import atexit
import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import _cffi_backend

from kgen.toolchain.nvcc import NO_PYCUDA

_ffi = _cffi_backend.FFI()
_NO_DEVICE = 100
_CONTEXT, _DEVICE_ORDINAL = 1, 9  # attributes of a pointer


class CudaError(RuntimeError):
    """CUDA cannot be used, or has reported a failure."""


@cache
def _library() -> Any:
    try:
        return _cffi_backend.load_library("libcuda.so.1")
    except OSError:
        raise CudaError("there is no NVIDIA driver (libcuda.so.1); install one, or use arrays on the host") from None


@cache
def _function(name: str, arity: int) -> Any:
    return _library().load_function(_ffi.typeof(f"int(*)({', '.join(['intptr_t'] * arity)})"), name)


def call(name: str, *arguments: int) -> None:
    if status := _function(name, len(arguments))(*arguments):
        raise CudaError(f"{name} failed with CUDA error {status}")


def ask(name: str, *arguments: int) -> int:
    """The result of a driver call whose first parameter points to that."""
    result = _ffi.new("intptr_t[1]")
    call(name, int(_ffi.cast("intptr_t", result)), *arguments)
    return int(result[0])


@cache
def pycuda() -> Any:
    """`pycuda.driver`, once it is known to work. With a stub for a driver, its own `init` would crash."""
    status = _function("cuInit", 1)(0)
    if status == _NO_DEVICE:
        raise CudaError("the NVIDIA driver finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if status:
        raise CudaError(f"the NVIDIA driver cannot start (CUDA error {status}); check that nvidia-smi works")
    try:
        import pycuda.driver
    except ImportError as error:
        raise CudaError(f"{NO_PYCUDA} ({error})") from None
    pycuda.driver.init()
    return pycuda.driver


def translated(op: str, error: Exception) -> Exception:
    """What is raised for one of PyCUDA's errors."""
    if isinstance(error, pycuda().MemoryError):
        return MemoryError(f"{op}: the device is out of memory; free some arrays, or use smaller ones")
    return CudaError(f"{op}: {error}")


@contextmanager
def _translated_errors(op: str) -> Iterator[None]:
    errors = pycuda().Error
    try:
        yield
    except errors as error:
        raise translated(op, error) from None


class _Address(int):
    """Device memory that lasts as long as this number."""

    free: Callable[[int], None]

    def __del__(self) -> None:
        self.free(self)


class Device:
    """Whatever PyCUDA owns on it is kept here, to be freed with the context pushed: without, PyCUDA aborts."""

    def __init__(self, ordinal: int) -> None:
        if not 0 <= ordinal < pycuda().Device.count():
            raise CudaError(f"there is no CUDA device {ordinal}; there are {pycuda().Device.count()}")
        device = pycuda().Device(ordinal)
        self.ordinal = ordinal
        self.name: str = device.name()
        self.arch = "sm_{}{}".format(*device.compute_capability())
        self.threads: int = device.multiprocessor_count * device.max_threads_per_multiprocessor
        self.loaded: dict[object, Any] = {}  # modules, and the keys of their functions
        self.functions: dict[int, Any] = {}
        self.streams: dict[object, Any] = {}
        self._pool: Any = None
        self._blocks: dict[int, Any] = {}
        self.context = device.retain_primary_context()
        # PyCUDA's destructor would detach the context, which other libraries share, so it must never run.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.context))
        atexit.register(self._release)

    @contextmanager
    def current(self, op: str) -> Iterator[None]:
        with _translated_errors(op):
            self.context.push()
            try:
                yield
            finally:
                self.context.pop()

    def allocate(self, size: int) -> int:
        """The allocator of the GPUArrays that kgen makes, for use on the default stream.

        PyCUDA's own waits for the device when it frees, and cannot free from another thread.
        """
        from pycuda.tools import DeviceMemoryPool

        with self.current("allocating"):
            if self._pool is None:
                self._pool = DeviceMemoryPool()
            block = self._pool.allocate(size)
            self._blocks[int(block)] = block
            address = _Address(int(block))
        address.free = self._free
        return address

    def _free(self, address: int) -> None:
        if address in self._blocks:  # none is once the process is exiting
            with self.current("freeing"):
                self._blocks.pop(address).free()

    def adopt_thread(self) -> None:
        """Gives this thread the context if it has none, as CUDA's runtime does. A GPUArray's views need one."""
        if not ask("cuCtxGetCurrent"):
            call("cuCtxSetCurrent", self.context.handle)

    def check_owns(self, op: str, address: int) -> None:
        if ask("cuPointerGetAttribute", _CONTEXT, address) not in (0, self.context.handle):
            advice = "import pycuda.autoprimaryctx in place of pycuda.autoinit"
            raise CudaError(f"{op}: an array is not in its device's primary context; {advice}")

    def _release(self) -> None:
        with suppress(CudaError), self.current("exit"):
            self.functions.clear()
            self.loaded.clear()
            self.streams.clear()
            self._blocks.clear()
            self._pool = None


_devices: dict[int, Device] = {}
_lock = threading.Lock()


def device(ordinal: int) -> Device:
    with _lock:
        if ordinal not in _devices:
            with _translated_errors(f"opening device {ordinal}"):
                _devices[ordinal] = Device(ordinal)
        return _devices[ordinal]


def ordinal_of(address: int) -> int:
    pycuda()
    return ask("cuPointerGetAttribute", _DEVICE_ORDINAL, address)
