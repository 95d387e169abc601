"""Writes down one call's work on a device, and then runs it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from kgen.runtime.cuda import driver, script
from kgen.runtime.cuda.libraries import LIBRARIES
from kgen.runtime.device import DeviceArray, dense_strides, recognise
from kgen.runtime.library import Library
from kgen.schedule.kernels import Kernel

finished: ContextVar[list["Queue"] | None] = ContextVar("finished", default=None)  # for whoever wants to replay them


class Queue:
    """The first of `given` decides the stream, and the kind of the results."""

    def __init__(self, op: str, library: Library, device: driver.Device, given: Sequence[DeviceArray]) -> None:
        self.op, self.library, self.device = op, library, device
        self.arrays = list({id(array.owner): array for array in given}.values())  # and then the results
        self.makers: list[Callable[[], Any]] = []  # of the results
        self.is_repeatable = True  # all that it depends on is among the call's arguments
        used = dict.fromkeys(LIBRARIES[array.library] for array in given)
        self.script = script.Script(op, device, [each.current_stream for each in used])

    def word(self, array: DeviceArray) -> int:
        """What stands for the address of workspace, or of a view of one of the call's arrays."""
        for number, whole in enumerate(self.arrays):
            if whole.owner is array.owner:
                return script.array_word(number) + array.address - whole.address
        return array.address

    def result(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        """A new array of the caller's kind."""
        self.makers.append(LIBRARIES[self.arrays[0].library].maker(self.arrays[0].owner, shape, dtype, self.device))
        array = recognise(self.op, self.makers[-1]())
        assert array
        self.arrays.append(array)
        return array

    def workspace(self, shape: Sequence[int], dtype: Any, fill: int | None = None) -> DeviceArray:
        """An array that lasts for this call, with each byte set to `fill` if that is given."""
        array = DeviceArray(0, tuple(shape), dense_strides(shape, np.dtype(dtype).itemsize), np.dtype(dtype))
        if not array.size:
            return array
        word = script.workspace_word(len(self.script.workspace))
        self.script.workspace.append(max(16, len(array.span)))
        if fill is not None:
            self.script.steps.append(script.Fill(word, fill, len(array.span)))
        return array._replace(address=word)

    def upload(self, given: Any) -> DeviceArray:
        """A device array as it is, or numbers from the host in workspace."""
        if type(given) is DeviceArray:
            return given
        host = np.array(given, given.dtype.newbyteorder("="), order="C")
        array = self.workspace(host.shape, host.dtype)
        if array.size:
            self.script.steps.append(script.Upload(array.address, host.reshape(-1).view(np.uint8)))
        return array

    def download(self, dense: DeviceArray, host: np.ndarray[Any, Any]) -> None:
        self.script.steps.append(script.Download(self.word(dense), host.reshape(-1).view(np.uint8)))

    def launch(self, library: Library, kernel: Kernel, variant: str, threads: int, words: Sequence[int]) -> None:
        """`words` are the fields of the struct that the kernel takes."""
        if not threads:
            return
        loaded, key = self.device.loaded, (library, kernel)
        if (key, variant) not in loaded:
            if key not in loaded:
                library.note(kernel)
                loaded.setdefault(key, driver.pycuda().module_from_buffer(library.cubin(kernel, self.device.arch)))
            function = loaded[key].get_function(f"{kernel.symbol}_{variant}")
            self.device.functions[id(function)] = function
            loaded[key, variant] = id(function)
        self.script.steps.append(script.Launch(variant, loaded[key, variant], threads, words))


@contextmanager
def open_queue(op: str, library: Library, operands: Sequence[Any]) -> Iterator[Queue]:
    """The work runs as the block ends. `operands` has each of the caller's arrays that it uses."""
    arrays = [operand for operand in operands if type(operand) is DeviceArray]
    ordinals = {LIBRARIES[array.library].ordinal(op, array.owner) for array in arrays} - {None}
    if len(ordinals) > 1:
        raise ValueError(f"{op}: the arrays are on different devices: {sorted(map(str, ordinals))}")
    queue = Queue(op, library, driver.device(next(iter(ordinals), None) or 0), arrays)
    with queue.device.current(op):
        yield queue
    queue.script.run([array.address for array in queue.arrays])
    if (queues := finished.get()) is not None:
        queues.append(queue)
