"""NumPy's changes of shape, on traced values. All but a reshape cost nothing."""

import operator
from typing import Any

import numpy as np

from kgen.fusion.errors import cannot_trace
from kgen.fusion.values import Scalar, Traced, Value, pinned, stand_in
from kgen.ir import shapes


def _axis(a: Value, axis: Any, extra: int = 0) -> int:
    return shapes.axis_number(a.trace.name, pinned(axis), len(a.dims) + extra)


def _several(axis: Any) -> tuple[Any, ...]:
    return tuple(axis) if type(axis) in (tuple, list) else (axis,)


def index(a: Value, key: Any) -> Value:
    items = list(key) if type(key) is tuple else [key]
    if any(isinstance(item, Traced) and isinstance(item._as_operand(), Value) for item in items):
        raise cannot_trace("an array is used as an index", "use np.where, or do that outside the fused function")
    if not all(item is None or item is ... or (type(item) is slice and item == slice(None)) for item in items):
        raise cannot_trace("only `:`, `...` and None can index here", "slice the array before the call; that is free")
    stand_in(a)[key]  # raises as NumPy does
    items += [...] * (... not in items)
    axes, whole = iter(range(len(a.dims))), len(a.dims) - items.count(slice(None))
    counts = [whole if item is ... else 1 for item in items]
    return a.arranged(
        [None if item is None else next(axes) for item, n in zip(items, counts, strict=True) for _ in range(n)]
    )


def transpose(a: Value, axes: Any = None) -> Value:
    stand_in(a).transpose(pinned(axes))
    return a.arranged(range(len(a.dims))[::-1] if axes is None else [_axis(a, axis) for axis in _several(axes)])


def swapaxes(a: Value, axis1: Any, axis2: Any) -> Value:
    first, second = _axis(a, axis1), _axis(a, axis2)
    return a.arranged([{first: second, second: first}.get(axis, axis) for axis in range(len(a.dims))])


def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    numbered = np.broadcast_to(0, range(len(a.dims)))  # each axis has its number as its extent
    return a.arranged(np.moveaxis(numbered, pinned(source), pinned(destination)).shape)


def expand_dims(a: Value, axis: Any) -> Value:
    np.expand_dims(stand_in(a), pinned(axis))
    new, old = [_axis(a, each, len(_several(axis))) for each in _several(axis)], iter(range(len(a.dims)))
    return a.arranged([None if axis in new else next(old) for axis in range(len(a.dims) + len(new))])


def squeeze(a: Value, axis: Any = None) -> Value:
    stand_in(a).squeeze(pinned(axis))
    for dim in (dim for dim in a.dims if dim is not None and axis is None):
        a.trace.tape.holds(operator.ne, dim, a.trace.tape.constant(1))  # the extents decide which axes stay
    named = range(len(a.dims)) if axis is None else [_axis(a, each) for each in _several(axis)]
    return a.arranged([axis for axis, dim in enumerate(a.dims) if dim is not None or axis not in named])


def reshape(a: Value, shape: Any) -> Value:
    trace, tape = a.trace, a.trace.tape
    found: list[Any] = [each._as_operand() if isinstance(each, Traced) else each for each in _several(shape)]
    slots = [each.slot if type(each) is Scalar else tape.constant(operator.index(each)) for each in found]
    stand_in(a).reshape([tape.values[slot] for slot in slots])
    size, given = trace.size(a.dims), [slot for slot in slots if tape.holds(operator.ge, slot, tape.constant(0))]
    slots = [slot if slot in given else tape.apply(operator.floordiv, size, trace.size(given)) for slot in slots]
    tape.holds(operator.eq, size, trace.size(slots))
    dims = tuple(None if tape.holds(operator.eq, slot, tape.constant(1)) else slot for slot in slots)

    old = [axis for axis, dim in enumerate(a.dims) if dim is not None]
    if trace.settled(tuple(a.dims[axis] for axis in old)) == trace.settled(
        tuple(dim for dim in dims if dim is not None)
    ):
        return a.arranged([None if dim is None else old.pop(0) for dim in dims])
    return a.stored(dims)


def ravel(a: Value) -> Value:
    return a if len(a.dims) == 1 else reshape(a, -1)


FUNCTIONS = (transpose, swapaxes, moveaxis, expand_dims, squeeze, reshape, ravel)
