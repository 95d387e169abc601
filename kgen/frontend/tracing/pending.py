"""The work that a trace has put off, and the steps that it turns into when that is flushed."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from kgen.frontend.numpy.values import LAST, Scalar, Snapshot
from kgen.frontend.tracing.plans import Build, Call, Drop, Interpreter, Kernels, Ref, Step, Symbol
from kgen.frontend.tracing.tracers import Array
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Input, Numbering, Tensor
from kgen.locks import delays_forks
from kgen.runtime import arrays
from kgen.schedule.scheduler import Options, schedule


class Variable:
    """It is dropped with the last array or tensor that needs it."""

    __slots__ = ("_queue", "given", "holds_scalar", "ref")

    def __init__(self, number: int, queue: deque[Step]) -> None:
        self.ref, self._queue = Ref(number), queue
        self.given = self.ref  # to a library. Kernels get a view of an argument, which no other thread can reshape
        self.holds_scalar = False  # and not an array with no axes

    def __del__(self) -> None:
        self._queue.append(Drop(self.ref))


class Pending:
    """Steps are queued, and run only when a value is needed. `observe` sees each schedule before that."""

    def __init__(
        self,
        symbols: Symbols,
        interpreter: Interpreter,
        options: Options,
        observe: Callable[[Kernels, Numbering], None],
    ) -> None:
        self.symbols, self.interpreter, self.options, self._observe = symbols, interpreter, options, observe
        self.steps: list[Step] | None = []  # that have run; None once they are of no use to a later call
        self.is_in_loop = self.has_run = False
        self.beside: Ref | None = None  # an array on the device, if the call is on one
        self._queue: deque[Step] = deque()
        self._numbers = count(len(interpreter.variables))
        self._arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()  # that Python can still get at

    @property
    def has_work(self) -> bool:
        return any(not array.view for array in self._arrays.values())

    def variable(self, number: int | None = None) -> Variable:
        return Variable(next(self._numbers) if number is None else number, self._queue)

    def add(self, array: Array) -> Array:
        """One that has no variable."""
        self._arrays[id(array)] = array
        return array

    def forget(self, results: Sequence[Array]) -> None:
        """They are computed only if they are asked for again."""
        for array in results:
            self._arrays.pop(id(array), None)

    def hold(self, array: Array, variable: Variable, name: str = "part", order: int = LAST) -> Array:
        """It is in memory from now on."""
        self._arrays.pop(id(array), None)
        array.variable, array.view = variable, None
        if dtype := arrays.known_dtype(array.dtype):
            array.tensor = Tensor(self.symbols, "parameter", (), dtype, array.dims, Input(name, order, variable))
        return array

    def call(self, function: Callable[..., Any], *parts: Any, writes: bool = False) -> Variable:
        self._queue.append(Call(Build(function, parts), (result := self.variable()).ref, writes))
        return result

    def realise(self, array: Array) -> Ref:
        """Gives it a variable. A view of what is in memory needs no kernel."""
        if array.view and not array.variable:
            base, function, parts = array.view
            self.realise(base)
            if not array.variable:
                self.hold(array, self.call(function, base.variable.given, *parts))
        elif not array.variable:
            self.flush([array])
        ref: Ref = array.variable.given
        return ref

    def flush(self, first: Sequence[Array] = (), writes: Sequence[tuple[Array, Tensor]] = ()) -> None:
        """Computes all that Python can still get at, and then writes tensors to arrays that have variables."""
        live = list(dict.fromkeys([*(x for x in first if not x.variable), *self._arrays.values()]))
        self.compute([x for x in live if not x.view], writes)
        for array in live:
            self.realise(array)

    @delays_forks
    def compute(self, new: Sequence[Array], writes: Sequence[tuple[Array, Tensor]] = ()) -> None:
        outputs = [*(x.tensor for x in new if x.tensor), *(tensor for _, tensor in writes)]
        if not outputs:
            return
        numbering, variables = Numbering(outputs, anonymous=self.is_in_loop), [self.variable() for _ in new]
        parameters = [(_template(x.attribute.source), x.dtype) for x in numbering.parameters]
        targets = {k: array.variable.ref for k, (array, _) in enumerate(writes, len(new))}
        results = [variable.ref for variable in variables]
        step = Kernels(
            schedule(numbering.graph, self.options), numbering.extents, parameters, targets, results, self.beside
        )
        self._observe(step, numbering)
        self._queue.append(step)
        for array, variable in zip(new, variables, strict=True):
            self.hold(array, variable)

    def run(self) -> None:
        while self._queue:
            steps = [self._queue.popleft() for _ in range(len(self._queue))]
            if self.steps is not None:
                self.steps += steps
            self.has_run = True
            self.interpreter.run(steps)

    def all_steps(self) -> list[Step]:
        return [*(self.steps or ()), *self._queue]

    def release(self) -> None:
        """Lets go of the trace and of all arrays."""
        self._queue.clear()
        del self.interpreter, self._observe

    def value(self, ref: Ref) -> Any:
        self.run()
        return self.interpreter.variables[ref].now


def _template(source: Variable | Scalar | Snapshot) -> Any:
    if isinstance(source, Variable):
        return source.ref
    return Symbol(source.symbol) if isinstance(source, Scalar) else source.array
