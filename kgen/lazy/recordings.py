"""Runs the steps of a fused function on Dask arrays, so that they compute just what they do on whole arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from kgen.fusion.groups import Output
from kgen.fusion.recording import Recording
from kgen.fusion.steps import Step
from kgen.fusion.trace import Dims, Leaf, Source, axes_of, shape_of
from kgen.lazy import blocks, extents, folds, steps
from kgen.runtime import arrays
from kgen.spec.model import Elemwise


class Run:
    """`recording` was made for `stand_ins`, which have the dtypes and shapes of `values`."""

    def __init__(self, op: str, recording: Recording, values: Sequence[Any], stand_ins: Sequence[Any]) -> None:
        self._op, self._recording, self._has_unknown = op, recording, extents.are_unknown(values)
        if self._has_unknown and recording.uses_shapes:
            raise extents.needed(op)
        self._slots: Any = recording.tape.replay(stand_ins)
        self._arguments = {slot: values[slot] for slot, x in enumerate(stand_ins) if isinstance(x, np.ndarray)}
        self._made: dict[Source, Any] = {}

    def results(self) -> list[Any]:
        op, recording = self._op, self._recording
        for step in recording.all_steps:
            self._run(step)
        results = [self._made[source] for source in recording.results]
        if not recording.checks:
            return results
        flags = [self._made[source] for source in recording.checks.results]
        checked = partial(_checked, op, recording.checks.container)
        return [blocks.each(op, checked, [x, *flags], x.chunks, x.dtype) for x in results]

    def _run(self, step: Step) -> None:
        shape, job = self._shape(step.dims), steps.job_of(self._op, step)
        given = [self._input(leaf, len(shape)) for leaf in step.inputs]
        lacking = [n if all(x.shape[axis] == 1 for x in given) else 1 for axis, n in enumerate(shape)]
        filler = [] if set(lacking) <= {1} else [da.empty(self._known(lacking), chunks="auto" if all(lacking) else -1)]
        inputs = blocks.aligned(self._op, given + filler)[: len(given)]
        if isinstance(step.kernel.spec, Elemwise):
            results = blocks.mapped(self._op, partial(steps.mapped, job), inputs, inputs[0].chunks, job.results)
        else:
            results = folds.fold(job, inputs)
        for output, result in zip(step.outputs, results, strict=True):
            self._made[output.target] = self._stored(output, result)

    def _input(self, leaf: Leaf, ndim: int) -> Any:
        source, placement = leaf
        if source.maker:
            array = self._made[source]
        elif source.slot is None:
            array = source.array
        elif source.slot in self._arguments:
            array = self._arguments[source.slot]
        else:
            array = arrays.from_number(self._op, self._slots[source.slot], source.dtype.numpy)
        return _arranged(blocks.as_lazy(self._op, array), axes_of(placement, ndim))

    def _stored(self, output: Output, result: Any) -> Any:
        result = _arranged(result, [axis + result.ndim if axis else None for axis in output.placement])
        shape = self._shape(output.target.dims)
        if shape == self._shape(output.dims):
            return result
        return blocks.reshaped(self._op, result, self._known(shape))

    def _shape(self, dims: Dims) -> tuple[int, ...]:
        return shape_of(dims, self._slots)

    def _known(self, shape: Sequence[int]) -> Sequence[int]:
        if self._has_unknown and any(extent and extent % extents.UNKNOWN == 0 for extent in shape):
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


def _checked(op: str, problem_in: Any, block: Any, *flags: Any) -> Any:
    if problem := problem_in([np.bool_(flag) for flag in flags]):
        raise ValueError(f"{op}: {problem}")
    return block
