"""Reads the expression language, a subset of Python's syntax, into a graph. Nothing is run."""

import ast
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Protocol

from kgen.errors import SpecError, shorten, unknown
from kgen.ir import dtypes
from kgen.ir.dtypes import DTYPES, FLOAT8, DType
from kgen.ir.primitives import FUNCTIONS, SHADOWABLE
from kgen.ir.scalar import Graph, Node

MAX_LENGTH = 20_000
MAX_DEPTH = 150

CONSTANTS: dict[str, float | str] = {
    "inf": math.inf,
    "nan": math.nan,
    "lowest": "lowest",
    "highest": "highest",
}

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.USub: "neg", ast.Invert: "~", ast.BitAnd: "&", ast.BitOr: "|",
    ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>", ast.Lt: "<", ast.LtE: "<=",
    ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip

_INSTEAD: dict[type[ast.AST], str] = {
    ast.BoolOp: "; write (p) & (q) for `and`, and (p) | (q) for `or`",
    ast.IfExp: "; write where(condition, yes, no)",
    ast.UnaryOp: "; write ~(p) for `not`",
}


class Callables(Protocol):
    """The elementwise ops that an expression may call by name."""

    def names(self) -> Sequence[str]: ...

    def is_own(self, name: str) -> bool: ...

    def inline(self, name: str, caller: "Scope", args: Sequence[Node]) -> Node | None: ...


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise SpecError(f"an expression may have at most {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"(\n{text}\n)", mode="eval").body  # it may span lines
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise SpecError(f"cannot read {shorten(text)}: {reason}") from None
    except (RecursionError, MemoryError):
        raise SpecError(f"an expression may nest at most {MAX_DEPTH} deep") from None


class Scope:
    """The names that an expression sees, for one dtype of its op."""

    def __init__(
        self,
        graph: Graph,
        dtype: DType,
        values: Mapping[str, Node],
        let: Mapping[str, Callable[[], str]],
        callables: Callables,
        depth: int = 0,
    ) -> None:
        self.graph, self.dtype, self.depth = graph, dtype, depth
        self.names: dict[Node, str] = {}
        self._values, self._let, self._callables = dict(values), let, callables
        self._open: list[str] = []

    def evaluate(self, text: str) -> Node:
        return self._visit(parse(text))

    def result(self, text: str) -> Node:
        """An expression's value with a definite type: the op's dtype, if only literals gave it one."""
        node = self.evaluate(text)
        if node.dtype.is_weak:
            return self.graph.cast(node, dtypes.promote(self.dtype, node.dtype))
        return node

    def _visit(self, tree: ast.expr) -> Node:
        self.depth += 1
        self.graph.spend()
        if self.depth > MAX_DEPTH:
            raise SpecError(f"an expression may nest at most {MAX_DEPTH} deep, lets and calls included")
        node = self._build(tree)
        self.depth -= 1
        return node

    def _build(self, tree: ast.expr) -> Node:
        graph = self.graph
        match tree:
            case ast.Constant(value=bool() | int() | float() as value):
                return graph.const(value)
            case ast.Name(id=name):
                return self._look_up(name)
            case ast.Attribute(value=ast.Name(id=owner), attr=field):
                return self._look_up(f"{owner}.{field}")
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._visit(operand)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return graph.call(_OPERATORS[type(op)], self._visit(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return graph.call(_OPERATORS[type(op)], self._visit(left), self._visit(right))
            case ast.Compare(left=left, ops=ops) if all(type(op) in _OPERATORS for op in ops):
                sides = list(map(self._visit, [left, *tree.comparators]))
                links = map(graph.call, (_OPERATORS[type(op)] for op in ops), sides, sides[1:])
                return reduce(lambda both, link: graph.call("&", both, link), links)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self._call(name, list(map(self._visit, args)))
        problem = f"{shorten(_spell(tree))} is not part of the expression language"
        raise SpecError(problem + _INSTEAD.get(type(tree), ""))

    def _look_up(self, name: str) -> Node:
        if name in self._values:
            return self._values[name]
        if name in CONSTANTS:
            return self.graph.const(CONSTANTS[name])
        if name not in self._let:
            raise SpecError(unknown("name", name, [*self._values, *self._let, *CONSTANTS]))
        if name in self._open:
            raise SpecError(f"{name!r} depends on itself: {' -> '.join([*self._open, name])}")
        self._open.append(name)
        try:
            node = self._values[name] = self._visit(parse(self._let[name]()))
        except SpecError as error:
            raise error.at(field=f"let.{name}") from None
        self.names.setdefault(node, self._open.pop())
        return node

    def _call(self, name: str, args: list[Node]) -> Node:
        if name == "where":
            check_arity(name, 3, args)
            return self.graph.where(*args)
        is_shadowed = (name in SHADOWABLE or DTYPES.get(name) in FLOAT8) and self._callables.is_own(name)
        if name == "dtype" or (name in DTYPES and not is_shadowed):
            check_arity(name, 1, args)
            return self.graph.rounded(args[0], DTYPES.get(name, self.dtype))
        if name in FUNCTIONS and not is_shadowed:
            check_arity(name, FUNCTIONS[name].arity, args)
            return self.graph.call(name, *args)
        if node := self._callables.inline(name, self, args):
            return node
        if name in dtypes.GROUPS:
            raise SpecError(f"{name!r} is a group; cast to one dtype, as in float32(x) or dtype(x)")
        known = ["where", "dtype", *DTYPES, *FUNCTIONS, *self._callables.names()]
        raise SpecError(unknown("function", name, known))


def check_arity(name: str, arity: int, args: Sequence[Node]) -> None:
    if len(args) != arity:
        raise SpecError(f"{name} takes {arity} argument{'s' * (arity > 1)}, not {len(args)}")


def _spell(tree: ast.expr) -> str:
    try:
        return ast.unparse(tree)
    except (RecursionError, ValueError):
        return type(tree).__name__
