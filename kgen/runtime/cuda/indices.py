"""Checks a mesh op's indices on the device, and makes the tables that its kernel reads. See indices.cuh."""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda import plans
from kgen.runtime.cuda.queue import Queue
from kgen.runtime.library import Library
from kgen.schedule import mesh
from kgen.schedule.kernels import INDICES, Kernel

Tables = dict[int, int]  # an address for each indexed axis


class Checked(NamedTuple):
    failure: int  # the address of the call's flag, or 0 if it has no indices
    targets: Tables
    lasts: Tables
    kept: Tables


def check(
    queue: Queue, library: Library, shape: tuple[int, ...], selection: mesh.Selection, *, settles: bool
) -> Checked:
    """`shape` is the data's. `lasts` and `kept`, which tell repeats apart, are made only if `settles`."""
    indices = {axis: queue.upload(index) for axis, index in selection.indices.items() if index.size}
    if not indices:
        return Checked(0, {}, {}, {})
    *starts, entries = accumulate((index.size for index in indices.values()), initial=0)
    firsts, calls = dict(zip(indices, starts, strict=True)), []
    failure = queue.workspace((), np.uint64, fill=0xFF).address
    tables = [queue.workspace((entries * wanted,), np.int64).address for wanted in (True, settles, settles)]
    described = {axis: (firsts[axis], index.shape, index.dtype) for axis, index in indices.items()}
    if not all(_is_known_in_range(selection.indices[axis], shape[axis]) for axis in indices):
        queue.track(partial(_error, queue.op, shape, described))
    for axis, index in indices.items():
        winners = queue.workspace((*index.shape[:-1], shape[axis] * settles), np.uint64, fill=0).address
        words = [queue.word(index), *(0, *index.strides)[-2:], index.shape[-1], index.size, shape[axis], firsts[axis]]
        words += [failure, tables[0], winners, *tables[1:], plans.TRACKER, plans.CALL_NUMBER]
        calls.append((Kernel(INDICES, dtype_of(index.dtype), target="cuda"), index.size, words))
    for variant in ("check", "settle") if settles else ("check",):
        for kernel, threads, words in calls:
            queue.launch(library, kernel, variant, threads, words)
    if queue.plan.check:
        queue.launch(library, calls[0][0], "report", 1, calls[0][2])
    return Checked(failure, *({axis: table + 8 * first for axis, first in firsts.items()} for table in tables))


def _is_known_in_range(index: Any, extent: int) -> bool:
    return isinstance(index, np.ndarray) and -extent <= int(index.min()) and int(index.max()) < extent


def _error(
    op: str, shape: tuple[int, ...], axes: dict[int, tuple[int, tuple[int, ...], np.dtype]], entry: int, index: int
) -> IndexError:
    axis = max(axis for axis in axes if axes[axis][0] <= entry)
    first, extents, dtype = axes[axis]
    position = tuple(map(int, np.unravel_index(entry - first, extents)))
    return mesh.out_of_range(op, axis, shape[axis], position, index % 2**64 if dtype.kind == "u" else index)
