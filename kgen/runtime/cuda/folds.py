"""Reductions, scans and row kernels on a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.plan import launches, layouts, shapes
from kgen.plan.kernels import Kernel
from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda.elemwise import apart
from kgen.runtime.cuda.queue import Queue, open_queue
from kgen.runtime.device import DeviceArray, dense_strides
from kgen.runtime.library import Library
from kgen.spec.model import Reduce, Row

_FEW_COLUMNS = 8  # too few to fill a memory transaction


def run(
    library: Library,
    kernel: Kernel,
    axes: int,
    inputs: Sequence[Any],
    targets: Sequence[DeviceArray],
    shape: tuple[int, ...],
    dtypes: Sequence[np.dtype],
) -> list[DeviceArray]:
    """`axes` has a bit for each axis of B. `shape` and `dtypes` are those of the results."""
    with open_queue(kernel.spec.name, library, [*inputs, *targets]) as queue:
        results = list(targets) or [queue.result(shape, dtype) for dtype in dtypes]
        enqueue(queue, library, kernel, axes, inputs, results)
    return results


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
    operands = [*inputs, *(_lined_up(out, shape, mask * reduces) for out in outputs)]
    memory, lead = [dtype_of(x.dtype) for x in operands], max(range(len(inputs)), key=lambda k: len(inputs[k].span))
    every = layouts.line_up(shape, operands)
    slots = layouts.in_memory_order((axis for d, axis in enumerate(every) if not mask >> d & 1), lead)
    along = [axis for d, axis in enumerate(every) if mask >> d & 1]
    if reduces and program.commutative and not program.read.uses("index"):
        along = layouts.in_memory_order(along, lead)
    slots, along = layouts.merge(slots, len(operands)), layouts.merge(along, len(operands))

    tiled = [k for k in range(len(inputs if reduces else operands)) if not (is_row and k in program.per_row)]
    pack, length = layouts.pack_length(memory[: len(inputs) if reduces else None]), layouts.size_of(along)
    packed = len(along) == 1 and not (kernel.reverse and length % pack)
    packed &= all(layouts.is_packed(slots + along, k, operands[k].address, memory[k].size, pack) for k in tiled)
    by_rows = layouts.distance(along[-1], lead) <= layouts.distance(slots[-1], lead)
    commutes = is_row or program.commutative
    if slots[-1].extent < _FEW_COLUMNS and not (reduces and commutes):
        by_rows |= length >= launches.BLOCK
    work = launches.Work(layouts.size_of(slots), length, pack, by_rows, commutes, queue.device.threads)

    addresses = list(map(queue.word, operands))
    walks = [*layouts.layout_words(queue.op, slots, 64), *layouts.layout_words(queue.op, along, 64)]
    partials, chunks, fields = 0, 0, 0 if is_row else len(program.state)
    for launch in launches.BY_FAMILY[kernel.spec.family](work):
        earlier, flags, looks_back = (partials, chunks), 0, not reduces and launch.variant == "long_rows"
        chunks = launch.chunks
        if looks_back or (chunks > 1 and (reduces or not partials)):
            partials = queue.workspace((work.slots, chunks, 1 + looks_back, fields), np.int64).address
        if looks_back:
            flags = queue.workspace((1 + work.slots * chunks,), np.uint32, fill=0).address
        sharing = [launch.width, packed, chunks, launch.chunk_length, launch.interleaved, partials, *earlier, flags]
        words = [*addresses, *sharing, *walks]
        queue.launch(library, library.on_device(kernel, memory), launch.variant, launch.threads, words)


def _lined_up(out: DeviceArray, shape: tuple[int, ...], dropped: int) -> DeviceArray:
    """An output with the inputs' axes: a reduction's may lack those of B, and a scan's may be flat."""
    if out.ndim == len(shape):
        return out
    if not dropped:
        return out.viewed(shape, dense_strides(shape, out.strides[0]))
    kept = zip(out.shape, out.strides, strict=True)
    extents, strides = zip(*((1, 0) if dropped >> d & 1 else next(kept) for d in range(len(shape))), strict=True)
    return out.viewed(extents, strides)
