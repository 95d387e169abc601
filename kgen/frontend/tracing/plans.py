"""A plan: the steps that a traced call came to, for any call that keeps its guards."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.scope.nodes import Leaf
from kgen.frontend.tracing import errstate
from kgen.function import Backend
from kgen.ir.dtypes import DType
from kgen.ir.symbols import Symbols
from kgen.locks import delays_forks
from kgen.runtime import guards, launch
from kgen.runtime.recorder import Recorder, Value, now
from kgen.schedule.buffers import Schedule

_KEEP_TYPES = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)  # whatever the values

# A template is one of these three, or else a constant.


class Ref(int):
    """A variable. The first hold the leaves as kernels take them, and the next the leaves as they were given."""


class Symbol(int):
    pass


class Build(NamedTuple):
    function: Callable[..., Any]
    parts: Sequence[Any]  # templates


def with_keywords(function: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    """One that takes the values for those last."""
    return partial(_call_with_keywords, function, tuple(keywords)) if keywords else function


def _call_with_keywords(function: Callable[..., Any], keywords: Sequence[str], *args: Any) -> Any:
    return function(*args[: -len(keywords)], **dict(zip(keywords, args[-len(keywords) :], strict=True)))


class Kernels(NamedTuple):
    schedule: Schedule
    extents: Sequence[int]  # symbols
    parameters: Sequence[tuple[Any, DType]]  # each with a template
    targets: Mapping[int, int]  # for some results, by their numbers, the variables that they are written to
    results: Sequence[int]  # variables for the first ones, which are new
    beside: Ref | None  # an array on the device that they run on, which they may not read


class Call(NamedTuple):
    """A library step, a view, or any other work that is no kernel."""

    call: Build
    result: int
    writes: bool = False


class Drop(NamedTuple):
    variable: int


Step = Kernels | Call | Drop


class Plan(NamedTuple):
    symbols: Symbols
    steps: Sequence[Step]
    result: Any  # a template
    needs_quiet: bool  # a step could warn of a float error


def inputs_of(leaves: Sequence[Leaf]) -> list[Any]:
    """For `Symbols`."""
    return [leaf.taken.now if leaf.array is None else leaf.array.shape for leaf in leaves]


class Interpreter:
    """Takes steps through a recorder. `numbers` has the value of each symbol."""

    def __init__(self, recorder: Recorder, leaves: Sequence[Leaf], numbers: list[Any], backend: Backend | None) -> None:
        self._recorder, self._numbers, self._backend = recorder, numbers, backend
        self.variables = dict(enumerate([*(leaf.taken for leaf in leaves), *(leaf.node.source for leaf in leaves)]))
        self._given = len(self.variables)

    def run(self, steps: Sequence[Step]) -> None:
        for k, step in enumerate(steps):
            if type(step) is Kernels:
                following = (steps[later] for later in range(k + 1, len(steps)))
                self._launch(step, list(takewhile(lambda each: type(each) is Drop, following)))
            elif type(step) is Call:
                self._call(step)
            elif type(step) is Drop:
                self.variables.pop(step.variable, None)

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
        recorder, extents = self._recorder, tuple([now(self._numbers[symbol]) for symbol in step.extents])
        parameters = [self._parameter(*each) for each in step.parameters]
        targets = {k: self.variables[variable] for k, variable in step.targets.items()}
        for drop in drops:
            self.variables.pop(drop.variable, None)
        if self._backend:
            made = self._backend.run(recorder.name, step.schedule, extents, [x.now for x in parameters])
            results = [recorder.note(x, now) for x in made]
        else:
            reads_views = any(type(template) is Ref and template >= self._given for template, _ in step.parameters)
            may_overlap = reads_views or any(variable >= self._given for variable in step.targets.values())
            results = launch.run(
                recorder,
                step.schedule,
                extents,
                parameters,
                targets,
                beside=self.filled(step.beside),
                may_overlap=may_overlap,
            )
        self.variables.update(zip(step.results, results, strict=False))

    def _parameter(self, template: Any, dtype: DType) -> Value:
        given = self.filled(template)
        if type(template) is Symbol:
            return guards.number(self._recorder, given, dtype.numpy)
        is_ready = type(given) is Value and not isinstance(given.now, np.generic)
        return given if is_ready else self._recorder.call(np.asarray, given)


def replay(plan: Plan, recorder: Recorder, leaves: Sequence[Leaf], numbers: list[Any]) -> Any:
    """`numbers` are the symbols' values for this call. Those that follow from a leaf's are worked out in each."""
    symbols, numbers = plan.symbols, list(numbers)
    varying = {k: leaf.taken for k, leaf in enumerate(leaves) if leaf.array is None}
    for (function, operands), symbol in symbols.steps.items():
        if not varying.keys().isdisjoint(operands):
            varying[symbol] = recorder.call(function, *(varying.get(k, numbers[k]) for k in operands))
            if function not in _KEEP_TYPES:
                recorder.same_type(varying[symbol])
    extents = {symbol for step in plan.steps if type(step) is Kernels for symbol in step.extents}
    for symbol, value in varying.items():
        numbers[symbol] = value
        if symbol in symbols.guarded or symbol in extents:
            guards.constant(recorder, value)
    interpreter = Interpreter(recorder, leaves, numbers, None)
    quiet = recorder.note(None, errstate.Quiet) if plan.needs_quiet else None
    errstate.quietly(interpreter.run, plan.steps)
    if quiet:
        recorder.note(None, id, quiet)  # its last use
    return interpreter.filled(plan.result)
