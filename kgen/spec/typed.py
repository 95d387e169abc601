"""A spec for one dtype, as typed graphs. Making one finds the mistakes in its expressions."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from kgen.errors import SpecError
from kgen.ir import dtypes
from kgen.ir.dtypes import INT64, WEAK_INT, DType
from kgen.ir.scalar import Function, Graph, Node, walk
from kgen.spec.catalog import Catalog
from kgen.spec.fields import MAX_OPERANDS
from kgen.spec.model import SOLE_FIELD, Computation, Expression, Fold, Scan

State = Mapping[str, DType]


class Verdict(NamedTuple):
    """How a fold's kernels may take its elements."""

    sequential: bool = False  # one at a time, in order; else in any grouping
    commutative: bool = False
    reason: str = ""  # why it has less freedom than its spec claims

    def __str__(self) -> str:
        way = "in order" if self.sequential else "in parallel" + ", never swapping a and b" * (not self.commutative)
        return f"it runs {way}" + f", since {self.reason}" * bool(self.reason)


class Program:
    """`stored` gives the dtype of each argument in memory, where that isn't `dtype`."""

    def __init__(
        self, catalog: Catalog, spec: Computation, dtype: DType, stored: Sequence[DType] = (), keeps_calls: bool = False
    ) -> None:
        self.graph = Graph(keeps_calls=keeps_calls)
        self.inputs = dict(zip(spec.args, stored or [dtype] * len(spec.args), strict=True))
        self.catalog, self._spec, self.dtype = catalog, spec, dtype
        self._leaves = {name: self.graph.input(name, kind) for name, kind in self.inputs.items()}

    @property
    def needs_rounded(self) -> set[str]:
        """The storage floats that it jumps on as they come. A fused function has to round those for it."""
        return {name for name, leaf in self._leaves.items() if leaf in self.graph.taken_as_rounded}

    def _function(
        self,
        key: str,
        expressions: Mapping[str, Expression],
        values: dict[str, Node],
        state: State | None = None,
    ) -> Function:
        """The expressions under one key of the spec. Given a `state`, they are its fields."""
        spec, results = self._spec, {}
        self.graph.start_function()
        scope = self.catalog.scope(spec, self.graph, self.dtype, values)
        for name, expression in expressions.items():
            try:
                text = expression[self.dtype]
                results[name] = self._fit(scope.evaluate(text), state[name]) if state else scope.result(text)
            except SpecError as error:
                field = key if name == SOLE_FIELD or key in ("expr", "write") else f"{key}.{name}"
                problem = f"{error.problem} (for {self.dtype})"
                raise SpecError(problem, spec.file, spec.table, error.field or field) from None
        return Function(results, scope.names)

    def _fit(self, node: Node, dtype: DType) -> Node:
        literal_fits = node.dtype.is_weak and (dtype.is_float or not node.dtype.is_float)
        if not literal_fits and not dtypes.can_cast(node.dtype, dtype):
            raise SpecError(f"it gives {node.dtype}, but read makes the field {dtype}")
        return self.graph.cast(node, dtype)

    def _outputs(self, key: str, expressions: Sequence[Expression]) -> dict[str, Expression]:
        spec = self._spec
        if len(spec.args) + len(expressions) > MAX_OPERANDS:
            problem = f"an op may have at most {MAX_OPERANDS} arguments and outputs together"
            raise SpecError(problem, spec.file, spec.table, key)
        if len(expressions) == 1:
            return {"out": expressions[0]}
        return {f"out{number}": expression for number, expression in enumerate(expressions)}


class TypedFold(Program):
    """`init`, `apply` and `write` take the state's dtypes, since a kernel may hold it in others."""

    def __init__(
        self, catalog: Catalog, spec: Fold, dtype: DType, stored: Sequence[DType] = (), keeps_calls: bool = False
    ) -> None:
        super().__init__(catalog, spec, dtype, stored, keeps_calls)
        self.spec = spec
        self.index = self.graph.input("index", INT64)
        self._count = self.graph.uniform("count", WEAK_INT)
        elements = {name: self.graph.cast(leaf, dtype) for name, leaf in self._leaves.items()}
        values = elements | {"index": self.index, "count": self._count}
        self.read = self._function("read", {name: spec.read[name] for name in spec.init}, values)
        self.state = self.raw_outputs = self.read.dtypes
        if any(kind.is_storage for kind in self.state.values()):
            self._find_unrounded_fields()
        self.outputs = self._write(self.state).dtypes

    def _find_unrounded_fields(self) -> None:
        """A storage float holds more bits, unless `read` and `apply` only ever pick values that have been rounded."""
        graph, known = self.graph, -1
        while known < (known := len(graph.unrounded)):
            for function in (self.init(self.state), self.read, self.apply(self.state)):
                for name, node in function.results.items():
                    if node.dtype.is_storage and not graph.is_rounded(node, node.dtype):
                        graph.unrounded.update(graph.input(f"{side}.{name}", node.dtype) for side in "ab")

    @property
    def needs_rounded(self) -> set[str]:
        jumped_on = {leaf.value for leaf in self.graph.taken_as_rounded - self.graph.unrounded}
        fields = [node for name, node in self.read.results.items() if {f"a.{name}", f"b.{name}"} & jumped_on]
        fields += [self.read.results[name] for name, x in self.init(self.state).results.items() if _is_finite_limit(x)]
        return (jumped_on | {node.value for node in walk(fields) if node.op == "input"}) & self.inputs.keys()

    def read_as(self, state: State) -> Function:
        results, names = self.read
        return Function({name: self.graph.cast(node, state[name]) for name, node in results.items()}, names)

    def init(self, state: State) -> Function:
        return self._function("init", self.spec.init, {}, state)

    def apply(self, state: State) -> Function:
        return self._rounding(self._apply, state)

    def _apply(self, state: State) -> Function:
        values = {
            f"{side}.{name}": self.graph.input(f"{given}.{name}", dtype)
            for side, given in zip("ab", "ba" if self.spec.mirrored else "ab", strict=True)
            for name, dtype in state.items()
        }
        if len(state) == 1:
            values |= dict(zip("ab", values.values(), strict=True))
        return self._function("apply", {name: self.spec.apply[name] for name in state}, values, state)

    def write(self, state: State) -> Function:
        results, names = self._rounding(self._write, state)
        return Function({k: self.graph.cast(results[k], v) for k, v in self.outputs.items()}, names)

    def _write(self, state: State) -> Function:
        values = {"count": self._count} | ({"index": self.index} if isinstance(self.spec, Scan) else {})
        for name, dtype in state.items():
            field = self.graph.input(f"a.{name}", dtype)
            values[name] = self.graph.cast(field, dtypes.promote(dtype, self.state[name]))
        return self._function("write", self._outputs("write", self.spec.write), values)

    def _rounding(self, build: Callable[[State], Function], state: State) -> Function:
        """A storage float that is carried in a wider dtype is still rounded before anything that jumps on it."""
        own = {name: kind if kind.is_storage else state[name] for name, kind in self.state.items()}
        narrow = build(own) if own != state and self.spec.carry else None
        if not (narrow and any(node.op == "cast" and node.dtype.is_storage for node in narrow.nodes())):
            return build(state)
        leaves = {f"{side}.{name}": self.graph.input(f"{side}.{name}", state[name]) for side in "ab" for name in state}
        return self.graph.adopted(narrow, leaves, held=next(state[name] for name in own if own[name] != state[name]))

    @property
    def carried_state(self) -> State:
        """The state in which blocks are combined."""
        carry = self.spec.carry
        return {name: carry if carry and own.is_float else own for name, own in self.state.items()}

    @cached_property
    def float_sums(self) -> list[str]:
        """The fields that `apply` just adds up, and whose sums no other field depends on."""
        results = self.apply(self.state).results
        return [
            name
            for name, total in results.items()
            if total.op == "+"
            and total.dtype.is_float
            and {arg.value for arg in total.args} == {f"a.{name}", f"b.{name}"}
            and total not in walk(node for other, node in results.items() if other != name)
        ]

    @property
    def carries(self) -> bool:
        """Whether long folds go in blocks."""
        return bool(self.spec.carry) and any(dtype.is_float for dtype in self.state.values())


def _is_finite_limit(node: Node) -> bool:
    """Such as `lowest` in a float without infinities. Values that have not been rounded could lie beyond it."""
    return node.is_const and node.dtype.is_storage and node.value in node.dtype.limits and math.isfinite(node.value)
