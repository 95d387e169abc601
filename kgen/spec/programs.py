"""The programs that kernels are made from: typed graphs, and the liberties that may be taken with them."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

from kgen import resources
from kgen.ir.dtypes import DType
from kgen.ir.primitives import EXACT
from kgen.ir.scalar import Function, Node, walk
from kgen.spec.catalog import Catalog, grad_of
from kgen.spec.model import Elemwise, Fold, Spec
from kgen.spec.typed import Program, State, TypedFold, Verdict

__all__ = ["FoldProgram", "MapProgram", "Program", "State", "Verdict", "check", "program_of"]


class MapProgram(Program):
    def __init__(
        self, catalog: Catalog, spec: Elemwise, dtype: DType, stored: Sequence[DType] = (), keeps_calls: bool = False
    ) -> None:
        super().__init__(catalog, spec, dtype, stored, keeps_calls)
        self.spec, self.function = spec, self._function("expr", self._outputs("expr", spec.expr), self._leaves)
        self.outputs = self.function.dtypes

    def gradients(self) -> Function:
        """The spec's `grad`. The result is `out` there, and also `y` unless that name is taken."""
        values: dict[str, Node] = {}
        for (key, dtype), prefix in product(self.outputs.items(), ("", "d")):
            leaf = self.graph.input(f"{prefix}{key}.", dtype)
            values |= {prefix + name: leaf for name in (key, key.replace("out", "y"))}
        values = {name: leaf for name, leaf in values.items() if name not in self.spec.let}
        return self._function("grad", grad_of(self.spec) if self.dtype.is_float else {}, values | self._leaves)

    def with_loose_bounds(self, operands: Sequence[Any]) -> list[Any]:
        """A Python integer that bounds a clip need not fit its dtype, as long as it holds nothing back."""
        given = dict(zip(self.inputs, operands, strict=True))
        for name, tighter in self._bounds.items():
            if type(given[name]) is int:
                given[name] = tighter(given[name], self.inputs[name].limits[tighter is min])
        return list(given.values())

    @cached_property
    def _bounds(self) -> dict[str, Callable[[Any, Any], Any]]:
        """The arguments whose only use is as `low` or `high` in minimum(maximum(x, low), high), or the reverse."""
        nodes, sides = self.function.nodes(), {"maximum": max, "minimum": min}
        uses = Counter([*(arg for node in nodes for arg in node.args), *self.function.results.values()])
        clips = [(node, node.args[0]) for node in nodes if node.args and {node.op, node.args[0].op} == sides.keys()]
        bounds = {step.args[1]: sides[step.op] for clip in clips for step in clip}
        return {leaf.value: side for leaf, side in bounds.items() if leaf.op == "input" and uses[leaf] == 1}


class FoldProgram(TypedFold):
    """A fold, with the verdict on its laws."""

    def __reduce__(self) -> Any:
        return _unpickled, (self.catalog, self.spec.name, self.dtype, tuple(self.inputs.values()))

    @cached_property
    def verdict(self) -> Verdict:
        """A user's fold is tested for this. kgen's own are taken at their word, which its tests check."""
        spec = self.spec
        if spec.sequential.get(self.dtype):
            return Verdict(sequential=True)
        if spec.file.startswith(resources.PACKAGE + os.sep):
            return Verdict(commutative=spec.commutative)
        from kgen.check.verdicts import tested

        return tested(self, self.catalog)

    @property
    def commutative(self) -> bool:
        return self.verdict.commutative

    @property
    def sequential(self) -> bool:
        return self.verdict.sequential

    @cached_property
    def is_float_sum(self) -> bool:
        """Whether all that `apply` rounds is sums, each of which only its own field depends on."""
        results, sums = self.apply(self.state).results, self.float_sums
        others = [node for name, node in results.items() if name not in sums]
        summed = {leaf for name in sums for leaf in results[name].args}
        rounding = (n.args and n.dtype.is_float and n.op not in (*EXACT, "where") for n in walk(others))
        return bool(sums) and not self.sequential and summed.isdisjoint(walk(others)) and not any(rounding)


@lru_cache(4096)
def program_of(catalog: Catalog, spec: Spec, dtype: DType, stored: tuple[DType, ...] = ()) -> Any:
    """A `MapProgram` or a `FoldProgram`, or for a step of a fused function the like from `composite`."""
    if isinstance(spec, Elemwise):
        return spec.program or MapProgram(catalog, spec, dtype, stored)
    assert isinstance(spec, Fold)
    return spec.program or FoldProgram(catalog, spec, dtype, stored)


def _unpickled(catalog: Catalog, name: str, dtype: DType, stored: tuple[DType, ...]) -> Any:
    return program_of(catalog, catalog.specs[name], dtype, stored)


def check(catalog: Catalog) -> None:
    """Raise the first mistake in any expression of the catalog, for any of its dtypes."""
    for spec in catalog:
        for dtype in spec.dtypes:
            if isinstance(spec, Elemwise):
                MapProgram(catalog, spec, dtype).gradients()
            elif isinstance(spec, Fold):
                program = FoldProgram(catalog, spec, dtype)
                for state in (program.state, program.carried_state):
                    for function in (program.init, program.apply, program.write):
                        function(state)
