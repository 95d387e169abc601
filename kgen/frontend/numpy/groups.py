"""Grouped folds of tensors."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kgen.frontend.numpy import folds, ufuncs, values
from kgen.frontend.numpy.values import Bound, Check, pinned, placeholder
from kgen.frontend.ops.folds import Prepared
from kgen.frontend.ops.grouped import LABELS, SIZE, GroupedOp, fills_of
from kgen.ir import tensor
from kgen.ir.dtypes import INT64, UINT64
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor
from kgen.runtime import groups
from kgen.spec.model import Scan
from kgen.spec.programs import FoldProgram


class Fitting(int):
    """A number of groups that the labels are known to fit."""


def node(program: FoldProgram, parts: Sequence[Tensor], labels: Tensor, axis: int, size: int) -> tensor.Fold:
    """`labels` lie along the axis, which is counted from the end."""
    symbols, scans = labels.symbols, isinstance(program.spec, Scan)
    dims = symbols.broadcast([x.dims for x in (*parts, labels)])
    return tensor.Fold(program, dims, frozenset([axis]), scans, over="grouped", size=size, kept=symbols.fixed([size]))


def fold(program: FoldProgram, parts: Sequence[Tensor], labels: Tensor, axis: int, size: int) -> list[Tensor]:
    return tensor.folded(node(program, parts, labels, axis, size), [*parts, labels])


def counts(labels: Tensor, axis: int, size: int) -> Tensor:
    return fold(folds.program_named("sum", INT64), [values.typed(labels.symbols, 1, INT64)], labels, axis, size)[0]


def options_of(symbols: Symbols, operands: Sequence[Any]) -> list[Any]:
    """From `labels` to `fill`, as the op's own checks take them."""
    labels, size, axis, fill = operands[LABELS:-1]
    fills = [_stand_in(symbols, x) for x in (fill if type(fill) in (tuple, list) else [fill])]
    return [_stand_in(symbols, labels), pinned(size), pinned(axis), fills if type(fill) in (tuple, list) else fills[0]]


def _stand_in(symbols: Symbols, given: Any) -> Any:
    return placeholder(given) if type(given) in (Tensor, values.Scalar) else pinned(given)


def apply(
    op: GroupedOp,
    prepared: Prepared,
    program: FoldProgram,
    parts: Sequence[Tensor],
    operands: Sequence[Any],
    checks: bool,
) -> tuple[list[Tensor], Check | None]:
    """Without `checks`, it is the kernel that finds fault with the labels, whenever that runs."""
    symbols, options, given = parts[0].symbols, prepared.options, operands[LABELS]
    vector = values.as_tensor(symbols, given if type(given) is Tensor else options.labels)
    (axis,), dims = prepared.view.axes, symbols.broadcast([x.dims for x in parts])
    symbols.expects(operator.eq, *(symbols.size(each) for each in (vector.dims, dims[axis : axis + 1])))
    labels = ufuncs.call(np.minimum, vector, INT64.limits[1]) if vector.dtype == UINT64 else vector
    labels = labels.cast(INT64) if symbols.is_portable else labels  # the C library has no conversions
    labels, axis = labels.arranged([0, *[None] * (len(dims) - 1 - axis)]), axis - len(dims)
    own, needs_elements = node(program, parts, labels, axis, options.size), op.needs_elements(options)
    results = tensor.folded(own._replace(needs_elements=needs_elements and not checks), [*parts, labels])
    sizes = counts(labels, axis, options.size)
    for k, fill in enumerate(fills_of(operands[-2], len(results), op.name)):
        is_empty = ufuncs.call(np.less, labels, 0) if own.scans else ufuncs.call(np.equal, sizes, 0)
        results[k] = ufuncs.select(is_empty, values.as_tensor(symbols, fill, results[k].dtype), results[k])
    if not checks:
        return results, None
    numbers, bounds = list[Tensor](), list[Bound]()
    if checks_range := type(operands[SIZE]) is not Fitting:
        numbers, bounds = extremes(vector), [Bound(IndexError, low=-1), Bound(IndexError, high=options.size - 1)]
    if needs_elements and options.size:
        numbers += [_of_all("argmin", sizes), _of_all("min", sizes)]
        bounds += [Bound(ValueError), Bound(ValueError, low=1)]
    return results, values.check_of(numbers, bounds, partial(_verify, op.name, options.size, checks_range))


def extremes(labels: Tensor) -> list[Tensor]:
    """Where there are no labels, the least is greater than the greatest."""
    return [_of_all("min", labels), _of_all("max", labels)]


def _of_all(name: str, x: Tensor) -> Tensor:
    return folds.fold(folds.program_named(name, x.dtype), [x], range(len(x.dims)), any_length=True)[0]


def _verify(op: str, size: int, has_extremes: bool, *given: Any) -> None:
    numbers = list(map(int, given))
    if has_extremes:
        least, greatest, *numbers = numbers
        if least <= greatest and not -1 <= least <= greatest < size:
            raise groups.out_of_range(op, least if least < -1 else greatest, size)
    if numbers and not numbers[1]:
        raise groups.empty(op, numbers[0])
