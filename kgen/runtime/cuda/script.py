"""One call's work on a device, in a form that can run on any arrays that are laid out alike.

What differs from run to run is in numbered slots. A *word* is a slot's value plus an offset, held as
one integer so that it can be added to like an address. Slot 0 holds zero, so plain numbers are words too.
"""

import struct
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from kgen.runtime.cuda import driver, streams, tracker
from kgen.runtime.cuda.streams import Stream
from kgen.schedule.launches import BLOCK

_SLOT = 1 << 72  # far more than any offset

# Slots count up from 1 for the arrays, and down from -1 for these and then the workspace.
TRACKER, CALL_NUMBER, IS_DEFERRING = -_SLOT, -2 * _SLOT, -3 * _SLOT
_UNTRACKED = (0, 0, 0)


def array_word(number: int) -> int:
    return (1 + number) * _SLOT


def workspace_word(number: int) -> int:
    return IS_DEFERRING - (1 + number) * _SLOT


def _split(word: int) -> tuple[int, int]:
    slot = (word + _SLOT // 2) // _SLOT
    return slot, word - slot * _SLOT


class Launch:
    """`words` are the fields of the struct that the kernel takes."""

    def __init__(self, variant: str, function: int, threads: int, words: Sequence[int]) -> None:
        self.variant, self._function, self._grid = variant, function, (-(-threads // BLOCK), 1)
        self._parts: list[bytes | int] = []
        self._varying: list[tuple[int, int, int]] = []  # a place among the parts, a slot and an offset
        for is_plain, run in groupby(words, lambda word: abs(word) < _SLOT // 2):
            if is_plain:
                plain = [word % 2**64 for word in run]
                self._parts.append(struct.pack(f"{len(plain)}Q", *plain))
            for word in () if is_plain else run:
                self._varying.append((len(self._parts), *_split(word)))
                self._parts.append(0)
        self._pack = struct.Struct("".join(f"{len(p)}s" if isinstance(p, bytes) else "q" for p in self._parts)).pack

    def __call__(self, slots: list[int], device: driver.Device, stream: Stream) -> None:
        parts = self._parts.copy()
        for place, slot, offset in self._varying:
            parts[place] = slots[slot] + offset
        # PyCUDA's public calls end in this one, after microseconds of packing their own.
        device.functions[self._function]._launch_kernel(self._grid, (BLOCK, 1, 1), self._pack(*parts), 0, stream.own)


class Fill(NamedTuple):
    block: int  # a word of workspace
    byte: int
    size: int

    def __call__(self, slots: list[int], device: driver.Device, stream: Stream) -> None:
        driver.pycuda().memset_d8_async(slots[self.block // _SLOT], self.byte, self.size, stream.own)


class Upload(NamedTuple):
    block: int
    host: np.ndarray[Any, Any]

    def __call__(self, slots: list[int], device: driver.Device, stream: Stream) -> None:
        driver.pycuda().memcpy_htod_async(slots[self.block // _SLOT], self.host, stream.own)


class Download(NamedTuple):
    word: int
    host: np.ndarray[Any, Any]

    def __call__(self, slots: list[int], device: driver.Device, stream: Stream) -> None:
        slot, offset = _split(self.word)
        stream.download(slots[slot] + offset, self.host)


class Script:
    """`current_streams` has a function for each library that the arrays are from. The first decides the stream."""

    def __init__(self, op: str, device: driver.Device, current_streams: Sequence[Callable[[int], int]]) -> None:
        self.op, self.device, self._current_streams = op, device, current_streams
        self.steps: list[Launch | Fill | Upload | Download] = []
        self.workspace: list[int] = []  # sizes
        self.describe_failure: tracker.Describe | None = None  # if it checks indices

    def run(self, addresses: Sequence[int]) -> None:
        device = self.device
        theirs = [current(device.ordinal) for current in self._current_streams]
        try:
            device.context.push()  # as Device.current does, but sooner
            try:
                stream = streams.beside(device, theirs[0])
                if any(theirs):
                    self._run_in_order(addresses, stream, list({*theirs} - {stream.handle}))
                else:
                    self._run_on(addresses, stream)
            finally:
                device.context.pop()
        except driver.pycuda().Error as error:
            raise driver.translated(self.op, error) from None

    def _run_in_order(self, addresses: Sequence[int], stream: Stream, others: list[int]) -> None:
        streams.order(others, [stream.handle])
        try:
            self._run_on(addresses, stream)
        finally:
            streams.order([stream.handle], others)

    def _run_on(self, addresses: Sequence[int], stream: Stream) -> None:
        if not self.describe_failure:
            self._run_steps(addresses, stream, _UNTRACKED)
            return
        is_deferring = tracker.is_deferring()
        with tracker.tracking(self.device, stream) as record:
            self._run_steps(addresses, stream, (is_deferring, record.enrol(self.describe_failure), record.address))

    def _run_steps(self, addresses: Sequence[int], stream: Stream, tracking: tuple[int, int, int]) -> None:
        blocks = []
        try:
            for size in reversed(self.workspace):
                blocks.append(stream.pool.allocate(size))
            slots = [0, *addresses, *map(int, blocks), *tracking]
            for step in self.steps:
                step(slots, self.device, stream)
        finally:
            while blocks:
                blocks.pop().free()
