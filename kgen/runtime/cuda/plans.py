"""One call's work on a device, in a form that can run on any arrays that are laid out alike, and with any numbers.

What differs from run to run is in numbered slots. A *word* is a slot's value plus an offset, held as
one integer so that it can be added to like an address. Slot 0 holds zero, so constants are words too.
"""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.runtime.cuda import driver, tracker
from kgen.runtime.cuda.driver import CudaError
from kgen.runtime.cuda.libraries import ArrayLibrary
from kgen.schedule.launches import BLOCK

Array = np.ndarray[Any, Any]

_SLOT = 1 << 72  # far more than any offset
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0  # the keys in cuLaunchKernel's `extra`

# Slots count up from 1 for the numbers and then the arrays, and down from -1 for these and then the workspace.
TRACKER, CALL_NUMBER, IS_DEFERRING = -_SLOT, -2 * _SLOT, -3 * _SLOT

_captured: list[Any] = []  # workspace that a graph may use at any time


def operand_word(number: int) -> int:
    return (1 + number) * _SLOT


def workspace_word(number: int) -> int:
    return IS_DEFERRING - (1 + number) * _SLOT


def bits(number: Array) -> int:
    return int.from_bytes(number.tobytes(), "little" if number.dtype.isnative else "big", signed=True)


def _split(word: int) -> tuple[int, int]:
    slot = (word + _SLOT // 2) // _SLOT
    return slot, word - slot * _SLOT


def _value(word: int, slots: list[int]) -> int:
    slot, offset = _split(word)
    return slots[slot] + offset


def _write(address: int, data: bytes, stream: int) -> None:
    """By fills, which hold their values. A copy in a graph would read the host's memory in every launch."""
    width = math.gcd(len(data), 4)
    for start in range(0, len(data), width):
        part = int.from_bytes(data[start : start + width], "little")
        driver.call(f"cuMemsetD{8 * width}Async", address + start, part, 1, stream)


class Launch:
    """`words` are the fields of the struct that the kernel takes."""

    def __init__(self, variant: str, function: int, threads: int, words: Sequence[int]) -> None:
        self.variant, self._function, self._grid = variant, function, -(-threads // BLOCK)
        self._launch = driver.function("cuLaunchKernel", 11)
        self._constant = struct.pack(f"{len(words)}Q", *(word % 2**64 for word in words))
        self._varying = [(place, *_split(word)) for place, word in enumerate(words) if abs(word) >= _SLOT // 2]
        self._spare: list[tuple[memoryview, int]] = []  # threads that launch at once each need a struct

    def __call__(self, slots: list[int], stream: int) -> None:
        try:
            fields, extra = taken = self._spare.pop()
        except IndexError:
            fields, extra = taken = self._new_struct()
        for place, slot, offset in self._varying:
            fields[place] = slots[slot] + offset
        status = self._launch(self._function, self._grid, 1, 1, BLOCK, 1, 1, 0, stream, 0, extra)
        self._spare.append(taken)  # the driver has made its copy
        if status:
            raise driver.failure("cuLaunchKernel", status)

    def _new_struct(self) -> tuple[memoryview, int]:
        """Its fields, and the address of an `extra` that points to them. That and their size follow them in memory."""
        size = len(self._constant)
        memory = bytearray(self._constant + bytes(6 * 8))
        start = driver.address_of(memory)
        struct.pack_into("6Q", memory, size, size, _BUFFER, start, _BUFFER_SIZE, start + size, _END)
        return memoryview(memory).cast("q"), start + size + 8


class Fill(NamedTuple):
    block: int  # a word of workspace
    byte: int
    size: int

    def __call__(self, slots: list[int], stream: int) -> None:
        driver.call("cuMemsetD8Async", slots[self.block // _SLOT], self.byte, self.size, stream)


class Store(NamedTuple):
    block: int
    number: int  # a word
    size: int

    def __call__(self, slots: list[int], stream: int) -> None:
        number = _value(self.number, slots).to_bytes(8, "little", signed=True)
        _write(slots[self.block // _SLOT], number[: self.size], stream)


class Upload(NamedTuple):
    block: int
    host: bytes

    def __call__(self, slots: list[int], stream: int) -> None:
        address = slots[self.block // _SLOT]
        if driver.is_capturing(stream):
            _write(address, self.host, stream)
        else:
            driver.call("cuMemcpyHtoDAsync_v2", address, driver.address_of(self.host), len(self.host), stream)


class Download(NamedTuple):
    word: int
    host: Array

    def __call__(self, slots: list[int], stream: int) -> None:
        if driver.is_capturing(stream):
            raise CudaError("a CUDA graph cannot capture a wait for the device; do this after launching the graph")
        driver.download(self.host, _value(self.word, slots), stream)


class LaunchPlan:
    """`libraries` are those that the arrays are from. The work goes on the first one's current stream."""

    def __init__(self, op: str, device: driver.Device, libraries: Sequence[ArrayLibrary]) -> None:
        self.op, self.device = op, device
        self._library, *self._others = libraries
        self.steps: list[Launch | Fill | Store | Upload | Download] = []
        self.workspace: list[Callable[[], Any]] = []  # each makes one of the first library's arrays
        self.check: tracker.Check | None = None  # if indices may be out of range

    def run(self, addresses: Sequence[int], numbers: Sequence[Array]) -> None:
        """With an address for each of its queue's `arrays`, and a 0-d array of the same dtype for each of `numbers`."""
        device = self.device
        slots = [0, *map(bits, numbers), *addresses, 0, 0, 0] if numbers else [0, *addresses, 0, 0, 0]
        is_pushed = device.push_unless_current()
        try:
            stream = self._library.current_stream(device.ordinal)
            if self._others or self.workspace:
                self._run_in_order(slots, stream)
            else:
                for step in self.steps:
                    step(slots, stream)
        except CudaError as error:
            raise CudaError(f"{self.op}: {error}") from None
        finally:
            if is_pushed:
                driver.ask("cuCtxPopCurrent_v2")

    def check_streams(self) -> None:
        try:
            self._streams()
        except CudaError as error:
            raise CudaError(f"{self.op}: {error}") from None

    def _streams(self) -> list[int]:
        """The one that the work goes on, and then any others that it must keep in order with."""
        used = [*dict.fromkeys(each.current_stream(self.device.ordinal) for each in (self._library, *self._others))]
        if len(used) > 1 and any(map(driver.is_capturing, used)):
            problem = "a CUDA graph cannot capture a call on arrays whose libraries have different current streams"
            raise CudaError(f"{problem}; view them all as arrays of the library that is capturing")
        return used

    def _run_in_order(self, slots: list[int], stream: int) -> None:
        others = self._streams()[1:] if self._others else []
        for other in others:
            driver.order(other, stream)
        try:
            if not self.check:
                self._run_steps(slots, stream)
                return
            is_deferring = tracker.is_deferring()
            with tracker.tracking(self.device, stream, self.check) as (address, number):
                slots[-3:] = is_deferring, number, address
                self._run_steps(slots, stream)
        finally:
            for other in others:
                driver.order(stream, other)

    def _run_steps(self, slots: list[int], stream: int) -> None:
        """The library reuses the workspace only for later work on this stream, so it can be let go at once."""
        blocks = [make() for make in reversed(self.workspace)]
        if blocks and not self._library.keeps_captured and driver.is_capturing(stream):
            _captured.extend(blocks)
        slots[-3:-3] = map(self._library.address, blocks)
        for step in self.steps:
            step(slots, stream)
