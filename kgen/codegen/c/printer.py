"""Prints an expression graph as C on vectors."""

from collections.abc import Mapping
from typing import NamedTuple

from kgen.codegen import names
from kgen.codegen.c import idioms, spellings
from kgen.codegen.c.lanes import F32, F64, Lane, convert, lane_of, memory_tag, unsigned
from kgen.codegen.printer import COMPARISONS, Printer, Value, applied, enclosed, infix
from kgen.ir.dtypes import BOOL, DTYPES, DType
from kgen.ir.scalar import Function, Node

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}  # as masks, true is below false


class Body(NamedTuple):
    """A function's statements, and then an expression for each of its results."""

    statements: list[str]
    results: dict[str, str]
    lanes: dict[str, Lane]  # of the results
    headers: set[str]
    widest: int  # the size of its widest lane type
    least_widest: int  # the KGEN_WIDEST that its calls need
    leaves: set[str]  # the names that it reads

    @property
    def reads_known(self) -> bool:
        return any(leaf.startswith("k.") for leaf in self.leaves)


def print_function(
    function: Function, *, stored: bool = False, any_mask: bool = False, instead: Mapping[Node, str] | None = None
) -> Body:
    """With `any_mask`, a bool result keeps the width that it was computed in.

    `instead` names the function to call for some nodes. It must be in the same header as the usual one.
    """
    function, instead = idioms.rewritten(function, instead or {})
    return _VectorPrinter(function, stored, instead).body(any_mask)


class _VectorPrinter(Printer[Lane]):
    """A bool's type is that of its mask, which is as wide as what was compared."""

    def __init__(self, function: Function, stored: bool, instead: Mapping[Node, str]) -> None:
        self._instead = instead
        self._calls: list[spellings.Call] = []
        super().__init__(function, stored=stored)

    def body(self, any_mask: bool) -> Body:
        results = self.function.results
        lanes = {name: self._common_lane(node) if any_mask else lane_of(node.dtype) for name, node in results.items()}
        return Body(
            self.statements,
            {name: self._vector(self._unrounded(node), lanes[name]).text for name, node in results.items()},
            lanes,
            {call.header for call in self._calls if call.header},
            max((lane_of(node.dtype).size for node in self.function.nodes()), default=1),
            max((call.widest for call in self._calls), default=1),
            self.leaves,
        )

    def _unrounded(self, result: Node) -> Node:
        """A store rounds. From the same operand, it shares that work with a rounding that others read."""
        is_rounding = result.op == "cast" and result.dtype.working == result.args[0].dtype != result.dtype
        return result.args[0] if self._stored and is_rounding and self._operands[result] else result

    def _type_name(self, type: Lane) -> str:
        return f"v{type}"

    def _spell(self, node: Node) -> Value[Lane]:
        lane = lane_of(node.dtype)
        if node.op == "input":
            return Value(names.local(node.value), lane)
        if node.op == "uniform":
            scalar = f"-({node.value} != 0)" if node.dtype == BOOL else f"({lane.ctype}){node.value}"
            return Value(f"splat_{lane}({scalar})", lane)
        if node.op == "cast":
            return self._cast(node, node.args[0])
        if node.op == "bitcast":
            return self._bitcast(node.args[0], *(DTYPES[name] for name in node.value))
        if node.op == "load":
            self._calls.append(spellings.Call(f"gather_{memory_tag(DTYPES[node.value])}", "gather", 8))
            return applied(self._calls[-1].function, [self._values[node.args[0]]], lane)
        if node.op == "nearest_low_bits":
            return applied(node.op, [self._vector(node.args[0], F32)], lane)
        if node.op == "where":
            condition, *choices = node.args
            lane = self._common_lane(*choices, *[condition] * (node.dtype == BOOL))
            args = [self._vector(condition, lane.mask), *(self._vector(arg, lane) for arg in choices)]
            return applied(f"select_{lane}", args, lane)
        return self._primitive(node, self._common_lane(*node.args))

    def _primitive(self, node: Node, lane: Lane) -> Value[Lane]:
        op, last = node.op, node.args[-1]
        if op in spellings.PREFIX:
            return Value(spellings.PREFIX[op] + enclosed(self._vector(last, lane)), lane, "prefix")
        plain_shift = op in ("<<", ">>") and last.is_const and 0 <= last.value < lane.bits
        if op not in spellings.INFIX and not plain_shift:
            self._calls.append(spellings.call(op, lane))
            function = f"{self._instead[node]}_{lane}" if node in self._instead else self._calls[-1].function
            return applied(function, [self._vector(arg, lane) for arg in node.args], lane)
        left = self._vector(node.args[0], lane) if last.is_const else self._operand(node.args[0], lane)
        symbol = _MIRRORED.get(op, op) if last.dtype == BOOL else op
        return infix(left, symbol, self._operand(last, lane), lane.mask if op in COMPARISONS else lane)

    def _cast(self, node: Node, arg: Node) -> Value[Lane]:
        lane, source = lane_of(node.dtype), self._common_lane(arg)
        value = self._vector(arg, source)
        if node.dtype == BOOL:
            return infix(value, "!=", Value("0", source), source.mask)
        if arg.dtype == BOOL:
            mask = enclosed(self._vector(arg, lane.mask), "&")
            return Value(f"(v{lane})({mask} & (v{lane.mask})splat_{lane}(1))", lane, "prefix")
        if source == F64 and node.dtype.is_storage:
            value = applied("sticky_f32_from_f64", [value], F32)
        elif source != lane:
            value = Value(convert(value.text, source, lane), lane)
        return applied(f"round_to_{memory_tag(node.dtype)}", [value], lane) if self._must_round(node) else value

    def _bitcast(self, arg: Node, source: DType, target: DType) -> Value[Lane]:
        value, bits = self._vector(arg, lane_of(source)), unsigned(source.size)
        if source.is_storage or target.is_storage:
            self._calls.append(spellings.Call("", "bits", 4))
        if source.is_storage:
            value = applied(f"bits_of_{memory_tag(source)}", [value], bits)
        lane = bits if target.is_storage else lane_of(target)
        value = value if value.type == lane else Value(f"(v{lane}){enclosed(value)}", lane, "prefix")
        return applied(f"{memory_tag(target)}_of_bits", [value], F32) if target.is_storage else value

    def _common_lane(self, *nodes: Node) -> Lane:
        """The lane type of operands. Masks take that of the first one that has a width."""
        return next((self._values[node].type for node in nodes if not node.is_const), lane_of(nodes[0].dtype))

    def _vector(self, node: Node, lane: Lane) -> Value[Lane]:
        if node.is_const:
            return Value(f"splat_{lane}({spellings.literal(node, lane)})", lane)
        value = self._values[node]
        return value if value.type == lane else Value(convert(value.text, value.type, lane), lane)

    def _operand(self, node: Node, lane: Lane) -> Value[Lane]:
        """Beside an operator and a vector, a constant can stay a scalar."""
        return Value(spellings.literal(node, lane), lane) if node.is_const else self._vector(node, lane)
