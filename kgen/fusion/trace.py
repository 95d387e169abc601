"""What a fused function did: expressions over arrays, and the folds between them.

Axes are counted from the end, as broadcasting lines them up: -1 is the last. An extent is a slot of
the tape, or None where it is 1.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kgen.fusion.tape import Tape
from kgen.ir import shapes
from kgen.ir.dtypes import DType
from kgen.ir.scalar import Graph, Node, walk
from kgen.spec.programs import FoldProgram

Dims = tuple[int | None, ...]
Placement = tuple[int, ...]  # for each axis of an array, the axis of the expression that it lies along, or 0


@dataclass(eq=False)
class Source:
    """An array that expressions read. It is in memory, unless the kernel that makes it is its only reader."""

    name: str
    dtype: DType
    dims: Dims
    slot: int | None = None  # of the tape, for an argument or a number
    array: Any = None  # for one that the function got from elsewhere
    maker: "Folding | Store | None" = None


class Leaf(NamedTuple):
    source: Source
    placement: Placement


@dataclass(eq=False)
class Folding:
    """A reduction or a scan."""

    program: FoldProgram
    elements: Mapping[str, Node]  # for each field of its state
    dims: Dims
    axes: frozenset[int]
    scans: bool
    exclusive: bool = False
    reverse: bool = False
    raw: bool = False  # its outputs are the state's fields, and not what the spec writes
    outputs: Mapping[str, Source] = field(init=False)

    @property
    def roots(self) -> Iterable[Node]:
        return self.elements.values()

    @property
    def kept_dims(self) -> Dims:
        axes = frozenset() if self.scans else self.axes
        return tuple(None if axis in axes else dim for axis, dim in enumerate(self.dims, -len(self.dims)))


@dataclass(eq=False)
class Store:
    """An expression that goes to memory. Its target has as many elements, in C order."""

    node: Node
    dims: Dims
    target: Source = field(init=False)
    reshapes: bool = False

    @property
    def roots(self) -> Iterable[Node]:
        return [self.node]


def natural(dims: Dims) -> Placement:
    return tuple(0 if dim is None else axis for axis, dim in enumerate(dims, -len(dims)))


def axes_of(placement: Placement, ndim: int) -> tuple[int | None, ...]:
    """For each axis of an expression, the array's axis that lies along it, or None."""
    return tuple(placement.index(axis) if axis in placement else None for axis in range(-ndim, 0))


def shape_of(dims: Dims, slots: Sequence[Any]) -> shapes.Extents:
    return tuple(1 if dim is None else slots[dim] for dim in dims)


class Trace:
    """In its graph, 16-bit floats are typed as the float32 that holds them, but for leaves and roundings."""

    def __init__(self, name: str, arguments: Sequence[Any]) -> None:
        self.name, self.tape, self.graph = name, Tape(arguments), Graph()
        self.work: list[Folding | Store] = []
        self.leaves: dict[Node, Leaf] = {}
        self.refusals: dict[Source, str] = {}  # a call is a ValueError with that text if one of these is true
        self.roundings: dict[tuple[Node, DType], Node] = {}
        self.need_elements: set[object] = set()  # the folds that have no result for an empty axis
        self.is_open, self.shows_shapes, self.has_views = True, False, False
        self._nodes: dict[Leaf, Node] = {}
        self._sources: dict[tuple[object, ...], Any] = {}
        self._same_as: dict[int, int] = {}

    def read(self, source: Source, placement: Placement | None = None) -> Node:
        leaf = Leaf(source, natural(source.dims) if placement is None else placement)
        if leaf not in self._nodes:
            self._nodes[leaf] = self.graph.node("leaf", (), source.dtype, len(self._nodes))
            self.leaves[self._nodes[leaf]] = leaf
        return self._nodes[leaf]

    def leaves_of(self, roots: Iterable[Node]) -> list[Leaf]:
        return [self.leaves[node] for node in walk(roots) if node.op == "leaf"]

    def moved(self, node: Node, axes: Mapping[int, int]) -> Node:
        """The expression with each of its axes in a new place."""
        stand_ins = {
            self._nodes[leaf]: self.read(leaf.source, tuple(axis and axes[axis] for axis in leaf.placement))
            for leaf in self.leaves_of([node])
        }
        return self.graph.replaced({"": node}, stand_ins).results[""]

    def argument(self, name: str, slot: int, dtype: DType) -> Source:
        extents = enumerate(self.tape.values[slot].shape)
        return Source(name, dtype, tuple(None if n == 1 else self.tape.extent(slot, d) for d, n in extents), slot)

    def number(self, name: str, slot: int, dtype: DType) -> Source:
        source: Source = self._sources.setdefault((slot, dtype), Source(name, dtype, (), slot))
        return source

    def captured(self, array: Any, dtype: DType) -> Source:
        dims = tuple(None if extent == 1 else self.tape.constant(extent) for extent in array.shape)
        address = array.ctypes.data if type(array) is np.ndarray else array.address
        key = (address, array.shape, array.strides, array.dtype)
        source: Source = self._sources.setdefault(key, Source("constant", dtype, dims, array=array))
        return source

    def fold(self, folding: Folding, outputs: Mapping[str, DType]) -> Mapping[str, Source]:
        """The outputs of this fold, or of an equal one before it."""
        f = folding
        key = (f.program, *f.roots, self.settled(f.dims), f.axes, f.scans, f.exclusive, f.reverse, f.raw)
        if self._sources.setdefault(key, f) is f:
            name = f.program.spec.name
            f.outputs = {key: Source(name, dtype.working, f.kept_dims, maker=f) for key, dtype in outputs.items()}
            self.work.append(f)
        made: Mapping[str, Source] = self._sources[key].outputs
        return made

    def store(self, name: str, node: Node, dims: Dims, target_dims: Dims | None = None) -> Source:
        store = Store(node, dims, reshapes=target_dims is not None)
        store.target = Source(name, node.dtype, dims if target_dims is None else target_dims, maker=store)
        self.work.append(store)
        return store.target

    def shape(self, dims: Dims) -> shapes.Extents:
        return shape_of(dims, self.tape.values)

    def size(self, dims: Iterable[int | None]) -> int:
        """A slot with the product of the extents."""
        first, *others = [dim for dim in dims if dim is not None] or [self.tape.constant(1)]
        for dim in others:
            first = self.tape.apply(operator.mul, first, dim)
        return first

    def broadcast(self, all_dims: Sequence[Dims]) -> Dims:
        """From here on, the trace holds only where the extents that meet are equal."""
        result: list[int | None] = [None] * len(shapes.broadcast(self.name, list(map(self.shape, all_dims))))
        for dims in all_dims:
            for axis, dim in enumerate(self.settled(dims), -len(dims)):
                (other,) = self.settled((result[axis],))
                if dim is not None and other is not None and dim != other:
                    self.tape.expects(operator.eq, dim, other)
                    self._same_as[max(dim, other)] = min(dim, other)
                result[axis] = other if dim is None else dim
        return self.settled(tuple(result))

    def settled(self, dims: Dims) -> Dims:
        """The same extents, with one slot for all those that are known to be equal."""
        while any(dim in self._same_as for dim in dims):
            dims = tuple(dim if dim is None else self._same_as.get(dim, dim) for dim in dims)
        return dims

    def extents(self, dims: Dims) -> dict[int, int]:
        """The slot of each axis whose extent isn't 1."""
        return {axis: dim for axis, dim in enumerate(self.settled(dims), -len(dims)) if dim is not None}
