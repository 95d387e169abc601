"""Calls to the CUDA driver, the loading of PyCUDA, and each device's primary context."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import _cffi_backend
import numpy as np

from kgen.toolchain.nvcc import NO_PYCUDA

_ffi = _cffi_backend.FFI()
_new = _cffi_backend.newp
_RESULT = _ffi.typeof("intptr_t[1]")
_OUT_OF_MEMORY, _NO_DEVICE, _OF_CAPTURE = 2, 100, range(900, 909)  # errors
_NO_TIMING = 2  # a flag of an event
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
def function(name: str, arity: int, *, answers: bool = False) -> Any:
    """It takes integers, after a pointer to its result if it `answers`."""
    parameters = ["void *"] * answers + ["intptr_t"] * arity
    return _library().load_function(_ffi.typeof(f"int(*)({', '.join(parameters)})"), name)


def failure(name: str, status: int) -> Exception:
    if status == _OUT_OF_MEMORY:
        return MemoryError("the device is out of memory; free some arrays, or use smaller ones")
    text = _ffi.new("char *[1]")
    function("cuGetErrorString", 2)(status, int(_ffi.cast("intptr_t", text)))
    reason = os.fsdecode(_ffi.string(text[0])) if text[0] else "unknown"
    message = f"{name} failed with CUDA error {status} ({reason})"
    if status in _OF_CAPTURE:
        message += "; while a CUDA graph is being captured, use only arrays of the library that is capturing"
    return CudaError(message)


def call(name: str, *arguments: int) -> None:
    if status := function(name, len(arguments))(*arguments):
        raise failure(name, status)


def ask(name: str, *arguments: int) -> int:
    """The result of a driver call whose first parameter points to that."""
    result = _new(_RESULT)
    if status := function(name, len(arguments), answers=True)(result, *arguments):
        raise failure(name, status)
    return int(result[0])


def address_of(buffer: Any) -> int:
    return int(_ffi.cast("intptr_t", _ffi.from_buffer(buffer)))


def is_capturing(stream: int) -> bool:
    """Whether its work goes into a graph. That of the default stream never does."""
    if not stream:
        return False
    status = _new(_RESULT)
    call("cuStreamIsCapturing", stream, int(_ffi.cast("intptr_t", status)))
    return bool(status[0])


def order(earlier: int, later: int) -> None:
    """Makes what the `later` stream is given from now on wait for what the `earlier` one has by now."""
    event = ask("cuEventCreate", _NO_TIMING)
    try:
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", later, event, 0)
    finally:
        call("cuEventDestroy_v2", event)


def download(host: np.ndarray[Any, Any], address: int, stream: int) -> None:
    """Waits for the stream's work so far."""
    call("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, host.nbytes, stream)
    call("cuStreamSynchronize", stream)


@cache
def pycuda() -> Any:
    """`pycuda.driver`, once it is known to work. With a stub for a driver, its own `init` would crash."""
    status = function("cuInit", 1)(0)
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


@contextmanager
def _translated_errors(op: str) -> Iterator[None]:
    """Puts kgen's errors in place of PyCUDA's."""
    errors = pycuda().Error
    try:
        yield
    except errors as error:
        is_full = isinstance(error, pycuda().MemoryError)
        raise (failure(op, _OUT_OF_MEMORY) if is_full else CudaError(f"{op}: {error}")) from None


class Device:
    def __init__(self, ordinal: int) -> None:
        if not 0 <= ordinal < pycuda().Device.count():
            raise CudaError(f"there is no CUDA device {ordinal}; there are {pycuda().Device.count()}")
        device = pycuda().Device(ordinal)
        self.ordinal = ordinal
        self.name: str = device.name()
        self.arch = "sm_{}{}".format(*device.compute_capability())
        self.threads: int = device.multiprocessor_count * device.max_threads_per_multiprocessor
        self.loaded: dict[object, int] = {}  # the handles of modules and of their functions
        self.context = device.retain_primary_context()
        # PyCUDA's destructor would detach the context, which other libraries share, so it must never run.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.context))
        self.handle: int = self.context.handle
        self._get_current = function("cuCtxGetCurrent", 0, answers=True)

    @contextmanager
    def current(self, op: str) -> Iterator[None]:
        """For PyCUDA too, which has a stack of contexts of its own."""
        with _translated_errors(op):
            self.context.push()
            try:
                yield
            finally:
                self.context.pop()

    def push_unless_current(self) -> bool:
        """For the driver alone. If it returns True, the caller must pop the context."""
        current = _new(_RESULT)
        self._get_current(current)
        if current[0] == self.handle:
            return False
        call("cuCtxPushCurrent_v2", self.handle)
        return True

    def adopt_thread(self) -> None:
        """Gives this thread the context if it has none, as CUDA's runtime does. A GPUArray's views need one."""
        if not ask("cuCtxGetCurrent"):
            call("cuCtxSetCurrent", self.handle)

    def check_owns(self, op: str, address: int) -> None:
        if context_of(address) not in (0, self.handle):
            advice = "import pycuda.autoprimaryctx in place of pycuda.autoinit"
            raise CudaError(f"{op}: an array is not in its device's primary context; {advice}")


_devices: dict[int, Device] = {}
_lock = threading.Lock()


def device(ordinal: int) -> Device:
    with _lock:
        if ordinal not in _devices:
            with _translated_errors(f"opening device {ordinal}"):
                _devices[ordinal] = Device(ordinal)
        return _devices[ordinal]


def context_of(address: int) -> int:
    """0 for memory that belongs to a device, and to none of its contexts."""
    return ask("cuPointerGetAttribute", _CONTEXT, address)


def ordinal_of(address: int) -> int:
    pycuda()
    return ask("cuPointerGetAttribute", _DEVICE_ORDINAL, address)
