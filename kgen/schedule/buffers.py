"""A schedule: kernels in order, with the buffers that each loads and stores.

Axes are counted from the end, as broadcasting lines them up: -1 is the last.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kgen.ir.dtypes import DType
from kgen.ir.symbols import Dims
from kgen.schedule.kernels import Kernel

Placement = tuple[int, ...]  # for each axis of an array, the axis of the kernel that it lies along, or 0


@dataclass(eq=False, repr=False)
class Buffer:
    """An array that expressions read. It is in memory, unless the kernel that makes it is its only reader."""

    name: str
    dtype: DType
    dims: Dims
    parameter: int | None = None  # its number among the graph's
    like: tuple["Load", ...] = ()  # it is laid out as these are, if they agree; else in C order
    is_order: bool = False  # it has no elements, and stands for C order in another's `like`
    maker: Any = None  # the fold or the store, while kernels are being grouped


class Load(NamedTuple):
    buffer: Buffer
    placement: Placement

    def moved(self, axes: Mapping[int, int]) -> "Load":
        return Load(self.buffer, tuple([axis and axes[axis] for axis in self.placement]))


class Output(NamedTuple):
    buffer: Buffer
    placement: Placement
    dims: Dims  # in which it is written; a reshape's differ from its buffer's, and are in C order


class Step(NamedTuple):
    kernel: Kernel
    dims: Dims
    axes: frozenset[int]  # that it folds
    inputs: list[Load]
    outputs: list[Output]
    spans: tuple[frozenset[int], ...] = ()  # for each fold, the numbers of the inputs that it reads
    needs_elements: bool = False  # it has no result for an empty axis
    nodes: frozenset[int] = frozenset()  # of the graph, that it computes
    size: int = 0  # of a window, or how many groups there are


class Along(NamedTuple):
    """What a fold's launch needs besides its operands."""

    axes: int  # a bit for each axis of B
    over: str = ""
    size: int = 0
    needs_elements: bool = False  # in each group


@dataclass(eq=False, repr=False)
class Schedule:
    """Its results are those of its graph."""

    steps: list[Step]
    results: list[Buffer]

    @cached_property
    def inputs(self) -> set[Buffer]:
        """Those that no step makes."""
        likes = (load for step in self.steps for output in step.outputs for load in output.buffer.like)
        return {
            load.buffer for load in (*(x for step in self.steps for x in step.inputs), *likes) if not load.buffer.maker
        }


def natural(dims: Dims) -> Placement:
    return tuple([0 if dim is None else axis for axis, dim in enumerate(dims, -len(dims))])


def axes_of(placement: Placement, ndim: int) -> tuple[int | None, ...]:
    """For each axis of a kernel, the array's axis that lies along it, or None."""
    return tuple([placement.index(axis) if axis in placement else None for axis in range(-ndim, 0)])


def extents_of(dims: Dims) -> dict[int, int]:
    """The symbol of each axis whose extent isn't 1."""
    return {axis: dim for axis, dim in enumerate(dims, -len(dims)) if dim is not None}
