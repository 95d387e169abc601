"""Prints an expression graph as C statements on vectors."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from kgen.emit import spellings
from kgen.emit.lanes import F32, F64, Lane, convert, lane_of, memory_tag
from kgen.spec.dtypes import BOOL
from kgen.spec.graph import Function, Node
from kgen.spec.primitives import PRIMITIVES

LONGEST_INLINE = 56  # characters; a longer subexpression gets a line of its own

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}  # as masks, true is below false


class Body(NamedTuple):
    """A function's statements, and then an expression for each of its results."""

    statements: list[str]
    results: dict[str, str]
    lanes: dict[str, Lane]  # of the results
    headers: set[str]
    widest: int  # the size of its widest lane type
    least_widest: int  # the KGEN_WIDEST that its calls need


class _Value(NamedTuple):
    text: str
    lane: Lane  # for a bool, the mask's type
    operator: str = ""  # the outermost one, which decides about parentheses


def print_function(function: Function, *, stored: bool = False, any_mask: bool = False) -> Body:
    """With `stored`, the results go straight to memory, which rounds them to their dtypes.

    With `any_mask`, a bool result keeps the width that it was computed in.
    """
    return _Printer(function, stored).body(any_mask)


def leaf_name(name: str) -> str:
    side, _, field = name.rpartition(".")
    return f"{side}.{spellings.name(field)}" if side else spellings.name(name)


class _Printer:
    def __init__(self, function: Function, stored: bool) -> None:
        self._function = function
        self._nodes = function.nodes()
        self._values: dict[Node, _Value] = {}
        self._calls: list[spellings.Call] = []
        self._operands = Counter(arg for node in self._nodes for arg in node.args)
        self._stored = stored

    def body(self, any_mask: bool) -> Body:
        results, names = self._function
        uses = self._operands + Counter(results.values())
        statements, temporaries = [], (f"t{number}" for number in count())
        for node in self._nodes:
            if node.is_const:
                continue
            value = self._spell(node)
            too_long = len(value.text) > LONGEST_INLINE and self._operands[node]
            if node.args and (node in names or uses[node] > 1 or too_long):
                name = spellings.name(names[node]) if node in names else next(temporaries)
                statements.append(f"const v{value.lane} {name} = {value.text};")
                value = _Value(name, value.lane)
            self._values[node] = value
        lanes = {name: self._common_lane(node) if any_mask else lane_of(node.dtype) for name, node in results.items()}
        texts = {name: self._vector(node, lanes[name]).text for name, node in results.items()}
        return Body(
            statements,
            texts,
            lanes,
            {call.header for call in self._calls if call.header},
            max(lane_of(node.dtype).size for node in self._nodes),
            max((call.widest for call in self._calls), default=1),
        )

    def _spell(self, node: Node) -> _Value:
        lane = lane_of(node.dtype)
        if node.op == "input":
            return _Value(leaf_name(node.value), lane)
        if node.op == "uniform":
            scalar = f"-({node.value} != 0)" if node.dtype == BOOL else f"({lane.ctype}){node.value}"
            return _Value(f"splat_{lane}({scalar})", lane)
        if node.op == "cast":
            return self._cast(node, node.args[0])
        if node.op == "where":
            condition, *choices = node.args
            lane = self._common_lane(*choices, *[condition] * (node.dtype == BOOL))
            args = [self._vector(condition, lane.mask), *(self._vector(arg, lane) for arg in choices)]
            return _apply(f"select_{lane}", args, lane)
        return self._primitive(node, self._common_lane(*node.args))

    def _primitive(self, node: Node, lane: Lane) -> _Value:
        op, last = node.op, node.args[-1]
        if op in spellings.PREFIX:
            return _Value(spellings.PREFIX[op] + _enclosed(self._vector(last, lane)), lane, "prefix")
        plain_shift = op in ("<<", ">>") and last.is_const and 0 <= last.value < lane.bits
        if op not in spellings.INFIX and not plain_shift:
            self._calls.append(spellings.call(op, lane))
            return _apply(self._calls[-1].function, [self._vector(arg, lane) for arg in node.args], lane)
        left = self._vector(node.args[0], lane) if last.is_const else self._operand(node.args[0], lane)
        right = self._operand(last, lane)
        symbol = _MIRRORED.get(op, op) if last.dtype == BOOL else op
        text = f"{_enclosed(left, op, is_left=True)} {symbol} {_enclosed(right, op)}"
        return _Value(text, lane.mask if PRIMITIVES[op].predicate else lane, op)

    def _cast(self, node: Node, arg: Node) -> _Value:
        lane, source = lane_of(node.dtype), self._common_lane(arg)
        value = self._vector(arg, source)
        if node.dtype == BOOL:
            return _Value(f"{_enclosed(value, '!=')} != 0", source.mask, "!=")
        if arg.dtype == BOOL:
            mask = self._vector(arg, lane.mask)
            return _Value(f"(v{lane})({_enclosed(mask, '&')} & (v{lane.mask})splat_{lane}(1))", lane, "prefix")
        is_half = node.dtype.working != node.dtype
        if is_half and source == F64:
            value = _apply("sticky_f32_from_f64", [value], F32)
        elif source != lane:
            value = _Value(convert(value.text, source, lane), lane)
        if is_half and arg.dtype.size > 1 and (self._operands[node] or not self._stored):
            value = _apply(f"round_to_{memory_tag(node.dtype)}", [value], lane)
        return value

    def _common_lane(self, *nodes: Node) -> Lane:
        """The lane type of operands. Masks take that of the first one that has a width."""
        return next((self._values[node].lane for node in nodes if not node.is_const), lane_of(nodes[0].dtype))

    def _vector(self, node: Node, lane: Lane) -> _Value:
        if node.is_const:
            return _Value(f"splat_{lane}({spellings.literal(node, lane)})", lane)
        value = self._values[node]
        return value if value.lane == lane else _Value(convert(value.text, value.lane, lane), lane)

    def _operand(self, node: Node, lane: Lane) -> _Value:
        """Beside an operator and a vector, a constant can stay a scalar."""
        return _Value(spellings.literal(node, lane), lane) if node.is_const else self._vector(node, lane)


def _apply(function: str, args: list[_Value], lane: Lane) -> _Value:
    return _Value(f"{function}({', '.join(arg.text for arg in args)})", lane)


_RANKS: Mapping[str, int] = {"prefix": 3, "*": 2, "/": 2, "+": 1, "-": 1}


def _enclosed(value: _Value, outer: str = "prefix", is_left: bool = False) -> str:
    """An operand, in parentheses unless school arithmetic settles the order."""
    inner_rank, outer_rank = _RANKS.get(value.operator, 0), _RANKS.get(outer, 0)
    if outer in ("<<", ">>", "&", "|", "^"):
        outer_rank = 2 if inner_rank < 2 or value.operator != "prefix" else 0
        is_left = False
    binds = inner_rank > outer_rank or (is_left and inner_rank == outer_rank > 0)
    return value.text if not value.operator or binds else f"({value.text})"
