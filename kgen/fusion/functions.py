"""NumPy's elementwise functions on traced values, and the table of all the functions that can be traced."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kgen.fusion import reductions, ufuncs, values, views
from kgen.fusion.trace import Trace
from kgen.fusion.ufuncs import call
from kgen.fusion.values import Value
from kgen.ir import dtypes
from kgen.ir.dtypes import BOOL, FLOAT64, DType
from kgen.runtime.arrays import named_dtype


def astype(x: Value, dtype: Any, *, copy: bool = True) -> Value:
    return x.cast(named_dtype(x.trace.name, dtype), always_round=True)


def where(condition: Value, x: Any, y: Any) -> Value:
    trace = condition.trace
    test, *choices = values.operands(trace, [condition, x, y])
    dtype = dtypes.default(dtypes.promote(*map(values.kind_of, choices)))
    if dtype.is_integer:  # NumPy's own decides whether an integer that does not fit wraps or is an error
        choices = [np.where(True, x, np.zeros((), dtype.numpy)).item() if type(x) is int else x for x in choices]
    return ufuncs.select(values.typed(trace, test, BOOL), *(values.typed(trace, choice, dtype) for choice in choices))


def clip(a: Value, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    given = [min if a_min is None else a_min, max if a_max is None else a_max]
    bounds = {side: values.operands(a.trace, [a, bound])[1] for side, bound in enumerate(given) if bound is not None}
    dtype = dtypes.promote(a.dtype, *map(values.kind_of, bounds.values()))
    result = a.cast(dtype)
    for side, bound in bounds.items():
        limit = dtype.limits[side]
        if not (type(bound) is int and dtype.is_integer and (bound >= limit if side else bound <= limit)):
            result = call(np.minimum if side else np.maximum, result, values.typed(a.trace, bound, dtype))
    return result


def round_(a: Value, decimals: Any = 0) -> Value:
    decimals = operator.index(decimals)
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


def nan_to_num(x: Value, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    if not x.dtype.is_float:
        return x
    from ml_dtypes import finfo

    largest, result = float(finfo(x.dtype.numpy).max), where(call(np.isnan, x), nan, x)
    for sign, given in ((1, posinf), (-1, neginf)):
        result = where(call(np.equal, x, sign * np.inf), sign * largest if given is None else given, result)
    return result.cast(x.dtype)


def full_like(a: Value, fill_value: Any, dtype: Any = None) -> Value:
    kind: DType = a.dtype if dtype is None else named_dtype(a.trace.name, dtype)
    fill = values.as_value(a.trace, fill_value).cast(kind)
    return fill._replace(dims=a.trace.broadcast([a.dims, fill.dims]))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Value]] = {
    **reductions.FUNCTIONS,
    **{getattr(np, each.__name__): each for each in (astype, where, clip, nan_to_num, full_like, *views.FUNCTIONS)},
    np.round: round_,
    np.around: round_,
    np.copy: lambda a: a,
    np.zeros_like: lambda a, dtype=None: full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: full_like(a, 1, dtype),
}


def first_as_value(trace: Trace, function: Callable[..., Value], first: Any, *args: Any, **kwargs: Any) -> Value:
    return function(values.as_value(trace, first), *args, **kwargs)
