"""kgen's own ops, and those of users' specs, on tensors. The op's own checks decide its dtypes."""

from collections.abc import Sequence
from typing import Any

from kgen.frontend.numpy import folds, joins, values
from kgen.frontend.numpy.values import NoKernelError, pinned, placeholder
from kgen.frontend.ops.elemwise import ElemwiseOp
from kgen.frontend.ops.folds import FoldOp
from kgen.ir import tensor
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor


def apply(symbols: Symbols, op: Any, operands: Sequence[Any]) -> list[Tensor]:
    """`operands` are the values of the op's parameters. The caller writes the results to `out`."""
    if not isinstance(op, ElemwiseOp | FoldOp):
        raise NoKernelError(f"{op.name} cannot be fused")
    arity, out = len(op.spec.args), operands[-1]
    inputs = values.operands(symbols, [joins.stack(symbols, x) if _has_arrays(x) else x for x in operands[:arity]])
    given = [*map(placeholder, inputs), *map(pinned, operands[arity:-1]), None]
    if isinstance(op, ElemwiseOp):
        program = op.library.map_program(op.kernel(*given))
        typed = zip(program.with_loose_bounds(inputs), program.inputs.values(), strict=True)
        return tensor.mapped(tensor.Map(program), [values.typed(symbols, *pair) for pair in typed])

    if out is not None:  # it may widen the arithmetic
        targets = values.operands(symbols, out if isinstance(out, tuple | list) else [out])
        given[-1] = tuple(map(placeholder, targets))
    prepared = op.prepare(*given)
    kernel = prepared.kernel
    parts = [values.typed(symbols, each, kernel.dtype) for each in inputs]
    fold, flags = op.library.fold_program(kernel._replace(stored=())), (kernel.exclusive, kernel.reverse)
    results = folds.fold(fold, parts, prepared.view.axes, prepared.keepdims, exclusive=flags[0], reverse=flags[1])
    return [result.cast(values.dtype_of(dtype)) for result, dtype in zip(results, prepared.results, strict=True)]


def _has_arrays(operand: Any) -> bool:
    return type(operand) in (list, tuple) and any(type(x) is Tensor or _has_arrays(x) for x in operand)
