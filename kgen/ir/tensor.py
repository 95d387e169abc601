"""The tensor graph: whole arrays, and the ops, folds and views that make one from others.

| op        | its attribute                                                |
|-----------|--------------------------------------------------------------|
| parameter | an `Input`                                                   |
| constant  | the bytes of its one value                                   |
| index     | none; it is the position along the axis of the fold it feeds |
| map       | a `Map`, which is not yet inlined, and the key of an output  |
| fold      | a `Fold` and the key of an output; its axes stay, as 1       |
| primitive | the name of one in the scalar graph, or "where"              |
| cast      | whether it rounds a storage float of that dtype already      |
| bitcast   | none; its dtype is of the same size as its argument's        |
| view      | for each axis, the argument's that it is, or None            |
| broadcast | none                                                         |
| layout    | none; in memory it is like its second argument, or in C order |
| reshape   | none                                                         |
| load      | none; the element at each address, or 0 for the null one     |

The scheduler takes only those. `kgen.transforms` turns the others into them, for known extents:

| op          | its attribute                                                        |
|-------------|----------------------------------------------------------------------|
| slice       | a `Section` of its argument                                          |
| concatenate | the axis, counted from 0; none of the pieces is empty along it       |
| gather      | none; a table, and then an int64 index within range for each axis    |
| iota        | none; it is the vector 0, 1, 2, ...                                  |
| empty       | none; its elements may be anything                                   |

`kgen.gradients.nodes` has a few more.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kgen.ir.dtypes import DType
from kgen.ir.sections import Section
from kgen.ir.symbols import Dims, Symbols

LAST = 1 << 30  # the order of an input that is no argument
_FOR_TRANSFORMS = frozenset(["slice", "concatenate", "gather", "iota", "empty"])


class Input(NamedTuple):
    name: str
    order: int  # a kernel takes its operands in this order
    source: Hashable  # says where its value is, to whoever made the graph


class Map(NamedTuple):
    program: Any  # a `MapProgram`
    kernel: Any = None  # the op's own, in a graph of this node alone


class Fold(NamedTuple):
    """A reduction or a scan. Axes are counted from the end, as broadcasting lines them up.

    A rolling or a grouped one has one axis. The last argument of a grouped one is its labels, along that axis.
    """

    program: Any  # a `FoldProgram`
    dims: Dims  # of its operands together
    axes: frozenset[int]
    scans: bool
    exclusive: bool = False
    reverse: bool = False
    needs_elements: bool = False  # it has no result for an empty axis
    fits_cache: bool = False  # a row of it does, so one kernel can make several passes
    raw: bool = False  # its outputs are the state's fields, and not what the spec writes
    kernel: Any = None  # the op's own, in a graph of this node alone
    over: str = ""  # "rolling" or "grouped", unless it folds the whole of its axes
    size: int = 0  # of a window, or how many groups there are
    kept: Dims = (None,)  # what its axes become in a reduction. A rolling one may lack the first windows

    @property
    def result_dims(self) -> Dims:
        dims = enumerate(self.dims, -len(self.dims))
        return self.dims if self.scans else tuple([self.kept[0] if axis in self.axes else dim for axis, dim in dims])

    @property
    def is_pointwise(self) -> bool:
        """Whether it has a result at each element."""
        return self.scans or (self.over == "rolling" and self.result_dims == self.dims)

    def renumbered(self, dims: Callable[[Dims], Dims]) -> "Fold":
        return self._replace(dims=dims(self.dims), kept=dims(self.kept))


class Tensor:
    """A node as a front end builds it. It never changes, and lasts only while something needs it."""

    __slots__ = ("args", "attribute", "dims", "dtype", "is_plain", "line", "op", "symbols")

    def __init__(
        self, symbols: Symbols, op: str, args: tuple["Tensor", ...], dtype: DType, dims: Dims, attribute: Any = None
    ) -> None:
        self.symbols, self.op, self.args, self.dtype, self.dims = symbols, op, args, dtype, dims
        self.attribute = attribute
        self.is_plain: bool = op not in _FOR_TRANSFORMS and all(arg.is_plain for arg in args)  # for the scheduler
        self.line: Any = None  # where a program asked for it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.symbols.shape(self.dims)

    def cast(self, dtype: DType, *, always_round: bool = False) -> "Tensor":
        always_round &= dtype.is_storage
        return self._then("cast", dtype, self.dims, always_round) if dtype != self.dtype or always_round else self

    def bitcast(self, dtype: DType) -> "Tensor":
        return self._then("bitcast", dtype, self.dims)

    def arranged(self, axes: Iterable[int | None]) -> "Tensor":
        """A view with these of its axes, counted from 0, and a new one for each None."""
        axes = tuple(axes)
        return self._then("view", self.dtype, tuple([d if d is None else self.dims[d] for d in axes]), axes)

    def sliced(self, part: Section) -> "Tensor":
        return self._then("slice", self.dtype, self.symbols.fixed(part.shape), part)

    def copied(self) -> "Tensor":
        """The same values, which can be stored apart."""
        return self._then("cast", self.dtype, self.dims, False)

    def broadcast_to(self, dims: Dims) -> "Tensor":
        return self if dims == self.dims else self._then("broadcast", self.dtype, dims)

    def reshaped(self, dims: Dims) -> "Tensor":
        return self._then("reshape", self.dtype, dims)

    def in_c_order(self) -> "Tensor":
        return self._then("layout", self.dtype, self.dims) if len(self.dims) > 1 else self

    def laid_out_as(self, other: Any) -> "Tensor":
        return Tensor(self.symbols, "layout", (self, other), self.dtype, self.dims) if len(self.dims) > 1 else self

    def rebased(self, old: "Tensor", new: "Tensor") -> "Tensor":
        """For a view of `old`, the same view of `new`. It is one and the same tensor each time."""
        if self is old:
            return new
        if (key := (self, new)) not in (known := self.symbols.views):
            known[key] = self.args[0].rebased(old, new)._then(self.op, self.dtype, self.dims, self.attribute)
        return known[key]  # type: ignore[no-any-return]

    def _then(self, op: str, dtype: DType, dims: Dims, attribute: Any = None) -> "Tensor":
        return Tensor(self.symbols, op, (self,), dtype, dims, attribute)


def primitive(name: str, parts: Sequence[Tensor], dtype: DType) -> Tensor:
    symbols = parts[0].symbols
    return Tensor(symbols, "primitive", tuple(parts), dtype, symbols.broadcast([x.dims for x in parts]), name)


def mapped(op: Map, parts: Sequence[Tensor]) -> list[Tensor]:
    symbols, args = parts[0].symbols, tuple(parts)
    dims = symbols.broadcast([x.dims for x in parts])
    return [Tensor(symbols, "map", args, dtype, dims, (op, key)) for key, dtype in op.program.outputs.items()]


def folded(op: Fold, parts: Sequence[Tensor], keepdims: bool = False) -> list[Tensor]:
    """A scan over no axis or several gives a vector, as NumPy's does with no axis."""
    symbols, ndim, outputs = parts[0].symbols, len(op.dims), op.program.outputs
    results = [Tensor(symbols, "fold", tuple(parts), outputs[key], op.result_dims, (op, key)) for key in outputs]
    if keepdims or op.over or (op.scans and len(op.axes) == 1):
        return results
    if op.scans:
        flat = symbols.size(op.dims) if any(dim is not None for dim in op.dims) else None
        return [result.reshaped((flat,)) for result in results]
    return [without(result, [axis + ndim for axis in op.axes]) for result in results]


def without(x: Tensor, axes: Sequence[int]) -> Tensor:
    """They count from 0, and have one element."""
    return x.arranged(d for d in range(len(x.dims)) if d not in axes)


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]  # the numbers of earlier nodes
    dtype: DType
    dims: Dims
    attribute: Any  # a parameter's is its name


class Graph(NamedTuple):
    """Tensors in a form that is equal wherever they compute the same, whatever their arrays and extents.

    The parameters come first, equal nodes are one, and extents are numbered as they appear.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]


class Numbering:
    """The graph of some tensors, with what its numbers stand for.

    If it is `anonymous`, it is also equal whichever of its parameters are arguments, as in each turn of a loop.
    """

    def __init__(self, outputs: Sequence[Tensor], *, anonymous: bool = False) -> None:
        self._symbols, self._extents = outputs[0].symbols, dict[int, int]()
        self.numbers: dict[Tensor, int] = {}
        self.parameters: list[Tensor] = []
        nodes: list[Node] = []
        known: dict[Node, int] = {}
        tensors = list(walk(outputs))
        first = [x for x in tensors if x.op == "parameter"]
        first = first if anonymous else sorted(first, key=lambda x: x.attribute.order)
        for tensor in (*first, *(x for x in tensors if x.op != "parameter")):
            args = tuple([self.numbers[arg] for arg in tensor.args])
            node = Node(tensor.op, args, tensor.dtype, self._dims(tensor.dims), self._attribute(tensor))
            self.numbers[tensor] = known.setdefault(node, len(nodes))
            if self.numbers[tensor] == len(nodes):
                if node.op == "parameter":
                    node = node._replace(attribute="x" if anonymous else node.attribute.name)
                    self.parameters.append(tensor)
                nodes.append(node)
        self.graph = Graph(tuple(nodes), tuple([self.numbers[tensor] for tensor in outputs]))
        self.extents = tuple(self._extents)  # their symbols

    def _dims(self, dims: Dims) -> Dims:
        known = self._extents
        return tuple([dim if dim is None else known.setdefault(dim, len(known)) for dim in self._symbols.settled(dims)])

    def _attribute(self, tensor: Tensor) -> Any:
        if tensor.op != "fold":
            return self._dims(tensor.attribute) if tensor.op == "size" else tensor.attribute
        op, key = tensor.attribute
        return op.renumbered(self._dims), key


def walk(roots: Sequence[Tensor], is_end: Callable[[Tensor], bool] | None = None) -> Iterator[Tensor]:
    """Every tensor under `roots` once, each after its arguments. It leaves out the ends, and what is under them."""
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            yield tensor
        elif tensor not in seen and not (is_end and is_end(tensor)):
            seen.add(tensor)
            stack.append((tensor, True))
            stack += [(arg, False) for arg in reversed(tensor.args)]
