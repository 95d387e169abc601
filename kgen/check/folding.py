"""A fold's functions on arrays of states, in NumPy."""

from collections.abc import Callable, Mapping

import numpy as np

from kgen.check.evaluation import Array, Bounded, Values, evaluate, exact
from kgen.spec.graph import Function
from kgen.spec.programs import FoldProgram


class Folder:
    def __init__(self, program: FoldProgram) -> None:
        self._read, self._unrounded, state = program.read, program.product_sums, program.state
        self._init, self._apply, self._write = program.init(state), program.apply(state), program.write(state)

    def init(self, shape: tuple[int, ...]) -> Values:
        return evaluate(self._init, {"shape": exact(np.zeros(shape))})

    def read(self, inputs: Mapping[str, Array], index: Array | int, count: int) -> Values:
        leaves = {name: exact(x) for name, x in {**inputs, "index": index, "count": count}.items()}
        products = Function({name: self._read.results[name] for name in self._unrounded}, {})
        return evaluate(self._read, leaves) | evaluate(products, leaves, regrouped=True)

    def apply(self, a: Values, b: Values) -> Values:
        return evaluate(self._apply, _side("a", a) | _side("b", b), regrouped=True)

    def write(self, state: Values, index: Array | int, count: int) -> Values:
        return evaluate(self._write, _side("a", state) | {"index": exact(index), "count": exact(count)}, regrouped=True)

    def running(self, states: Values) -> Values:
        """`init`, and then the state after each element along axis 1. Spans double at each step."""
        first = next(iter(states.values())).value
        states, span = _joined(self.init((first.shape[0], 1, first.shape[2])), states), 1
        while span <= first.shape[1]:
            later = self.apply(_sliced(states, slice(-span)), _sliced(states, slice(span, None)))
            states, span = _joined(_sliced(states, slice(span)), later), 2 * span
        return states

    def total(self, states: Values) -> Values:
        """The state after all of axis 1, by joining neighbours."""
        while (length := next(iter(states.values())).value.shape[1]) > 1:
            pairs = self.apply(_sliced(states, slice(0, length - 1, 2)), _sliced(states, slice(1, length, 2)))
            states = _joined(pairs, _sliced(states, slice(length - length % 2, None)))
        return _sliced(self.running(states), slice(-1, None))


def each(states: Values, function: Callable[[Array], Array]) -> Values:
    return {name: field.mapped(function) for name, field in states.items()}


def _sliced(states: Values, part: slice) -> Values:
    return each(states, lambda x: x[:, part])


def _joined(first: Values, second: Values) -> Values:
    return {
        name: Bounded(*(np.concatenate(pair, 1) for pair in zip(first[name], second[name], strict=True)))
        for name in first
    }


def _side(side: str, state: Values) -> dict[str, Bounded]:
    return {f"{side}.{name}": field for name, field in state.items()}
