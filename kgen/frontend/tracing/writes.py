"""Writes to arrays. One that nothing else shares just comes to stand for a new tensor; any other is written at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.frontend.numpy import dispatch, ufuncs, values
from kgen.frontend.numpy.dispatch import Lowered
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Array
from kgen.ir.tensor import Tensor
from kgen.runtime import arrays
from kgen.spec.model import Elemwise


def to_outs(
    trace: Trace, results: Sequence[Lowered], outs: Sequence[Array], function: Any, found: Sequence[Array]
) -> None:
    """As `out=` does."""
    if len(outs) != len(results):
        raise ValueError(f"{trace.name}: out must hold {len(results)} arrays, not {len(outs)}")
    is_map = isinstance(dispatch.UFUNCS.get(function, function), np.ufunc)
    is_map |= isinstance(getattr(function, "spec", None), Elemwise)
    pairs = []
    for (new, _, _, where, _), out in zip(results, outs, strict=True):
        old: Any = out.tensor
        if not is_map:  # only that broadcasts to `out`
            arrays.check_shape(trace.name, values.placeholder(old), new.shape)
        new = ufuncs.written(old, new)
        pairs.append((out, new if where is True else ufuncs.masked(new.cast(old.dtype), where, old)))
    write(trace, pairs, found)


def write(trace: Trace, pairs: Sequence[tuple[Array, Tensor]], found: Sequence[Array]) -> None:
    targets = [array for array, _ in pairs]
    if any(array.is_shared for array in targets):
        _check_memory(trace, targets)
        for array in targets:
            trace.note_write(array)
        trace.pending.flush(writes=pairs)
    else:
        for array, tensor in pairs:
            array.tensor, array.variable = tensor.cast(values.dtype_of(array.dtype)).laid_out_as(array.tensor), None
            trace.pending.add(array)
    for array in targets:
        array.from_arguments |= any(x.from_arguments for x in found)


def _check_memory(trace: Trace, targets: Sequence[Array]) -> None:
    if trace.backend or trace.settings.is_generic:
        raise NoKernelError("it writes to an argument or a view")
    for array in targets:
        memory = trace.pending.value(trace.pending.realise(array))
        if array.in_numpy and (not memory.flags.writeable or _repeats(memory)):
            raise NoKernelError("it writes to an array that is read-only, or repeats its elements")


def _repeats(array: arrays.Array) -> bool:
    """Whether its elements may share memory, as those of a window view do."""
    reach = array.itemsize
    for step, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and step < reach:
            return True
        reach += step * (extent - 1)
    return False
