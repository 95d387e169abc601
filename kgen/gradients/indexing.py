"""diag and the mesh ops, written with NumPy's indexing, which has gradients."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kgen.frontend.tracing.tracers import is_tracer
from kgen.ir import shapes
from kgen.runtime import arrays
from kgen.schedule import mesh
from kgen.spec.model import Mesh


def diag(trace: Any, x: Any, k: Any = 0) -> Any:
    k = shapes.whole_number("diag", "k", trace.plain(k))
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: x must be a vector or a matrix, not of shape {trace.plain(x.shape)}")
    if x.ndim == 2:
        return np.diagonal(x, k).copy()
    places = np.arange(len(x))
    result = trace.apply(np.zeros, [(len(x) + abs(k),) * 2, x.dtype], {})
    result[places + max(0, -k), places + max(0, k)] = x
    return result


def of_op(trace: Any, op: Any, operands: Sequence[Any]) -> Any:
    spec, data = op.spec, trace.traced(operands[0])
    if not isinstance(spec, Mesh):
        return _delivered(diag(trace, data, operands[1]), operands[2])
    shape, indices = trace.plain(data.shape), operands[1 if spec.action == "get" else 2]
    as_array: Callable[[Any], Any] = lambda x: x if is_tracer(x) else arrays.as_indices(op.name, trace.plain(x))  # noqa: E731
    selection = mesh.select(op.name, shape, indices, as_array, batched=spec.batched)
    view, key = data[selection.window], _key(selection, spec.batched)
    if spec.action == "get":
        return _delivered(view[key].copy(), operands[2])
    if is_tracer(value := operands[1]):
        arrays.check_cast(op.name, arrays.dtype_of(value.dtype), data.dtype, "the value", "data")
    if spec.action == "set":
        view[key] = value
    elif selection.indices:
        np.add.at(view, key, value)
    else:
        view += value
    return data


def _key(selection: mesh.Selection, is_batched: bool) -> tuple[Any, ...]:
    """An array for each axis from the first that is indexed to the last, each along an axis of its own."""
    if not selection.indices:
        return (...,)
    first, last = 0 if is_batched else min(selection.indices), max(selection.indices)
    key: list[Any] = [slice(None)] * first
    for axis in range(first, last + 1):
        index = selection.indices.get(axis, np.arange(operator.index(selection.shape[axis])))
        own = [axis] if index.ndim == 1 else [0, axis]
        key.append(index[tuple([slice(None) if k in own else None for k in range(first, last + 1)])])
    return tuple(key)


def _delivered(result: Any, out: Any) -> Any:
    if out is None:
        return result
    np.copyto(out, result)
    return out
