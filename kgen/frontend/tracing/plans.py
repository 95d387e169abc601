"""A plan: the steps that a traced call came to, for any call that keeps its guards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.scope.nodes import Leaf
from kgen.ir.dtypes import DType
from kgen.ir.sections import Section
from kgen.ir.shapes import Extents
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Graph
from kgen.schedule.buffers import Schedule
from kgen.schedule.scheduler import Options, schedule

# A template is one of these three, or else a constant.


class Ref(int):
    """A variable. The first hold the leaves as kernels take them, and the next the leaves as they were given."""


class Symbol(int):
    pass


class Build(NamedTuple):
    function: Callable[..., Any]
    parts: Sequence[Any]  # templates


def with_keywords(function: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    """One that takes the values for those last."""
    return partial(_call_with_keywords, function, tuple(keywords)) if keywords else function


def _call_with_keywords(function: Callable[..., Any], keywords: Sequence[str], *args: Any) -> Any:
    return function(*args[: -len(keywords)], **dict(zip(keywords, args[-len(keywords) :], strict=True)))


class Operand(NamedTuple):
    """Of a kernel."""

    source: Any  # a template
    part: Section | None = None
    number: int | None = None  # it stands for the array's stride along that axis, or with -1 for its address

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for those that are the same."""
        return type(self.source), self.source if isinstance(self.source, int) else id(self.source), *self[1:]


@dataclass(eq=False, repr=False)
class Kernels:
    """The launches of one graph."""

    graph: Graph
    options: Options
    extents: Sequence[int]  # symbols
    parameters: Sequence[tuple[Operand, DType]]
    targets: Mapping[int, Operand]  # for some results, by their numbers, where they are written to
    results: Sequence[Ref]  # variables for the first ones, which are new
    beside: Ref | None  # an array on the device that they run on, which they may not read

    @cached_property
    def schedule(self) -> Schedule:
        return schedule(self.graph, self.options)

    @cached_property
    def tables(self) -> list[Operand]:
        """The arrays that they have only the addresses of."""
        return [Operand(x.source) for x, _ in self.parameters if x.number == -1]


@dataclass(eq=False, repr=False)
class Allocate:
    """An array that later steps fill."""

    result: Ref
    shape: Extents
    dtype: np.dtype
    like: Operand | None  # its axes lie in the same order
    beside: Ref | None


@dataclass(eq=False, repr=False)
class Call:
    """A library step, a view, or any other work that is no kernel."""

    call: Build
    result: int
    writes: bool = False


class Drop(NamedTuple):
    variable: int


class Loop(NamedTuple):
    steps: tuple["Step", ...]  # none is a `Call`
    turns: int


Step = Kernels | Allocate | Call | Drop | Loop


class Plan(NamedTuple):
    symbols: Symbols
    steps: Sequence[Step]
    result: Any  # a template
    needs_quiet: bool  # a step could warn of a float error


def inputs_of(leaves: Sequence[Leaf]) -> list[Any]:
    """For `Symbols`."""
    return [leaf.taken.now if leaf.array is None else leaf.array.shape for leaf in leaves]


def operands_of(step: Step) -> list[tuple[Operand, DType | None]]:
    """All that its kernels and allocations take. Only a parameter has a dtype."""
    if type(step) is Loop:
        return [operand for each in step.steps for operand in operands_of(each)]
    if type(step) is Kernels:
        return [*step.parameters, *((x, None) for x in (*step.tables, *step.targets.values()))]
    return [(step.like, None)] if type(step) is Allocate and step.like else []


def used_by(step: Step) -> list[Ref]:
    return [operand.source for operand, _ in operands_of(step) if type(operand.source) is Ref]
