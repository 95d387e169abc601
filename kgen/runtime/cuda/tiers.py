"""Rolling and grouped folds on a device. See tiers.cuh."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kgen.ir import shapes
from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda import elemwise, labels
from kgen.runtime.cuda.queue import Queue
from kgen.runtime.device import DeviceArray
from kgen.schedule import layouts
from kgen.schedule.buffers import Along
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Scan

_ROLLING_CHUNK, _GROUPED_CHUNK = 8, 32  # as in the headers


class _Tier(NamedTuple):
    states: int  # their address
    length: int


_NONE = _Tier(0, 0)


class _Call(NamedTuple):
    launch: Callable[[str, int, Sequence[int]], None]  # of a variant, with so many threads for each slot
    tier: Callable[[int], _Tier]  # of that length
    length: int
    is_sequential: bool


def enqueue(
    queue: Queue, kernel: Kernel, along: Along, inputs: Sequence[DeviceArray], results: Sequence[DeviceArray]
) -> None:
    library, axis = queue.library, along.axes.bit_length() - 1
    shape, program = shapes.broadcast(queue.op, [x.shape for x in inputs]), library.program(kernel)
    kernel = library.on_device(kernel, [dtype_of(x.dtype) for x in (*inputs, *results)])
    with elemwise.apart(queue, results, inputs) as outputs:
        operands, lead = [*inputs, *outputs], max(range(len(inputs)), key=lambda k: len(inputs[k].span))
        every = layouts.line_up(shape, operands)
        steps = every.pop(axis)
        slots = layouts.merge(layouts.in_memory_order(every, lead), len(operands))
        count, skipped = layouts.size_of(slots), shape[axis] - outputs[0].shape[axis] if along.over == "rolling" else 0
        starts = [queue.word(x) - skipped * steps.strides[k] * (k >= len(inputs)) for k, x in enumerate(operands)]
        goes_across = layouts.distance(slots[-1], lead) < layouts.distance(steps, lead)
        walk = [*starts, *steps.strides, goes_across, *layouts.layout_words(queue.op, slots, 64)]
        call = _Call(
            lambda variant, parts, words: queue.launch(library, kernel, variant, count * parts, [*words, *walk]),
            lambda length: _Tier(queue.workspace((count, length, len(program.state)), np.int64).address, length),
            shape[axis],
            program.sequential,
        )
        if along.over == "rolling":
            _roll(call, min(along.size, call.length), skipped)
            return
        for result, output in zip(results, outputs, strict=True):  # bad labels must leave it as it was
            if output is not result:
                elemwise.copy(queue, result, output)
        found = labels.sort(queue, partial(queue.launch, library, kernel), inputs[-1], call.length, along)
        _group(call, found, along.size, scans=isinstance(kernel.spec, Scan))


def _roll(call: _Call, window: int, skipped: int) -> None:
    tiers, spans = [_Tier(0, call.length)], [window]
    while spans[-1] >= 2 * _ROLLING_CHUNK and not call.is_sequential:
        tiers.append(call.tier(tiers[-1].length // _ROLLING_CHUNK))
        spans.append(spans[-1] // _ROLLING_CHUNK - 1)
        call.launch("chunks", tiers[-1].length, [window, call.length, skipped, 0, *tiers[-2], *tiers[-1], 0])
    above = _NONE
    for own, span in zip(reversed(tiers), reversed(spans), strict=True):
        results = _NONE if own is tiers[0] else call.tier(own.length)
        words = [window, call.length, skipped, span, *own, *above, results.states]
        call.launch("windows", -(-own.length // _ROLLING_CHUNK), words)
        above = results


def _group(call: _Call, found: labels.Sorted, groups: int, *, scans: bool) -> None:
    tiers = [_Tier(0, call.length)]
    while tiers[-1].length > _GROUPED_CHUNK and not call.is_sequential:
        tiers.append(call.tier(tiers[-1].length // _GROUPED_CHUNK))
    words = [
        [*found, groups, _GROUPED_CHUNK**k, *own, *above] for k, (own, above) in enumerate(pairwise([*tiers, _NONE]))
    ]
    for above, own_words in zip(tiers[1:], words, strict=False):
        call.launch("chunks", above.length, own_words)
    for own, own_words in zip(reversed(tiers), reversed(words), strict=True):
        if own is not tiers[0] or (scans and not call.is_sequential):
            call.launch("scan", -(-own.length // _GROUPED_CHUNK), own_words)
        else:
            call.launch("groups", groups + scans, own_words)
