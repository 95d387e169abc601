"""The arithmetic that a fused function does on Python numbers and extents, recorded so that a call can redo it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any


class Tape:
    """Slots hold the call's arguments, and then the result of each step.

    Where the function acts on a slot's value, a guard keeps the trace to calls with that same value.
    """

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.values, self._arguments = list(arguments), len(arguments)
        self._steps: dict[tuple[Callable[..., Any], tuple[int, ...]], int] = {}
        self._constants: dict[tuple[type, str], int] = {}
        self._types: list[type] = []
        self._guards: dict[int, str] = {}
        self._acted_on: set[int] = set()
        self.shows_ranks = False  # the function has asked for an array's rank, or moved its axes

    def is_argument(self, slot: int | None) -> bool:
        return slot is not None and slot < self._arguments

    def apply(self, function: Callable[..., Any], *slots: int) -> int:
        if (function, slots) not in self._steps:
            self.values.append(function(*(self.values[slot] for slot in slots)))
            self._types.append(type(self.values[-1]))
            self._steps[function, slots] = len(self.values) - 1
        return self._steps[function, slots]

    def constant(self, value: Any) -> int:
        key = (type(value), repr(value))
        if key not in self._constants:
            self._constants[key] = self.apply(lambda: value)
        return self._constants[key]

    def extent(self, argument: int, axis: int) -> int:
        return self.apply(_extent_getter(axis), argument)

    def pin(self, slot: int) -> Any:
        """The slot's value, which the trace now depends on."""
        self._acted_on.add(slot)
        return self._guarded(slot)

    def holds(self, test: Callable[..., Any], *slots: int) -> bool:
        return bool(self.pin(self.apply(test, *slots)))

    def expects(self, test: Callable[..., Any], *slots: int) -> bool:
        """Likewise, for a test of whether kernels can take the call, which has no say in what they compute."""
        return bool(self._guarded(self.apply(test, *slots)))

    def arguments_acted_on(self) -> set[int]:
        """Those whose values or extents decided what the function did."""
        slots = set(self._acted_on)
        for (_, operands), slot in reversed(self._steps.items()):
            slots.update(operands if slot in slots else ())
        return set(filter(self.is_argument, slots))

    def close(self) -> None:
        """Lets go of the arguments."""
        self.values = []

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """The slots for another call, if the trace holds for it."""
        values = list(arguments)
        try:
            for function, slots in self._steps:
                values.append(function(*[values[slot] for slot in slots]))
        except (ArithmeticError, TypeError, ValueError):  # a new trace raises it at the user's line, if it gets there
            return None
        same_types = list(map(type, values[len(arguments) :])) == self._types
        return values if same_types and all(repr(values[slot]) == text for slot, text in self._guards.items()) else None

    def _guarded(self, slot: int) -> Any:
        self._guards[slot] = repr(self.values[slot])  # repr tells -0.0 from 0.0, and equates NaNs
        return self.values[slot]


@cache
def _extent_getter(axis: int) -> Callable[[Any], int]:
    return lambda array: array.shape[axis]
