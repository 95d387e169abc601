"""Helpers for ops on a CUDA device. The ops themselves are the same functions as on the host."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kgen.runtime import arrays
from kgen.runtime.cuda import driver, elemwise, memory, queue
from kgen.runtime.cuda.driver import CudaError
from kgen.runtime.cuda.tracker import deferred_errors
from kgen.runtime.device import DeviceArray, dense_strides
from kgen.runtime.library import builtin

__all__ = ["CudaError", "deferred_errors", "to_device", "to_host"]


def to_device(x: ArrayLike, device: int = 0) -> Any:
    """A copy of a host array as a PyCUDA `GPUArray`, in the primary context of that device."""
    given = arrays.as_array("to_device", x)
    if type(given) is DeviceArray:
        raise TypeError("to_device: the array is on a device already")
    host = np.asarray(given, given.dtype.newbyteorder("="), order="C")
    driver.device(device).adopt_thread()
    with driver.device(device).current("to_device"):
        from pycuda.gpuarray import GPUArray

        array = GPUArray(host.shape, host.dtype, memory.pool(driver.device(device)).allocate)
        if host.size:
            driver.pycuda().memcpy_htod(array.gpudata, host.reshape(-1).view(np.uint8))
    return array


def to_host(x: Any) -> np.ndarray[Any, Any]:
    """A copy of a PyCUDA, CuPy or PyTorch device array as a NumPy array. It waits for the device."""
    array = arrays.as_array("to_host", x)
    if type(array) is not DeviceArray:
        raise TypeError(f"to_host: expected an array on a device, not {type(x).__name__}")
    host = np.empty(array.shape, array.dtype)
    with queue.open_queue("to_host", builtin(), [array]) as work:
        if host.size:
            is_dense = array.strides == dense_strides(array.shape, array.dtype.itemsize)
            dense = array if is_dense else elemwise.copy(work, array)
            work.download(dense, host)
    return host
