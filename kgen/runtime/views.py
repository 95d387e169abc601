"""Binds a schedule to a call's extents: the variant of each kernel, and the view in which it sees each buffer."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kgen.ir.shapes import Extents
from kgen.ir.symbols import shape_of
from kgen.runtime import device
from kgen.runtime.library import Library
from kgen.schedule import variants
from kgen.schedule.buffers import Along, Buffer, Load, Placement, Schedule, Step, axes_of
from kgen.schedule.kernels import SHORT_LIMIT, Kernel
from kgen.spec.model import Elemwise, Reduce

UNUSED = np.zeros((), bool)  # the input of a kernel that reads nothing


class View(NamedTuple):
    """How a kernel sees a buffer."""

    buffer: Buffer
    stored: Extents | None = None  # the shape that it is written in, if that is not its own
    shape: Extents | None = None  # None if it can be taken as it is
    axes: tuple[int | None, ...] = ()  # its axis for each of the kernel's, or None where it repeats

    def of(self, array: Any) -> Any:
        if self.stored is not None:  # it is new, or a vector
            step = array.strides[-1] if array.ndim else array.dtype.itemsize
            array = device.viewed(array, self.stored, device.dense_strides(self.stored, step))
        if self.shape is None:
            return array
        return device.viewed(array, self.shape, [0 if axis is None else array.strides[axis] for axis in self.axes])


class Bound(NamedTuple):
    """A step, for certain extents."""

    kernel: Kernel
    along: Along | None  # for a fold
    inputs: list[View]
    outputs: list[View]
    shapes: tuple[Extents, ...]  # of all those, as the kernel sees them
    likes: list[list[View]]  # for each output, the parameters that it is laid out as
    last_read: list[Buffer]  # that no later step reads

    @property
    def wanted(self) -> tuple[Kernel, variants.Build]:
        return self.kernel, variants.likely(self.kernel, self.shapes[: len(self.inputs)], self.along)


@lru_cache(256)
def bound(library: Library, schedule: Schedule, extents: Extents) -> list[Bound]:
    steps, read_later = [], set(schedule.results)
    for step in reversed(schedule.steps):
        read = {load.buffer for load in step.inputs}
        steps.append(_bind(library, step, extents, list(read - read_later)))
        read_later |= read | {load.buffer for output in step.outputs for load in output.buffer.like}
    return steps[::-1]


def _bind(library: Library, step: Step, extents: Extents, last_read: list[Buffer]) -> Bound:
    shape, kernel = shape_of(step.dims, extents), step.kernel
    inputs = [_view(buffer, placement, shape, shape_of(buffer.dims, extents)) for buffer, placement in step.inputs]
    axes, outputs = {axis + len(shape) for axis in step.axes}, []
    for buffer, placement, dims in step.outputs:
        own = shape_of(dims, extents)
        view = _view(buffer, placement, shape, own, folded=set() if kernel.over else axes)
        outputs.append(view if dims == buffer.dims else view._replace(stored=own))
    mask = sum(1 << axis for axis in axes)
    along = None if isinstance(kernel.spec, Elemwise) else Along(mask, kernel.over, step.size, step.needs_elements)
    if along and not _span(step, shape):  # a fold takes its shape from its inputs
        inputs[0] = View(step.inputs[0].buffer, None, shape, axes_of(step.inputs[0].placement, len(shape)))
    if isinstance(kernel.spec, Reduce) and not kernel.over and library.has_positions(kernel):
        kernel = kernel._replace(long=not 0 < math.prod(shape[axis] for axis in axes) <= SHORT_LIMIT)
    seen = [(view.shape, view.stored, shape_of(view.buffer.dims, extents)) for view in inputs + outputs]
    shapes = tuple([next(shape for shape in each if shape is not None) for each in seen])
    likes = [[_like(buffer, load, extents) for load in buffer.like] for buffer, _, _ in step.outputs]
    return Bound(kernel, along, inputs, outputs, shapes, likes, last_read)


def _span(step: Step, shape: Extents) -> bool:
    """Whether the inputs together have the whole shape."""
    reached = {axis for load in step.inputs for axis in load.placement}
    covers = all(extent == 1 or axis in reached for axis, extent in enumerate(shape, -len(shape)))
    return covers and any(len(load.placement) >= len(shape) for load in step.inputs)


def _like(buffer: Buffer, load: Load, extents: Extents) -> View:
    return _view(*load, shape_of(buffer.dims, extents), shape_of(load.buffer.dims, extents), folded=set())


def _view(buffer: Buffer, placement: Placement, domain: Extents, own: Extents, folded: set[int] | None = None) -> View:
    """Broadcasting supplies an input's first axes. An output has them all, or lacks just the `folded` ones."""
    axes = axes_of(placement, len(domain))
    kept = [d - len(domain) for d in range(len(domain)) if folded and len(own) < len(domain) and d not in folded]
    places = kept if kept or (folded and not own) else range(-len(own) if folded is None else -len(domain), 0)
    in_order = len(own) == len(places) <= len(domain) and all(map(_lies_along, placement, places))
    if in_order and (own or folded is None or len(folded) == len(domain)):
        return View(buffer)
    return View(buffer, None, tuple([1 if axis is None else own[axis] for axis in axes]), axes)


def _lies_along(axis: int, place: int) -> bool:
    return axis in (0, place)
