"""Row kernels on Dask arrays whose chunks have whole rows. Each block is then read once, as a whole array would be."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kgen.interop.dask import blocks, extents
from kgen.locks import delays_forks
from kgen.runtime import launch
from kgen.runtime.library import library_of
from kgen.schedule.buffers import Along, Step
from kgen.schedule.kernels import Kernel
from kgen.schedule.variants import WHOLE


class CutRowsError(Exception):
    """The chunks cut the rows."""


@dataclass(frozen=True)
class _Job:
    op: str
    name: str  # the kernel's, which covers all that it computes
    axes: tuple[int, ...]
    outputs: tuple[tuple[np.dtype, bool], ...]  # each with whether it has one element for each row
    kernel: Kernel = field(compare=False, repr=False)

    def __dask_tokenize__(self) -> str:
        return repr(self)


def run(op: str, step: Step, inputs: Sequence[Any]) -> list[Any]:
    """`inputs` are aligned."""
    chunks, axes = inputs[0].chunks, tuple(sorted(axis + len(step.dims) for axis in step.axes))
    if any(len(chunks[axis]) > 1 for axis in axes):
        raise CutRowsError
    outputs = tuple((x.buffer.dtype.numpy, step.axes.isdisjoint(x.placement)) for x in step.outputs)
    job = _Job(op, step.kernel.name, axes, outputs, step.kernel)
    together = blocks.each(op, partial(_on_blocks, job), inputs, chunks, outputs[0][0])
    kept = [(1,) if axis in axes else sizes for axis, sizes in enumerate(chunks)]
    return [
        blocks.result(op, together, k, kept if per_row else chunks, dtype) for k, (dtype, per_row) in enumerate(outputs)
    ]


@delays_forks
def _on_blocks(job: _Job, *given: Any) -> list[Any]:
    inputs = [extents.on_host(job.op, block) for block in given]
    shape = inputs[0].shape
    kept = [1 if axis in job.axes else extent for axis, extent in enumerate(shape)]
    outputs = [np.empty(kept if per_row else shape, dtype) for dtype, per_row in job.outputs]
    layouts, mask = tuple((x.dtype, x.shape) for x in (*inputs, *outputs)), sum(1 << axis for axis in job.axes)
    launch.launcher(job.op, library_of((), None), _kernel(job), Along(mask), layouts, WHOLE)(*inputs, *outputs)
    return outputs


@lru_cache(256)
def _kernel(job: _Job) -> Kernel:
    """The same one for each task that has been sent a copy."""
    return job.kernel
