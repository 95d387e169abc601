"""Counts a trace's work, to say where it should be cut and whether it gains anything on plain NumPy."""

from dataclasses import dataclass
from typing import NamedTuple

# A loop is cut at the start of a turn once it has this many instructions pending, so that its turns share kernels.
# An inner loop waits longer, since the turn of the loop around it is the better place.
TURN_COST, INNER_TURN_COST, FOLD_COST = 192, 576, 48
MOST_PENDING = 1024  # operations, after which any graph is flushed
MOST_REPLAYED = 1_000_000  # steps; a plan's memory grows with them
MOST_SCALAR_STEPS = 1000  # in a row, or more than the others make up for, after which the rest is left to NumPy

# In nanoseconds. They are constants, so that a call goes the same way in every run.
_RERUN = 500e3  # of Python, where that has to run again
_OPERATION, _FLUSH = (100e3, 8e3), (600e3, 20e3)  # likewise, the first time in a call and from then on
_PASS = 0.35  # for each element, that each operation in a kernel saves and each launch spends
_SLICED = 0.35  # more, that one on sections saves, since NumPy then goes row by row
_COSTLY = 1.0  # for each element, that a kernel saves on a function of 25 instructions or more
_SCALAR_STEP, _STEP = 50, 500  # what a replay loses on a step of single numbers, and gains on any other
_MOST_LOST = 20e6, 200e6  # before a call that cannot be replayed is given up; a loop may yet make up for more


class Work(NamedTuple):
    elements: int
    cost: int = 0  # in instructions, and 0 for what is no kernel's
    gain: float = 0.0

    @classmethod
    def in_kernel(cls, elements: int, cost: int, *, is_sliced: bool) -> "Work":
        costly = _COSTLY * min(cost - 1, 25) / 25 * (cost < FOLD_COST)
        return cls(elements, cost, elements * (_PASS + _SLICED * is_sliced + costly))


@dataclass(eq=False, repr=False)
class Costs:
    """Of a trace so far."""

    operations: int = 0
    pending_cost: int = 0
    _gain: float = 0.0
    _loss: float = _RERUN
    _scalar_steps: int = 0
    _scalar_run: int = 0
    _pending_operations: int = 0

    def add(self, work: Work, is_known: bool) -> None:
        """An operation."""
        elements, cost, gain = work
        self.operations += 1
        self._loss += _OPERATION[is_known]
        self._scalar_steps += elements < 2
        self._scalar_run = self._scalar_run + 1 if elements < 2 else 0
        if cost:
            self.pending_cost += cost
            self._pending_operations += 1
            self._gain += gain

    def allocated(self) -> None:
        """A library step has made an array, which pending work may keep alive."""
        self.pending_cost += TURN_COST // 2
        self._pending_operations += MOST_PENDING // 16

    def flushed(self, elements: int, is_known: bool) -> None:
        """`elements` are those of all its launches."""
        self._gain, self._loss = self._gain - _PASS * elements, self._loss + _FLUSH[is_known]

    def cut(self) -> None:
        self.pending_cost = self._pending_operations = 0

    @property
    def is_too_large(self) -> bool:
        return self._pending_operations >= MOST_PENDING

    @property
    def has_array_work(self) -> bool:
        return self.operations > self._scalar_steps

    @property
    def is_scalar_work(self) -> bool:
        others = self._gain + _STEP * (self.operations - self._scalar_steps)
        return self._scalar_run > MOST_SCALAR_STEPS or _SCALAR_STEP * (self._scalar_steps - MOST_SCALAR_STEPS) > others

    @property
    def loses(self) -> bool:
        """If the Python has to run in each call."""
        return self._loss > self._gain

    def loses_much(self, is_in_loop: bool) -> bool:
        return self._loss > self._gain + _MOST_LOST[is_in_loop]
