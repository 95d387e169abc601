"""A tensor graph with its ops inlined: scalar expressions over loads, and the folds and stores between them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kgen.ir import tensor
from kgen.ir.scalar import Graph, Node, walk
from kgen.ir.symbols import Dims
from kgen.schedule.buffers import Buffer, Load, Placement, natural


@dataclass(eq=False, repr=False)
class Folding:
    """A fold of expressions."""

    op: tensor.Fold
    elements: Mapping[str, Node]  # for each field of its state
    nodes: frozenset[int]  # of the tensor graph, that it computes
    labels: Node | None = None  # a leaf
    outputs: Mapping[str, Buffer] = field(init=False)

    @property
    def dims(self) -> Dims:
        return self.op.dims

    @property
    def roots(self) -> Iterable[Node]:
        return [*self.elements.values(), *filter(None, [self.labels])]


@dataclass(eq=False, repr=False)
class Store:
    """An expression that goes to memory. Its target has as many elements, in C order."""

    node: Node
    dims: Dims
    nodes: frozenset[int]
    target: Buffer = field(init=False)

    @property
    def roots(self) -> Iterable[Node]:
        return [self.node]


class Loops:
    """In its graph, storage floats are typed as the float32 that holds them, but for leaves and roundings."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.work: list[Folding | Store] = []
        self._loads: dict[Node, Load] = {}
        self._leaves: dict[Load, Node] = {}
        self._folds: dict[tuple[object, ...], Folding] = {}

    def load(self, buffer: Buffer, placement: Placement | None = None) -> Node:
        load = Load(buffer, natural(buffer.dims) if placement is None else placement)
        if load not in self._leaves:
            self._leaves[load] = self.graph.node("leaf", (), buffer.dtype, len(self._leaves))
            self._loads[self._leaves[load]] = load
        return self._leaves[load]

    def loads_of(self, roots: Iterable[Node]) -> list[Load]:
        return [self._loads[node] for node in walk(roots) if node.op == "leaf"]

    def moved(self, node: Node, axes: Mapping[int, int]) -> Node:
        """The expression with each of its axes in a new place."""
        leaves = {self._leaves[load]: self.load(*load.moved(axes)) for load in self.loads_of([node])}
        return self.graph.replaced({"": node}, leaves).results[""]

    def fold(self, folding: Folding) -> Mapping[str, Buffer]:
        """The outputs of this fold, or of an equal one before it."""
        op = folding.op
        first = self._folds.setdefault((op, *folding.roots), folding)
        if first is folding:
            name, outputs = op.program.spec.name, (op.program.raw_outputs if op.raw else op.program.outputs).items()
            folding.outputs = {key: Buffer(name, kind.working, op.result_dims, maker=folding) for key, kind in outputs}
            self.work.append(folding)
        return first.outputs

    def store(self, name: str, store: Store, dims: Dims) -> Buffer:
        store.target = Buffer(name, store.node.dtype, dims, maker=store)
        self.work.append(store)
        return store.target
