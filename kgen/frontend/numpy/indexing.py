"""Indexing with arrays of integers."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.numpy import creation, folds, ufuncs, values, views
from kgen.frontend.numpy.ufuncs import call
from kgen.frontend.numpy.values import Bound, Check, Checked, NoKernelError, Scalar, Snapshot, pinned
from kgen.ir.dtypes import BOOL, INT64, UINT64
from kgen.ir.symbols import Dims
from kgen.ir.tensor import Tensor


class Selection(NamedTuple):
    """`table` is `selected(base, key, order)`. The indices are for its axes from `first` on."""

    base: Tensor
    table: Tensor
    key: tuple[Any, ...]
    order: tuple[int, ...]
    first: int
    indices: Sequence[Tensor]
    axes: Sequence[int]  # of the array, for messages
    index_dims: Dims

    @property
    def dims(self) -> Dims:
        return (*self.table.dims[: self.first], *self.index_dims, *self.table.dims[self.first + len(self.indices) :])


def selected(array: Any, key: tuple[Any, ...], order: tuple[int, ...]) -> Any:
    return array[key].transpose(order)


def has_arrays(key: Any) -> bool:
    return any(map(_is_array, key if type(key) is tuple else [key]))


def _is_array(item: Any) -> bool:
    return type(item) in (Tensor, list, tuple, np.ndarray)


def _located(a: Tensor, key: Any) -> tuple[tuple[Any, ...], dict[int, tuple[Tensor, int, int]]]:
    """The key with whole slices for its arrays. For each of those: itself, its axis, and that in the key's view."""
    symbols, given = a.symbols, key if type(key) is tuple else (key,)
    items = [values.as_tensor(symbols, x) if _is_array(x) else pinned(x) for x in given]
    if any(isinstance(x, bool | np.bool_) or (type(x) is Tensor and x.dtype == BOOL and not x.dims) for x in items):
        raise NoKernelError("it indexes with a truth value")
    spans = [len(x.dims) if type(x) is Tensor and x.dtype == BOOL else x is not None and x is not ... for x in items]
    basic, found, axis, own = list[Any](), {}, 0, 0
    for k, (item, span) in enumerate(zip(items, spans, strict=True)):
        if type(item) is Tensor:
            found[k] = item, axis, own
        if type(item) is slice:
            item = slice(*(x if x is None else operator.index(x) for x in (item.start, item.stop, item.step)))
        basic += [slice(None)] * span if type(item) is Tensor else [item]
        span = len(a.dims) - sum(spans) if item is ... else span
        axis, own = axis + span, own + (1 if item is None else span if _keeps_axes(item) else 0)
    return (*basic, *[...] * (... not in basic)), found


def _keeps_axes(item: Any) -> bool:
    return type(item) in (Tensor, slice) or item is ...


def select(a: Tensor, key: Any) -> Selection:
    """Where integers and arrays are not side by side in the key, the indices' axes come first."""
    basic, found = _located(a, key)
    indices, axes, owns = zip(*found.values(), strict=True)
    if not all(index.dtype.is_integer for index in indices):
        raise NoKernelError("a mask decides the shape of its result")
    indices = tuple(x.cast(INT64) if x.dtype == UINT64 else x for x in indices)  # as NumPy wraps them
    view, items = views.part(a, basic), key if type(key) is tuple else (key,)
    is_element = len(view.dims) == len(indices) and not any(item is ... for item in items)
    if not is_element and not any(index.dims for index in indices):
        raise NoKernelError("a number in an array picks a view")
    places = [k for k, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    first = owns[0] if places[-1] - places[0] < len(places) else 0
    others = [axis for axis in range(len(view.dims)) if axis not in owns]
    order, dims = (*others[:first], *owns, *others[first:]), a.symbols.broadcast([x.dims for x in indices])
    for tensor in (a, *indices):
        a.symbols.fix(tensor.dims)
    return Selection(a, view.arranged(order), basic, order, first, indices, axes, dims)


def within_range(selection: Selection) -> tuple[list[Tensor], Check | None]:
    """Each index counted from the start, and safe to load with even if it is wrong. The check raises the error."""
    symbols, safe, extremes, limits = selection.table.symbols, [], [], list[tuple[int, int]]()
    lengths = selection.table.shape[selection.first :]
    for index, axis, length in zip(selection.indices, selection.axes, lengths, strict=False):
        known = _range_of(index)
        if 0 in symbols.shape(selection.index_dims):
            known = 0, 0
        elif not length:
            raise IndexError(f"{symbols.name}: an index is out of bounds for axis {axis} with size 0")
        elif not (-length <= known[0] and known[1] < length):
            every, limits = range(len(index.dims)), [*limits, (axis, length)]
            extremes += [folds.fold(folds.program_named(x, index.dtype), [index], every)[0] for x in ("min", "max")]
        place, count = index.cast(INT64), values.typed(symbols, Scalar(symbols, symbols.constant(length), "length"))
        if known[0] < 0:
            place = ufuncs.select(call(np.less, place, 0), call(np.add, place, count), place)
        if not (index.dtype.kind == "u" and index.dtype.limits[1] < length):
            is_inside = call(np.less, place.cast(UINT64), count.cast(UINT64))
            place = ufuncs.select(is_inside, place, values.typed(symbols, 0))
        safe.append(place)
    bounds = [Bound(IndexError, -length, length - 1) for _, length in limits for _ in range(2)]
    return safe, values.check_of(extremes, bounds, partial(_check_range, symbols.name, limits))


def _range_of(index: Tensor) -> tuple[Any, Any]:
    if index.op == "parameter" and type(source := index.attribute.source) is Snapshot:
        return int(source.array.min(initial=0)), int(source.array.max(initial=0))
    source = index.args[0] if index.op == "view" else index
    return (0, source.shape[0] - 1) if source.op == "iota" else index.dtype.limits


def _check_range(name: str, limits: Sequence[tuple[int, int]], *extremes: Any) -> None:
    for k, index in enumerate(map(int, extremes)):
        axis, length = limits[k // 2]
        if not -length <= index < length:
            raise IndexError(f"{name}: index {index} is out of bounds for axis {axis} with size {length}")


def gather(a: Tensor, key: Any) -> Checked:
    if a.op == "parameter" and type(source := a.attribute.source) is Snapshot:
        if not source.array.dtype.isnative:
            raise NoKernelError("kernels give bytes in the machine's order")
        a = a.copied()  # to where the kernels run
    return gathered(select(a, key))


def gathered(selection: Selection) -> Checked:
    symbols, table, first, dims = selection.table.symbols, selection.table, selection.first, selection.dims
    safe, check = within_range(selection)
    after = len(table.dims) - first - len(safe)
    before = [_along(creation.iota(symbols, n), len(dims) - 1 - k) for k, n in enumerate(table.shape[:first])]
    rest = [_along(creation.iota(symbols, table.shape[-1 - k]), k) for k in reversed(range(after))]
    indices = [*before, *(_along(index, after) for index in safe), *rest]
    return Checked(Tensor(symbols, "gather", (table, *indices), table.dtype, dims), check, selection)


def _along(x: Tensor, after: int) -> Tensor:
    """With so many new axes at its end."""
    return x.arranged([*range(len(x.dims)), *[None] * after]) if after else x


def take(a: Tensor, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Checked:
    symbols, index = a.symbols, values.as_tensor(a.symbols, indices)
    a, axis = views.with_axis(a, axis)
    if mode not in ("raise", "wrap", "clip") or not index.dtype.is_integer or index.dtype == UINT64 or not all(a.shape):
        raise NoKernelError("kgen has no kernel for this take")
    last = Scalar(symbols, symbols.constant(a.shape[axis] - (mode == "clip")), "length")
    if mode == "wrap":
        index = call(np.remainder, index.cast(INT64), last)
    elif mode == "clip":
        index = call(np.minimum, call(np.maximum, index.cast(INT64), 0), last)
    found = gather(a, (*[slice(None)] * axis, index))
    return found if mode == "raise" else found._replace(check=None)


def take_along_axis(arr: Tensor, indices: Any, axis: Any = -1) -> Checked:
    arr, axis = views.with_axis(arr, axis)
    symbols, ndim = arr.symbols, len(arr.dims)
    if type(indices) is not Tensor or len(indices.dims) != ndim or not ndim:
        raise NoKernelError("its indices are no array with as many axes")
    shape = symbols.fix(arr.dims)
    return gather(
        arr,
        tuple(indices if k == axis else _along(creation.iota(symbols, n), ndim - 1 - k) for k, n in enumerate(shape)),
    )


def masked(a: Tensor, key: Any) -> tuple[tuple[Any, ...], Tensor] | None:
    """For a key whose one array is a mask: the rest of the key, and the mask lined up with the view that that gives."""
    basic, found = _located(a, key)
    (mask, _, own), *others = found.values()
    if others or mask.dtype != BOOL:
        return None
    dims = views.part(a, basic).dims
    covered = dims[own : own + len(mask.dims)]
    if mask.shape != a.symbols.shape(covered):
        raise IndexError(f"{a.symbols.name}: a mask of shape {mask.shape} is for axes of {a.symbols.shape(covered)}")
    return basic, _along(mask, len(dims) - own - len(covered))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Checked]] = {np.take: take, np.take_along_axis: take_along_axis}
