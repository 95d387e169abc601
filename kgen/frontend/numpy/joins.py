"""NumPy's functions that put arrays, or parts of one, side by side."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from kgen.frontend.numpy import values, views
from kgen.frontend.numpy.values import NoKernelError, pinned
from kgen.frontend.numpy.views import along
from kgen.ir import dtypes, shapes
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor


def joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    symbols, dtype = pieces[0].symbols, dtypes.promote(*(x.dtype for x in pieces))
    extents = [symbols.fix(x.dims) for x in pieces]
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in extents}) > 1:
        raise ValueError(f"{symbols.name}: cannot join arrays of the shapes {extents} along axis {axis}")
    shape = (*extents[0][:axis], sum(shape[axis] for shape in extents), *extents[0][axis + 1 :])
    kept = [x.cast(dtype) for x in pieces if x.shape[axis]] or [pieces[0].cast(dtype)]
    return Tensor(symbols, "concatenate", tuple(kept), dtype, symbols.fixed(shape), axis) if kept[1:] else kept[0]


def _pieces(symbols: Symbols, arrays: Any) -> list[Tensor]:
    if type(arrays) not in (list, tuple) or not arrays:
        raise NoKernelError("it joins what is no list of arrays")
    return [_piece(symbols, x) for x in arrays]


def _piece(symbols: Symbols, given: Any) -> Tensor:
    """A short list is joined too, so that it may hold traced numbers."""
    if type(given) in (list, tuple) and 0 < len(given) <= 8:
        return stack(symbols, given)
    return values.as_tensor(symbols, given)


def concatenate(symbols: Symbols, arrays: Any, axis: Any = 0) -> Tensor:
    if (axis := pinned(axis)) is None and any(type(x) in (int, float, values.Scalar) for x in arrays):
        raise NoKernelError("it joins Python's numbers")
    pieces = [views.flat(x) if axis is None else x for x in _pieces(symbols, arrays)]
    if not all(x.dims for x in pieces):
        raise ValueError(f"{symbols.name}: arrays with no axes cannot be concatenated")
    return joined(pieces, shapes.axis_number(symbols.name, 0 if axis is None else axis, len(pieces[0].dims)))


def stack(symbols: Symbols, arrays: Any, axis: Any = 0) -> Tensor:
    axis = operator.index(pinned(axis))
    return concatenate(symbols, [views.expand_dims(x, axis) for x in _pieces(symbols, arrays)], axis)


def _stacked(raised: Callable[[Any], Any], axis: int, symbols: Symbols, tup: Any) -> Tensor:
    pieces = [_in_shape(x, raised(values.placeholder(x)).shape) for x in _pieces(symbols, tup)]
    return joined(pieces, min(axis, len(pieces[0].dims) - 1))


def _in_shape(a: Tensor, shape: shapes.Extents) -> Tensor:
    a.symbols.fix(a.dims)
    return views.reshape(a, shape)


def append(symbols: Symbols, arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate(symbols, _pieces(symbols, [arr, values]), axis)


def roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    shape = a.symbols.fix(a.dims)
    if (axis := pinned(axis)) is None:
        return _in_shape(roll(views.flat(a), shift, 0), shape)
    totals, pairs = [0] * len(shape), np.broadcast(pinned(shift), axis)
    if pairs.ndim > 1 or not shape:
        raise NoKernelError("it has no axis, or a matrix of them")
    for distance, each in pairs:
        totals[shapes.axis_number(a.symbols.name, each, len(shape))] += operator.index(distance)
    for each, total in enumerate(totals):
        if total := total % (shape[each] or 1):
            a = joined([along(a, each, slice(-total, None)), along(a, each, slice(-total))], each)
    return a


def pad(array: Tensor, pad_width: Any, mode: Any = "constant", **options: Any) -> Tensor:
    symbols, ndim = array.symbols, len(array.dims)
    shape, widths = symbols.fix(array.dims), np.asarray(pinned(pad_width))
    options = {key: pinned(x) for key, x in options.items()}
    if not (type(mode) is str and mode in _EDGES and options.keys() <= {"constant_values"} and ndim and all(shape)):
        raise NoKernelError(f"kgen has no kernel for this pad with the mode {mode!r}")
    if widths.dtype.kind != "i" or widths.min(initial=0) < 0:
        raise NoKernelError("its widths are not whole numbers")
    sample = np.pad(np.zeros((1,) * ndim, array.dtype.numpy), 1, cast(Any, mode), **options)
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (ndim, 2)).tolist()):
        if mode not in ("constant", "edge") and max(before, after) > shape[axis] - (mode == "reflect"):
            raise NoKernelError("it pads by more than the array's length")
        sides = []
        for side, width, cut in zip((0, 2), (before, after), _EDGES[mode](shape[axis], before, after), strict=True):
            fill = sample[(*[1] * axis, side, *[1] * (ndim - axis - 1))]
            piece = values.as_tensor(symbols, fill) if mode == "constant" or not width else along(array, axis, cut)
            sides.append(piece.broadcast_to(symbols.fixed((*array.shape[:axis], width, *array.shape[axis + 1 :]))))
        array = joined([sides[0], array, sides[1]], axis)
    return array


def _backwards(first: int, count: int) -> slice:
    return slice(first, first - count if first >= count else None, -1)


# From an axis's length and the two widths, the slices that go before it and after it.
_EDGES: dict[str, Callable[[int, int, int], tuple[slice, slice]]] = {
    **dict.fromkeys(["constant", "edge"], lambda n, before, after: (slice(1), slice(n - 1, n))),
    "wrap": lambda n, before, after: (slice(n - before, n), slice(after)),
    "reflect": lambda n, before, after: (_backwards(before, before), _backwards(n - 2, after)),
    "symmetric": lambda n, before, after: (_backwards(before - 1, before), _backwards(n - 1, after)),
}


def tile(A: Tensor, reps: Any) -> Tensor:
    reps = pinned(reps)
    counts = [operator.index(x) for x in (reps if type(reps) in (tuple, list) else [reps])]
    ndim = max(len(counts), len(A.dims))
    A = A.arranged([*[None] * (ndim - len(A.dims)), *range(len(A.dims))])
    for axis, count in enumerate(counts, ndim - len(counts)):
        A = _repeated(A, axis, count, inner=False)
    return A if set(counts) <= {1} else A.in_c_order()


def repeat(a: Tensor, repeats: Any, axis: Any = None) -> Tensor:
    if type(count := pinned(repeats)) is not int and not isinstance(count, np.integer):
        raise NoKernelError("its elements are repeated by an array of counts")
    return _repeated(*views.with_axis(a, axis), int(count), inner=True).in_c_order()


def _repeated(a: Tensor, axis: int, count: int, *, inner: bool) -> Tensor:
    symbols, shape = a.symbols, a.symbols.fix(a.dims)
    if count < 0:
        raise ValueError(f"{symbols.name}: cannot repeat {count} times")
    result = symbols.fixed((*shape[:axis], shape[axis] * count, *shape[axis + 1 :]))
    if 1 in (count, shape[axis]):
        return a.broadcast_to(result)
    if not inner and count in (2, 3):
        return joined([a] * count, axis)
    spread = symbols.fixed((*shape[: axis + inner], count, *shape[axis + inner :]))
    return views.expand_dims(a, axis + inner).broadcast_to(spread).reshaped(result)


def _as_column(x: Any) -> Any:
    return np.atleast_2d(x).T if x.ndim < 2 else x


# These take the symbols first.
OF_SEVERAL: dict[Callable[..., Any], Callable[..., Tensor]] = {
    **{getattr(np, each.__name__): each for each in (concatenate, stack, append)},
    np.hstack: partial(_stacked, np.atleast_1d, 1),
    np.vstack: partial(_stacked, np.atleast_2d, 0),
    np.dstack: partial(_stacked, np.atleast_3d, 2),
    np.column_stack: partial(_stacked, _as_column, 1),
}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    getattr(np, each.__name__): each for each in (roll, pad, tile, repeat)
}
