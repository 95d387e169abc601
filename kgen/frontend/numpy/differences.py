"""NumPy's finite differences."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from kgen.frontend.numpy import joins, ufuncs, values
from kgen.frontend.numpy.ufuncs import call
from kgen.frontend.numpy.values import NoKernelError, Scalar, pinned
from kgen.frontend.numpy.views import along
from kgen.ir import shapes
from kgen.ir.dtypes import BOOL, FLOAT64
from kgen.ir.tensor import Tensor

_UNSET: Any = object()
_ONE_SIDED = (-1.5, 2.0, -0.5)  # the weights of the first three elements, for an edge of the second order


def diff(a: Tensor, n: Any = 1, axis: Any = -1, prepend: Any = _UNSET, append: Any = _UNSET) -> Tensor:
    symbols, n = a.symbols, operator.index(pinned(n))
    if n < 1 or not a.dims:
        raise NoKernelError("it takes no difference")
    axis, shape = shapes.axis_number(symbols.name, pinned(axis), len(a.dims)), symbols.fix(a.dims)
    edge = symbols.fixed((*shape[:axis], 1, *shape[axis + 1 :]))
    pieces = [values.as_tensor(symbols, x) for x in (prepend, a, append) if x is not _UNSET]
    a = joins.joined([x if x.dims else x.broadcast_to(edge) for x in pieces], axis)
    for _ in range(min(n, a.shape[axis])):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = call(np.not_equal if a.dtype == BOOL else np.subtract, later, earlier)
    return a


def gradient(f: Tensor, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Tensor | tuple[Tensor, ...]:
    symbols, order = f.symbols, pinned(edge_order)
    given = range(len(f.dims)) if (axis := pinned(axis)) is None else axis if type(axis) in (tuple, list) else [axis]
    axes = [shapes.axis_number(symbols.name, each, len(f.dims)) for each in given]
    steps = spacings * len(axes) if len(spacings) == 1 else spacings or [1.0] * len(axes)
    is_even = all(
        type(x) in (int, float, Scalar) or np.isscalar(x) or (type(x) is Tensor and not x.dims) for x in steps
    )
    if not is_even or not 0 < len(set(axes)) == len(axes) == len(steps) or order not in (1, 2) or f.dtype == BOOL:
        raise NoKernelError("it needs one even spacing for each axis, and edges of the first or second order")
    if any(symbols.fix(f.dims)[each] <= order for each in axes):
        raise ValueError(f"{symbols.name}: a gradient needs more than {order} elements along each of its axes")
    f = f if f.dtype.is_float else f.cast(FLOAT64)
    results = tuple(_slope(f, each, step, order) for each, step in zip(axes, steps, strict=True))
    return results if len(results) > 1 else results[0]


def _slope(f: Tensor, axis: int, step: Any, order: int) -> Tensor:
    def at(place: int) -> Tensor:
        return along(f, axis, slice(place, place + 1 or None))

    def over(rise: Tensor, run: float) -> Tensor:
        return call(np.divide, rise if run == 1 else call(np.multiply, rise, 1 / run), step).cast(f.dtype)

    def weighted(places: tuple[int, ...], sign: int) -> Tensor:
        weights = [ufuncs.apply(f.symbols, np.divide, [sign * weight, step]) for weight in _ONE_SIDED]
        terms = [call(np.multiply, at(place), weight) for place, weight in zip(places, weights, strict=True)]
        return reduce(lambda a, b: call(np.add, a, b), terms).cast(f.dtype)

    middle = over(call(np.subtract, along(f, axis, slice(2, None)), along(f, axis, slice(-2))), 2)
    if order == 2:
        return joins.joined([weighted((0, 1, 2), 1), middle, weighted((-1, -2, -3), -1)], axis)
    first, last = (over(call(np.subtract, at(k + 1), at(k)), 1) for k in (0, -2))
    return joins.joined([first, middle, last], axis)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {np.diff: diff, np.gradient: gradient}
