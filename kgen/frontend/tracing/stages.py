"""Turns one flush into steps."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from kgen.frontend.numpy import creation
from kgen.frontend.numpy.values import Scalar, Snapshot
from kgen.frontend.tracing.plans import Allocate, Drop, Kernels, Operand, Ref, Step, Symbol, used_by
from kgen.ir.sections import Section
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Numbering, Tensor
from kgen.schedule.scheduler import Options
from kgen.transforms.slicing import Literal, Placed, Sliced


class Target(NamedTuple):
    variable: Ref
    part: Section | None  # None for all of it
    tensor: Tensor


class Staged(NamedTuple):
    steps: Sequence[Step]
    graphs: Sequence[tuple[Kernels, Numbering]]
    reads: frozenset[int]  # variables


class Stager:
    """Writes down the steps. `numbers` gives variables for what lasts only within the flush."""

    def __init__(
        self, symbols: Symbols, options: Options, beside: Ref | None, numbers: Iterator[Ref], *, anonymous: bool
    ) -> None:
        self.symbols, self.options, self.beside, self._anonymous = symbols, options, beside, anonymous
        self._numbers, self._temporaries = numbers, list[Ref]()
        self._steps: list[Step] = []
        self._graphs: list[tuple[Kernels, Numbering]] = []

    def temporary(self) -> Ref:
        self._temporaries.append(next(self._numbers))
        return self._temporaries[-1]

    def launch(self, results: Sequence[Target], targets: Sequence[Target] = ()) -> None:
        """The first are new arrays, and the others are written to."""
        if not results and not targets:
            return
        numbering = Numbering([x.tensor for x in (*results, *targets)], anonymous=self._anonymous)
        read = [x.attribute.source for x in numbering.parameters]
        is_in_place = any(type(source) is Ref and source == x.variable for source in read for x in targets)
        step = Kernels(
            numbering.graph,
            self.options._replace(rows=False) if is_in_place else self.options,  # a row kernel would need a copy
            numbering.extents,
            [(operand_of(x.attribute.source, x), x.dtype) for x in numbering.parameters],
            {k: Operand(x.variable, x.part) for k, x in enumerate(targets, len(results))},
            [x.variable for x in results],
            self.beside,
        )
        self._steps.append(step)
        self._graphs.append((step, numbering))

    def allocate(self, variable: Ref, tensor: Tensor, like: Operand | None) -> None:
        self._steps.append(Allocate(variable, tensor.shape, tensor.dtype.numpy, like, self.beside))

    def staged(self) -> Staged:
        """Each temporary is dropped after its last reader."""
        steps, left = list[Step](), set(self._temporaries)
        for step in reversed(self._steps):
            last = sorted(left.intersection([*used_by(step), *getattr(step, "results", ())]))
            steps += [*map(Drop, last), step]
            left.difference_update(last)
        return Staged(steps[::-1], self._graphs, frozenset(chain.from_iterable(map(used_by, self._steps))))


def operand_of(source: Any, parameter: Tensor) -> Operand:
    if type(source) is Placed:
        return operand_of(source.table, parameter)._replace(number=-1 if source.axis is None else source.axis)
    if type(source) is Sliced:
        return operand_of(source.source, parameter)._replace(part=source.part)
    if type(source) is Literal:
        return Operand(creation.number_of(source.bits, parameter.dtype))
    if type(source) is Scalar:
        return Operand(Symbol(source.symbol))
    return Operand(source.array if type(source) is Snapshot else source)
