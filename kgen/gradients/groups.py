"""The gradient of a grouped fold. Its scans are grouped too, and an element looks up what belongs to its group."""

from collections.abc import Sequence

from kgen.frontend.numpy import folds as numpy_folds
from kgen.frontend.numpy import groups
from kgen.gradients import terms
from kgen.gradients.folds import Backward, Named
from kgen.gradients.terms import formula
from kgen.ir.dtypes import INT64
from kgen.ir.tensor import Tensor


class Grouped(Backward):
    def shares(self, given: Named, wanted: Sequence[bool]) -> list[Tensor | None]:
        found = super().shares(given, wanted[:-1]) if self._op.size else [None] * len(wanted[:-1])
        return [*(g and formula("where(labels < 0, 0, g)", g=g, labels=self._labels) for g in found), None]

    @property
    def _labels(self) -> Tensor:
        return self._args[-1].cast(INT64)

    def _count(self, *, of_results: bool) -> Tensor:
        counts = groups.counts(self._args[-1], min(self._op.axes), self._op.size)
        return counts if of_results and not self._op.scans else self._spread(counts)

    def _spread(self, x: Tensor) -> Tensor:
        return terms.taken(x, formula("maximum(labels, 0)", labels=self._labels), min(self._op.axes))

    def _total(self, x: Tensor) -> Tensor:
        return groups.fold(terms.sum_of(x.dtype), [x], self._args[-1], min(self._op.axes), self._op.size)[0]

    def _is_last(self) -> Tensor:
        ones = terms.constant(self._symbols, 1, INT64)
        return formula(
            "later == 0", later=self._scan(numpy_folds.program_named("cumsum", INT64), [ones], exclusive=True)[0]
        )
