"""Prints an expression graph as statements of a C-like language. A subclass spells it for one target."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from itertools import count
from typing import Generic, NamedTuple, TypeVar

from kgen.codegen import names
from kgen.ir.dtypes import FLOAT32, DType
from kgen.ir.scalar import Function, Node

T = TypeVar("T")  # how the target describes a value's type

LONGEST_INLINE = 56  # characters; a longer subexpression gets a line of its own
COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}

_RANKS = {"prefix": 3, "*": 2, "/": 2, "+": 1, "-": 1}


class Value(NamedTuple, Generic[T]):
    text: str
    type: T
    operator: str = ""  # the outermost one, which decides about parentheses


class Printer(ABC, Generic[T]):
    """Gives a line to each value that is named, shared or long, and writes the others where they are used.

    With `stored`, the results go straight to memory, which rounds them to their dtypes.
    """

    def __init__(self, function: Function, *, stored: bool = False) -> None:
        self.function, self.statements = function, list[str]()
        self._values: dict[Node, Value[T]] = {}
        self._stored = stored
        self._operands = Counter(arg for node in function.nodes() for arg in node.args)
        uses, temporaries = self._operands + Counter(function.results.values()), (f"t{n}" for n in count())
        for node in function.nodes():
            if node.is_const:
                continue
            value = self._spell(node)
            too_long = len(value.text) > LONGEST_INLINE and self._operands[node]
            if node.args and (node in function.names or uses[node] > 1 or too_long):
                name = names.local(function.names[node]) if node in function.names else next(temporaries)
                self.statements.append(f"const {self._type_name(value.type)} {name} = {value.text};")
                value = Value(name, value.type)
            self._values[node] = value

    @property
    def leaves(self) -> set[str]:
        return {names.local(node.value) for node in self._values if node.op in ("input", "uniform")}

    @abstractmethod
    def _spell(self, node: Node) -> Value[T]: ...

    @abstractmethod
    def _type_name(self, type: T) -> str: ...

    def _must_round(self, cast: Node) -> bool:
        """Whether a cast to a storage float has to be carried out here."""
        return cast.dtype.needs_rounding(cast.args[0].dtype) and (bool(self._operands[cast]) or not self._stored)


def float_literal(value: float, dtype: DType) -> str:
    if not math.isfinite(value):
        return "KGEN_NAN" if math.isnan(value) else f"{'-' * (value < 0)}KGEN_INFINITY"
    return f"{FLOAT32.numpy.type(value)!s}f" if dtype == FLOAT32 else repr(value)


def applied(function: str, args: list[Value[T]], type: T) -> Value[T]:
    return Value(f"{function}({', '.join(arg.text for arg in args)})", type)


def infix(left: Value[T], operator: str, right: Value[T], type: T) -> Value[T]:
    return Value(f"{enclosed(left, operator, is_left=True)} {operator} {enclosed(right, operator)}", type, operator)


def enclosed(value: Value[T], outer: str = "prefix", is_left: bool = False) -> str:
    """An operand, in parentheses unless school arithmetic settles the order."""
    inner_rank, outer_rank = _RANKS.get(value.operator, 0), _RANKS.get(outer, 0 if outer in COMPARISONS else 2)
    binds = inner_rank > outer_rank or (is_left and outer in _RANKS and inner_rank == outer_rank)
    return value.text if not value.operator or binds else f"({value.text})"
