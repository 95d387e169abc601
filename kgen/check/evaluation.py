"""Evaluates a spec's graphs with NumPy, and bounds how far rounding could move each value.

A bound is infinite where rounding could change a comparison or an integer. Such a value decides nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo

from kgen.check.primitives import IN_NUMPY, ROUNDED
from kgen.ir.dtypes import DType
from kgen.ir.primitives import EXACT, PRIMITIVES
from kgen.ir.scalar import Function, Node

Array = np.ndarray[Any, Any]

_ULPS = {"fma": 1, "erfinv": 8, "erfcinv": 8}  # others are within 4, and NumPy's own within about as many
_LEAST_SCALE = {"normal_cdf": 1 / 16}  # its left tail is accurate to the ULPs of this, and not to its own


class Bounded(NamedTuple):
    value: Array
    error: Array

    def mapped(self, function: Callable[[Array], Array]) -> "Bounded":
        return Bounded(function(self.value), function(self.error))


Values = Mapping[str, Bounded]


def exact(value: Any) -> Bounded:
    return Bounded(np.asarray(value), np.zeros(np.shape(value)))


def evaluate(function: Function, leaves: Values, *, regrouped: bool = False) -> dict[str, Bounded]:
    """With `regrouped`, a kernel may do these steps in another order, so each rounding counts."""
    shape = np.broadcast_shapes(*(leaf.value.shape for leaf in leaves.values()))
    found: dict[Node, Bounded] = {}
    with np.errstate(all="ignore"):
        for node in function.nodes():
            if node.args:
                value, error = _step(node, [found[arg] for arg in node.args], regrouped)
            else:
                value, error = (
                    exact(np.array(node.value, node.dtype.working.numpy)) if node.is_const else leaves[node.value]
                )
            found[node] = Bounded(value.astype(node.dtype.working.numpy), error).mapped(
                partial(np.broadcast_to, shape=shape)
            )
    return {name: found[node] for name, node in function.results.items()}


def differ(a: Bounded, b: Bounded, slack: float = 4) -> Array:
    with np.errstate(all="ignore"):
        bound = slack * (a.error + b.error)
        if a.value.dtype.kind in "iub":
            return np.asarray((a.value != b.value) & (bound == 0))
        return np.asarray(_distance(a.value, b.value) > bound)


def stored(value: Bounded, dtype: DType) -> Bounded:
    """As it is in memory, where a storage float has been rounded."""
    with np.errstate(all="ignore"):
        return _cast(value, dtype)


def _step(node: Node, args: Sequence[Bounded], regrouped: bool) -> Bounded:
    op, first = node.op, args[0]
    if op == "cast":
        return _cast(first, node.dtype)
    if op == "where":
        either = _distance(args[1].value, args[2].value) + np.maximum(args[1].error, args[2].error)
        either = either if node.dtype.is_float else np.where(either > 0, np.inf, 0)
        value, error = (np.where(first.value, yes, no) for yes, no in zip(args[1], args[2], strict=True))
        return Bounded(value, np.where(first.error > 0, either, error))
    function, given, doubt = IN_NUMPY[op], [arg.value for arg in args], sum(arg.error for arg in args)
    if not node.args[0].dtype.is_float:
        return Bounded(np.asarray(function(*given)), np.where(doubt, np.inf, 0))
    if PRIMITIVES[op].predicate:
        is_close = ~(_distance(*given) > 2 * doubt) & (np.isfinite(given[0]) | np.isinf(doubt))
        is_close &= np.isinf(doubt) | (node.args[0] is not node.args[1])
        return Bounded(function(*given), np.where(is_close & (doubt > 0), np.inf, 0))

    wide = [value.astype(np.float64) for value in given]
    value = np.asarray(function(*(given if op in ROUNDED else wide))).astype(first.value.dtype)
    error = _spread(function, wide, args)
    if op not in EXACT:
        is_open = (doubt > 0) | regrouped | (op not in ROUNDED)
        is_open &= (value != 0) | (
            (op not in "+-") & np.logical_and.reduce(wide)
        )  # a zero is exact, unless it underflowed
        if op == "+":  # small whole numbers, such as counts, add up exactly in any order
            is_open &= (doubt > 0) | ~np.logical_and.reduce([(x % 1 == 0) & (abs(x) < 2**20) for x in wide])
        are_ordinary = np.logical_and.reduce(np.isfinite(wide) & np.not_equal(wide, 0))  # x / 0 is no overflow
        overflows = np.isinf(value) & are_ordinary & (regrouped | (doubt > 0))
        scale = np.maximum(abs(value), _LEAST_SCALE.get(op, 0))
        if regrouped and op == "+":  # terms that cancel here may be rounded apart there
            scale = np.maximum(scale, np.maximum(*map(abs, given)))
        own = _ulp(scale, value.dtype) * (1 if op in ROUNDED else _ULPS.get(op, 4))
        error = np.where(overflows, np.inf, error + own * is_open)
    return Bounded(value, error)


def _spread(function: Callable[..., Any], values: Sequence[Array], args: Sequence[Bounded]) -> Array:
    """How far the result moves as each argument moves within its bound."""
    centre, total = function(*values), np.zeros(values[0].shape)
    for k, arg in enumerate(args):
        if arg.error.any():
            moved = ([*values[:k], values[k] + step, *values[k + 1 :]] for step in (arg.error, -arg.error))
            total += np.where(
                np.isinf(arg.error), np.inf, np.maximum(*(_distance(function(*each), centre) for each in moved))
            )
    return total


def _cast(x: Bounded, dtype: DType) -> Bounded:
    value = x.value.astype(dtype.numpy).astype(dtype.working.numpy)
    if dtype.is_float:
        error = np.where(x.error > 0, x.error + _ulp(value, dtype.numpy), 0)
        return Bounded(value, np.where((x.error > 0) & (np.isfinite(value) != np.isfinite(x.value)), np.inf, error))
    is_open = np.isinf(x.error)
    if x.value.dtype.kind == "f":
        low, high = (x.value + step for step in (-x.error, x.error))
        if dtype.kind == "b":
            is_open |= (x.error > 0) & (low <= 0) & (high >= 0)
        else:  # out of range, a cast gives any integer
            is_open |= (np.trunc(low) != np.trunc(high)) | ~(
                (low > dtype.limits[0] - 1.0) & (high < dtype.limits[1] + 1.0)
            )
    return Bounded(value, np.where(is_open, np.inf, 0))


def _distance(a: Any, b: Any) -> Array:
    """0 between equal infinities and between NaNs, and infinite between a NaN and a number."""
    gap = abs(np.asarray(a, np.float64) - np.asarray(b, np.float64))
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(gap > 0, gap, np.inf))


def _ulp(value: Array, dtype: np.dtype) -> Array:
    info = finfo(dtype)
    size = np.where(np.isfinite(value), abs(value.astype(np.float64)), 0)
    return np.maximum(size * float(info.eps), float(info.smallest_subnormal))
