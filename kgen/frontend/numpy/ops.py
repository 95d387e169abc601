"""kgen's own ops, and those of users' specs, on tensors. The op's own checks decide its dtypes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.frontend.numpy import folds, groups, joins, values, windows
from kgen.frontend.numpy.values import Check, NoKernelError, pinned, placeholder
from kgen.frontend.ops.elemwise import ElemwiseOp
from kgen.frontend.ops.folds import FoldOp
from kgen.frontend.ops.grouped import GroupedOp
from kgen.ir import tensor
from kgen.ir.dtypes import INT64, DType
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor
from kgen.schedule.kernels import Kernel


def apply(symbols: Symbols, op: Any, operands: Sequence[Any], checks: bool) -> tuple[list[Tensor], Check | None]:
    """`operands` are the values of the op's parameters. The caller writes the results to `out`."""
    if not isinstance(op, ElemwiseOp | FoldOp):
        raise NoKernelError(f"{op.name} cannot be fused")
    arity, out = len(op.spec.args), operands[-1]
    inputs = values.operands(symbols, [joins.stack(symbols, x) if _has_arrays(x) else x for x in operands[:arity]])
    options = groups.options_of(symbols, operands) if isinstance(op, GroupedOp) else map(pinned, operands[arity:-1])
    given = [*map(placeholder, inputs), *options, None]
    if isinstance(op, ElemwiseOp):
        program = op.library.map_program(op.kernel(*given))
        typed = zip(program.with_loose_bounds(inputs), program.inputs.values(), strict=True)
        return tensor.mapped(tensor.Map(program), [values.typed(symbols, *pair) for pair in typed]), None

    if out is not None:  # it may widen the arithmetic
        targets = values.operands(symbols, out if isinstance(out, tuple | list) else [out])
        given[-1] = tuple(map(_as_target, targets))
    prepared = op.prepare(*given)
    kernel, axes, check = prepared.kernel, prepared.view.axes, None
    parts = [values.typed(symbols, each, kernel.dtype) for each in inputs]
    fold = op.library.fold_program(Kernel(kernel.spec, kernel.dtype))
    if isinstance(op, GroupedOp):
        results, check = groups.apply(op, prepared, fold, parts, operands, checks)
    elif kernel.over:
        axis = axes[0] - len(prepared.view.kept)
        results = tensor.folded(windows.node(fold, parts, axis, prepared.options.size), parts)
    else:
        keepdims = bool(prepared.options.keepdims)
        results = folds.fold(fold, parts, axes, keepdims, exclusive=kernel.exclusive, reverse=kernel.reverse)
    stored = list(zip(results, map(values.dtype_of, prepared.results), strict=True))
    for x, dtype in stored:
        if x.dtype == INT64 and dtype.is_integer and dtype.numpy.itemsize < 8:
            _guard_room(parts, axes, dtype)
    return [x.cast(dtype) for x, dtype in stored], check


def _guard_room(parts: Sequence[Tensor], axes: Sequence[int], dtype: DType) -> None:
    """The op has checked that any positions fit the dtype, which along a longer axis they may not."""
    symbols = parts[0].symbols
    dims = symbols.broadcast([x.dims for x in parts])
    symbols.expects(operator.le, symbols.size(dims[axis] for axis in axes), symbols.constant(dtype.limits[1] + 1))


def _as_target(x: Any) -> Any:
    """A placeholder that the op doesn't refuse as read-only."""
    return np.ndarray(x.shape, x.dtype.numpy, bytearray(x.dtype.numpy.itemsize), 0, [0] * len(x.shape))


def _has_arrays(operand: Any) -> bool:
    return type(operand) in (list, tuple) and any(type(x) is Tensor or _has_arrays(x) for x in operand)
