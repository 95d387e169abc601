"""Puts a call's launch plan into an executable, with guards for all that its planning has looked at."""

import operator
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from kgen.runtime import device
from kgen.runtime.cuda import queue
from kgen.runtime.cuda.libraries import LIBRARIES
from kgen.runtime.device import DeviceArray
from kgen.runtime.recorder import Recorder, Value, as_tuple
from kgen.schedule.layouts import PACK_BYTES

_NULL_PAGES = 1 << 32  # an address below it may be an offset into a storage that has been freed


def guard_layout(recorder: Recorder, array: Value, library: str) -> None:
    if array.register not in recorder.addresses:
        recorder.same_type(array)
        recorder.equal(recorder.call(LIBRARIES[library].traits, array))
        address = recorder.addresses[array.register] = recorder.call(LIBRARIES[library].address, array)
        recorder.equal(recorder.call(operator.mod, address, PACK_BYTES))
        recorder.same(recorder.call(operator.lt, address, _NULL_PAGES))


def record(
    recorder: Recorder, read: Sequence[Value], written: Sequence[Value], work: Callable[[], Sequence[DeviceArray]]
) -> list[Value]:
    """`work` runs one queue on device arrays and numbers, and gives the arrays that it has made or written."""
    queues: list[queue.Queue] = []
    token = queue.finished.set(queues)
    try:
        results = work()
    finally:
        queue.finished.reset(token)
    (done,), values = queues, {id(x.now): Value(x.now, x.register) for x in (*read, *written)}
    guard_arrays(recorder, read, written)

    addresses = [recorder.addresses[values[id(x.owner)].register] for x in done.arrays if id(x.owner) in values]
    for make, array in zip(done.makers, done.arrays[len(addresses) :], strict=True):
        made = values[id(array.owner)] = recorder.note(array.owner, make)
        addresses.append(recorder.note(array.address, LIBRARIES[array.library].address, made))
        recorder.addresses[made.register] = addresses[-1]
        recorder.made.add(made.register)
    numbers = [values.get(id(number), number) for number in done.numbers]
    if written or done.plan.check:
        recorder.commit()
    packed = (recorder.note(None, as_tuple, *each) if each else () for each in (addresses, numbers))
    recorder.note(None, done.plan.run, *packed)
    for used in (values[id(x.owner)] for x in done.arrays):  # the plan has only addresses, which keep nothing alive
        if used.register >= len(recorder.arguments):
            recorder.note(None, id, used)
    return [values[id(array.owner)] for array in results]


def guard_arrays(recorder: Recorder, read: Sequence[Value], written: Sequence[Value]) -> None:
    """They must have the same layouts again, and share memory just as they do now."""
    described = [(x, device.recognise(recorder.name, x.now)) for x in (*read, *written)]
    arrays: list[tuple[Value, Any]] = [(x, array) for x, array in described if array]
    for x, array in arrays:
        guard_layout(recorder, x, array.library)
    for (x, a), (y, b) in combinations(arrays, 2):
        pair = min(x.register, y.register), max(x.register, y.register)
        is_known = pair[0] == pair[1] or pair in recorder.compared or not recorder.made.isdisjoint(pair)
        if not is_known and (x.now is y.now or x in written or y in written):
            recorder.compared.add(pair)
            distance = recorder.call(operator.sub, recorder.addresses[x.register], recorder.addresses[y.register])
            if x.now is y.now or a.may_overlap(b):
                recorder.equal(distance)
            else:
                overlapping = range(
                    distance.now + b.span.start - a.span.stop + 1, distance.now + b.span.stop - a.span.start
                )
                recorder.same(recorder.call(operator.contains, overlapping, distance))
