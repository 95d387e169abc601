"""NumPy's elementwise functions on tensors, and the table of all its functions that have kernels."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kgen.frontend.numpy import reductions, ufuncs, values
from kgen.frontend.numpy.ufuncs import call
from kgen.frontend.numpy.values import NoKernelError, dtype_of, pinned
from kgen.ir import dtypes
from kgen.ir.dtypes import BOOL, FLOAT64, DType
from kgen.ir.tensor import Tensor


def astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    if isinstance(dtype, str | np.dtype) and dtype != "bfloat16" and not np.dtype(dtype).isnative:
        raise NoKernelError("kernels give bytes in the machine's order")
    return x.cast(dtype_of(dtype), always_round=True)


def converted(a: Tensor, dtype: Any = None) -> Tensor:
    return a if dtype is None else astype(a, dtype)


def where(condition: Tensor, x: Any, y: Any) -> Tensor:
    symbols = condition.symbols
    test, *choices = values.operands(symbols, [condition, x, y])
    dtype = dtypes.default(dtypes.promote(*map(values.kind_of, choices)))
    if dtype.is_integer:  # NumPy's own decides whether an integer that does not fit wraps or is an error
        choices = [np.where(True, x, np.zeros((), dtype.numpy)).item() if type(x) is int else x for x in choices]
    return ufuncs.select(
        values.typed(symbols, test, BOOL), *(values.typed(symbols, choice, dtype) for choice in choices)
    )


def clip(a: Tensor, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    given = [min if a_min is None else a_min, max if a_max is None else a_max]
    bounds = {side: values.operands(a.symbols, [a, bound])[1] for side, bound in enumerate(given) if bound is not None}
    dtype = dtypes.promote(a.dtype, *map(values.kind_of, bounds.values()))
    result = a.cast(dtype)
    for side, bound in bounds.items():
        limit = dtype.limits[side]
        if not (type(bound) is int and dtype.is_integer and (bound >= limit if side else bound <= limit)):
            result = call(np.minimum if side else np.maximum, result, values.typed(a.symbols, bound, dtype))
    return result


def round_(a: Tensor, decimals: Any = 0) -> Tensor:
    decimals = operator.index(pinned(decimals))
    if a.dtype.is_integer and decimals >= 0:
        return a
    if decimals == 0:
        return call(np.rint, a)
    from ml_dtypes import finfo

    # NumPy's steps, in float64 where the dtype cannot hold the scale. A number that overflows has no digits to lose.
    scale = 10.0 ** min(abs(decimals), 308)
    x = a if a.dtype.is_float and scale <= float(finfo(a.dtype.numpy).max) else a.cast(FLOAT64)
    if decimals < 0:
        return call(np.multiply, call(np.rint, call(np.divide, x, scale)), scale).cast(a.dtype)
    scaled = call(np.multiply, x, scale)
    return where(call(np.isinf, scaled), x, call(np.divide, call(np.rint, scaled), scale)).cast(a.dtype)


def nan_to_num(x: Tensor, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if not x.dtype.is_float:
        return x
    from ml_dtypes import finfo

    largest, result = float(finfo(x.dtype.numpy).max), where(call(np.isnan, x), nan, x)
    for sign, given in ((1, posinf), (-1, neginf)):
        result = where(call(np.equal, x, sign * np.inf), sign * largest if given is None else given, result)
    return result.cast(x.dtype)


def full_like(a: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    kind: DType = a.dtype if dtype is None else dtype_of(dtype)
    given = values.operands(a.symbols, [a.cast(kind), fill_value])[1]
    fill = values.typed(a.symbols, given, kind if values.kind_of(given) == dtypes.WEAK_INT else None).cast(kind)
    return ufuncs.written(a.cast(kind), fill).laid_out_as(a)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    **reductions.FUNCTIONS,
    **{getattr(np, each.__name__): each for each in (astype, where, clip, nan_to_num, full_like)},
    np.round: round_,
    np.around: round_,
    np.copy: lambda a: a,
    np.array: converted,
    np.asarray: converted,  # where that is a copy
    np.zeros_like: lambda a, dtype=None: full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: full_like(a, 1, dtype),
}
