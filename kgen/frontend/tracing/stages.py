"""Turns one flush into steps. What is read through slices is either stored first, or computed where it is read."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.numpy import creation, values
from kgen.frontend.numpy.values import Scalar, Snapshot
from kgen.frontend.tracing.plans import Allocate, Drop, Kernels, Operand, Ref, Step, Symbol, used_by
from kgen.ir import sections
from kgen.ir.sections import Section
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import LAST, Input, Numbering, Tensor, walk
from kgen.schedule.scheduler import Options
from kgen.transforms import slicing, storing
from kgen.transforms.slicing import Literal, Placed, Sliced
from kgen.transforms.storing import Owner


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
            [(_operand(x.attribute.source, x), x.dtype) for x in numbering.parameters],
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


def stage(stager: Stager, results: Sequence[Target], targets: Sequence[Target]) -> Staged:
    is_plain = all(x.tensor.is_plain and not x.part for x in (*results, *targets))
    if is_plain and {x.variable for x in results}.isdisjoint(x.variable for x in targets):
        stager.launch(results, targets)
    else:
        stager.options = stager.options._replace(stencils=True)
        _Stages(stager).run(results, targets)
    return stager.staged()


class _Stages:
    def __init__(self, stager: Stager) -> None:
        self._stager = stager
        self._memory: dict[Tensor, Tensor] = {}  # a parameter for each tensor that has been stored
        self._batch: dict[Tensor, Target] = {}  # that may yet share kernels with others

    def run(self, results: Sequence[Target], targets: Sequence[Target]) -> None:
        stager, places = self._stager, dict[Tensor, Ref]()
        for variable, _, tensor in results:
            places[tensor.copied() if tensor in places else tensor] = variable
        for tensor in walk([*places, *(x.tensor for x in targets)]):
            stager.symbols.fix(tensor.attribute[0].dims if tensor.op == "fold" else tensor.dims)
        written = [Owner(x.tensor) for x in targets]
        for owner in storing.owners(list(places), written):
            self._store(owner, places[owner.tensor] if owner.tensor in places else stager.temporary())
        self._launch()
        for owner in written:  # each region, and each lookup, must find the old values
            if owner.is_apart and owner.tensor not in self._memory:
                self._store(owner, stager.temporary())
        stager.launch((), [x._replace(tensor=self._whole(x.tensor)) for x in targets])

    def _store(self, owner: Owner, variable: Ref) -> None:
        stager, tensor = self._stager, owner.tensor
        if owner.is_apart or not owner.sliced.isdisjoint(self._batch):
            self._launch()
        if tensor.op == "empty":
            stager.allocate(variable, tensor, None)
        elif tensor.op == "iota" and not stager.beside:
            self._memory[tensor] = values.as_tensor(stager.symbols, np.arange(*tensor.shape))
            return
        elif tensor.op == "iota":
            stager.launch([Target(variable, None, creation.counted(tensor))])
        elif owner.seams:
            parts = {part: slicing.sliced(tensor, part, self._memory) for part in owner.regions()}
            stager.allocate(variable, tensor, _leading(max(parts.values(), key=lambda x: math.prod(x.shape))))
            for part, made in parts.items():
                stager.launch((), [Target(variable, part, made)])
        elif owner.gathers:
            stager.launch([Target(variable, None, self._whole(tensor))])
        else:
            self._batch[tensor] = Target(variable, None, self._whole(tensor))
            return
        self._note(tensor, variable)

    def _launch(self) -> None:
        self._stager.launch(list(self._batch.values()))
        for tensor, target in self._batch.items():
            self._note(tensor, target.variable)
        self._batch.clear()

    def _note(self, tensor: Tensor, variable: Ref) -> None:
        given = Input("part", LAST, variable)
        self._memory[tensor] = Tensor(tensor.symbols, "parameter", (), tensor.dtype, tensor.dims, given)

    def _whole(self, tensor: Tensor) -> Tensor:
        return slicing.sliced(tensor, sections.whole(tensor.shape), self._memory)


def _leading(tensor: Tensor) -> Operand | None:
    """The array whose layout it takes."""
    while tensor.op != "parameter":
        args = tensor.args[1:] if tensor.op == "layout" else tensor.args * (tensor.op not in ("view", "load"))
        if not (alike := [x for x in args if x.shape == tensor.shape]):
            return None
        tensor = alike[0]
    return _operand(tensor.attribute.source, tensor) if len(tensor.dims) > 1 else None


def _operand(source: Any, parameter: Tensor) -> Operand:
    if type(source) is Placed:
        return _operand(source.table, parameter)._replace(number=-1 if source.axis is None else source.axis)
    if type(source) is Sliced:
        return _operand(source.source, parameter)._replace(part=source.part)
    if type(source) is Literal:
        return Operand(creation.number_of(source.bits, parameter.dtype))
    if type(source) is Scalar:
        return Operand(Symbol(source.symbol))
    return Operand(source.array if type(source) is Snapshot else source)
