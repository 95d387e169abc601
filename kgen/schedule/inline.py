"""Inlines a tensor graph's ops. A value is computed again wherever it is read, unless that would swell a kernel."""

from collections.abc import Container, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from kgen import tuning
from kgen.ir import tensor
from kgen.ir.dtypes import BOOL, INT64, DType
from kgen.ir.scalar import Function, Node
from kgen.ir.symbols import Dims
from kgen.schedule.buffers import Buffer, Load, extents_of, natural
from kgen.schedule.loops import Folding, Loops, Store


class _Value(NamedTuple):
    """A tensor as an expression."""

    node: Node  # in the working dtype
    dims: Dims
    dtype: DType  # that NumPy would give it
    loads: frozenset[Load] = frozenset()
    nodes: frozenset[int] = frozenset()  # of the tensor graph, that it computes
    like: tuple[Load, ...] | None = ()  # the loads with all its axes, which NumPy would lay it out by; None for C order


def inline(graph: tensor.Graph, hoists: int, stored: Container[int] = ()) -> tuple[Loops, list[Buffer]]:
    """Also gives each output's buffer. A value of `hoists` instructions, if not 0, is stored before a broadcast."""
    inliner = _Inliner(hoists)
    for number, node in enumerate(graph.nodes):
        inliner.add(node, is_stored=number in stored)
    return inliner.loops, [inliner.result(number) for number in graph.outputs]


class _Inliner:
    def __init__(self, hoists: int) -> None:
        self.loops, self._hoists = Loops(), hoists
        self._graph, self._values = self.loops.graph, list[_Value]()
        self._roundings: dict[tuple[Node, DType], Node] = {}
        self._labels: dict[tuple[Node, Dims], _Value] = {}  # that have had to be stored
        self._unclaimed: dict[int, Buffer] = {}  # of the nodes that had to be stored; each may be a result as it is

    def add(self, node: tensor.Node, *, is_stored: bool) -> None:
        if self._hoists and node.op in ("map", "primitive", "fold", "broadcast"):
            self._hoist(node)
        self._make_room(node.args)
        # Once rounded, a value stays so, or `x - floor(x)` could be negative.
        args = [self._as_last_seen(self._values[number]) for number in node.args]
        value: _Value = getattr(self, f"_{node.op}")(node, *args)
        own = [len(self._values)] * (node.op not in ("parameter", "fold", "reshape"))
        value = value._replace(nodes=value.nodes.union(own))
        if is_stored:
            value = self._stored(value, value.dims)
            self._unclaimed[len(self._values)] = next(iter(value.loads)).buffer
        self._values.append(value)

    def result(self, number: int) -> Buffer:
        x = self._as_last_seen(self._values[number])
        if (own := self._unclaimed.pop(number, None)) and own.dtype == x.dtype:
            return own
        is_widened = (
            x.node.op == "cast" and x.node.args[0].dtype == x.dtype != x.node.dtype
        )  # so it is rounded only once
        node = x.node.args[0] if is_widened else self._graph.cast(x.node, x.dtype)
        buffer = self.loops.store("result", Store(node, x.dims, x.nodes), x.dims)
        buffer.like = x.like or ()
        return buffer

    def _hoist(self, node: tensor.Node) -> None:
        """What follows from a fold is left to that fold's kernel, which works it out once for each row."""
        whole = extents_of(node.attribute[0].dims if node.op == "fold" else node.dims)
        for number in node.args:
            x = self._values[number]
            is_small = x.loads and extents_of(x.dims) != whole and not any(load.buffer.maker for load in x.loads)
            # A number's kernel would cut a row's in two.
            least = self._hoists if extents_of(x.dims) else tuning.WORTH_HOISTING
            halves_lanes = extents_of(x.dims) and x.dtype.size < 8 and any(y.buffer.dtype == INT64 for y in x.loads)
            if is_small and (halves_lanes or Function({"": x.node}, {}).cost >= least):
                self._values[number] = self._stored(x, x.dims)

    def _make_room(self, numbers: Sequence[int]) -> None:
        """Stores the largest of a node's arguments, until their expressions fit in one kernel."""
        values = self._values
        for size, most in ((attrgetter("loads"), tuning.MOST_LOADS), (attrgetter("nodes"), tuning.MOST_NODES)):
            while len(frozenset().union(*(size(values[k]) for k in numbers))) > most:
                largest = max(numbers, key=lambda k: len(size(values[k])))
                if len(size(values[largest])) < 2:
                    break
                values[largest] = self._stored(values[largest], values[largest].dims)

    def _parameter(self, node: tensor.Node) -> _Value:
        return self._loaded(Buffer(node.attribute, node.dtype, node.dims, len(self._values)), node.dtype)

    def _constant(self, node: tensor.Node) -> _Value:
        number = np.frombuffer(node.attribute, node.dtype.numpy).item()
        return _Value(self._graph.node("const", (), node.dtype.working, number), (), node.dtype)

    def _index(self, _: tensor.Node) -> _Value:
        return _Value(self._graph.input("index", INT64), (), INT64)

    def _map(self, node: tensor.Node, *args: _Value) -> _Value:
        (program, _), key = node.attribute
        results = self._graph.adopted(program.function, self._arguments(program, args)).results
        return self._joined(node, results[key], args)

    def _primitive(self, node: tensor.Node, *args: _Value) -> _Value:
        graph, nodes = self._graph, [x.node for x in args]
        result = graph.where(*nodes) if node.attribute == "where" else graph.call(node.attribute, *nodes)
        return self._joined(node, result, args)

    def _load(self, node: tensor.Node, address: _Value) -> _Value:
        return self._joined(
            node, self._graph.node("load", [address.node], node.dtype.working, node.dtype.name), [address]
        )

    def _fold(self, node: tensor.Node, *args: _Value) -> _Value:
        op, key = node.attribute
        labels = self._in_memory(args[-1]).node if op.over == "grouped" else None
        args = args[: len(op.program.inputs)]
        elements = self._graph.adopted(op.program.read, self._arguments(op.program, args)).results
        nodes = frozenset([len(self._values)]).union(*(x.nodes for x in args))
        buffer = self.loops.fold(Folding(op, elements, nodes, labels))[key]
        buffer.like = (_like(node, args) or ()) * op.is_pointwise
        return self._loaded(buffer, node.dtype)

    def _cast(self, node: tensor.Node, x: _Value) -> _Value:
        return self._converted(x, node.dtype, always_round=node.attribute)

    def _bitcast(self, node: tensor.Node, x: _Value) -> _Value:
        return x._replace(node=self._graph.bitcast(x.node, x.dtype, node.dtype), dtype=node.dtype)

    def _view(self, node: tensor.Node, x: _Value) -> _Value:
        ndim, places = len(x.dims), enumerate(node.attribute, -len(node.attribute))
        moves = {old - ndim: new for new, old in places if old is not None}
        order = [new for old, new in sorted(moves.items()) if x.dims[old] is not None]
        in_c_order = [Load(Buffer("order", BOOL, x.dims, is_order=True), natural(x.dims))] * (order != sorted(order))
        moved, like = self.loops.moved(x.node, moves), tuple(load.moved(moves) for load in x.like or in_c_order)
        return x._replace(node=moved, dims=node.dims, loads=frozenset(self.loops.loads_of([moved])), like=like)

    def _broadcast(self, node: tensor.Node, x: _Value) -> _Value:
        return x._replace(dims=node.dims, like=_like(node, [x]))

    def _layout(self, _: tensor.Node, x: _Value, other: _Value | None = None) -> _Value:
        return x._replace(like=other and (other.like or None))

    def _reshape(self, node: tensor.Node, x: _Value) -> _Value:
        return self._stored(x, node.dims)

    def _loaded(self, buffer: Buffer, dtype: DType) -> _Value:
        node = self._graph.cast(self.loops.load(buffer), buffer.dtype.working)
        load = Load(buffer, natural(buffer.dims))
        return _Value(
            node,
            buffer.dims,
            dtype,
            frozenset([load]),
            like=(load,) * (buffer.parameter is not None or bool(buffer.like)),
        )

    def _stored(self, x: _Value, dims: Dims) -> _Value:
        """The same elements after a trip through memory, where they may take another shape."""
        buffer = self.loops.store("part", Store(x.node, x.dims, x.nodes), dims)
        buffer.like = (x.like or ()) * (dims == x.dims)
        return self._loaded(buffer, x.dtype)

    def _in_memory(self, x: _Value) -> _Value:
        if x.node.op != "leaf" and (x.node, x.dims) not in self._labels:
            self._labels[x.node, x.dims] = self._stored(x, x.dims)
        return self._labels.get((x.node, x.dims), x)

    def _joined(self, node: tensor.Node, result: Node, args: Sequence[_Value]) -> _Value:
        loads, nodes = frozenset().union(*(x.loads for x in args)), frozenset().union(*(x.nodes for x in args))
        return _Value(
            self._graph.cast(result, node.dtype.working), node.dims, node.dtype, loads, nodes, _like(node, args)
        )

    def _arguments(self, program: Any, args: Sequence[_Value]) -> dict[str, Node]:
        given = {name: self._converted(x, kind) for (name, kind), x in zip(program.inputs.items(), args, strict=True)}
        return {name: self._rounded(x) if name in program.needs_rounded else x.node for name, x in given.items()}

    def _converted(self, x: _Value, dtype: DType, *, always_round: bool = False) -> _Value:
        node = x.node if dtype == x.dtype else self._rounded(x)
        if dtype.needs_rounding(x.dtype) and (always_round or dtype != x.dtype):
            node = self._graph.rounded(node, dtype)
        return x._replace(node=self._graph.cast(node, dtype.working), dtype=dtype)

    def _rounded(self, x: _Value) -> Node:
        """A storage float is held in float32, and has to be rounded before anything that jumps on it."""
        node = self._roundings[x.node, x.dtype] = self._graph.as_stored(x.node, x.dtype)
        return node

    def _as_last_seen(self, x: _Value) -> _Value:
        return x._replace(node=self._roundings.get((x.node, x.dtype), x.node))


def _like(node: tensor.Node, args: Sequence[_Value]) -> tuple[Load, ...] | None:
    whole = [x.like for x in args if x.dims == node.dims]
    return (
        None
        if None in whole
        else tuple(dict.fromkeys(load for each in whole for load in each or ()))[: tuning.MOST_LOADS]
    )
