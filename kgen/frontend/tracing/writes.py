"""Writes to arrays. One to the whole of an array that nothing shares just makes that stand for a new tensor.

Any other is postponed until the next operation, by when Python may have let go of what it no longer needs.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.numpy import dispatch, indexing, ufuncs, values, views
from kgen.frontend.numpy.dispatch import Lowered
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.tracing import meshes
from kgen.frontend.tracing.arrays import Array, kept_by
from kgen.frontend.tracing.pending import Write
from kgen.frontend.tracing.trace import Trace
from kgen.ir import dtypes, sections
from kgen.ir.sections import Section
from kgen.ir.symbols import Dims
from kgen.ir.tensor import Tensor
from kgen.runtime import arrays
from kgen.spec.model import Elemwise
from kgen.transforms import demands


class Update(NamedTuple):
    place: int  # of the array among the operands
    part: Section | None  # of its root; None for the whole
    tensor: Tensor
    successor: Tensor | None  # what the root stands for from now on, if it is written whole and not shared


class Scatter(NamedTuple):
    adds: bool
    selection: indexing.Selection
    value: Tensor

    @property
    def tensor(self) -> Tensor:
        return self.value.broadcast_to(self.selection.dims)


def to_outs(
    trace: Trace, results: Sequence[Lowered], places: Sequence[int], function: Any, found: Sequence[Array]
) -> list[Update]:
    """As `out=` does."""
    if len(places) != len(results):
        raise ValueError(f"{trace.name}: out must hold {len(results)} arrays, not {len(places)}")
    is_map = isinstance(dispatch.UFUNCS.get(function, function), np.ufunc)
    is_map |= isinstance(getattr(function, "spec", None), Elemwise)
    updates = []
    for result, place in zip(results, places, strict=True):
        old = found[place].tensor
        if not is_map:  # only that broadcasts to `out`
            arrays.check_shape(trace.name, values.placeholder(old), result.result.shape)
        new = ufuncs.written(old, result.result)
        new = new if result.where is True else ufuncs.masked(new.cast(old.dtype), result.where, old)
        updates.append(_update(place, found[place], old, new))
    return updates


def assignment(trace: Trace, function: Any, operands: Sequence[Any], found: list[Array]) -> Update | Scatter:
    """For an assignment to items, `fill`, `np.copyto` and `np.add.at`."""
    has_key = function in (operator.setitem, np.add.at)
    if trace.backend or trace.settings.is_generic or found[0].is_scalar or len(operands) != 2 + has_key:
        raise NoKernelError("it assigns to some of the elements")
    array, key, value = operands if has_key else (operands[0], ..., operands[1])
    (given,) = values.operands(trace.symbols, [value])
    is_scalar = any(x.is_scalar and x.tensor is value for x in found) or isinstance(value, np.generic)
    is_checked = type(value) in (list, tuple) or (is_scalar and trace.on_host and not trace.settings.strict)
    if is_checked and array.dtype.is_integer and not np.can_cast(values.kind_of(given).numpy, array.dtype.numpy):
        raise NoKernelError("NumPy checks that the number fits")
    if function in (np.copyto, np.add.at):
        kind = values.kind_of(given)
        if not dtypes.can_cast(dtypes.promote(array.dtype, kind), array.dtype) or array.dtype == dtypes.BOOL:
            raise NoKernelError(f"it casts {kind} to {array.dtype}")
    elif not has_key and type(given) is Tensor and given.dims:
        raise NoKernelError("it fills with an array")

    if not indexing.has_arrays(key):
        if function == np.add.at:
            raise NoKernelError("it has no array of indices")
        part = views.part(array, key)
        if type(given) is Tensor and given.dims and views.picks_element(array, key):
            raise NoKernelError("it assigns an array to an element")
        new = ufuncs.assigned(part, given)
    elif masked := indexing.masked(array, key):
        if function == np.add.at or (type(given) is Tensor and given.dims):
            raise NoKernelError("a mask decides which of its values go where")
        part = views.part(array, masked[0])
        new = ufuncs.select(masked[1], ufuncs.assigned(part, given), part)
    else:
        selection = indexing.select(array, key)
        new = ufuncs.fitted(array.dtype, selection.dims, given, trace.symbols)
        _check_axes(function, value, given, selection.dims)
        _check_dtype(found[0])
        return Scatter(function == np.add.at, selection, new)
    _check_axes(function, value, given, part.dims)
    return _update(0, found[0], part, new.copied())


def _check_axes(function: Any, value: Any, given: values.Operand, dims: Dims) -> None:
    """Only an array that is assigned may have more axes than its place."""
    if (function == np.add.at or type(value) in (list, tuple)) and len(getattr(given, "dims", ())) > len(dims):
        raise NoKernelError("its value has too many axes")


def _check_dtype(array: Array) -> None:
    whole = (array.root or array).tensor
    if demands.source(array.tensor, [whole])[0] is not whole:
        raise NoKernelError("it writes through a view of another dtype")


def scatter(change: Scatter, trace: Trace, found: list[Array]) -> None:
    adds, selection, value = change
    operands = meshes.scatter_operands(selection, value, trace, found)  # they keep what a flush would let go of
    _check_memory(trace, found[0])
    meshes.scatter("incr_mesh_indexing" if adds else "set_mesh_indexing", selection, operands, trace)


def _update(place: int, array: Array, old: Tensor, new: Tensor) -> Update:
    _check_dtype(array)
    whole = (array.root or array).tensor
    part = demands.source(old, [whole])[1]
    if part == sections.whole(whole.shape):
        return Update(place, None, new, new.cast(whole.dtype).copied().laid_out_as(whole))
    whole.symbols.fix(whole.dims)
    return Update(place, part, new, None)


def write(updates: Sequence[Update], trace: Trace, found: Sequence[Array]) -> None:
    """Raises NoKernelError before anything has changed."""
    keeps, roots = kept_by(found), [found[x.place].root or found[x.place] for x in updates]
    if all(
        x.successor and not (root.is_shared or found[x.place].is_read_only)
        for x, root in zip(updates, roots, strict=True)
    ):
        for update, root in zip(updates, roots, strict=True):
            root.become(update.successor, keeps)
            trace.pending.add(root)
    else:
        for update in updates:
            _check_memory(trace, found[update.place])
        for root in roots:
            trace.note_write(root)
        trace.note_loop()
        trace.pending.postponed = [Write(root, x.part, x.tensor) for x, root in zip(updates, roots, strict=True)], keeps
    if any(x.from_arguments for x in found):
        for update, root in zip(updates, roots, strict=True):
            root.from_arguments = found[update.place].from_arguments = True


def _check_memory(trace: Trace, array: Array) -> None:
    if trace.backend or trace.settings.is_generic:
        raise NoKernelError("it writes to an argument or a view")
    if array.is_read_only:
        raise NoKernelError("it writes to an array that is read-only")
    root, pending = array.root or array, trace.pending
    if pending.has_reshapes:  # one that is a copy must have the old values
        pending.flush()
    if root.variable and root.in_numpy and not root.variable.is_writable:
        is_leaf = root.variable.ref < len(trace.leaves)
        memory = trace.leaves[root.variable.ref].array if is_leaf else pending.value(root.variable.ref)
        if not memory.flags.writeable or _repeats(memory):
            raise NoKernelError("it writes to an array that is read-only, or repeats its elements")
        root.variable.is_writable = True


def _repeats(array: arrays.Array) -> bool:
    """Whether its elements may share memory, as those of a window view do."""
    reach = array.itemsize
    for step, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and step < reach:
            return True
        reach += step * (extent - 1)
    return False
