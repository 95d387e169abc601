"""Rolling folds of Dask arrays. A block's first windows are led in by the end of the block before it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.array.overlap import ensure_minimum_chunksize

from kgen.interop.dask import blocks, extents, folds, steps
from kgen.interop.dask.steps import Job


def fold(job: Job, inputs: Sequence[Any]) -> list[Any]:
    """`inputs` are aligned."""
    (axis,), lead = job.axes, inputs[0]
    if np.isnan(length := lead.shape[axis]):
        raise extents.needed(job.op)
    sizes = ensure_minimum_chunksize(min(job.size - 1, length) or 1, lead.chunks[axis]) if length else (0,)
    inputs = [x if x.shape[axis] == 1 else blocks.rechunked(x, {axis: tuple(sizes)}) for x in inputs]
    before = [x.blocks[(*[slice(None)] * axis, [0, *range(x.numblocks[axis] - 1)])] for x in inputs]
    first, _ = folds.positions(job, inputs[0])
    return blocks.mapped(job.op, partial(_roll, job), [first, *inputs, *before], inputs[0].chunks, job.results)


def _roll(job: Job, first: Any, *given: Any) -> Any:
    (axis,), inputs, before = job.axes, given[: len(given) // 2], given[len(given) // 2 :]
    length, lead_in = inputs[0].shape[axis], min(job.size - 1, first.item())

    def led_in(x: Any, earlier: Any) -> Any:
        is_repeated = x.shape[axis] < length or earlier.shape[axis] < lead_in
        return x if is_repeated else np.concatenate([folds.last(earlier, axis, lead_in), x], axis)

    states = steps.folded(job, False, first - lead_in, np.zeros_like(first), *map(led_in, inputs, before))
    counts = np.minimum(first + 1 + np.arange(length).reshape(-1, *[1] * (first.ndim - axis - 1)), job.size)
    return steps.scanned(job, first, counts, *inputs, *(folds.last(x, axis, length) for x in states))
