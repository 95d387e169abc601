"""Ops that put tensors, or parts of one, side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kgen.frontend.aten import pointwise, values, views
from kgen.frontend.aten.values import Call, Value
from kgen.frontend.numpy import joins
from kgen.frontend.numpy.values import NoKernelError, pinned


def _cat(call: Call, tensors: Sequence[Value], dim: Any) -> Value:
    axis = tensors[0].axis(dim)
    dtype = call.dtype.working if any(x.dtype == call.dtype.working for x in tensors) else call.dtype
    pieces, factors = values.aligned([x.cast(dtype) for x in tensors], apart=axis)
    joined = joins.joined(pieces, own := sum(map(len, factors[:axis])))
    return Value(joined, (*factors[:axis], (joined.shape[own],), *factors[axis + 1 :]))


def _stack(call: Call, tensors: Sequence[Value], dim: Any) -> Value:
    return _cat(call, [views.unsqueeze(call, x, dim) for x in tensors], dim)


def _between(call: Call, middle: Value, axis: int, before: int, after: int, number: Any = 0) -> Value:
    """With so many copies of a number on each side."""

    def side(width: int) -> list[Value]:
        factors = (*middle.factors[:axis], (width,), *middle.factors[axis + 1 :])
        return [pointwise.filled(call, factors, number)] if width > 0 else []

    return _cat(call, [*side(before), middle, *side(after)], axis)


def _pad(call: Call, x: Value, pad: Any, value: Any) -> Value:
    widths = pinned(pad)
    for axis, before, after in zip(reversed(range(len(x.shape))), widths[::2], widths[1::2], strict=False):
        kept = views.sliced(x, axis, range(max(0, -before), x.shape[axis] + min(0, after)))
        x = _between(call, kept, axis, before, after, value) if max(before, after) > 0 else kept
    return x


def _place(length: int, start: Any, end: Any, step: Any) -> range:
    if (picked := range(length)[slice(*pinned((start, end, step)))]).step != 1:
        raise NoKernelError("it leaves gaps")
    return picked


def _slice_scatter(call: Call, x: Value, src: Value, dim: Any, start: Any, end: Any, step: Any) -> Value:
    axis = x.axis(dim)
    picked = _place(x.shape[axis], start, end, step)
    before, after = (
        [views.sliced(x, axis, side)] if side else []
        for side in (range(picked.start), range(picked.stop, x.shape[axis]))
    )
    return _cat(call, [*before, src, *after], axis)


def _select_scatter(call: Call, x: Value, src: Value, dim: Any, index: Any) -> Value:
    place = pinned(index) % x.shape[x.axis(dim)]
    return _slice_scatter(call, x, views.unsqueeze(call, src, dim), dim, place, place + 1, 1)


def _slice_backward(
    call: Call, grad_output: Value, input_sizes: Any, dim: Any, start: Any, end: Any, step: Any
) -> Value:
    length = pinned(input_sizes)[axis := grad_output.axis(dim)]
    picked = _place(length, start, end, step)
    return _between(call, grad_output, axis, picked.start, length - picked.stop)


def _select_backward(call: Call, grad_output: Value, input_sizes: Any, dim: Any, index: Any) -> Value:
    place = pinned(index) % pinned(input_sizes)[pinned(dim)]
    return _slice_backward(call, views.unsqueeze(call, grad_output, dim), input_sizes, dim, place, place + 1, 1)


def _flip(_: Call, x: Value, dims: Any) -> Value:
    for axis in map(x.axis, dims):
        x = views.sliced(x, axis, range(x.shape[axis])[::-1])
    return x


def _repeat(_: Call, x: Value, repeats: Any) -> Value:
    x = x.with_rank(len(counts := pinned(repeats)))
    spread = x.arranged([each for axis in range(len(counts)) for each in (None, axis)])
    spread = values.expanded(spread, values.whole([each for count in counts for each in (count, 1)]))
    return values.reshaped(spread, tuple([count * extent for count, extent in zip(counts, x.shape, strict=True)]))


RULES: Mapping[str, Callable[..., Value]] = {
    "cat": _cat,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "repeat": _repeat,
    "select_backward": _select_backward,
    "select_scatter": _select_scatter,
    "slice_backward": _slice_backward,
    "slice_scatter": _slice_scatter,
    "stack": _stack,
}
