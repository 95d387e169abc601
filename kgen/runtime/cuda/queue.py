"""One call's work on a device, in order with the stream that its caller is using."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kgen.plan.kernels import Kernel
from kgen.plan.launches import BLOCK
from kgen.runtime.cuda import driver, libraries
from kgen.runtime.device import DeviceArray, dense_strides, recognise
from kgen.runtime.library import Library

_WORD = (1 << 64) - 1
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


class Queue:
    def __init__(self, op: str, library: Library, device: driver.Device, stream: Stream, lead: DeviceArray) -> None:
        self.op, self.library, self.device, self.stream, self._lead = op, library, device, stream, lead
        self.blocks: list[Any] = []

    def result(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        """A new array of the caller's kind."""
        array = recognise(self.op, libraries.empty_like(self._lead, shape, dtype, self.device))
        assert array
        return array

    def workspace(self, shape: Sequence[int], dtype: Any, fill: int | None = None) -> DeviceArray:
        """An array that lasts for this call, with each byte set to `fill` if that is given."""
        array = DeviceArray(0, tuple(shape), dense_strides(shape, np.dtype(dtype).itemsize), np.dtype(dtype))
        if not array.size:
            return array
        self.blocks.append(self.stream.pool.allocate(max(16, len(array.span))))
        if fill is not None:
            driver.pycuda().memset_d8_async(int(self.blocks[-1]), fill, len(array.span), self.stream.own)
        return array._replace(address=int(self.blocks[-1]))

    def upload(self, given: Any) -> DeviceArray:
        """A device array as it is, or numbers from the host in workspace."""
        if type(given) is DeviceArray:
            return given
        host = np.array(given, given.dtype.newbyteorder("="), order="C")
        array = self.workspace(host.shape, host.dtype)
        if array.size:
            driver.pycuda().memcpy_htod_async(array.address, host.reshape(-1).view(np.uint8), self.stream.own)
        return array

    def launch(self, library: Library, kernel: Kernel, variant: str, threads: int, words: Sequence[int]) -> None:
        """`words` are the fields of the struct that the kernel takes."""
        if not threads:
            return
        functions, key = self.device.functions, (library, kernel)
        if (key, variant) not in functions:
            if key not in functions:
                library.note(kernel)
                functions[key] = driver.pycuda().module_from_buffer(library.cubin(kernel, self.device.arch))
            function = functions[key].get_function(f"{kernel.symbol}_{variant}")
            functions[key, variant] = function.prepare([f"{8 * len(words)}s"])
        call = struct.pack(f"{len(words)}Q", *[word & _WORD for word in words])
        functions[key, variant].prepared_async_call((-(-threads // BLOCK), 1), (BLOCK, 1, 1), self.stream.own, call)


@contextmanager
def open_queue(op: str, library: Library, operands: Sequence[Any]) -> Iterator[Queue]:
    """The first device array among `operands` decides the stream, and the kind of the results."""
    arrays = [operand for operand in operands if type(operand) is DeviceArray]
    ordinals = {libraries.ordinal_of(op, array) for array in arrays} - {None}
    if len(ordinals) > 1:
        raise ValueError(f"{op}: the arrays are on different devices: {sorted(map(str, ordinals))}")
    device = driver.device(next(iter(ordinals), None) or 0)
    with device.current(op):
        theirs = list(dict.fromkeys(map(libraries.current_stream, arrays)))
        queue = Queue(op, library, device, _stream(device, theirs[0]), arrays[0])
        others = [handle for handle in theirs if handle != queue.stream.handle]
        for handle in others:
            _order(handle, queue.stream.handle)
        try:
            yield queue
        finally:
            while queue.blocks:
                queue.blocks.pop().free()
            for handle in others:
                _order(queue.stream.handle, handle)


def _stream(device: driver.Device, theirs: int) -> Stream:
    key = theirs and 1 + theirs % 1021 % _MAX_STREAMS
    if key not in device.streams:
        device.streams.setdefault(key, Stream(is_default=not theirs))
    stream: Stream = device.streams[key]
    return stream


def _order(earlier: int, later: int) -> None:
    """Makes what the stream `later` is given from now on wait for what `earlier` has by now."""
    event = driver.ask("cuEventCreate", _NO_TIMING)
    driver.call("cuEventRecord", event, earlier)
    driver.call("cuStreamWaitEvent", later, event, 0)
    driver.call("cuEventDestroy_v2", event)
