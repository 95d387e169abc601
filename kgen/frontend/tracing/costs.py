"""Counts a trace's work, to say where it should be cut and whether it gains anything on plain NumPy."""

from dataclasses import dataclass
from typing import NamedTuple

from kgen import tuning

MOST_REPLAYED = 1_000_000  # steps; a plan's memory grows with them


class Work(NamedTuple):
    elements: int
    cost: int = 0  # in instructions, and 0 for what is no kernel's
    gain: float = 0.0

    @classmethod
    def in_kernel(cls, elements: int, cost: int, *, is_sliced: bool) -> "Work":
        costly = tuning.COSTLY_NS * min((cost - 1) / tuning.COSTLY_FUNCTION, 1) * (cost < tuning.FOLD_COST)
        return cls(elements, cost, elements * (tuning.PASS_NS + tuning.SLICED_NS * is_sliced + costly))


@dataclass(eq=False, repr=False)
class Costs:
    """Of a trace so far."""

    operations: int = 0
    pending_cost: int = 0
    _gain: float = 0.0
    _loss: float = tuning.RERUN_NS
    _scalar_steps: int = 0
    _scalar_run: int = 0
    _pending_operations: int = 0

    def add(self, work: Work, is_known: bool) -> None:
        """An operation."""
        elements, cost, gain = work
        self.operations += 1
        self._loss += tuning.OPERATION_NS[is_known]
        self._scalar_steps += elements < 2
        self._scalar_run = self._scalar_run + 1 if elements < 2 else 0
        if cost:
            self.pending_cost += cost
            self._pending_operations += 1
            self._gain += gain

    def allocated(self) -> None:
        """A library step has made an array, which pending work may keep alive."""
        self.pending_cost += tuning.TURN_COST // 2
        self._pending_operations += tuning.MOST_PENDING // 16

    def flushed(self, elements: int, is_known: bool) -> None:
        """`elements` are those of all its launches."""
        self._gain, self._loss = self._gain - tuning.PASS_NS * elements, self._loss + tuning.FLUSH_NS[is_known]

    def cut(self) -> None:
        self.pending_cost = self._pending_operations = 0

    @property
    def is_too_large(self) -> bool:
        return self._pending_operations >= tuning.MOST_PENDING

    @property
    def has_array_work(self) -> bool:
        return self.operations > self._scalar_steps

    @property
    def is_scalar_work(self) -> bool:
        others = self._gain + tuning.STEP_NS * (self.operations - self._scalar_steps)
        return (
            self._scalar_run > tuning.MOST_SCALAR_STEPS
            or tuning.SCALAR_STEP_NS * (self._scalar_steps - tuning.MOST_SCALAR_STEPS) > others
        )

    @property
    def loses(self) -> bool:
        """If the Python has to run in each call."""
        return self._loss > self._gain

    def loses_much(self, is_in_loop: bool) -> bool:
        return self._loss > self._gain + tuning.MOST_LOST_NS[is_in_loop]
