"""Learns of indices in device memory that were out of range, at once or at the end of a block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from kgen.runtime.cuda import driver
from kgen.runtime.cuda.driver import Device

Describe = Callable[[int, int], Exception]  # from the entry of a call's tables that failed, and its index

SIZE = 3 * 8  # of Tracker in indices.cuh
_numbers = count(1)


class Check(NamedTuple):
    """What a call needs to report a failure."""

    describe: Describe
    make: Callable[[], Any]  # an array of SIZE bytes, for use on the call's stream
    address: Callable[[Any], int]  # of that


class Tracker:
    """A record on the device of the first failure among some calls on one stream."""

    def __init__(self, device: Device, stream: int, check: Check) -> None:
        self._device, self._stream = device, stream
        self._calls: dict[int, Describe] = {}
        self._block = check.make()
        self.address = check.address(self._block)
        driver.call("cuMemsetD8Async", self.address, 0, SIZE, stream)

    def enrol(self, describe: Describe) -> int:
        """The number under which a call reports."""
        self._calls[number := next(_numbers)] = describe
        return number

    def close(self, *, is_late: bool) -> list[tuple[int, Exception]]:
        """Waits for the calls, and returns the first failure with its number, if there was one.

        If it `is_late`, the stream may have been destroyed.
        """
        record = np.zeros(SIZE // 8, np.int64)
        with self._device.current("checking indices"):
            if is_late and self._stream:
                driver.call("cuCtxSynchronize")
            driver.download(record, self.address, 0 if is_late else self._stream)
        number, entry, index = record.tolist()
        return [(number, self._calls[number](entry, index))] if number else []


_deferred: ContextVar[dict[tuple[Device, int], Tracker] | None] = ContextVar("deferred", default=None)


def is_deferring() -> bool:
    return _deferred.get() is not None


@contextmanager
def tracking(device: Device, stream: int, check: Check) -> Iterator[tuple[int, int]]:
    """The address of one call's tracker, and its number. Unless errors are deferred, leaving waits and raises."""
    if driver.is_capturing(stream):
        problem = "a CUDA graph cannot capture the wait to learn whether indices are in range"
        raise driver.CudaError(f"{problem}; give them as slices or as lists that are, or call this outside the graph")
    trackers = _deferred.get()
    tracker = (trackers or {}).get((device, stream)) or Tracker(device, stream, check)
    if trackers is not None:
        trackers[device, stream] = tracker
    yield tracker.address, tracker.enrol(check.describe)
    if trackers is None and (failures := tracker.close(is_late=False)):
        raise failures[0][1]


@contextmanager
def deferred_errors() -> Iterator[None]:
    """Within it, mesh ops and grouped folds on a device don't wait to learn whether their indices were in range.

    A write that fails changes nothing, a gather that fails holds zeros, and later calls still run.
    Leaving the block waits for the device, and raises the first `IndexError`.
    """
    trackers: dict[tuple[Device, int], Tracker] = {}
    token = _deferred.set(trackers)
    try:
        yield
    finally:
        _deferred.reset(token)
        failures = [failure for tracker in trackers.values() for failure in tracker.close(is_late=True)]
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
