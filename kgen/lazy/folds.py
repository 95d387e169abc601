"""Reductions and scans of Dask arrays. Blocks hand their states on as records with a spec's fields."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from kgen.lazy import blocks, steps
from kgen.lazy.steps import Job
from kgen.runtime.folds import FoldCall, Prepared
from kgen.spec.model import Scan

FAN_IN = 16  # states that one task joins along an axis


def fold(call: FoldCall, operands: Sequence[Any], prepared: Prepared) -> list[Any]:
    op, kernel, axes = call.spec.name, prepared.kernel, prepared.view.axes
    given = [
        x if np.ndim(x) or not isinstance(x, int | float) else ready
        for x, ready in zip(operands, prepared.inputs, strict=False)
    ]
    inputs, scans = blocks.aligned(op, given), isinstance(call.spec, Scan)
    if len(axes) != 1 and (scans or not call.takes_several_axes):  # the order of the elements counts
        inputs, axes = blocks.aligned(op, [x.reshape(-1) for x in inputs]), (0,)
    job = Job(call.library, op, kernel.dtype, axes, kernel.exclusive, kernel.reverse, prepared.results)
    chunks, count = inputs[0].chunks, prepared.view.length
    starts = [0, *accumulate(chunks[axes[0]])] if axes else []
    states = _states(job, partial(_fold_block, job, starts, count), inputs)
    if scans:
        whole = states.rechunk({axes[0]: -1})
        (before,) = blocks.mapped(op, partial(_records, steps.before, job), [whole], [job.record], whole.chunks)
        scan = partial(_scan_block, job, starts, count)
        return blocks.mapped(op, scan, [*inputs, before.rechunk({axes[0]: 1})], prepared.results, chunks)
    while any(states.numblocks[axis] > 1 for axis in axes):
        states = _states(job, partial(_records, steps.joined, job), [states.rechunk(dict.fromkeys(axes, FAN_IN))])
    results = blocks.mapped(op, partial(_write_block, job, count), [states], prepared.results, states.chunks)
    return [(result.squeeze(axes) if not prepared.keepdims else result).reshape(prepared.shape) for result in results]


def _states(job: Job, function: Any, inputs: Sequence[Any]) -> Any:
    """One for each block along the job's axes."""
    chunks = tuple((1,) * len(sizes) if axis in job.axes else sizes for axis, sizes in enumerate(inputs[0].chunks))
    return blocks.mapped(job.name, function, inputs, [job.record], chunks)[0]


def _fold_block(job: Job, starts: Sequence[int], count: int, *inputs: Any, block_id: Any = None) -> Any:
    number = block_id[job.axes[0]] if job.axes else None
    if number is not None and job.reverse:
        turned = [np.flip(x, job.axes) for x in inputs]
        return _packed(job, steps.folded(job, starts[number + 1] - 1, -1, count, *turned))
    return _packed(job, steps.folded(job, 0 if number is None else starts[number], 1, count, *inputs))


def _scan_block(job: Job, starts: Sequence[int], count: int, *inputs: Any, block_id: Any = None) -> Any:
    return steps.scanned(job, starts[block_id[job.axes[0]]], count, *_fields(inputs[-1]), *inputs[:-1])


def _write_block(job: Job, count: int, states: Any) -> Any:
    return steps.written(job, count, *_fields(states))


def _records(step: Any, job: Job, states: Any) -> Any:
    return _packed(job, step(job, *_fields(states)))


def _fields(states: Any) -> list[Any]:
    return [states[name] for name in states.dtype.names]


def _packed(job: Job, fields: Sequence[Any]) -> Any:
    states = np.empty(fields[0].shape, job.record)
    for name, field in zip(job.program.state, fields, strict=True):
        states[name] = field
    return states
