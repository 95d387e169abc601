"""Takes a plan's steps through a recorder, which runs them and writes them down for later calls."""

import operator
from collections.abc import Container, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.scope.nodes import Leaf
from kgen.frontend.tracing import errstate, loops
from kgen.frontend.tracing.plans import (
    Allocate,
    Build,
    Call,
    Drop,
    Kernels,
    Loop,
    Operand,
    Plan,
    Ref,
    Step,
    Symbol,
    operands_of,
)
from kgen.function import Backend
from kgen.ir.dtypes import DType
from kgen.locks import delays_forks
from kgen.runtime import device, guards, launch, views
from kgen.runtime.executable import Executable, Repeat
from kgen.runtime.recorder import Constant, Recorder, Value, now

_KEEP_TYPES = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)  # whatever the values
_MOST_BODIES = 256


class _Body(NamedTuple):
    """A loop's. It takes a list with the variables `taken`, and puts those `left` there for the next turn.

    Its other arguments are the `invariants`: the operands that are the same in each turn, and so are made only once.
    """

    taken: Sequence[int]
    left: Sequence[int]
    invariants: Sequence[tuple[Operand, DType | None]]
    executable: Executable | None = None

    @classmethod
    def of(cls, loop: Loop) -> "_Body":
        taken, left, changed = loops.flow_of(loop.steps)
        if loop.turns == 1:
            return cls(sorted(taken), sorted(left), ())
        operands = [
            (x, dtype) for x, dtype in operands_of(loop) if type(x.source) is not Ref or x.source not in changed
        ]
        invariants = {(x.key, dtype): (x, dtype) for x, dtype in operands}
        return cls(sorted(taken & changed), sorted(left & changed), list(invariants.values()))


class Interpreter:
    """`numbers` has the value of each symbol. There are variables for the first `given` from the start."""

    def __init__(
        self, recorder: Recorder, variables: dict[int, Value], given: int, numbers: Any, backend: Backend | None
    ) -> None:
        self._recorder, self._numbers, self._backend = recorder, numbers, backend
        self.variables, self._given = variables, given
        self.placed: Container[int] = ()  # variables that have their memory before the step that makes them
        self._rolls = not backend and not any(device.library_of(x.now) for x in variables.values())
        self._bodies: dict[Loop, _Body] = {}
        self._invariants: dict[object, Value] = {}
        self._seen: dict[Sequence[Step], Loop | None] = {}

    @classmethod
    def of(cls, recorder: Recorder, leaves: Sequence[Leaf], numbers: Any, backend: Backend | None) -> "Interpreter":
        variables = dict(enumerate([*(leaf.taken for leaf in leaves), *(leaf.node.source for leaf in leaves)]))
        return cls(recorder, variables, len(variables), numbers, backend)

    def run_rolled(self, steps: Sequence[Step]) -> None:
        """Steps that come again, as they do between a loop's tests, are not planned again."""
        if not self._rolls:
            return self.run(steps)
        if (key := tuple(steps)) in self._seen:
            self._seen[key] = loop = self._seen[key] or Loop(tuple(loops.rolled(steps)), 1)
            return self._loop(loop)
        self._preload(steps)
        if not self._recorder.is_repeatable and Kernels in (kinds := set(map(type, steps))) and Call not in kinds:
            self._seen = {} if len(self._seen) > _MOST_BODIES else self._seen
            self._seen[key] = None
        return self.run(loops.rolled(steps))

    @delays_forks
    def _preload(self, steps: Sequence[Step]) -> None:
        library, new = self._recorder.library, [x for x in dict.fromkeys(steps) if type(x) is Kernels]
        if new:
            library.preload(x.wanted for step in new for x in views.bound(library, step.schedule, self._extents(step)))

    def _extents(self, step: Kernels) -> tuple[int, ...]:
        return tuple([now(self._numbers[symbol]) for symbol in step.extents])

    def run(self, steps: Sequence[Step]) -> None:
        for k, step in enumerate(steps):
            if type(step) is Drop:
                self.variables.pop(step.variable, None)
            elif type(step) is Kernels:
                following = (steps[later] for later in range(k + 1, len(steps)))
                self._launch(step, list(takewhile(lambda each: type(each) is Drop, following)))
            elif type(step) is Call:
                self._call(step)
            elif type(step) is Allocate and step.result not in self.placed:
                like, beside = step.like and self._operand(step.like), self.filled(step.beside)
                self.variables[step.result] = launch.allocate(self._recorder, step.shape, step.dtype, like, beside)
            elif type(step) is Loop:
                self._loop(step)

    def _call(self, step: Call) -> None:
        operands = [self.filled(part) for part in step.call.parts]
        if step.writes or not self._recorder.addresses:  # its errors are the call's; a device has guards to come
            self._recorder.commit()
        self.variables[step.result] = self._recorder.call(step.call.function, *operands)

    def filled(self, template: Any) -> Any:
        kind = type(template)
        if kind is Build:
            return self._recorder.call(template.function, *map(self.filled, template.parts))
        return self.variables[template] if kind is Ref else self._numbers[template] if kind is Symbol else template

    @delays_forks
    def _launch(self, step: Kernels, drops: Sequence[Any]) -> None:
        """What is dropped straight after can go as soon as its last kernel has run."""
        recorder, extents = self._recorder, self._extents(step)
        parameters = [self._operand(*each) for each in step.parameters]
        targets = {k: self._operand(target) for k, target in step.targets.items()}
        tables = list(map(self._operand, step.tables))
        for drop in drops:
            self.variables.pop(drop.variable, None)
        if self._backend:
            made = self._backend.run(step.graph, step.options, extents, [x.now for x in parameters])
            results = [recorder.note(x, now) for x in made]
        else:
            operands = (*(x for x, _ in step.parameters), *step.targets.values())
            may_overlap = any(x.part or (type(x.source) is Ref and x.source >= self._given) for x in operands)
            parameters += tables
            beside = self.filled(step.beside)
            places = {k: self.variables[x] for k, x in enumerate(step.results) if x in self.placed}
            results = launch.run(
                recorder, step.schedule, extents, parameters, targets, places, beside=beside, may_overlap=may_overlap
            )
        for table in tables:  # kernels have only its address, so this is its last use
            recorder.note(None, id, table)
        self.variables.update(zip(step.results, results, strict=False))

    def _operand(self, operand: Operand, dtype: DType | None = None) -> Value:
        if self._invariants and (known := self._invariants.get((operand.key, dtype))):
            return known
        if type(operand.source) is Symbol and dtype:
            number = guards.number(self._recorder, self.filled(operand.source), dtype.numpy)
            return launch.section_of(self._recorder, number, operand.part) if operand.part else number
        if operand.number is None:
            return self._array(operand)
        return self._recorder.call(launch.place_of, self._array(Operand(operand.source)), operand.part, operand.number)

    def _array(self, operand: Operand) -> Value:
        given = self.filled(operand.source)
        is_ready = type(given) is Value and not isinstance(given.now, np.generic)
        array = given if is_ready else self._recorder.call(np.asarray, given)
        array = launch.section_of(self._recorder, array, operand.part) if operand.part else array
        return Constant(array.now, array.register) if type(given) is np.ndarray else array

    def _loop(self, loop: Loop) -> None:
        recorder, turns, body = self._recorder, loop.turns, self._bodies.get(loop) or _Body.of(loop)
        given = [state := recorder.call(list), *(self._operand(*each) for each in body.invariants)]
        recorder.commit()
        for k in body.taken:
            recorder.call(list.append, state, self.variables.pop(k, None))
        if not body.executable:
            body, turns = body._replace(executable=self._first_turn(loop.steps, body, given)), turns - 1
            self._bodies = {} if len(self._bodies) > _MOST_BODIES else self._bodies
            self._bodies[loop] = body
        assert body.executable
        Repeat(recorder.library.runtime, body.executable, turns)(*map(now, given))
        recorder.note(None, Repeat(recorder.library.runtime, body.executable, loop.turns), *given)
        self.variables.update({k: recorder.item(state, place) for place, k in enumerate(body.left)})

    def _first_turn(self, steps: Sequence[Step], body: _Body, given: Sequence[Value]) -> Executable | None:
        recorder = Recorder(self._recorder.name, self._recorder.library, list(map(now, given)))
        state, *invariants = recorder.arguments
        recorder.commit()
        variables = {k: recorder.item(state, place) for place, k in enumerate(body.taken)}
        if variables:
            recorder.call(list.clear, state)
        inner = Interpreter(recorder, variables, self._given, self._numbers, None)
        inner._invariants = {(x.key, dtype): each for (x, dtype), each in zip(body.invariants, invariants, strict=True)}
        inner.run(steps)
        for k in body.left:
            recorder.call(list.append, state, variables[k])
        return recorder.executable(None)


def replay(plan: Plan, recorder: Recorder, leaves: Sequence[Leaf], numbers: list[Any]) -> Any:
    """`numbers` are the symbols' values for this call. Those that follow from a leaf's are worked out in each."""
    symbols, numbers = plan.symbols, list(numbers)
    varying = {k: leaf.taken for k, leaf in enumerate(leaves) if leaf.array is None}
    for (function, operands), symbol in symbols.steps.items():
        if not varying.keys().isdisjoint(operands):
            varying[symbol] = recorder.call(function, *(varying.get(k, numbers[k]) for k in operands))
            if function not in _KEEP_TYPES:
                recorder.same_type(varying[symbol])
    launches = {step for step in plan.steps if type(step) is Kernels}
    extents = {symbol for step in launches for symbol in step.extents}
    for symbol, value in varying.items():
        numbers[symbol] = value
        if symbol in symbols.guarded or symbol in extents:
            guards.constant(recorder, value)
    if recorder.addresses and any(step.targets for step in launches):
        from kgen.runtime.cuda import replays

        replays.guard_arrays(recorder, [], [leaf.taken for leaf in leaves])  # after a write it is too late
    interpreter = Interpreter.of(recorder, leaves, numbers, None)
    quiet = recorder.note(None, errstate.Quiet) if plan.needs_quiet else None
    errstate.quietly(interpreter.run_rolled, plan.steps)
    if quiet:
        recorder.note(None, id, quiet)  # its last use
    return interpreter.filled(plan.result)
