"""Ops whose result shares its argument's memory."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from kgen.frontend.aten import values
from kgen.frontend.aten.values import Call, Value
from kgen.frontend.numpy.values import NoKernelError, pinned
from kgen.ir import sections


def sliced(x: Value, axis: int, picked: range) -> Value:
    if picked == range(x.shape[axis]):
        return x
    if not picked:
        raise NoKernelError("it has no elements")
    x = x.merged(axis)
    (own,), factors = x.own_axes(axis), (*x.factors[:axis], (len(picked),), *x.factors[axis + 1 :])
    units = [[int(k == each) for k in range(len(x.tensor.dims))] for each in range(len(x.tensor.dims))]
    start, units[own] = [picked.start * k for k in units[own]], [picked.step * k for k in units[own]]
    return Value(x.tensor.sliced(sections.section(start, values.flat(factors), units)), factors)


def _slice(_: Call, x: Value, dim: Any, start: Any, end: Any, step: Any) -> Value:
    return sliced(x, x.axis(dim), range(x.shape[x.axis(dim)])[slice(*pinned((start, end, step)))])


def _select(call: Call, x: Value, dim: Any, index: Any) -> Value:
    place = pinned(index) % x.shape[x.axis(dim)]
    return _squeeze(call, sliced(x, x.axis(dim), range(place, place + 1)), dim)


def _reshape(_: Call, x: Value, size: Any) -> Value:
    rest = math.prod(x.shape) // abs(math.prod(size := pinned(size)))
    return values.reshaped(x, tuple([rest if extent < 0 else extent for extent in size]))


def _expand(_: Call, x: Value, size: Any, implicit: bool = False) -> Value:
    return values.expanded(x, values.whole([max(1, extent) for extent in pinned(size)]))


def _broadcast_in_dim(call: Call, x: Value, shape: Any, broadcast_dimensions: Any) -> Value:
    own = pinned(broadcast_dimensions)
    return _expand(call, x.arranged([own.index(k) if k in own else None for k in range(len(shape))]), shape)


def _squeeze(_: Call, x: Value, dim: Any = None) -> Value:
    named = range(len(x.shape)) if dim is None or not x.shape else map(x.axis, dim if type(dim) is tuple else [dim])
    dropped = {axis for axis in named if x.shape[axis] == 1}
    return x.arranged([axis for axis in range(len(x.shape)) if axis not in dropped])


def unsqueeze(_: Call, x: Value, dim: Any) -> Value:
    place = pinned(dim) % (len(x.shape) + 1)
    return x.arranged([*range(place), None, *range(place, len(x.shape))])


def _transpose(_: Call, x: Value, dim0: Any, dim1: Any) -> Value:
    swapped = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.arranged([swapped.get(axis, axis) for axis in range(len(x.shape))])


RESHAPES = ("view", "_unsafe_view")
RULES: Mapping[str, Callable[..., Value]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(["alias", "detach", "view_of"], lambda _, x: x),
    "broadcast_in_dim": _broadcast_in_dim,
    "expand": _expand,
    "permute": lambda _, x, dims: x.arranged(list(map(x.axis, dims))),
    "select": _select,
    "slice": _slice,
    "squeeze": _squeeze,
    "t": lambda _, x: x.arranged(range(len(x.shape))[::-1]),
    "transpose": _transpose,
    "unsqueeze": unsqueeze,
}
