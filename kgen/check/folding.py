"""A fold's functions on arrays of states, in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from kgen.check.evaluation import Array, Bounded, Values, evaluate, exact
from kgen.ir.primitives import DISCONTINUOUS
from kgen.ir.scalar import Function, Node, walk
from kgen.spec.typed import State, TypedFold

_HIDING = {*DISCONTINUOUS, "maximum", "minimum"}


class Folder:
    """`state` has the dtypes that it holds the fields in, if those are not the program's own."""

    def __init__(self, program: TypedFold, state: State | None = None) -> None:
        self._program, self._state = program, state or program.state
        self._init, self._apply = program.init(self._state), program.apply(self._state)
        self._write = program.write(self._state)

    def init(self, shape: tuple[int, ...]) -> Values:
        return evaluate(self._init, {"shape": exact(np.zeros(shape))})

    def read(self, inputs: Mapping[str, Array], index: Array | int, count: Array | int) -> Values:
        leaves = {name: exact(x) for name, x in {**inputs, "index": index, "count": count}.items()}
        read = self._program.read
        terms = Function({name: read.results[name] for name in self._program.float_sums}, {})
        fields = evaluate(read, leaves) | evaluate(terms, leaves, regrouped=True)
        return {name: x._replace(value=x.value.astype(self._state[name].working.numpy)) for name, x in fields.items()}

    def apply(self, a: Values, b: Values) -> Values:
        return evaluate(self._apply, _side("a", a) | _side("b", b), regrouped=True)

    def write(self, state: Values, index: Array | int, count: int) -> Values:
        return evaluate(self._write, _side("a", state) | {"index": exact(index), "count": exact(count)}, regrouped=True)

    def observe(self, state: Values, index: Array, count: Array) -> Values:
        """The results, and the values that `write` holds against a threshold, which a sample may never reach."""
        return evaluate(
            self._observed, _side("a", state) | {"index": exact(index), "count": exact(count)}, regrouped=True
        )

    @cached_property
    def _observed(self) -> Function:
        hidden: list[Node] = []
        for node in self._write.nodes():
            if node.op in _HIDING or (node.op == "cast" and not node.dtype.is_float):
                hidden += node.args
            elif node.op == "where" and not _has_fields(node.args[0]):
                hidden += node.args[1:]
        return Function({**self._write.results, **{str(k): x for k, x in enumerate(filter(_has_fields, hidden))}}, {})

    def running(self, states: Values, sequential: bool) -> Values:
        """`init`, and then the state after each element along axis 1. If it may regroup, spans double at each step."""
        first = next(iter(states.values())).value
        found = [self.init((first.shape[0], 1, first.shape[2]))]
        if sequential:
            for i in range(first.shape[1]):
                found.append(self.apply(found[-1], _sliced(states, slice(i, i + 1))))
            return joined(found)
        states, span = joined([*found, states]), 1
        while span <= first.shape[1]:
            later = self.apply(_sliced(states, slice(-span)), _sliced(states, slice(span, None)))
            states, span = joined([_sliced(states, slice(span)), later]), 2 * span
        return states

    def total(self, states: Values, sequential: bool) -> Values:
        """The state after all of axis 1, by joining neighbours."""
        while (length := next(iter(states.values())).value.shape[1]) > 1 and not sequential:
            pairs = self.apply(_sliced(states, slice(0, length - 1, 2)), _sliced(states, slice(1, length, 2)))
            states = joined([pairs, _sliced(states, slice(length - length % 2, None))])
        return _sliced(self.running(states, sequential), slice(-1, None))


def each(states: Values, function: Callable[[Array], Array]) -> Values:
    return {name: field.mapped(function) for name, field in states.items()}


def _sliced(states: Values, part: slice) -> Values:
    return each(states, lambda x: x[:, part])


def joined(parts: Sequence[Values], axis: int = 1) -> Values:
    return {
        name: Bounded(*(np.concatenate(each, axis) for each in zip(*(part[name] for part in parts), strict=True)))
        for name in parts[0]
    }


def _has_fields(node: Node) -> bool:
    return any(leaf.op == "input" and leaf.value != "index" for leaf in walk([node]))


def _side(side: str, state: Values) -> dict[str, Bounded]:
    return {f"{side}.{name}": field for name, field in state.items()}
