"""Stages a flush that has slices. What is read through them is either stored first, or computed where it is read."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kgen import tuning
from kgen.frontend.numpy import creation, values
from kgen.frontend.tracing.plans import Operand, Ref
from kgen.frontend.tracing.stages import Stager, Target, operand_of
from kgen.ir import sections
from kgen.ir.sections import Section
from kgen.ir.tensor import LAST, Input, Tensor, walk
from kgen.transforms import slicing, storing
from kgen.transforms.storing import Owner

_LONGEST_KEPT = 1 << 16  # of the iotas that a plan holds as constants; there may be a plan for each length


class Stages:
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
        elif tensor.op == "iota" and not stager.beside and tensor.shape[0] <= _LONGEST_KEPT:
            self._memory[tensor] = values.as_tensor(stager.symbols, np.arange(*tensor.shape))
            return
        elif tensor.op == "iota":
            stager.launch([Target(variable, None, creation.counted(tensor))])
        elif owner.seams:
            parts = {part: slicing.sliced(tensor, part, self._memory) for part in owner.regions()}
            stager.allocate(variable, tensor, _leading(max(parts.values(), key=lambda x: math.prod(x.shape))))
            for together in _side_by_side(parts):
                stager.launch((), [Target(variable, part, parts[part]) for part in together])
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


def _side_by_side(parts: Mapping[Section, Tensor]) -> Iterable[list[Section]]:
    """A few regions of one shape share a launch if they read the very same elements, as a rotation's halves do."""
    launches: dict[Section, list[Section]] = {}
    reads = {
        part: {x.attribute.source for x in walk([made]) if x.op == "parameter" and x.shape == part.shape}
        for part, made in parts.items()
        if len(parts) <= tuning.MOST_VARIANTS
    }
    for part in parts:
        others = (x for x in launches if x in reads and x.shape == part.shape and reads[x] & reads[part])
        launches.setdefault(next(others, part), []).append(part)
    return launches.values()


def _leading(tensor: Tensor) -> Operand | None:
    """The array whose layout it takes."""
    while tensor.op != "parameter":
        args = tensor.args[1:] if tensor.op == "layout" else tensor.args * (tensor.op not in ("view", "load"))
        if not (alike := [x for x in args if x.shape == tensor.shape]):
            return None
        tensor = alike[0]
    return operand_of(tensor.attribute.source, tensor) if len(tensor.dims) > 1 else None
