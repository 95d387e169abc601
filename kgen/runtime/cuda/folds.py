"""Reductions, scans and row kernels on a device."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kgen import tuning
from kgen.ir import shapes
from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda.elemwise import apart
from kgen.runtime.cuda.queue import Queue
from kgen.runtime.device import DeviceArray
from kgen.runtime.library import Library
from kgen.schedule import launches, layouts
from kgen.schedule.kernels import Kernel
from kgen.schedule.variants import WHOLE, Build
from kgen.spec.model import Reduce, Row


def enqueue(
    queue: Queue, library: Library, kernel: Kernel, axes: int, inputs: Sequence[Any], results: Sequence[DeviceArray]
) -> None:
    with apart(queue, results, inputs) as outputs:
        if results[0].size:
            _launch(queue, library, kernel, axes, [queue.upload(x) for x in inputs], outputs)


def _launch(
    queue: Queue, library: Library, kernel: Kernel, mask: int, inputs: list[DeviceArray], outputs: list[DeviceArray]
) -> None:
    shape, program = shapes.broadcast(queue.op, [x.shape for x in inputs]), library.program(kernel)
    reduces, is_row = isinstance(kernel.spec, Reduce), isinstance(kernel.spec, Row)
    operands = [*inputs, *(_lined_up(out, shape, mask) for out in outputs)]
    memory, lead = [dtype_of(x.dtype) for x in operands], max(range(len(inputs)), key=lambda k: len(inputs[k].span))
    every = layouts.line_up(shape, operands)
    slots = layouts.in_memory_order((axis for d, axis in enumerate(every) if not mask >> d & 1), lead)
    along = [axis for d, axis in enumerate(every) if mask >> d & 1]
    if reduces and program.commutative and not program.read.uses("index"):
        along = layouts.in_memory_order(along, lead)
    slots, along = layouts.merge(slots, len(operands)), layouts.merge(along, len(operands))

    kernel = library.on_device(kernel, memory)
    batch, length = launches.batch_of(kernel.spec, program, memory), layouts.size_of(along)
    by_rows = layouts.distance(along[-1], lead) <= layouts.distance(slots[-1], lead)
    commutes, itemsize = is_row or program.commutative, memory[lead].size
    is_sequential = not is_row and program.sequential
    if slots[-1].extent < tuning.FEW_COLUMNS and not (reduces and commutes):
        by_rows |= length >= launches.BLOCK
    is_aligned = layouts.is_packed(slots + along, lead, operands[lead].address, itemsize, batch.pack)
    is_aligned &= not (kernel.reverse and length % batch.pack)
    is_dense = len(along) == 1 and along[0].strides[lead] == itemsize
    starts_early = is_dense and length > tuning.SHORT_ROW and not is_aligned and not is_sequential
    reach, threads = length + starts_early * (batch.pack - 1), queue.device.threads
    may_go_across = len(along) == 1 and length > 0 and layouts.fits_32_bits(slots + along)
    across = may_go_across * (launches.SCATTERED if len(operands) <= launches.FEW_OPERANDS else 1)
    work = launches.Work(
        layouts.size_of(slots), reach, batch, by_rows, is_aligned, commutes, threads, slots[-1].extent, across
    )
    planned = (launches.sequential_launches if is_sequential else launches.BY_FAMILY[kernel.spec.family])(work)

    addresses, is_large = list(map(queue.word, operands)), work.slots * length >= tuning.WORTH_SPECIALISING
    for launch, shared in _with_workspace(queue, planned, work.slots, reduces, 0 if is_row else len(program.state)):
        bits = 32 if launch.variant == "across" else 64
        walks = [*layouts.layout_words(queue.op, slots, bits), *layouts.layout_words(queue.op, along, bits)]
        sharing = [launch.width, starts_early * (lead + 1), launch.chunks, launch.chunk_length, launch.interleaved]
        is_short = launch.variant == "across" and length <= tuning.SHORT_COLUMN
        build = Build(constants=(("FIXED_B", length),)) if is_short and is_large else WHOLE
        queue.launch(library, kernel, launch.variant, launch.threads, [*addresses, *sharing, *shared, *walks], build)


def _with_workspace(
    queue: Queue, planned: Iterable[launches.Launch], slots: int, reduces: bool, fields: int
) -> Iterator[tuple[launches.Launch, list[int]]]:
    """Each launch, with FoldCall's words from `partials` to `tickets`. A total takes up to 8 bytes for each field."""
    partials, chunks = 0, 0
    for launch in planned:
        earlier, tickets, chunks = (partials, chunks), 0, launch.chunks
        if launch.variant == "long_rows" and not reduces:
            board = slots * chunks * 2 * fields
            partials = queue.workspace((board + 1,), np.int64, fill=0).address
            tickets = partials + 8 * board
        elif chunks > 1 and (reduces or not partials):
            partials = queue.workspace((slots, chunks, fields), np.int64).address
        yield launch, [partials, *earlier, tickets]


def _lined_up(out: DeviceArray, shape: tuple[int, ...], dropped: int) -> DeviceArray:
    """An output with the inputs' axes: it may lack those of B."""
    if out.ndim == len(shape):
        return out
    kept = zip(out.shape, out.strides, strict=True)
    extents, strides = zip(*((1, 0) if dropped >> d & 1 else next(kept) for d in range(len(shape))), strict=True)
    return out.viewed(extents, strides)
