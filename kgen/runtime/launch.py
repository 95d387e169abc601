"""Runs a schedule on arrays of certain shapes, on the host or on a device."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any

import numpy as np

from kgen.ir.sections import Section
from kgen.ir.shapes import Extents
from kgen.ir.symbols import shape_of
from kgen.runtime import device
from kgen.runtime.executable import Empty, EmptyLike, Launch, ViewSection
from kgen.runtime.library import Library
from kgen.runtime.native import Layout
from kgen.runtime.recorder import DevicePart, Recorder, Value
from kgen.runtime.views import UNUSED, Bound, View, bound
from kgen.schedule import variants
from kgen.schedule.buffers import Along, Buffer, Schedule
from kgen.schedule.kernels import Kernel


def run(
    recorder: Recorder,
    schedule: Schedule,
    extents: Extents,
    parameters: list[Value],
    targets: Mapping[int, Value],
    places: Mapping[int, Value] = MappingProxyType({}),
    *,
    any_shape: bool = False,
    beside: Value | None = None,
    may_overlap: bool = False,
) -> list[Value]:
    """The results. `targets` has arrays for some of them, by their numbers. It takes over the list of `parameters`.

    `places` has new arrays for others. With `any_shape` the one kernel is a map, whose operands the runtime checks
    against each other. `beside` is a device array, for kernels that may read none. With `may_overlap`, targets that
    overlap parameters are likely to again.
    """
    steps, written = bound(recorder.library, schedule, extents), {schedule.results[k]: x for k, x in targets.items()}
    # A kernel copes with its own overlaps, but it must not overwrite what a later one reads.
    direct = {view.buffer: written.pop(view.buffer) for view in steps[-1].outputs if view.buffer in written}
    placed = {schedule.results[k]: x for k, x in places.items()}
    if beside or any(type(x.now) is not np.ndarray for x in (*parameters, *targets.values())):
        from kgen.runtime.cuda import schedules

        parameters += filter(None, [beside])
        return schedules.run(recorder, schedule, steps, extents, parameters, direct | placed, written)

    for buffer, target in list(direct.items()) if may_overlap else ():  # the smaller side goes through a copy
        clashing = [k for k, x in enumerate(parameters) if _clash(target.now, x.now)]
        if sum(parameters[k].now.size for k in clashing) >= target.now.size:
            written[buffer], clashing = direct.pop(buffer), []
        for k in clashing:
            parameters[k] = recorder.call(np.ndarray.copy, parameters[k])
    memory = direct | placed
    for buffer in schedule.inputs:
        if buffer.parameter is not None:
            memory[buffer] = parameters[buffer.parameter]
        else:
            shape = shape_of(buffer.dims, extents)
            memory[buffer] = recorder.call(np.asarray, device.viewed(UNUSED, shape, device.dense_strides(shape, 1)))
    parameters.clear()
    for step in steps:
        _run_step(recorder, step, extents, memory, any_shape)
    if targets:
        recorder.commit()
    for buffer, target in written.items():
        recorder.call(operator.setitem, target, ..., memory[buffer])
    return [written.get(buffer) or memory[buffer] for buffer in schedule.results]


def section_of(recorder: Recorder, array: Value, part: Section) -> Value:
    """As a parameter or a target."""
    if type(array.now) is not np.ndarray:
        return DevicePart(array, part)
    return recorder.call(_viewer(array.now.dtype, array.now.shape, part), array)


_viewer = lru_cache(1024)(ViewSection)


def place_of(array: Any, part: Section, axis: int) -> Any:
    """A section's stride along an axis, or for -1 its address, as a kernel takes a number."""
    whole: Any = array if type(array) is np.ndarray else device.recognise("", array)
    offset, strides = part.in_memory(whole.strides)
    if axis >= 0:
        return np.array(strides[axis], np.int64)
    return np.array(offset + (array.ctypes.data if whole is array else whole.address), np.int64)


def allocate(recorder: Recorder, shape: Extents, dtype: np.dtype, like: Value | None, beside: Value | None) -> Value:
    """On the host, its axes lie in the order of `like`'s. `beside` is an array on the device, if it is to be there."""
    if beside:
        from kgen.runtime.cuda import schedules

        return schedules.allocate(recorder, shape, dtype, beside)
    return recorder.call(Empty(dtype, shape), *filter(None, [like]))


def _run_step(recorder: Recorder, step: Bound, extents: Extents, memory: dict[Buffer, Value], any_shape: bool) -> None:
    def viewed(views: Sequence[View]) -> list[Value]:
        return [_viewed(recorder, view, memory[view.buffer]) for view in views]

    for buffer, likes in zip((view.buffer for view in step.outputs), step.likes, strict=True):
        shape, dtype = shape_of(buffer.dims, extents), buffer.dtype.numpy
        if buffer not in memory and likes and (any_shape or len(shape) > 1):  # so that all are walked in order
            memory[buffer] = recorder.call(EmptyLike(dtype), *viewed(likes))
        elif buffer not in memory:
            memory[buffer] = recorder.call(Empty(dtype, shape))
    operands = viewed(step.inputs + step.outputs)
    layouts = [(x.now.dtype, None if any_shape else shape) for x, shape in zip(operands, step.shapes, strict=True)]
    build = step.wanted[1]
    if step.kernel.kind == "map":
        build = variants.interleaved([x.now for x in operands[: len(step.inputs)]], operands[len(step.inputs)].now)
    recorder.call(launcher(recorder.name, recorder.library, step.kernel, step.along, tuple(layouts), build), *operands)
    for buffer in step.last_read:
        del memory[buffer]


def _clash(target: Any, other: Any) -> bool:
    """The runtime copes with one that is only shifted."""
    steps = [[stride * (n > 1) for n, stride in zip(x.shape, x.strides, strict=True)] for x in (target, other)]
    is_shifted = target.shape == other.shape and steps[0] == steps[1] and target.dtype == other.dtype
    return not is_shifted and bool(np.may_share_memory(target, other))


def _viewed(recorder: Recorder, view: View, array: Value) -> Value:
    """NumPy's own calls are the quickest, where they can make the view."""
    if view.stored is None and view.shape is None:
        return array
    kept = [axis for axis in view.axes if axis is not None]
    if view.stored is not None or view.shape is None or math.prod(view.shape) != array.now.size:
        return recorder.call(view.of, array)
    if kept == sorted(kept):
        return recorder.call(np.ndarray.reshape, array, view.shape)
    order = [*kept, *(axis for axis in range(array.now.ndim) if axis not in kept)]
    return recorder.call(np.ndarray.reshape, recorder.call(np.ndarray.transpose, array, order), view.shape)


@lru_cache(256)
def launcher(
    name: str,
    library: Library,
    kernel: Kernel,
    along: Along | None,
    given: Sequence[tuple[np.dtype, Extents | None]],
    build: variants.Build,
) -> Launch:
    program, layouts = library.program(kernel), [Layout(*each) for each in given]
    count = len(program.inputs)
    taken = zip(layouts[:count], program.inputs.values(), strict=True)
    binding = library.bind(kernel, taken, zip(layouts[count:], program.outputs.values(), strict=True), along, build)
    return Launch(name, library, kernel, build, binding, count, along.size if along else 0)
