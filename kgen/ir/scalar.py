"""The typed expression graph that every op is written in."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kgen.errors import SpecError, shorten
from kgen.ir import dtypes
from kgen.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, UINT8, UINT64, WEAK_FLOAT, WEAK_INT, DType
from kgen.ir.primitives import DISCONTINUOUS, EXACT, FLOAT, PRIMITIVES, TO_WHOLE

MAX_TERMS = 20_000

# What the operators that make sense for bool come down to.
_ON_BOOL = {"+": "|", "*": "&", "maximum": "|", "minimum": "&"}


class Node:
    """A value. One `Graph` gives equal expressions the same node, so `is` compares them.

    `op` is a primitive, "where", "cast", "load" (from an address; its `value` names the dtype there), "bitcast" (its
    `value` names the dtypes before and after), "call" (of the op that its `value` names), or one of the leaves:
    "const", "input" (an array's element) and "uniform" (one number for the whole call). A leaf's `value` is its number
    or name.
    """

    __slots__ = ("args", "dtype", "op", "value")

    def __init__(self, op: str, args: tuple["Node", ...], dtype: DType, value: Any) -> None:
        self.op, self.args, self.dtype, self.value = op, args, dtype, value

    @property
    def is_const(self) -> bool:
        return self.op == "const"


class Function(NamedTuple):
    """Named results, with the names that the author gave to nodes on the way."""

    results: Mapping[str, Node]
    names: Mapping[Node, str]

    def __reduce__(self) -> Any:
        """Each node goes after its arguments, so that pickle need not recurse."""
        return _unpickled, (self.nodes(), *self)

    def nodes(self) -> list[Node]:
        return list(walk(self.results.values()))

    def uses(self, leaf: str) -> bool:
        return any(node.op in ("input", "uniform") and node.value == leaf for node in self.nodes())

    @property
    def dtypes(self) -> dict[str, DType]:
        return {name: node.dtype for name, node in self.results.items()}

    @property
    def cost(self) -> int:
        return sum(PRIMITIVES[n.op].cost if n.op in PRIMITIVES else 1 for n in self.nodes() if n.args)


def _unpickled(_: list[Node], results: Mapping[str, Node], names: Mapping[Node, str]) -> Function:
    return Function(results, names)


def walk(roots: Iterable[Node], ends: Container[Node] = ()) -> Iterator[Node]:
    """Every node under `roots` once, each after its arguments. Those of `ends` are left out."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args) if node not in ends)


class Graph:
    """Makes nodes: applies the typing rules, folds literals and shares repeated subexpressions."""

    def __init__(self, *, keeps_calls: bool = False) -> None:
        self.keeps_calls = keeps_calls  # of the ops that have a gradient of their own
        self._nodes: dict[tuple[object, ...], Node] = {}
        self._settled: dict[tuple[Node, DType], Node] = {}
        self._terms = 0
        self._split: dict[Node, Node] = {}  # what has gone into floor or the like, so that x - floor(x) is in [0, 1]
        self.unrounded: set[Node] = set()  # the storage floats that may hold more bits, as a running sum does
        self.taken_as_rounded: set[Node] = set()  # and those of the others for which that has mattered

    def start_function(self) -> None:
        self._terms, self._split = 0, {}

    def spend(self) -> None:
        """Count one term of an expression against the limit."""
        self._terms += 1
        if self._terms > MAX_TERMS:
            raise SpecError(f"with its calls written out, the op has more than {MAX_TERMS} terms")

    def node(self, op: str, args: Iterable[Node], dtype: DType, value: Any = None) -> Node:
        """A node exactly as given."""
        args = tuple(args)
        key = (op, args, dtype, repr(value))  # repr tells -0.0 from 0.0, and equates NaNs
        return self._nodes.get(key) or self._nodes.setdefault(key, Node(op, args, dtype, value))

    def replaced(self, results: Mapping[str, Node], replacements: Mapping[Node, Node]) -> Function:
        """The same expressions, with other nodes in place of some."""
        new = dict(replacements)
        for node in walk(results.values(), replacements):
            if node not in replacements:
                new[node] = self.node(node.op, (new[arg] for arg in node.args), node.dtype, node.value)
        return Function({name: new[node] for name, node in results.items()}, {})

    def adopted(
        self, function: Function, leaves: Mapping[str, Node], *, rounds_results: bool = True, held: DType = FLOAT32
    ) -> Function:
        """Another graph's function with `leaves` for its own, and with storage floats typed as they are `held`."""
        new: dict[Node, Node] = {}
        for node in function.nodes():
            args, dtype = [new[arg] for arg in node.args], held if node.dtype.is_storage else node.dtype
            if node.op in ("input", "uniform") and node.value in leaves:
                new[node] = self.cast(leaves[node.value], dtype)
            elif node.op == "cast":
                is_rounded_later = not rounds_results and node in function.results.values()
                new[node] = self.cast(args[0] if is_rounded_later else self.rounded(args[0], node.dtype), dtype)
            else:
                new[node] = self.node(node.op, args, dtype, node.value)
        return Function({name: new[node] for name, node in function.results.items()}, {})

    def input(self, name: str, dtype: DType) -> Node:
        return self.node("input", (), dtype, name)

    def uniform(self, name: str, dtype: DType) -> Node:
        return self.node("uniform", (), dtype, name)

    def const(self, value: bool | int | float | str) -> Node:
        """A literal, or "lowest" or "highest"."""
        if isinstance(value, bool):
            return self.node("const", (), BOOL, value)
        if isinstance(value, int) and value.bit_length() > 1000:
            raise SpecError("an integer literal is too large for any dtype")
        return self.node("const", (), WEAK_FLOAT if isinstance(value, float) else WEAK_INT, value)

    def cast(self, node: Node, dtype: DType) -> Node:
        if node.dtype == dtype:
            return node
        if node.is_const:
            return self.node("const", (), dtype, _convert(node.value, dtype, node.dtype.is_weak))
        if node.dtype.is_weak:
            if (node, dtype) not in self._settled:
                self._settled[node, dtype] = self._settle(node, dtype)
            return self._settled[node, dtype]
        return self.node("cast", (node if dtype.is_float else self.as_stored(node),), dtype)

    def rounded(self, node: Node, dtype: DType) -> Node:
        """A cast that the author wrote. It rounds a storage float, which is otherwise held in float32."""
        cast = self.cast(node if node.dtype == dtype else self.as_stored(node), dtype)
        if not dtype.is_storage or cast.op == "cast":
            return cast
        if cast.is_const:
            with np.errstate(over="ignore"):
                return self.node("const", (), dtype, float(dtype.numpy.type(cast.value)))
        return self.node("cast", (cast,), dtype)

    def bitcast(self, node: Node, source: DType, target: DType) -> Node:
        """The bits that memory would hold of a `source`, as a `target`. Both are typed as they are held."""
        if source == BOOL:
            return self.bitcast(self.cast(node, UINT8), UINT8, target)
        if target == BOOL:
            return self.cast(self.bitcast(node, source, UINT8), BOOL)
        if source == target or (source.is_integer and target.is_integer):
            return self.cast(node, target.working)
        if node.op == "load" and node.value == source.name:
            node, source = self.node("load", node.args, bits := DTYPES[f"uint{8 * source.size}"], bits.name), bits
            return self.bitcast(node, source, target)
        return self.node("bitcast", [node], target.working, (source.name, target.name))

    def as_stored(self, node: Node, dtype: DType | None = None) -> Node:
        """A storage float as memory would hold it. `dtype` is its own, where the node is typed as it is held.

        A constant that would overflow or vanish stays as it is, and so compares as the number that was written.
        """
        dtype = dtype or node.dtype
        if not dtype.is_storage:
            return node
        if self.is_rounded(node, dtype):
            self.taken_as_rounded.update(leaf for leaf in walk([node], self.taken_as_rounded) if leaf.op == "input")
            return node
        rounded = self.rounded(node, dtype)
        return node if rounded.is_const and not 0 < abs(rounded.value) < math.inf else self.cast(rounded, node.dtype)

    def is_rounded(self, node: Node, dtype: DType) -> bool:
        """Whether each value that a node can have is sure to fit a storage float. An infinity counts as fitting any."""
        pending, seen = [node], {node}
        while pending:
            node, args = pending.pop(), tuple[Node, ...]()
            if node.is_const:
                with np.errstate(over="ignore"):
                    fits = float(dtype.numpy.type(node.value)) == node.value or not math.isfinite(node.value)
            elif node.op == "bitcast" and node.value[1] == dtype.name:
                fits = True
            elif not node.dtype.is_float and not node.dtype.is_weak:
                fits = not dtype.needs_rounding(node.dtype)
            elif node.op in ("input", "leaf", "cast") and node.dtype.is_storage and _holds(dtype, node.dtype):
                fits = node not in self.unrounded
            else:
                fits = node.op in (*EXACT, "where", "cast") and node.dtype.is_float
                args = node.args[1:] if node.op == "where" else node.args
            if not fits:
                return False
            pending += set(args) - seen
            seen.update(args)
        return True

    def _settle(self, node: Node, dtype: DType) -> Node:
        """Give a type to an expression of literals and uniforms."""
        if node.op == "uniform":
            return self.uniform(node.value, dtype)
        if node.op == "where":
            condition, *choices = node.args
            return self.where(condition, *(self.cast(choice, dtype) for choice in choices))
        stays_float = dtype.is_float and "f" in PRIMITIVES[node.op].kinds
        inner = dtype if stays_float else dtypes.default(node.dtype)
        return self.cast(self.call(node.op, *(self.cast(arg, inner) for arg in node.args)), dtype)

    def where(self, condition: Node, yes: Node, no: Node) -> Node:
        condition = self.cast(condition, BOOL)
        dtype = _common(yes, no)
        if not dtype.is_weak:
            yes, no = self.cast(yes, dtype), self.cast(no, dtype)
        if condition.is_const or yes is no:
            chosen = yes if yes is no or condition.value else no
            if chosen.dtype == dtype:
                return chosen
        return self.node("where", (condition, yes, no), dtype)

    def call(self, op: str, *args: Node) -> Node:
        """A primitive on `args`, promoted as NumPy would."""
        if op in TO_WHOLE:
            self._split[args[0]] = self.as_stored(args[0])
        primitive, args = PRIMITIVES[op], tuple(self._split.get(arg, arg) for arg in args)
        dtype = _common(*args)
        if primitive.kinds == FLOAT:
            exact_division = op == "/" and not dtype.is_float and not dtype.is_weak
            dtype = FLOAT64 if exact_division else dtypes.as_float(dtype)
        elif dtype.kind not in primitive.kinds:
            symbol = "-" if op == "neg" else op
            given = " and ".join(arg.dtype.name for arg in args)
            raise SpecError(f"{symbol} does not take {given}; cast first, as in int32(x)")

        if dtype.is_weak:
            if primitive.fold and all(_is_number(arg) for arg in args):
                return self.const(_fold(op, primitive.fold, [arg.value for arg in args]))
            if not primitive.predicate:
                return self.node(op, args, dtype)
            dtype = dtypes.default(dtype)
        if primitive.predicate and (exact := self._compare_integers(op, *args)):
            return exact
        if primitive.predicate and args[0] is args[1] and not dtype.is_float:
            return self.const(op in ("==", "<=", ">="))
        if op == "**" and _is_number(args[1]) and args[1].value == 2:
            base = self.cast(args[0], dtype)
            return self.call("*", base, base)
        if dtype == BOOL:
            op = _ON_BOOL.get(op, op)
        if op in DISCONTINUOUS:  # before and after promotion, since either dtype may be a storage float
            args = tuple(self.as_stored(self.cast(self.as_stored(arg), dtype)) for arg in args)
        args = tuple(self.cast(arg, dtype) for arg in args)
        if dtype == BOOL and op in ("&", "|"):
            for known, other in (args, args[::-1]):
                if known.is_const:
                    return other if known.value == (op == "&") else known
        return self.node(op, args, BOOL if primitive.predicate else dtype)

    def _compare_integers(self, op: str, a: Node, b: Node) -> Node | None:
        """The comparisons that promotion would get wrong, or None."""
        fold = PRIMITIVES[op].fold
        assert fold
        if not (a.dtype.is_integer and b.dtype.is_integer):
            return None
        for literal, other in ((a, b), (b, a)):
            if _is_number(literal) and not other.dtype.is_weak:
                lowest, highest = other.dtype.limits
                if not lowest <= literal.value <= highest:
                    return self.const(fold(*(n.value if n is literal else 0 for n in (a, b))))
        if not dtypes.promote(a.dtype, b.dtype).is_float:
            return None
        signed = a if a.dtype.kind == "i" else b
        negative = self.call("<", self.cast(signed, INT64), self.const(0))
        if_negative = self.const(fold(*(-1 if n is signed else 0 for n in (a, b))))
        unsigned = self.call(op, self.cast(a, UINT64), self.cast(b, UINT64))
        return self.where(negative, if_negative, unsigned)


def _holds(dtype: DType, other: DType) -> bool:
    return dtype == other or not dtype.needs_rounding(other)


def _is_number(node: Node) -> bool:
    return node.is_const and node.dtype.is_weak and not isinstance(node.value, str)


def _common(*nodes: Node) -> DType:
    """The promoted dtype, in which `lowest` and `highest` have no say."""
    voting = [node.dtype for node in nodes if not (node.is_const and isinstance(node.value, str))]
    return dtypes.promote(*voting)


def _fold(op: str, function: Callable[..., Any], values: list[Any]) -> Any:
    if op in ("**", "<<") and all(isinstance(value, int) for value in values) and values[1] > 1000:
        raise SpecError(f"{shorten(values[0])} {op} {shorten(values[1])} is too large")
    try:
        if isinstance(function, np.ufunc) and PRIMITIVES[op].kinds == FLOAT:
            values = [float(value) for value in values]
        with np.errstate(all="ignore"):
            result = function(*values)
    except (ArithmeticError, ValueError) as error:
        raise SpecError(f"cannot work out {op} of {shorten(tuple(values))}: {error}") from None
    if isinstance(result, complex):
        return math.nan
    return result.item() if isinstance(result, np.generic) else result


def _convert(value: Any, dtype: DType, is_literal: bool) -> bool | int | float:
    """A constant as a value of `dtype`. A literal must fit; a typed integer wraps."""
    lowest, highest = dtype.limits
    if isinstance(value, str):
        return lowest if value == "lowest" else highest
    if dtype == BOOL:
        return bool(value)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return float(dtype.working.numpy.type(float(value)))
    if not math.isfinite(value) or (is_literal and not lowest <= int(value) <= highest):
        raise SpecError(f"{shorten(value)} does not fit in {dtype}")
    return (int(value) - int(lowest)) % (1 << 8 * dtype.size) + int(lowest)
