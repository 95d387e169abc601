"""How the C target spells primitives and constants."""

from typing import NamedTuple

from kgen.codegen.c.lanes import Lane
from kgen.codegen.printer import float_literal
from kgen.ir.scalar import Node

INFIX = {"+", "-", "*", "/", "&", "|", "^", "<", "<=", ">", ">=", "==", "!="}
PREFIX = {"neg": "-", "~": "~"}

_FUNCTIONS = {"//": "floor_divide", "%": "remainder", "**": "power", "<<": "shift_left", ">>": "shift_right"}
_FLOAT_HEADERS = {
    "exp": ("exp", "exp2", "expm1", "sigmoid", "silu", "sinh", "cosh", "tanh"),
    "log": ("log", "log2", "log10", "log1p"),
    "roots": ("hypot", "cbrt"),
    "trig": ("sin", "cos", "tan", "asin", "acos", "atan2"),
    "erf": ("erf", "erfc", "erfinv", "erfcinv", "normal_cdf"),
    "power": ("**", "fmod", "%", "//"),
}
_THROUGH_FLOAT64 = {"sin", "cos", "tan", "erfc", "**", "fmod", "%", "//"}


class Call(NamedTuple):
    function: str
    header: str  # under math/, unless kernel.h has it
    widest: int  # the least KGEN_WIDEST for which it exists


def call(op: str, lane: Lane) -> Call:
    function = f"{_FUNCTIONS.get(op, op)}_{lane}"
    if lane.dtype.is_float:
        header = next((name for name, ops in _FLOAT_HEADERS.items() if op in ops), "")
        return Call(function, header, 8 if op in _THROUGH_FLOAT64 else 4)
    divides_as_float = op in ("//", "%") and lane.size < 8
    return Call(function, "", max(4, 2 * lane.size) if divides_as_float else 1)


def literal(node: Node, lane: Lane) -> str:
    """A constant as a C scalar. True is a mask: -1."""
    value = node.value
    if isinstance(value, bool):
        return str(-value)
    if not lane.dtype.is_float:
        lowest, highest = lane.dtype.limits
        if value == highest or value == lowest != 0:
            return f"{lane.dtype.name.upper()}_{'MAX' if value > 0 else 'MIN'}"
        return f"{value}{'u' * (lane.dtype.kind == 'u' and value >= 2**31)}"
    return float_literal(value, lane.dtype)
