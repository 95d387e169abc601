"""The pool of the GPUArrays that kgen makes. Its blocks are reused in the order of the default stream.

PyCUDA's own allocator waits for the device when it frees, and its pool needs the context to be pushed.
"""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

from kgen.runtime.cuda import driver

_SMALLEST = 512  # bytes
_SIZE_BITS = 4  # sizes are rounded up to this many leading bits, which wastes at most an eighth


class Block(int):
    """Device memory that lasts as long as this number. There is a subclass for each device and size."""

    __slots__ = ()
    context: ClassVar[int]
    spare: ClassVar[list[int]]

    def __del__(self) -> None:
        self.spare.append(int(self))

    def __reduce__(self) -> Any:
        return int, (int(self),)  # a copy owns nothing


def rounded(size: int) -> int:
    step = max(_SMALLEST, 1 << size.bit_length() >> _SIZE_BITS)
    return -(-size // step) * step


class Pool:
    def __init__(self, device: driver.Device) -> None:
        self._device = device
        self._kinds: dict[int, type[Block]] = {}  # by size

    def allocate(self, size: int) -> Block:
        return self.allocator(int(size))()

    def allocator(self, size: int) -> Callable[[], Block]:
        size = rounded(max(1, size))
        if size not in self._kinds:
            fields = {"__slots__": (), "context": self._device.handle, "spare": []}
            self._kinds.setdefault(size, type("Block", (Block,), fields))
        kind = self._kinds[size]

        def allocate() -> Block:
            try:
                return kind(kind.spare.pop())
            except IndexError:
                pass
            return kind(self._new(size))

        return allocate

    def _new(self, size: int) -> int:
        with self._device.current("allocating"):
            with suppress(MemoryError):
                return driver.ask("cuMemAlloc_v2", size)
            gc.collect()
            for kind in list(self._kinds.values()):
                with suppress(IndexError):
                    while True:
                        driver.call("cuMemFree_v2", kind.spare.pop())
            return driver.ask("cuMemAlloc_v2", size)


pool = cache(Pool)
