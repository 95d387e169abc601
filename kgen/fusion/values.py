"""A traced array or number, and what it takes to make an operand of anything that meets one."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kgen.fusion.errors import cannot_trace
from kgen.fusion.trace import Dims, Leaf, Source, Trace, natural
from kgen.ir import dtypes
from kgen.ir.dtypes import BOOL, DType
from kgen.ir.scalar import Node
from kgen.runtime import arrays, tensors
from kgen.spec.programs import MapProgram, Program

MOST_LEAVES = 24  # of one expression; a kernel needs room for outputs too


class Value(NamedTuple):
    """An array as an expression."""

    trace: Trace
    node: Node  # in the working dtype
    dims: Dims
    dtype: DType  # that NumPy would give it
    leaves: frozenset[Leaf] = frozenset()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trace.shape(self.dims)

    def cast(self, dtype: DType, *, always_round: bool = False) -> "Value":
        graph, node = self.trace.graph, self.node if dtype == self.dtype else self.rounded().node
        if dtype.working != dtype and (always_round or dtype != self.dtype) and self.dtype.size > 1:
            node = graph.rounded(node, dtype)
        return self._replace(node=graph.cast(node, dtype.working), dtype=dtype)

    def rounded(self) -> "Value":
        """A 16-bit float is held in float32, and has to be rounded before anything that jumps on it."""
        node = self.trace.roundings[self.node, self.dtype] = self.trace.graph.as_stored(self.node, self.dtype)
        return self._replace(node=node)

    def as_last_seen(self) -> "Value":
        """Once rounded it stays so, or `x - floor(x)` could be negative."""
        return self._replace(node=self.trace.roundings.get((self.node, self.dtype), self.node))

    def arranged(self, axes: Sequence[int | None]) -> "Value":
        """A view with these of its axes, counted from 0, and a new one for each None."""
        ndim = len(self.dims)
        moves = {old - ndim: new for new, old in enumerate(axes, -len(axes)) if old is not None}
        node, dims = self.trace.moved(self.node, moves), tuple(old if old is None else self.dims[old] for old in axes)
        return self._replace(node=node, dims=dims, leaves=frozenset(self.trace.leaves_of([node])))

    def stored(self, dims: Dims | None = None) -> "Value":
        """The same elements after a trip through memory, where they may take another shape."""
        return of_source(self.trace, self.trace.store("part", self.node, self.dims, dims), self.dtype)


class Traced:
    """What the stand-ins for arrays and for numbers have in common."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _trace(self) -> Trace: ...

        def _as_operand(self) -> "Value | Scalar": ...


class Scalar(NamedTuple):
    """A number that may differ from call to call."""

    trace: Trace
    slot: int
    name: str = "number"

    @property
    def value(self) -> Any:
        return self.trace.tape.values[self.slot]


Operand = Value | Scalar | bool | int | float


def of_source(trace: Trace, source: Source, dtype: DType | None = None) -> Value:
    node = trace.graph.cast(trace.read(source), source.dtype.working)
    return Value(trace, node, source.dims, dtype or source.dtype, frozenset([Leaf(source, natural(source.dims))]))


def trace_of(given: Sequence[Any]) -> Trace:
    trace, *others = {each._trace for each in given if isinstance(each, Traced)}
    if others or not trace.is_open:
        raise cannot_trace("this uses a value from another call of a fused function", "pass it as an argument")
    return trace


def operands(trace: Trace, given: Sequence[Any]) -> list[Operand]:
    """Python numbers stay weak. Together, the result's expressions fit in one kernel."""
    found = [_operand(trace, each) for each in given]
    integers = {each.dtype for each in found if type(each) is Value and each.dtype.is_integer}
    for k, each in enumerate(found):  # what an integer means beside an array that cannot hold it depends on its value
        if type(each) is Scalar and type(each.value) is int and not all(_fits(each, dtype) for dtype in integers):
            found[k] = trace.tape.pin(each.slot)
    while True:
        counts = {k: len(each.leaves) for k, each in enumerate(found) if type(each) is Value and len(each.leaves) > 1}
        leaves = set().union(*(each.leaves if type(each) is Value else [each] for each in found))
        if len(leaves) <= MOST_LEAVES or not counts:
            return found
        largest = max(counts, key=counts.__getitem__)
        found[largest] = found[largest].stored()  # type: ignore[union-attr]


def _operand(trace: Trace, given: Any) -> Operand:
    if isinstance(given, Traced):
        found = given._as_operand()
        if type(found) is Scalar and isinstance(found.value, np.generic):
            return typed(trace, found, arrays.check_dtype(trace.name, found.value.dtype))
        return found
    if type(given) in (bool, int, float, Value):
        return given  # type: ignore[no-any-return]
    array = arrays.as_array(trace.name, given)
    if type(array) is np.ndarray and not array.ndim and not tensors.is_tensor(given):
        return typed(trace, array.item(), arrays.dtype_of(array.dtype))
    return of_source(trace, trace.captured(array, arrays.dtype_of(array.dtype)))


def _fits(number: Scalar, dtype: DType) -> bool:
    tape, (lowest, highest) = number.trace.tape, dtype.limits
    return tape.expects(operator.ge, number.slot, tape.constant(lowest)) and tape.expects(
        operator.le, number.slot, tape.constant(highest)
    )


def kind_of(operand: Operand) -> DType:
    """Its dtype, which for a Python number is weak."""
    if isinstance(operand, Value):
        return operand.dtype
    kind = type(operand.value if isinstance(operand, Scalar) else operand)
    if kind is not bool and kind not in dtypes.WEAK:
        raise cannot_trace(f"an array meets a {kind.__name__}", "kgen has only floats, integers and bool")
    return dtypes.WEAK.get(kind, BOOL)


def typed(trace: Trace, operand: Operand, dtype: DType | None = None) -> Value:
    dtype = dtype or dtypes.default(kind_of(operand))
    if isinstance(operand, Value):
        return operand.cast(dtype)
    if isinstance(operand, Scalar):
        arrays.from_number(trace.name, operand.value, dtype.numpy)  # raises here, at the user's line
        return of_source(trace, trace.number(operand.name, operand.slot, dtype))
    number = arrays.from_number(trace.name, operand, dtype.numpy).item()
    return Value(trace, trace.graph.node("const", (), dtype.working, number), (), dtype)


def as_value(trace: Trace, given: Any, dtype: DType | None = None) -> Value:
    return typed(trace, operands(trace, [given])[0], dtype)


def combined(trace: Trace, parts: Sequence[Value], node: Node, dtype: DType) -> Value:
    dims, leaves = trace.broadcast([part.dims for part in parts]), frozenset().union(*(part.leaves for part in parts))
    return Value(trace, trace.graph.cast(node, dtype.working), dims, dtype, leaves)


def leaves_for(program: Program, parts: Sequence[Value]) -> dict[str, Node]:
    """The nodes that stand for a program's arguments."""
    given = {name: x.cast(dtype) for (name, dtype), x in zip(program.inputs.items(), parts, strict=True)}
    return {name: (x.rounded() if name in program.needs_rounded else x).node for name, x in given.items()}


def mapped(program: MapProgram, parts: Sequence[Value]) -> list[Value]:
    """The results of an elementwise op."""
    trace = parts[0].trace
    nodes = trace.graph.adopted(program.function, leaves_for(program, parts)).results
    return [combined(trace, parts, nodes[key], dtype) for key, dtype in program.outputs.items()]


def stand_in(operand: Operand) -> Any:
    """What an op's own checks can be run on: a number, or an array of that shape with no memory."""
    if isinstance(operand, Value):
        return np.broadcast_to(np.zeros((), operand.dtype.numpy), operand.shape)
    return operand.value if isinstance(operand, Scalar) else operand


def pinned(option: Any) -> Any:
    """An option, such as an axis, as the plain value that it has in this trace."""
    if type(option) in (tuple, list):
        return tuple(map(pinned, option))
    if not isinstance(option, Traced):
        return option
    found = option._as_operand()
    if isinstance(found, Value):
        raise cannot_trace("an option is an array", "pass a Python number, or do that outside the fused function")
    return found.trace.tape.pin(found.slot)
