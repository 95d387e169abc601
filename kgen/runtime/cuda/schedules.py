"""Runs a schedule on a device, as one launch plan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.ir.shapes import Extents
from kgen.ir.symbols import shape_of
from kgen.runtime import device
from kgen.runtime.cuda import elemwise, folds, queue, replays
from kgen.runtime.recorder import Constant, DevicePart, Recorder, Value
from kgen.runtime.views import UNUSED, Bound
from kgen.schedule.buffers import Buffer, Schedule


def run(
    recorder: Recorder,
    schedule: Schedule,
    steps: Sequence[Bound],
    extents: Extents,
    parameters: Sequence[Value],
    direct: Mapping[Buffer, Value],
    late: Mapping[Buffer, Value],
) -> list[Value]:
    """Kernels write to the arrays in `direct`. Those in `late` get copies at the end."""
    name, library = recorder.name, recorder.library

    def described(x: Value) -> Any:
        whole = device.recognise(name, x.now) or x.now
        return device.section_of(whole, x.section) if type(x) is DevicePart else whole

    def work() -> list[Any]:
        given = list(map(described, parameters))
        memory, targets = ({buffer: described(x) for buffer, x in each.items()} for each in (direct, late))
        device.is_used(
            name, [described(x) for x in parameters if type(x) is not Constant], [*memory.values(), *targets.values()]
        )
        wholes = [device.recognise(name, x.now) or x.now for x in (*parameters, *direct.values(), *late.values())]
        with queue.open_queue(name, library, wholes) as work:
            spare: dict[tuple[Extents, np.dtype], list[Any]] = {}  # workspace that has had its last reader
            for step in steps:
                for buffer in (view.buffer for view in step.inputs if view.buffer not in memory):
                    memory[buffer] = UNUSED if buffer.parameter is None else given[buffer.parameter]
                for buffer in (view.buffer for view in step.outputs if view.buffer not in memory):
                    kind = shape_of(buffer.dims, extents), buffer.dtype.numpy
                    if buffer in schedule.results and buffer not in late:
                        memory[buffer] = work.result(*kind)
                    else:
                        memory[buffer] = spare[kind].pop() if spare.get(kind) else work.workspace(*kind)
                _enqueue(work, step, memory)
                for array in (memory[buffer] for buffer in step.last_read if buffer.maker):
                    spare.setdefault((array.shape, array.dtype), []).append(array)
            for buffer, target in targets.items():
                elemwise.copy(work, memory[buffer], target)
        return [targets.get(buffer) or memory[buffer] for buffer in schedule.results]

    return replays.record(recorder, parameters, [*direct.values(), *late.values()], work)


def allocate(recorder: Recorder, shape: Extents, dtype: np.dtype, beside: Value) -> Value:
    def work() -> list[Any]:
        with queue.open_queue(recorder.name, recorder.library, [device.recognise(recorder.name, beside.now)]) as work:
            return [work.result(shape, dtype)]

    return replays.record(recorder, [beside], [], work)[0]


def _enqueue(work: queue.Queue, step: Bound, memory: dict[Buffer, Any]) -> None:
    for view in step.inputs:
        if step.along or view.shape is not None or memory[view.buffer].ndim:
            memory[view.buffer] = work.upload(memory[view.buffer])
    inputs, outputs = ([view.of(memory[view.buffer]) for view in views] for views in (step.inputs, step.outputs))
    if not step.along:
        elemwise.enqueue(work, work.library, step.kernel, inputs, outputs)
    else:
        folds.enqueue(work, work.library, step.kernel, step.along.axes, inputs, outputs)
