"""kgen's own ops, and those of users' specs, on traced values. The op's own checks decide its dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.fusion import folds, values
from kgen.fusion.errors import cannot_trace
from kgen.fusion.values import Value
from kgen.runtime.arrays import dtype_of
from kgen.runtime.calls import Call
from kgen.runtime.elemwise import ElemwiseCall
from kgen.runtime.folds import FoldCall


def traced(call: Call[Any], operands: Sequence[Any]) -> list[Value]:
    """`operands` are the values of the op's parameters."""
    if not isinstance(call, ElemwiseCall | FoldCall):
        raise cannot_trace(f"{call.spec.name} cannot be fused")
    trace, arity = values.trace_of(operands), len(call.spec.args)
    inputs = values.operands(trace, operands[:arity])
    stand_ins = [*map(values.stand_in, inputs), *map(values.pinned, operands[arity:-1]), None]
    if isinstance(call, ElemwiseCall):
        program = call.library.map_program(call.kernel(*stand_ins))
        inputs = program.with_loose_bounds(inputs)
        parts = [values.typed(trace, *pair) for pair in zip(inputs, program.inputs.values(), strict=True)]
        return values.mapped(program, parts)

    if (out := operands[-1]) is not None:  # it may widen the arithmetic
        targets = values.operands(trace, out if isinstance(out, tuple | list) else [out])
        stand_ins[-1] = tuple(np.empty(x.shape, x.dtype.numpy) if type(x) is Value else x for x in targets)
    prepared = call.prepare(*stand_ins)
    kernel = prepared.kernel
    parts = [values.typed(trace, each, kernel.dtype) for each in inputs]
    flags = {"exclusive": kernel.exclusive, "reverse": kernel.reverse}
    fold = call.library.fold_program(kernel._replace(stored=()))
    results = folds.fold(fold, parts, prepared.view.axes, prepared.keepdims, **flags)
    return [result.cast(dtype_of(dtype)) for result, dtype in zip(results, prepared.results, strict=True)]
