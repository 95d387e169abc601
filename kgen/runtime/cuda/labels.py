"""Checks a grouped fold's labels on the device, and sorts the positions by them. See labels.cuh."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kgen.runtime import groups
from kgen.runtime.cuda import plans
from kgen.runtime.cuda.queue import Queue
from kgen.runtime.device import DeviceArray
from kgen.schedule.buffers import Along

_DIGIT_BITS, _SORTED_CHUNK, _SUMMED_CHUNK = 5, 64, 32  # as in the header

Launcher = Callable[[str, int, Sequence[int]], None]


class Sorted(NamedTuple):
    """Addresses."""

    entries: int
    starts: int
    failure: int


def sort(queue: Queue, launch: Launcher, labels: DeviceArray, length: int, along: Along) -> Sorted:
    """`labels` broadcast to that length."""
    size = along.size
    step = next((stride for extent, stride in zip(labels.shape, labels.strides, strict=True) if extent > 1), 0)
    entries, spare = (queue.workspace((length, 2), np.int64).address for _ in range(2))
    starts, failure = queue.workspace((size + 2,), np.int64).address, queue.workspace((), np.uint64, fill=0xFF).address
    queue.track(partial(_error, queue.op, length, size, labels.dtype))

    def words() -> list[int]:
        own = [queue.word(labels), step, length, size, along.needs_elements, entries, starts, failure]
        return [*own, plans.TRACKER, plans.CALL_NUMBER]

    chunks = -(-length // _SORTED_CHUNK)
    lengths = [chunks << _DIGIT_BITS]
    while lengths[-1] > _SUMMED_CHUNK:
        lengths.append(-(-lengths[-1] // _SUMMED_CHUNK))
    counts = [queue.workspace((n,), np.int64).address for n in lengths]
    sums = list(zip(counts, lengths, [*counts[1:], 0], strict=True))
    launch("list", length, words())
    for shift in range(0, size.bit_length(), _DIGIT_BITS):
        digits = [entries, spare, length, shift, counts[0]]
        launch("count", chunks, digits)
        for variant, tiers in (("up", sums[:-1]), ("down", sums[::-1])):
            for tier in tiers:
                launch(variant, -(-tier[1] // _SUMMED_CHUNK), tier)
        launch("move", chunks, digits)
        entries, spare = spare, entries
    launch("starts", size + 2, words())
    launch("report", 1, words())
    return Sorted(entries, starts, failure)


def _error(op: str, length: int, size: int, dtype: np.dtype, position: int, label: int) -> Exception:
    if position >= length:
        return groups.empty(op, position - length)
    return groups.out_of_range(op, label % 2**64 if dtype.kind == "u" else label, size, position)
