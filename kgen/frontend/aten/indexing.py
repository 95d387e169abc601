"""Lookups by tensors of indices."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kgen import tuning
from kgen.frontend.aten import values, views
from kgen.frontend.aten.pointwise import formula
from kgen.frontend.aten.values import Call, Factors, Value
from kgen.frontend.numpy import creation
from kgen.frontend.numpy.values import NoKernelError
from kgen.ir.dtypes import INT64
from kgen.ir.tensor import Tensor

_Place = Tensor | int | None  # along a table's axis: an index, the result's axis that it follows, or just 0


def _safe(call: Call, index: Value, length: int, *, wraps: bool = False) -> Value:
    """Within range, even where it is a fault."""
    if not index.dtype.is_integer or index.dtype.size < 4:
        raise NoKernelError("a mask decides the shape of its result")
    x, n = index.tensor.cast(INT64), call.parameter(length)
    x = formula("where(x < 0, x + n, x)", x=x, n=n) if wraps else x
    is_outside = formula("uint64(x) >= uint64(n)", x=x, n=n)
    call.faults.append((is_outside, f"an index is out of range for an axis of size {length}"))
    return Value(formula("where(is_outside, 0, x)", x=x, is_outside=is_outside), index.factors)


def _looked_up(table: Tensor, places: Sequence[_Place], factors: Factors) -> Value:
    """What is computed for each element is computed only for those that are taken, if they are fewer."""
    symbols, shape, made = table.symbols, values.flat(factors), dict[tuple[object, ...], Tensor]()
    takes_few = math.prod(shape) < math.prod(table.shape)

    def index(place: _Place, extent: int) -> Tensor:
        if isinstance(place, Tensor):
            return place
        return creation.iota(symbols, extent).arranged([0 if k == place else None for k in range(len(shape))])

    def at(x: Tensor, given: Sequence[_Place], depth: int = 0) -> Tensor:
        own = [None if dim is None else place for dim, place in zip(x.dims[::-1], given[::-1], strict=False)][::-1]
        if (key := (x, *own)) in made:
            return made[key]
        if not any(isinstance(place, Tensor) for place in own):
            made[key] = x.arranged([own.index(k) if k in own else None for k in range(len(shape))]) if own else x
        elif takes_few and len(made) + depth < tuning.MOST_MOVED and x.op in ("map", "cast"):
            args = tuple([at(arg, own, depth + 1) for arg in x.args])
            made[key] = Tensor(symbols, x.op, args, x.dtype, symbols.broadcast([y.dims for y in args]), x.attribute)
        elif x.op == "broadcast":
            made[key] = at(x.args[0], own)
        else:
            indices = list(map(index, own, x.shape))
            made[key] = Tensor(symbols, "gather", (x, *indices), x.dtype, symbols.broadcast([y.dims for y in indices]))
        return made[key]

    return Value(at(table, places).broadcast_to(symbols.fixed(shape)), factors)


def _indexed(call: Call, x: Value, indices: Mapping[int, Value], *, wraps: bool = False) -> Value:
    """The indices are for some of its axes. Where those are not side by side, the indices' own axes come first."""
    x, axes = x.merged(*indices), sorted(indices)
    tensors, middle = values.aligned([_safe(call, indices[axis], x.shape[axis], wraps=wraps) for axis in axes])
    first, others = axes[0] * (axes[-1] - axes[0] < len(axes)), [k for k in range(len(x.shape)) if k not in indices]
    before, after = ([x.factors[k] for k in side] for side in (others[:first], others[first:]))
    start, count, rest = (len(values.flat(each)) for each in (before, middle, after))
    own = iter([*range(start), *range(start + count, start + count + rest)])
    places: list[_Place] = []
    for axis, factors in enumerate(x.factors):
        if axis in indices:
            index = tensors[axes.index(axis)]
            places.append(
                index.arranged([*[None] * start, *(range(count) if index.dims else [None] * count), *[None] * rest])
            )
        else:
            places += [next(own) for _ in factors]
    return _looked_up(x.tensor, places, (*before, *middle, *after))


def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return _indexed(call, x, {axis: index for axis, index in enumerate(indices) if index is not None}, wraps=True)


def _embedding(
    call: Call, weight: Value, indices: Value, padding_idx: Any, scale_grad_by_freq: bool, sparse: bool
) -> Value:
    return _indexed(call, weight, {0: indices})


def _gather(call: Call, x: Value, dim: Any, index: Value, sparse_grad: bool) -> Value:
    axis, index = x.axis(dim), _safe(call, index.with_rank(len(x.shape)), x.shape[x.axis(dim)])
    for other, extent in enumerate(index.shape):
        x = x if other == axis else views.sliced(x, other, range(extent))
    (table, own), factors = values.aligned([x, index], apart=axis)
    factors, place = (*factors[:axis], (index.shape[axis],), *factors[axis + 1 :]), sum(map(len, factors[:axis]))
    return _looked_up(table, [own if k == place else k for k in range(len(table.dims))], factors)


RULES: Mapping[str, Callable[..., Value]] = {
    **dict.fromkeys(["index", "_unsafe_index"], _index),
    "embedding": _embedding,
    "gather": _gather,
    "index_select": lambda call, x, dim, index: _indexed(call, x, {x.axis(dim): index.with_rank(1)}),
}
