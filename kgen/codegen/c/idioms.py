"""Expressions for which the headers have a quicker function with the very same results."""

import math
from collections.abc import Mapping

from kgen.ir.dtypes import FLOAT32, INT32
from kgen.ir.scalar import Function, Node


def rewritten(function: Function, instead: Mapping[Node, str]) -> tuple[Function, Mapping[Node, str]]:
    """With nodes whose op is such a function. Those of `instead` have one already, and keep it."""
    new: dict[Node, Node] = {}
    for old in function.nodes():
        args = tuple([new[arg] for arg in old.args])
        node = old if args == old.args else Node(old.op, args, old.dtype, old.value)
        new[old] = node if old in instead else _choice(node) or _bound(node) or _low_bits(node) or node
    results = {name: new[node] for name, node in function.results.items()}
    names, calls = ({new[x]: text for x, text in each.items() if x in new} for each in (function.names, instead))
    return Function(results, names), calls


def _choice(node: Node) -> Node | None:
    """`where(x > limit, limit, x)` and the like."""
    if node.op != "where" or not node.dtype.is_float:
        return None
    test, limit, x = node.args
    if test.op not in ("<", ">") or {*test.args} != {limit, x}:
        return None
    is_upper = (test.op == "<") == (test.args[0] is limit)
    return Node("at_most" if is_upper else "at_least", (x, limit), node.dtype, None)


def _bound(node: Node) -> Node | None:
    """A minimum or a maximum with a constant. Keeping x at a tie is wrong only where that is the other zero."""
    if node.op not in ("minimum", "maximum") or not node.dtype.is_float:
        return None
    x, limit = sorted(node.args, key=lambda arg: arg.is_const)
    if not limit.is_const or math.isnan(limit.value):
        return None
    is_upper = node.op == "minimum"
    held = Node("at_most" if is_upper else "at_least", (x, limit), node.dtype, None)
    if limit.value or is_upper == (math.copysign(1, limit.value) > 0):
        return held
    return None if is_upper else Node("+", (held, limit), node.dtype, None)  # -0 + 0 is +0


def _low_bits(node: Node) -> Node | None:
    """`int8(int32(rint(where(isnan(x), 0, x))))`, and likewise to the other integers of 8 and 16 bits."""
    if node.op != "cast" or not node.dtype.is_integer or node.dtype.size > 2:
        return None
    (x,) = node.args
    for op, dtype in (("cast", INT32), ("rint", FLOAT32)):
        if (x.op, x.dtype) != (op, dtype):
            return None
        (x,) = x.args
    if x.op != "where":
        return None
    test, zero, x = x.args
    if (test.op, test.args) != ("!=", (x, x)) or not zero.is_const or zero.value:
        return None
    return Node("cast", (Node("nearest_low_bits", (x,), INT32, None),), node.dtype, None)
