"""Grouped folds of Dask arrays. A table of states goes from block to block, with a last row for the label -1.

A reduction that may regroup folds its blocks apart, and only joins their tables in that order.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kgen.interop.dask import blocks, folds, steps
from kgen.interop.dask.steps import Job
from kgen.runtime import groups


def fold(job: Job, given: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    """`given` are aligned, and the last is the labels. `numbers` are the inputs that a reduction's results read."""
    op, (axis,), (*inputs, labels) = job.op, job.axes, given
    labels = blocks.each(op, partial(_checked, job), [labels], labels.chunks, np.int64)
    first, counts = folds.positions(job, inputs[0])[0], _counts(job, labels)
    waited_for = counts if job.program.read.uses("count") else blocks.as_lazy(op, np.zeros([1] * labels.ndim, np.int64))
    elements, kept = [labels, first, waited_for, *inputs], folds.kept(job, inputs[0])
    chained = partial(blocks.chained, op, start=folds.init(job), axis=axis, reverse=False, kept=kept)
    if job.scans or job.program.sequential:
        tables = chained(partial(_resume, job), given=elements)
    else:
        tables = chained(partial(_join, job), given=[blocks.each(op, partial(_table, job), elements, kept, job.record)])
    if job.scans:
        own = [folds.part(tables, axis, None, -1), labels, first, counts if job.write.uses("count") else waited_for]
        return blocks.mapped(op, partial(_scan, job), [*own, *inputs], inputs[0].chunks, job.results)
    own = [counts, folds.part(tables, axis, -1, None), *numbers]
    chunks = [(job.size,) if d == axis else sizes for d, sizes in enumerate(kept)]
    return blocks.mapped(op, partial(_write, job), own, chunks, job.results)


def _checked(job: Job, labels: Any) -> Any:
    for label in labels[(labels < -1) | (labels >= job.size)][:1]:
        raise groups.out_of_range(job.op, label, job.size)
    return labels.astype(np.int64, copy=False)


def _counts(job: Job, labels: Any) -> Any:
    (axis,), kept = job.axes, folds.kept(job, labels)
    each = blocks.each(job.op, partial(_count, job), [labels], kept, np.int64)
    return folds.part(blocks.chained(job.op, np.add, np.int64(0), [each], axis, False, kept), axis, -1, None)


def _count(job: Job, labels: Any) -> Any:
    counts = np.roll(np.bincount(labels.ravel() + 1, minlength=job.size + 1), -1)
    counts[-1] = 0
    return counts.reshape([-1 if d in job.axes else 1 for d in range(labels.ndim)])


def _folded(job: Job, scans: bool, before: Any, labels: Any, first: Any, counts: Any, *inputs: Any) -> Any:
    """The fields of each element's state, or else of a table. It goes on from the table `before`, if there is one."""
    (axis,), flat = job.axes, labels.ravel()
    resumed = []
    if before is not None:
        is_first = np.zeros(labels.shape, bool)
        is_first.flat[np.unique(flat, return_index=True)[1]] = True
        resumed = [is_first, *(x.take(flat, axis) for x in folds.fields(before))]
    count = counts.take(flat, axis) if job.program.read.uses("count") else np.zeros_like(first)
    return steps.folded(job, scans, first, count, *inputs, *resumed, labels)


def _table(job: Job, *elements: Any) -> Any:
    return folds.packed(job, _folded(job, False, None, *elements))


def _whole(job: Job, table: Any, block: Any) -> Any:
    return np.broadcast_to(table, [job.size + 1 if d in job.axes else n for d, n in enumerate(block.shape)])


def _join(job: Job, before: Any, table: Any) -> Any:
    return folds.packed(job, steps.applied(job, *folds.fields(_whole(job, before, table)), *folds.fields(table)))


def _resume(job: Job, before: Any, labels: Any, first: Any, counts: Any, *inputs: Any) -> Any:
    before = _whole(job, before, inputs[0])
    after = folds.packed(job, _folded(job, False, before, labels, first, counts, *inputs))
    return np.where(_count(job, labels) > 0, after, before)


def _scan(job: Job, before: Any, labels: Any, first: Any, counts: Any, *inputs: Any) -> Any:
    (axis,), before = job.axes, _whole(job, before, inputs[0])
    states = _folded(job, True, before, labels, first, counts, *inputs)
    index = first + np.arange(labels.size).reshape(labels.shape)
    return steps.scanned(job, index, counts.take(labels.ravel(), axis, mode="wrap"), *inputs, *states)


def _write(job: Job, counts: Any, table: Any, *numbers: Any) -> Any:
    counts, table = (x[(*[slice(None)] * job.axes[0], slice(-1))] for x in (counts, table))
    for group in np.flatnonzero(counts == 0)[: int(job.needs_elements)]:
        raise groups.empty(job.op, group)
    return steps.written(job, counts, *numbers, *folds.fields(table))
