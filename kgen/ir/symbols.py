"""The shape environment: arithmetic on a call's extents and Python numbers, kept so that another call can redo it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from kgen.ir import shapes

Dims = tuple[int | None, ...]  # a symbol for each extent, or None where it is 1


class Symbols:
    """Symbols are numbered. The first stand for the inputs, each a shape or a number, and the others for results.

    Where the program acts on a symbol's value, a guard keeps its graph to calls with that same value.
    """

    def __init__(self, name: str, inputs: Sequence[Any]) -> None:
        self.name, self.values, self._inputs = name, list(inputs), len(inputs)
        self.steps: dict[tuple[Callable[..., Any], tuple[int, ...]], int] = {}
        self.guarded: set[int] = set()
        self.shows_ranks = False  # the program has asked for an array's rank, or moved its axes
        self.shows_shapes = False  # it has used extents as numbers
        self.specialises = False  # a number may get a kernel of its own, where that is far quicker
        self.is_portable = False  # the trace is for a C function, which has no other trace to fall back on
        self.views: dict[Any, Any] = {}  # for `Tensor.rebased`
        self._constants: dict[tuple[type, str], int] = {}
        self._varying: dict[int, int] = {}
        self._acted_on: set[int] = set()
        self._same_as: dict[int, int] = {}

    def is_input(self, symbol: int | None) -> bool:
        return symbol is not None and symbol < self._inputs

    def apply(self, function: Callable[..., Any], *symbols: int) -> int:
        if (function, symbols) not in self.steps:
            self.values.append(function(*[self.values[symbol] for symbol in symbols]))
            self.steps[function, symbols] = len(self.values) - 1
        return self.steps[function, symbols]

    def fresh(self, value: Any) -> int:
        """A symbol that is equal to no other, whatever their values."""
        self.values.append(value)
        return len(self.values) - 1

    def varying(self, number: Any) -> int:
        """For a number that a kernel is to take as a parameter. Only the very same object shares it."""
        if id(number) not in self._varying:
            self._varying[id(number)] = self.fresh(number)
        return self._varying[id(number)]

    def constant(self, value: Any) -> int:
        key = (type(value), repr(value))
        if key not in self._constants:
            self._constants[key] = self.fresh(value)
        return self._constants[key]

    def pin(self, symbol: int) -> Any:
        """The symbol's value, which the graph now depends on."""
        self._acted_on.add(symbol)
        self.guarded.add(symbol)
        return self.values[symbol]

    def holds(self, test: Callable[..., Any], *symbols: int) -> bool:
        return bool(self.pin(self.apply(test, *symbols)))

    def expects(self, test: Callable[..., Any], *symbols: int) -> bool:
        """Likewise, for a test of whether kernels can take the call, which has no say in what they compute."""
        self.guarded.add(symbol := self.apply(test, *symbols))
        return bool(self.values[symbol])

    def inputs_acted_on(self) -> set[int]:
        """Those whose values or extents decided what the program did."""
        symbols = set(self._acted_on)
        for (_, operands), symbol in reversed(self.steps.items()):
            symbols.update(operands if symbol in symbols else ())
        return set(filter(self.is_input, symbols))

    def replay(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The values for another call, if the guards hold for it."""
        old, new = self.values, [*inputs, *self.values[len(inputs) :]]
        try:
            for (function, operands), symbol in self.steps.items():
                new[symbol] = function(*[new[operand] for operand in operands])
                if type(new[symbol]) is not type(old[symbol]):
                    return None
        except (ArithmeticError, TypeError, ValueError):  # a new trace raises it at the user's line, if it gets there
            return None
        # repr tells -0.0 from 0.0, and equates NaNs.
        return new if all(new[k] is old[k] or repr(new[k]) == repr(old[k]) for k in self.guarded) else None

    def dims_of(self, symbol: int) -> Dims:
        """Of an input that is a shape."""
        return tuple(None if n == 1 else self.apply(_getter(d), symbol) for d, n in enumerate(self.values[symbol]))

    def as_dim(self, symbol: int) -> int | None:
        """For an extent. Unless it is 1 now, it may be anything."""
        return None if self.values[symbol] == 1 and self.expects(operator.eq, symbol, self.constant(1)) else symbol

    def equals(self, dim: int) -> set[int]:
        """The extents that are known to be equal to it, itself included."""
        return {dim} | {k for pair in self._same_as.items() for k in pair if self.settled((k,)) == self.settled((dim,))}

    def fixed(self, shape: Iterable[int]) -> Dims:
        return tuple([None if extent == 1 else self.constant(extent) for extent in shape])

    def fix(self, dims: Dims) -> shapes.Extents:
        """The extents, to which the graph is kept from now on."""
        shape = self.shape(dims)
        if dims != (fixed := self.fixed(shape)):
            self.broadcast([dims, fixed])
        return shape

    @property
    def has_fixed_extents(self) -> bool:
        """Whether one has met a constant."""
        return not {*self._same_as, *self._same_as.values()}.isdisjoint(self._constants.values())

    def shape(self, dims: Dims) -> shapes.Extents:
        return shape_of(dims, self.values)

    def size(self, dims: Iterable[int | None]) -> int:
        """A symbol for the product of the extents."""
        first, *others = [dim for dim in dims if dim is not None] or [self.constant(1)]
        for dim in others:
            first = self.apply(operator.mul, first, dim)
        return first

    def broadcast(self, all_dims: Sequence[Dims]) -> Dims:
        """From here on, the graph holds only where the extents that meet are equal."""
        if len(distinct := set(filter(None, all_dims))) < 2:
            return distinct.pop() if distinct else ()
        result: list[int | None] = [None] * len(shapes.broadcast(self.name, list(map(self.shape, all_dims))))
        for dims in all_dims:
            for axis, own in enumerate(dims, -len(dims)):
                dim, other = self.settled((own, result[axis]))
                if dim is not None and other is not None and dim != other:
                    self.expects(operator.eq, dim, other)
                    self._same_as[max(dim, other)] = min(dim, other)
                result[axis] = other if dim is None else dim
        return self.settled(tuple(result))

    def settled(self, dims: Dims) -> Dims:
        """The same extents, with one symbol for all those that are known to be equal."""
        while not self._same_as.keys().isdisjoint(dims):
            dims = tuple([dim if dim is None else self._same_as.get(dim, dim) for dim in dims])
        return dims


def shape_of(dims: Dims, values: Sequence[Any]) -> shapes.Extents:
    return tuple([1 if dim is None else values[dim] for dim in dims])


_getter = cache(operator.itemgetter)
