"""Runs a schedule on Dask arrays, so that its steps compute just what they do on whole arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da

from kgen.interop.dask import blocks, extents, folds, groups, rows, steps, windows
from kgen.ir.symbols import Dims, shape_of
from kgen.runtime.views import UNUSED
from kgen.schedule.buffers import Buffer, Load, Output, Schedule, Step, axes_of
from kgen.spec.model import Elemwise, Row


class Run:
    def __init__(self, op: str, sizes: Sequence[int], parameters: Sequence[Any]) -> None:
        self._op, self._sizes, self._parameters = op, sizes, parameters
        self._made: dict[Buffer, Any] = {}

    def results(self, schedule: Schedule) -> list[Any]:
        for step in schedule.steps:
            self._run(step)
        return [self._made[buffer] for buffer in schedule.results]

    def _run(self, step: Step) -> None:
        shape = self._shape(step.dims)
        given = [self._input(load, len(shape)) for load in step.inputs]
        lacking = [n if all(x.shape[axis] == 1 for x in given) else 1 for axis, n in enumerate(shape)]
        filler = [] if set(lacking) <= {1} else [da.empty(self._known(lacking), chunks="auto" if all(lacking) else -1)]
        inputs = blocks.aligned(self._op, given + filler)[: len(given)]
        if isinstance(step.kernel.spec, Row):
            results = rows.run(self._op, step, inputs)
        elif isinstance(step.kernel.spec, Elemwise):
            job = steps.job_of(self._op, step)
            results = blocks.mapped(self._op, partial(steps.mapped, job), inputs, inputs[0].chunks, job.results)
        elif (job := steps.job_of(self._op, step)).is_grouped:
            numbers = [x for x, name in zip(given, job.program.inputs, strict=False) if name in job.numbers]
            results = groups.fold(job, inputs, numbers)
        else:
            results = (windows if job.over else folds).fold(job, inputs)
        for output, result in zip(step.outputs, results, strict=True):
            self._made[output.buffer] = self._stored(output, result)

    def _input(self, load: Load, ndim: int) -> Any:
        buffer, placement = load
        array = self._made.get(buffer, UNUSED) if buffer.parameter is None else self._parameters[buffer.parameter]
        return _arranged(blocks.as_lazy(self._op, array), axes_of(placement, ndim))

    def _stored(self, output: Output, result: Any) -> Any:
        result = _arranged(result, [axis + result.ndim if axis else None for axis in output.placement])
        shape = self._shape(output.buffer.dims)
        if shape == self._shape(output.dims):
            return result
        return blocks.reshaped(self._op, result, self._known(shape))

    def _shape(self, dims: Dims) -> tuple[int, ...]:
        return shape_of(dims, self._sizes)

    def _known(self, shape: Sequence[int]) -> Sequence[int]:
        if any(extent and extent % extents.UNKNOWN == 0 for extent in shape):
            raise extents.needed(self._op)
        return shape


def _arranged(x: Any, axes: Sequence[int | None]) -> Any:
    """A view with these of its axes, and a new one for each None. Those that are left out have one element."""
    kept = [axis for axis in axes if axis is not None]
    if len(kept) < x.ndim:
        x = blocks.rechunked(x, {axis: (1,) for axis in range(x.ndim) if axis not in kept})
        x = x[tuple(slice(None) if axis in kept else 0 for axis in range(x.ndim))]
    if kept != sorted(kept):
        x = x.transpose([sorted(kept).index(axis) for axis in kept])
    return x[tuple(None if axis is None else slice(None) for axis in axes)] if None in axes else x
