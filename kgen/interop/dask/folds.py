"""Reductions and scans of Dask arrays. Blocks hand their states on as records with a fold's fields.

A reduction that may regroup joins its blocks' states in a tree. Every other fold hands one state from block to block.
"""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from kgen import tuning
from kgen.check.folding import Folder
from kgen.interop.dask import blocks, extents, steps
from kgen.interop.dask.steps import Job


def fold(job: Job, inputs: Sequence[Any]) -> list[Any]:
    """`inputs` are aligned. A reduction's results keep its axes."""
    shape = inputs[0].shape
    if len(job.axes) != 1 and (job.scans or not job.axes):
        flat = [blocks.reshaped(job.op, blocks.aligned(job.op, [x, inputs[0]])[0], [-1]) for x in inputs]
        along = (0,) if job.scans else (1,)
        results = fold(dataclasses.replace(job, axes=along), blocks.aligned(job.op, [x[:, None] for x in flat]))
        return [blocks.reshaped(job.op, result, shape) for result in results]
    inputs = _in_order(job, inputs)
    return _scan(job, inputs) if job.scans else _reduce(job, inputs)


def _in_order(job: Job, inputs: Sequence[Any]) -> Sequence[Any]:
    """Where the order of the elements counts, just one of the fold's axes may have several blocks."""
    lead, program = inputs[0], job.program
    inner = [axis for axis in job.axes if axis > _outer(job, lead) and lead.numblocks[axis] > 1]
    if not inner or (program.commutative and not program.read.uses("index")):
        return inputs
    if extents.are_unknown(inputs):
        raise extents.needed(job.op)
    wanted = {_outer(job, lead): "auto" if lead.size else -1} | dict.fromkeys(inner, -1)
    chunks = blocks.rechunked(lead, wanted).chunks
    return [blocks.rechunked(x, {axis: chunks[axis] for axis in wanted if x.shape[axis] != 1}) for x in inputs]


def _reduce(job: Job, inputs: Sequence[Any]) -> list[Any]:
    op, (first, count), chunks = job.op, positions(job, inputs[0]), kept(job, inputs[0])
    given = [*_needed(job, first, count), *inputs]
    if job.program.sequential:
        axis = _outer(job, inputs[0])
        states = part(blocks.chained(op, partial(_resume, job), init(job), given, axis, False, chunks), axis, -1, None)
    else:
        states = blocks.each(op, partial(_fold_block, job), given, chunks, job.record)
    while any(states.numblocks[axis] > 1 for axis in job.axes):
        states = states.rechunk(dict.fromkeys(job.axes, tuning.FAN_IN))
        states = blocks.each(op, partial(_join, job), [states], kept(job, states), job.record)
    return blocks.mapped(op, partial(_write_total, job), [count, states], states.chunks, job.results)


def _scan(job: Job, inputs: Sequence[Any]) -> list[Any]:
    """Each block goes on from the very state that the one before it ended in, so a rising sum never falls."""
    op, (axis,), chunks = job.op, job.axes, inputs[0].chunks
    first, count = positions(job, inputs[0])
    given = [*_needed(job, first, count), *inputs]
    chained = partial(blocks.chained, op, axis=axis, reverse=job.reverse, kept=kept(job, inputs[0]))
    others = (1, None) if job.reverse else (None, -1)
    if job.program.sequential:
        before = part(chained(partial(_resume, job), init(job), given), axis, *others)
        own = blocks.each(op, partial(_scan_block, job), [before, *given], chunks, job.record)
    else:
        own = blocks.each(op, partial(_scan_block, job, None), given, chunks, job.record)
        before = part(chained(partial(_advance, job), init(job), [own]), axis, *others)
    given = [before, own, *_needed(job, first, count, writing=True), *inputs]
    return blocks.mapped(op, partial(_write_block, job), given, chunks, job.results)


def _outer(job: Job, x: Any) -> int:
    return next((axis for axis in job.axes if x.shape[axis] != 1), job.axes[0])


def kept(job: Job, x: Any) -> list[blocks.Sizes]:
    """The chunks of an array with one state for each block."""
    return [(1,) * len(sizes) if axis in job.axes else sizes for axis, sizes in enumerate(x.chunks)]


def part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x.blocks[(*[slice(None)] * axis, slice(start, stop))]


def last(block: Any, axis: int, count: int) -> Any:
    return block[(*[slice(None)] * axis, slice(block.shape[axis] - count, None))]


def positions(job: Job, x: Any) -> tuple[Any, Any]:
    """The `index` of each block's first element, and `count`."""
    chunks = [(1,) * (len(sizes) if axis in job.axes else 1) for axis, sizes in enumerate(x.chunks)]
    if math.isnan(sum(x.shape[axis] for axis in job.axes)):
        corner = x.blocks[tuple(slice(None if axis in job.axes else 1) for axis in range(x.ndim))]
        lengths = blocks.each(job.op, partial(_length, job.axes), [corner], chunks, np.int64)
    else:
        sizes = [x.chunks[axis] if axis in job.axes else (1,) for axis in range(x.ndim)]
        lengths = reduce(np.multiply, np.ix_(*(np.array(each, np.int64) for each in sizes)))
    first, count = lengths.cumsum(_outer(job, x)) - lengths, lengths.sum(keepdims=True)
    return blocks.as_lazy(job.op, first).rechunk(1), blocks.as_lazy(job.op, count)


def _needed(job: Job, first: Any, count: Any, *, writing: bool = False) -> list[Any]:
    """Those that are not used become zeros, so that no block waits for the sizes of others."""
    function = job.write if writing else job.program.read
    given = {"index": first, "count": count}
    return [
        x if function.uses(key) else blocks.as_lazy(job.op, np.zeros([1] * x.ndim, int)) for key, x in given.items()
    ]


def _length(axes: Sequence[int], block: Any) -> Any:
    return np.full([1] * block.ndim, math.prod(block.shape[axis] for axis in axes), np.int64)


def init(job: Job) -> Any:
    return packed(job, [field.value for field in Folder(job.program, job.carried).init(()).values()])


def _visited(job: Job, first: Any, count: Any, *inputs: Any) -> list[Any]:
    """The arguments of a step that takes a block's elements from first to last."""
    if not job.reverse:
        return [first, count, *inputs]
    return [first + inputs[0].shape[job.axes[0]] - 1, count, *(np.flip(x, job.axes) for x in inputs)]


def _fold_block(job: Job, *given: Any) -> Any:
    return packed(job, steps.folded(job, False, *given))


def _join(job: Job, states: Any) -> Any:
    return packed(job, steps.joined(job, *fields(states)))


def _resume(job: Job, before: Any, *given: Any) -> Any:
    if not given[2].size:
        return _spread(job, before, given[2])
    return packed(job, steps.folded(job, False, *_visited(job, *given), *fields(before)))


def _scan_block(job: Job, before: Any, *given: Any) -> list[Any]:
    """The fields of the state after each element, in the order of the visit."""
    own: list[Any] = steps.folded(job, True, *_visited(job, *given), *([] if before is None else fields(before)))
    return own


def _advance(job: Job, before: Any, own: Sequence[Any]) -> Any:
    if not own[0].size:
        return _spread(job, before, own[0])
    return packed(job, steps.applied(job, *fields(before), *(x.take([-1], job.axes[0]) for x in own)))


def _write_total(job: Job, count: Any, states: Any) -> Any:
    if job.needs_elements and not count.item():
        raise ValueError(f"{job.op}: the axis is empty, so there is no result")
    return steps.written(job, count, *fields(states))


def _write_block(job: Job, before: Any, own: Sequence[Any], first: Any, count: Any, *inputs: Any) -> Any:
    (axis,), lead, goes_on = job.axes, inputs[0], not job.program.sequential
    if job.exclusive:
        starts = fields(_spread(job, init(job) if goes_on else before, lead))
        joined = (np.concatenate(pair, axis, dtype=pair[1].dtype) for pair in zip(starts, own, strict=True))
        own = [x[(*[slice(None)] * axis, slice(-1))] for x in joined]
    states = [*(fields(before) if goes_on else ()), *(np.flip(x, axis) if job.reverse else x for x in own)]
    if job.write.uses("index"):
        first = first + np.arange(lead.shape[axis]).reshape(-1, *[1] * (lead.ndim - axis - 1))
    return steps.scanned(job, first, count, *inputs, *states)


def _spread(job: Job, state: Any, block: Any) -> Any:
    return np.broadcast_to(state, [1 if axis in job.axes else extent for axis, extent in enumerate(block.shape)])


def fields(states: Any) -> list[Any]:
    return [states[name] for name in states.dtype.names]


def packed(job: Job, values: Sequence[Any]) -> Any:
    states = np.empty(np.shape(values[0]), job.record)
    for name, field in zip(job.carried, values, strict=False):
        states[name] = field
    return states
