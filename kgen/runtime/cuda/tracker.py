"""Learns of indices in device memory that were out of range, at once or at the end of a block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

import numpy as np

from kgen.runtime.cuda.driver import Device, pycuda
from kgen.runtime.cuda.streams import Stream

Describe = Callable[[int, int], IndexError]  # from the entry of a call's tables that failed, and its index

_WORDS = 3  # of Tracker in indices.cuh
_numbers = count(1)


class Tracker:
    """A record on the device of the first failure among some calls on one stream."""

    def __init__(self, device: Device, stream: Stream) -> None:
        self._device, self._stream = device, stream
        self._calls: dict[int, Describe] = {}
        self._block = stream.pool.allocate(8 * _WORDS)
        self.address = int(self._block)
        pycuda().memset_d8_async(self.address, 0, 8 * _WORDS, stream.own)

    def enrol(self, describe: Describe) -> int:
        """The number under which a call reports."""
        self._calls[number := next(_numbers)] = describe
        return number

    def close(self) -> list[tuple[int, IndexError]]:
        """Waits for the calls, and returns the first failure with its number, if there was one."""
        record = np.zeros(_WORDS, np.int64)
        with self._device.current("checking indices"):
            try:
                self._stream.download(self.address, record)
            finally:
                self._block.free()
        number, entry, index = record.tolist()
        return [(number, self._calls[number](entry, index))] if number else []


_deferred: ContextVar[dict[Stream, Tracker] | None] = ContextVar("deferred", default=None)


def is_deferring() -> bool:
    return _deferred.get() is not None


@contextmanager
def tracking(device: Device, stream: Stream) -> Iterator[Tracker]:
    """The tracker for one call. Unless errors are deferred, leaving waits and raises."""
    trackers = _deferred.get()
    if trackers is None:
        with deferred_errors(), tracking(device, stream) as tracker:
            yield tracker
        return
    if stream not in trackers:
        trackers[stream] = Tracker(device, stream)
    yield trackers[stream]


@contextmanager
def deferred_errors() -> Iterator[None]:
    """Within it, mesh ops on a device don't wait to learn whether their indices were in range.

    A write that fails changes nothing, a gather that fails holds zeros, and later calls still run.
    Leaving the block waits for the device, and raises the first `IndexError`.
    """
    trackers: dict[Stream, Tracker] = {}
    token = _deferred.set(trackers)
    try:
        yield
    finally:
        _deferred.reset(token)
        failures = [failure for tracker in trackers.values() for failure in tracker.close()]
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
