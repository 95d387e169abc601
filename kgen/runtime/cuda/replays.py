"""Repeats a call's script, without its checks and its planning, for arguments that are like earlier ones."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from kgen.runtime import foreign, tensors
from kgen.runtime.calls import keep
from kgen.runtime.cuda import queue
from kgen.runtime.cuda.libraries import LIBRARIES, ArrayLibrary
from kgen.runtime.device import DeviceArray
from kgen.schedule.layouts import PACK_BYTES

_MOST_OVERLAPS = 4  # ways of sharing memory that are kept for one key
_LONGEST_LIST = 64
_NULL_PAGES = 1 << 32  # an address below it may be an offset into a storage that has been freed
_CONSTANTS = frozenset([type(None), bool, int, str, type, *(type(np.dtype(code)) for code in np.typecodes["All"])])

_libraries: dict[type, ArrayLibrary] = {}  # by the classes of the arrays that have been seen


class _Arguments:
    """Raises TypeError for those that a key cannot stand for, such as arrays on the host."""

    __slots__ = ("addresses", "arrays", "key")

    def __init__(self, values: Sequence[Any]) -> None:
        self.arrays: list[Any] = []
        self.addresses: list[int] = []
        self.key = self._key(values)

    def _key(self, values: Any) -> tuple[object, ...]:
        key: list[object] = []
        for value in values:
            kind = type(value)
            if library := _libraries.get(kind):
                self.arrays.append(value)
                self.addresses.append(address := library.address(value))
                key += kind, library.traits(value), address % PACK_BYTES, address < _NULL_PAGES
            elif kind in _CONSTANTS or tensors.is_dtype(value):
                key += kind, value
            elif kind is float or isinstance(value, np.generic):  # by its bits, since 0.0 == -0.0
                key += kind, np.array(value).tobytes()
            elif kind is dict:
                key += kind, self._key(value), self._key(value.values())
            elif kind is slice:
                key += kind, self._key((value.start, value.stop, value.step))
            elif kind in (tuple, list) and len(value) <= _LONGEST_LIST:
                key += kind, self._key(value)
            else:
                raise TypeError
        return tuple(key)


class _Replay:
    """Arrays are numbered in the order of the arguments, and new ones after those."""

    def __init__(
        self, arguments: _Arguments, values: Sequence[Any], written: int, done: queue.Queue, result: Any
    ) -> None:
        owners, count = [array.owner for array in done.arrays], len(done.arrays) - len(done.makers)
        numbers = {id(owner): k for k, owner in enumerate([*arguments.arrays, *owners[count:]])}
        targets = _Arguments([values[written]]).arrays
        first = len(_Arguments(values[:written]).arrays)
        writes = range(first, first + len(targets))
        numbers |= {id(arguments.arrays[k]): k for k in writes}  # where an array is given twice, this is returned
        self._script, self._makers, self._numbers = done.script, done.makers, done.numbers
        self._library = LIBRARIES[done.arrays[0].library]
        self._used = [numbers[id(owner)] for owner in owners]
        self._result = foreign.mapped(result, lambda array: numbers[id(array)])
        described = {id(array.owner): array for array in done.arrays}
        arrays = [described[id(x)] for x in arguments.arrays]
        self._guards = [
            (j, k, *_distances(a, b))
            for (j, a), (k, b) in combinations(enumerate(arrays), 2)
            if a is b or j in writes or k in writes
        ]

    def fits(self, addresses: list[int]) -> bool:
        """Whether the arrays share memory just as the first ones did."""
        for j, k, distances, is_within in self._guards:
            if (addresses[j] - addresses[k] in distances) != is_within:
                return False
        return True

    def run(self, arguments: _Arguments) -> Any:
        arrays, addresses = arguments.arrays, arguments.addresses
        for make in self._makers:
            arrays.append(make())
            addresses.append(self._library.address(arrays[-1]))
        self._script.run([addresses[k] for k in self._used], self._numbers)
        return arrays[self._result] if type(self._result) is int else foreign.mapped(self._result, arrays.__getitem__)


def _distances(a: DeviceArray, b: DeviceArray) -> tuple[range, bool]:
    """A range of distances from b to a, and whether theirs must stay within it or outside it."""
    distance = a.address - b.address
    if a is b or a.may_overlap(b):
        return range(distance, distance + 1), True
    return range(distance + b.span.start - a.span.stop + 1, distance + b.span.stop - a.span.start), False


class Replays:
    """Those of one op or fused function."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], list[_Replay]] = {}

    def run(self, values: Sequence[Any]) -> Any:
        """The call's result, or None if it must be made in full."""
        try:
            arguments = _Arguments(values)
        except (TypeError, RuntimeError):  # the full call takes it, or says what is wrong
            return None
        for replay in self._kept.get(arguments.key, ()):
            if replay.fits(arguments.addresses):
                return replay.run(arguments)
        return None

    def record(self, values: Sequence[Any], written: int, call: Callable[[], Any]) -> Any:
        """Makes the call in full. `written` is the place among `values` of its `out`, or its data."""
        queues: list[queue.Queue] = []
        token = queue.finished.set(queues)
        try:
            result = call()
        finally:
            queue.finished.reset(token)
        if len(queues) == 1 and queues[0].is_repeatable:
            _libraries.update((type(array.owner), LIBRARIES[array.library]) for array in queues[0].arrays)
            try:
                arguments = _Arguments(values)
                replay = _Replay(arguments, values, written, queues[0], result)
            except (TypeError, KeyError):  # it had something of the host's, such as a 0-d tensor
                return result
            keep(self._kept, arguments.key, [replay, *self._kept.get(arguments.key, [])][:_MOST_OVERLAPS])
        return result
