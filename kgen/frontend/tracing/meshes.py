"""Scatters, and gathers of whole rows, as calls of the mesh ops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from kgen import tuning
from kgen.frontend.numpy import indexing, ufuncs, values
from kgen.frontend.numpy.indexing import Selection
from kgen.frontend.tracing import checks, steps
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.plans import Ref
from kgen.frontend.tracing.trace import Trace
from kgen.ir import sections
from kgen.ir.dtypes import DType
from kgen.ir.shapes import Extents
from kgen.ir.tensor import Tensor
from kgen.runtime import device
from kgen.runtime.library import Library
from kgen.spec import catalog
from kgen.transforms import demands


def suits(trace: Trace, selection: Selection, array: Array) -> bool:
    """Whether it is a gather of that array's rows."""
    row = math.prod(selection.table.shape[selection.first + 1 :])
    is_own = selection.base is array.tensor and array.dtype.isnative
    is_planned = trace.on_host and not trace.symbols.is_portable
    return is_planned and len(selection.indices) == 1 and row >= tuning.LONG_GATHERED_ROW and is_own


def gather(selection: Selection, trace: Trace, found: Sequence[Array]) -> Any:
    op, shape = _op(trace.library, "mesh_indexing"), trace.symbols.shape(selection.dims)
    arrays = [_table(selection, found[0]), _flat(trace, selection.indices[0], found)]
    refs = _realised(trace, op, arrays)
    result = new_array(selection.table, found, True)
    result.dims = selection.dims
    trace.pending.hold(result, trace.pending.call(partial(_gather, op, selection.first, shape), *refs))
    trace.pending.run()
    trace.costs.allocated()
    return trace.tracer(result)


def _gather(op: Any, axis: int, shape: Sequence[int], table: Any, index: Any) -> Any:
    rows = op(table, {axis: index}, None)
    return rows if rows.shape == shape else rows.reshape(shape)


def scatter_operands(selection: Selection, value: Tensor, trace: Trace, found: list[Array]) -> list[Array]:
    """The table, the index and the value. Several indices become one, into their axes merged."""
    symbols, first, (index, *others) = trace.symbols, selection.first, selection.indices
    if others or symbols.is_portable:
        (index, *others), check = indexing.within_range(selection)
        for other, length in zip(others, selection.table.shape[first + 1 :], strict=False):
            count = values.Scalar(symbols, symbols.constant(length), "length")
            index = ufuncs.call(np.add, ufuncs.call(np.multiply, index, count), other)
        index = checks.checked(trace, index, check, found) if check else index
    if len(index.dims) != 1 and value.dims:
        shape = symbols.shape(selection.dims)
        merged = (*shape[:first], math.prod(index.shape), *shape[first + len(index.dims) :])
        value = value.broadcast_to(selection.dims).reshaped(symbols.fixed(merged))
    return [_table(selection, found[0]), _flat(trace, index, found), _as_array(trace, value, found)]


def scatter(name: str, selection: Selection, arrays: Sequence[Array], trace: Trace) -> None:
    op = _op(trace.library, name)
    trace.pending.flush(arrays)
    trace.note_write(arrays[0])
    for array in arrays if trace.symbols.is_portable else ():
        trace.symbols.fix(array.dims)
    step = Scattering(op, selection.first, len(selection.indices), [(x.tensor.shape, x.tensor.dtype) for x in arrays])
    trace.pending.call(step, *_realised(trace, op, arrays), writes=True)
    trace.pending.run()


@dataclass(frozen=True, eq=False)
class Scattering:
    """The index is for so many axes from `first` on, merged."""

    op: Any
    first: int
    merged: int
    operands: Sequence[tuple[Extents, DType]]

    def __call__(self, table: Any, index: Any, value: Any) -> None:
        op, first, count = self.op, self.first, self.merged
        if count == 1:
            op(table, value, {first: index})
            return
        own = tuple(table.shape)
        shape = (*own[:first], math.prod(own[first : first + count]), *own[first + count :])
        reshape = steps.device_view(np.reshape) if device.library_of(table) else np.reshape
        op(merged := reshape(table, shape), value, {first: index})
        if not device.may_overlap(*(device.recognise(op.name, x) or x for x in (merged, table))):
            steps.copy(table, reshape(merged, own))


@cache
def _op(library: Library, name: str) -> Any:
    from kgen.frontend.ops.mesh import GatherOp, ScatterOp

    spec: Any = catalog.builtin().specs[name]
    return (GatherOp if spec.action == "get" else ScatterOp)(library, spec)


def _table(selection: Selection, array: Array) -> Array:
    if demands.source(selection.table, [array.tensor])[1] == sections.whole(array.tensor.shape):
        return array
    function = indexing.selected if array.in_numpy else steps.device_view(indexing.selected)
    return array.viewed(selection.table, function, [selection.key, selection.order])


def _flat(trace: Trace, index: Tensor, found: Sequence[Array]) -> Array:
    vector = index if len(index.dims) == 1 else index.reshaped(trace.symbols.fixed([math.prod(index.shape)]))
    return _as_array(trace, vector, found)


def _as_array(trace: Trace, tensor: Tensor, found: Sequence[Array]) -> Array:
    same = (x for x in found if x.tensor is tensor and not x.is_scalar and x.in_numpy == trace.on_host)
    return next(same, None) or trace.pending.add(new_array(tensor, found, trace.on_host))


def _realised(trace: Trace, op: Any, arrays: Sequence[Array]) -> list[Ref]:
    refs, trace.has_steps = [trace.pending.realise(x) for x in arrays], True
    steps.note_kernel(trace, op, arrays[0])
    return refs
