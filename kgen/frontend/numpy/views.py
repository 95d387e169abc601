"""NumPy's views, on tensors. All but a reshape cost nothing."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.numpy.values import NoKernelError, Scalar, pinned, placeholder
from kgen.ir import sections, shapes
from kgen.ir.tensor import Tensor


def _axis(a: Tensor, axis: Any, extra: int = 0) -> int:
    return shapes.axis_number(a.symbols.name, pinned(axis), len(a.dims) + extra)


def _several(axis: Any) -> tuple[Any, ...]:
    return tuple(axis) if type(axis) in (tuple, list) else (axis,)


def part(a: Tensor, key: Any) -> Tensor:
    """For a basic key."""
    items = [pinned(item) for item in (key if type(key) is tuple else [key])]
    if not all(item is None or item is ... or type(item) is slice or _is_integer(item) for item in items):
        raise NoKernelError("kgen has no kernel for this index")
    if not all(item is None or item is ... or (type(item) is slice and _is_whole(item)) for item in items):
        return probed(operator.getitem, a, (*items, *[...] * (... not in items))).results[0]
    placeholder(a)[tuple(items)]  # raises as NumPy does
    items += [...] * (... not in items)
    axes, whole = iter(range(len(a.dims))), len(a.dims) - items.count(slice(None))
    counts = [whole if item is ... else 1 for item in items]
    return a.arranged(
        [None if item is None else next(axes) for item, n in zip(items, counts, strict=True) for _ in range(n)]
    )


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _is_whole(item: slice) -> bool:
    return item.start is item.stop is item.step is None


def picks_element(a: Tensor, key: Any) -> bool:
    items = key if type(key) is tuple else [key]
    return len(items) == len(a.dims) and all(type(x) is Scalar or _is_integer(x) for x in items)


def along(a: Tensor, axis: int, key: slice) -> Tensor:
    return part(a, (*[slice(None)] * axis, key))


class Probed(NamedTuple):
    results: list[Tensor]
    container: type | None  # if the function gives several
    is_read_only: bool


def probed(function: Callable[..., Any], a: Tensor, *args: Any, **kwargs: Any) -> Probed:
    """For any function that gives views. It is tried on arrays that each step along only one of their axes."""
    shape, args, kwargs = a.symbols.fix(a.dims), pinned(args), {key: pinned(x) for key, x in kwargs.items()}
    probes = _probes(shape)
    found = [function(probe, *args, **kwargs) for probe in probes]
    container = type(found[0]) if type(found[0]) in (list, tuple) else None
    if not shape or (container and not found[0]):
        raise NoKernelError("it views a single number, or nothing")
    results = []
    for views in zip(*found, strict=True) if container else [found]:
        start = [view.ctypes.data - probe.ctypes.data for view, probe in zip(views, probes, strict=True)]
        steps = zip(*(view.strides for view in views), strict=True)
        results.append(a.sliced(sections.section(start, views[0].shape, steps)))
    return Probed(results, container, not views[0].flags.writeable)


@lru_cache(64)
def _probes(shape: shapes.Extents) -> list[Any]:
    strides = np.eye(len(shape) or 1, len(shape), dtype=int).tolist()
    return [np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, each) for each in strides]


def transpose(a: Tensor, axes: Any = None) -> Tensor:
    placeholder(a).transpose(pinned(axes))
    return a.arranged(range(len(a.dims))[::-1] if axes is None else [_axis(a, axis) for axis in _several(axes)])


def swapaxes(a: Tensor, axis1: Any, axis2: Any) -> Tensor:
    first, second = _axis(a, axis1), _axis(a, axis2)
    return a.arranged([{first: second, second: first}.get(axis, axis) for axis in range(len(a.dims))])


def matrix_transpose(a: Tensor) -> Tensor:
    return swapaxes(a, -1, -2)


def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    numbered = np.broadcast_to(0, range(len(a.dims)))  # each axis has its number as its extent
    return a.arranged(np.moveaxis(numbered, pinned(source), pinned(destination)).shape)


def expand_dims(a: Tensor, axis: Any) -> Tensor:
    np.expand_dims(placeholder(a), pinned(axis))
    new, old = [_axis(a, each, len(_several(axis))) for each in _several(axis)], iter(range(len(a.dims)))
    return a.arranged([None if axis in new else next(old) for axis in range(len(a.dims) + len(new))])


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    placeholder(a).squeeze(pinned(axis))
    for dim in (dim for dim in a.dims if dim is not None and axis is None):
        a.symbols.holds(operator.ne, dim, a.symbols.constant(1))  # the extents decide which axes stay
    named = range(len(a.dims)) if axis is None else [_axis(a, each) for each in _several(axis)]
    return a.arranged([axis for axis, dim in enumerate(a.dims) if dim is not None or axis not in named])


def reshape(a: Tensor, shape: Any) -> Tensor:
    symbols = a.symbols
    given = [x.symbol if type(x) is Scalar else symbols.constant(operator.index(x)) for x in _several(shape)]
    placeholder(a).reshape([symbols.values[symbol] for symbol in given])
    size, known = symbols.size(a.dims), [x for x in given if symbols.holds(operator.ge, x, symbols.constant(0))]
    given = [x if x in known else symbols.apply(operator.floordiv, size, symbols.size(known)) for x in given]
    symbols.holds(operator.eq, size, symbols.size(given))
    dims = tuple(None if symbols.holds(operator.eq, x, symbols.constant(1)) else x for x in given)

    old = [axis for axis, dim in enumerate(a.dims) if dim is not None]
    before, after = (symbols.settled(tuple(dim for dim in each if dim is not None)) for each in (a.dims, dims))
    return a.arranged([None if dim is None else old.pop(0) for dim in dims]) if before == after else a.reshaped(dims)


def ravel(a: Tensor) -> Tensor:
    return reshape(a, -1)


def flat(a: Tensor) -> Tensor:
    """Likewise, where it makes no difference whether that is a copy."""
    long = [axis for axis, dim in enumerate(a.dims) if dim is not None]
    return ravel(a) if len(long) > 1 else a.arranged(long or [None])


def with_axis(a: Tensor, axis: Any) -> tuple[Tensor, int]:
    """For a function that takes the array as a vector if it is given no axis."""
    return (flat(a), 0) if axis is None else (a, _axis(a, axis))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    **{
        getattr(np, each.__name__): each
        for each in (transpose, swapaxes, moveaxis, expand_dims, squeeze, reshape, ravel)
    },
    np.matrix_transpose: matrix_transpose,
}
PROBED = frozenset(
    [np.lib.stride_tricks.sliding_window_view]
    + [getattr(np, name) for name in ("broadcast_to", "diagonal", "flip", "fliplr", "flipud", "rot90")]
    + [getattr(np, name) for name in ("split", "array_split", "hsplit", "vsplit", "dsplit")]
)
