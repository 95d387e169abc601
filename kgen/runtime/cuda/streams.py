"""The streams that kgen launches on, and how they keep in order with the caller's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.runtime.cuda import driver

_NON_BLOCKING, _NO_TIMING = 1, 2  # flags of a stream and of an event
_MAX_STREAMS = 16  # besides the default one; a caller's streams share them


class Stream:
    """Where the work for one of the caller's streams goes. Its pool's blocks are reused in its order.

    PyCUDA launches only on the default stream and on its own, so any other has one of those beside it.
    """

    def __init__(self, is_default: bool) -> None:
        from pycuda.tools import DeviceMemoryPool

        self.pool = DeviceMemoryPool()
        self.own = None if is_default else driver.pycuda().Stream(_NON_BLOCKING)
        self.handle: int = self.own.handle if self.own else 0

    def download(self, address: int, host: np.ndarray[Any, Any]) -> None:
        """Waits for the work so far."""
        driver.pycuda().memcpy_dtoh_async(host, address, self.own)
        driver.call("cuStreamSynchronize", self.handle)


def beside(device: driver.Device, theirs: int) -> Stream:
    key = theirs and 1 + theirs % 1021 % _MAX_STREAMS
    if key not in device.streams:
        device.streams.setdefault(key, Stream(is_default=not theirs))
    stream: Stream = device.streams[key]
    return stream


def order(earlier: Sequence[int], later: Sequence[int]) -> None:
    """Makes what the `later` streams are given from now on wait for what the `earlier` ones have by now."""
    for recorded in earlier:
        event = driver.ask("cuEventCreate", _NO_TIMING)
        driver.call("cuEventRecord", event, recorded)
        for waiting in later:
            driver.call("cuStreamWaitEvent", waiting, event, 0)
        driver.call("cuEventDestroy_v2", event)
