"""Writes down one call's work on a device, and then runs it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from kgen.runtime.cuda import driver, plans, tracker
from kgen.runtime.cuda.libraries import LIBRARIES
from kgen.runtime.device import DeviceArray, dense_strides, recognise
from kgen.runtime.library import Library
from kgen.schedule.kernels import Kernel
from kgen.schedule.variants import WHOLE, Build

finished: ContextVar[list["Queue"] | None] = ContextVar("finished", default=None)  # for whoever wants to replay them


class Queue:
    """The first device array among `operands` decides the stream, and the kind of the results and the workspace."""

    def __init__(self, op: str, library: Library, device: driver.Device, operands: Sequence[Any]) -> None:
        self.op, self.library, self.device = op, library, device
        self.arrays = list({id(x.owner): x for x in operands if type(x) is DeviceArray}.values())  # then the results
        self.numbers = list({id(x): x for x in operands if isinstance(x, np.ndarray) and not x.ndim}.values())
        self.makers: list[Callable[[], Any]] = []  # of the results
        self.is_repeatable = True  # all that it depends on is among the call's arguments
        used = list(dict.fromkeys(LIBRARIES[array.library] for array in self.arrays))
        self._first, self.plan = used[0], plans.LaunchPlan(op, device, used)

    def word(self, array: DeviceArray) -> int:
        """What stands for the address of workspace, or of a view of one of the call's arrays."""
        for number, whole in enumerate(self.arrays):
            if whole.owner is array.owner:
                return plans.operand_word(len(self.numbers) + number) + array.address - whole.address
        return array.address

    def number(self, given: np.ndarray[Any, Any]) -> int:
        """What stands for the bits of a 0-d array on the host. Unless it is one of `numbers`, they are a constant."""
        for place, number in enumerate(self.numbers):
            if number is given:
                return plans.operand_word(place)
        return plans.bits(given)

    def result(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        """A new array of the caller's kind."""
        self.makers.append(self._maker(shape, dtype))
        array = recognise(self.op, self.makers[-1]())
        assert array
        self.arrays.append(array)
        return array

    def workspace(self, shape: Sequence[int], dtype: Any, fill: int | None = None) -> DeviceArray:
        """An array that lasts for this call, with each byte set to `fill` if that is given."""
        array = DeviceArray(0, tuple(shape), dense_strides(shape, np.dtype(dtype).itemsize), np.dtype(dtype))
        if not array.size:
            return array
        word = plans.workspace_word(len(self.plan.workspace))
        self.plan.workspace.append(self._maker((max(16, len(array.span)),), np.uint8))
        if fill is not None:
            self.plan.steps.append(plans.Fill(word, fill, len(array.span)))
        return array._replace(address=word)

    def upload(self, given: Any) -> DeviceArray:
        """A device array as it is, or numbers from the host in workspace."""
        if type(given) is DeviceArray:
            return given
        array = self.workspace(given.shape, given.dtype.newbyteorder("="))
        if not array.ndim:
            self.plan.steps.append(plans.Store(array.address, self.number(given), array.dtype.itemsize))
        elif array.size:
            self.plan.steps.append(plans.Upload(array.address, given.astype(array.dtype).tobytes()))
        return array

    def track(self, describe: tracker.Describe) -> None:
        """Has the call raise what `describe` gives, if its kernels report an index that is out of range."""
        self.plan.check = tracker.Check(describe, self._maker((tracker.SIZE,), np.uint8), self._first.address)

    def download(self, dense: DeviceArray, host: np.ndarray[Any, Any]) -> None:
        self.plan.steps.append(plans.Download(self.word(dense), host))

    def launch(
        self, library: Library, kernel: Kernel, variant: str, threads: int, words: Sequence[int], build: Build = WHOLE
    ) -> None:
        """`words` are the fields of the struct that the kernel takes."""
        if not threads:
            return
        loaded, key = self.device.loaded, (library, kernel, build)
        if (key, variant) not in loaded:
            if key not in loaded:
                loaded.setdefault(key, self._load(library, kernel, build))
            name = f"{kernel.symbol}_{variant}\0".encode()
            loaded[key, variant] = driver.ask("cuModuleGetFunction", loaded[key], driver.address_of(name))
        self.plan.steps.append(plans.Launch(variant, loaded[key, variant], threads, words))

    def _load(self, library: Library, kernel: Kernel, build: Build) -> int:
        if driver.is_capturing(self._first.current_stream(self.device.ordinal)):
            problem = "its kernel cannot be loaded while a CUDA graph is being captured"
            raise driver.CudaError(f"{self.op}: {problem}; make the same call once before the capture")
        library.note(kernel)
        image = library.cubin(kernel, self.device.arch, build) + b"\0"  # which ends PTX
        return driver.ask("cuModuleLoadData", driver.address_of(image))

    def _maker(self, shape: tuple[int, ...], dtype: Any) -> Callable[[], Any]:
        return self._first.maker(self.arrays[0].owner, shape, np.dtype(dtype), self.device)


@contextmanager
def open_queue(op: str, library: Library, operands: Sequence[Any]) -> Iterator[Queue]:
    """The work runs as the block ends. `operands` has each of the caller's arrays and numbers that it uses."""
    arrays = [operand for operand in operands if type(operand) is DeviceArray]
    ordinals = {LIBRARIES[array.library].ordinal(op, array.owner) for array in arrays} - {None}
    if len(ordinals) > 1:
        raise ValueError(f"{op}: the arrays are on different devices: {sorted(map(str, ordinals))}")
    queue = Queue(op, library, driver.device(next(iter(ordinals), None) or 0), operands)
    with queue.device.current(op):
        queue.plan.check_streams()  # before a result is allocated
        yield queue
    queue.plan.run([array.address for array in queue.arrays], queue.numbers)
    if (queues := finished.get()) is not None:
        queues.append(queue)
