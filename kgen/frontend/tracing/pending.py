"""The work that a trace has put off, and the steps that it turns into when that is flushed.

Variables' numbers are used again, each with the same parameter tensor. A loop's turns so come to the very same
tensors and steps, which are worked out only once.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from weakref import ref as weak

from kgen.frontend.tracing import flushes
from kgen.frontend.tracing.arrays import Array
from kgen.frontend.tracing.costs import Costs
from kgen.frontend.tracing.flushes import Entry, Flush, Observer
from kgen.frontend.tracing.interpreter import Interpreter
from kgen.frontend.tracing.plans import Build, Call, Drop, Ref, Step
from kgen.frontend.tracing.report import Event
from kgen.frontend.tracing.stages import Stager, Target
from kgen.ir.sections import Section
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import LAST, Input, Tensor
from kgen.locks import delays_forks
from kgen.runtime import arrays
from kgen.schedule.scheduler import Options

MOST_REMEMBERED = 8192  # operations, flushes and parameters, each
_MOST_QUEUED = 4096  # steps, where no plan is kept


class Variable:
    """It is dropped with the last array that needs it."""

    __slots__ = ("_free", "_queue", "given", "holds_scalar", "is_writable", "ref")

    def __init__(self, ref: Ref, queue: deque[Entry], free: list[Ref] | None) -> None:
        self.ref, self._queue, self._free = ref, queue, free
        self.given = ref  # to a library. Kernels get a view of an argument, which no other thread can reshape
        self.holds_scalar = False  # and not an array with no axes
        self.is_writable = False  # it is known to be

    def __del__(self) -> None:
        self._queue.append(Drop(self.ref))
        if self._free is not None:
            heapq.heappush(self._free, self.ref)


class Write(NamedTuple):
    root: Array
    part: Section | None  # None for all of it
    tensor: Tensor


class Pending:
    """Steps are queued, and run only when a value is needed. `observe` sees each kernel before that."""

    def __init__(self, symbols: Symbols, interpreter: Interpreter, options: Options, observe: Observer) -> None:
        self.symbols, self.interpreter, self.options, self._observe = symbols, interpreter, options, observe
        self.costs, self.observes_all = Costs(), False
        self.steps: list[Step] | None = []  # that have run; None if no plan is kept
        self.is_in_loop = self.has_run = False
        self.beside: Ref | None = None  # an array on the device, if the call is on one
        self.postponed: tuple[Sequence[Write], Any] | None = None  # with the variables that they read
        self._queue: deque[Entry] = deque()
        self._lowered: list[Step] = []  # that come before the queue
        self._numbers, self._free = map(Ref, count(len(interpreter.variables))), list[Ref]()
        self._arrays: list[weak[Array]] = []  # Python may still get at them
        self._parameters: dict[tuple[object, ...], Tensor | None] = {}
        self._flushes: dict[tuple[object, ...], Flush] = {}

    @property
    def has_work(self) -> bool:
        return any(not array.view for array in self._live())

    @property
    def has_reshapes(self) -> bool:
        return any(array.view for array in self._live())

    @property
    def length(self) -> int:
        return len(self.steps or ()) + len(self._lowered) + len(self._queue)

    def variable(self, leaf: int | None = None) -> Variable:
        if leaf is not None:
            return Variable(Ref(leaf), self._queue, None)
        return Variable(heapq.heappop(self._free) if self._free else next(self._numbers), self._queue, self._free)

    def add(self, array: Array) -> Array:
        """One that has no variable."""
        self._arrays.append(weak(array))
        return array

    def forget(self, results: Sequence[Array]) -> None:
        """They are computed only if they are asked for again."""
        self._arrays = [weak(array) for array in self._live() if array not in results]

    def forget_tensors(self) -> None:
        self._flushes.clear()

    def hold(self, array: Array, variable: Variable, name: str = "part", order: int = LAST) -> Array:
        """It is in memory from now on."""
        key = variable.ref, array.dtype, array.dims, array.in_numpy, variable.holds_scalar
        if key not in self._parameters:
            dtype, given = arrays.known_dtype(array.dtype), Input(name, order, variable.ref)
            remember(self._parameters, key, dtype and Tensor(self.symbols, "parameter", (), dtype, array.dims, given))
        array.become(self._parameters[key], variable)
        array.variable, array.view = variable, None
        return array

    def call(self, function: Callable[..., Any], *parts: Any, writes: bool = False) -> Variable:
        self._queue.append(Call(Build(function, parts), (result := self.variable()).ref, writes))
        return result

    def realise(self, array: Array) -> Ref:
        """Gives it a variable. A view of what is in memory needs no kernel."""
        if self.postponed:
            self.flush([array.root or array])
        if array.view and not array.variable:
            base, function, parts, *_ = array.view
            self.realise(base)
            if not array.variable:
                self.hold(array, self.call(function, base.variable.given, *parts))
                array.is_shared = base.is_shared = True
        elif not array.variable:
            self.flush([array])
        ref: Ref = array.variable.given
        return ref

    def flush(self, first: Sequence[Array] = ()) -> None:
        """Computes all that Python can still get at, and then makes the writes that have been postponed."""
        (writes, _kept), self.postponed = self.postponed or ((), None), None
        live = self._live([*(x.root or x for x in first), *(write.root for write in writes)])
        self._arrays = []
        self.compute([x for x in live if not x.view], writes)
        self.costs.cut()
        for array in (*live, *first):
            self.realise(array)

    def _live(self, first: Sequence[Array] = ()) -> list[Array]:
        found = dict.fromkeys([*first, *[each() for each in self._arrays]])
        return [array for array in found if array and not array.variable]

    @delays_forks
    def compute(self, new: Sequence[Array], writes: Sequence[Write] = ()) -> None:
        if not new and not writes:
            return
        variables = {array: self.variable() for array in new}
        results = tuple([Target(variable.ref, None, array.tensor) for array, variable in variables.items()])
        targets = tuple([Target((variables.get(x.root) or x.root.variable).ref, x.part, x.tensor) for x in writes])
        flush = self._flushes.get(key := (results, targets))
        if is_new := flush is None:
            given = self.symbols, self.options, self.beside, self._numbers
            elements = max(math.prod(x.tensor.shape) for x in (*results, *targets))
            flush = Flush(results, targets, partial(Stager, *given, anonymous=self.is_in_loop), elements)
            remember(self._flushes, key, flush)
        assert flush
        self.costs.flushed(flush.elements, not is_new)
        self._queue.append(flush)
        for array, variable in variables.items():
            variable.is_writable = True
            self.hold(array, variable)
        if self.steps is None and len(self._queue) > _MOST_QUEUED:
            self.run()

    def note(self, event: Event) -> None:
        self._queue.append(event)

    @delays_forks
    def lower(self) -> None:
        while self._queue:
            queue = [self._queue.popleft() for _ in range(len(self._queue))]
            self._lowered += flushes.lowered(queue, self._observe, observes_all=self.observes_all)

    def run(self) -> None:
        while self._queue or self._lowered:
            self.lower()
            steps, self._lowered = self._lowered, []
            if self.steps is not None:
                self.steps += steps
            self.has_run |= bool(steps)
            self.interpreter.run_rolled(steps)

    def all_steps(self) -> list[Step]:
        self.lower()
        return [*(self.steps or ()), *self._lowered]

    def release(self) -> None:
        """Lets go of the trace and of all arrays."""
        self._queue.clear()
        self._lowered.clear()
        self.postponed = None
        del self.interpreter, self._observe

    def value(self, ref: Ref) -> Any:
        self.run()
        return self.interpreter.variables[ref].now


def remember(table: dict[Any, Any], key: object, value: Any, most: int = MOST_REMEMBERED) -> Any:
    if len(table) >= most:
        table.clear()
    table[key] = value
    return value
