"""What kgen asks of the libraries whose device arrays it takes."""

import sys
from typing import Any

import numpy as np

from kgen.runtime.cuda import driver
from kgen.runtime.device import DeviceArray

LEGACY_STREAM = 1


def ordinal_of(op: str, array: DeviceArray) -> int | None:
    """None for an empty GPUArray, which is nowhere."""
    if array.library == "torch":
        return int(array.owner.device.index)
    if array.library == "cupy":
        return int(array.owner.device.id)
    if not array.size:
        return None
    ordinal = driver.ordinal_of(array.address)
    driver.device(ordinal).check_owns(op, array.address)
    return ordinal


def current_stream(array: DeviceArray) -> int:
    """The handle of the stream that the array's library would use now, or 0 for the default one."""
    handle = 0
    if array.library == "torch":
        handle = sys.modules["torch"].cuda.current_stream(array.owner.device).cuda_stream
    elif array.library == "cupy":
        handle = sys.modules["cupy"].cuda.get_current_stream(array.owner.device.id).ptr
    return 0 if handle == LEGACY_STREAM else int(handle)


def empty_like(array: DeviceArray, shape: tuple[int, ...], dtype: np.dtype, device: driver.Device) -> Any:
    """A C-ordered array of the same library, on the same device."""
    module, owner = sys.modules[array.library], array.owner
    if array.library == "torch":
        return module.empty(shape, dtype=getattr(module, dtype.name), device=owner.device)
    if array.library == "cupy":
        with owner.device:
            return module.empty(shape, dtype)
    return module.GPUArray(shape, dtype, device.allocate)
