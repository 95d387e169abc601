"""NumPy's functions on traced values. Each takes the arguments that NumPy's does, as far as it goes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kgen.fusion import folds, ufuncs, values, views
from kgen.fusion.errors import cannot_trace
from kgen.fusion.trace import Trace
from kgen.fusion.values import Scalar, Value, pinned
from kgen.plan import shapes
from kgen.runtime.arrays import named_dtype
from kgen.spec import dtypes
from kgen.spec.dtypes import BOOL, FLOAT64, INT64, UINT64, DType


def _value(trace: Trace, given: Any) -> Value:
    return values.typed(trace, values.operands(trace, [given])[0])


def _ufunc(ufunc: np.ufunc, first: Value, *others: Any) -> Value:
    return ufuncs.apply(first.trace, ufunc, [first, *others])


def _axes(x: Value, axis: Any, *, several: bool = True) -> tuple[int, ...]:
    return shapes.axis_numbers(x.trace.name, pinned(axis), len(x.dims), several=several)


def _fold(name: str, x: Value, axis: Any, keepdims: Any = False, *, several: bool = True) -> Value:
    program = folds.program_named(name, x.dtype)
    return folds.fold(program, [x], _axes(x, axis, several=several), bool(keepdims))[0]


def _widened(x: Value, dtype: Any) -> Value:
    """An operand of a sum or a product."""
    default = x.dtype if x.dtype.is_float else UINT64 if x.dtype.kind == "u" else INT64
    return x.cast(default if dtype is None else named_dtype(x.trace.name, dtype))


def _floated(x: Value, dtype: Any = None) -> Value:
    return x.cast(named_dtype(x.trace.name, dtype) if dtype is not None else x.dtype if x.dtype.is_float else FLOAT64)


def total(name: str, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    return _fold(name, _widened(a, dtype), axis, keepdims)


def running(name: str, a: Value, axis: Any = None, dtype: Any = None) -> Value:
    return _fold(name, _widened(a, dtype), axis, several=False)


def extreme(name: str, a: Value, axis: Any = None, *, keepdims: Any = False) -> Value:
    return _fold(name, a, axis, keepdims, several=not name.startswith("arg"))


def logical(name: str, a: Value, axis: Any = None, *, keepdims: Any = False) -> Value:
    return _fold(name, a.cast(BOOL), axis, keepdims)


def mean(a: Value, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    return _fold("mean", _floated(a, dtype), axis, keepdims)


def var(a: Value, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Value:
    x, trace, ddof = _floated(a, dtype), a.trace, pinned(ddof)
    squares = _ufunc(np.square, _ufunc(np.subtract, x, mean(x, axis, keepdims=True)))
    if not ddof:
        return mean(squares, axis, keepdims=keepdims)
    tape = trace.tape
    freedom = tape.apply(operator.sub, trace.size(x.dims[d] for d in _axes(x, axis)), tape.constant(float(ddof)))
    divisor = values.typed(
        trace, Scalar(trace, tape.apply(max, freedom, tape.constant(0.0)), "freedom"), x.dtype.working
    )
    return ufuncs.evaluate("x / y", [_fold("sum", squares, axis, keepdims), divisor], x.dtype)


def std(a: Value, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Value:
    return _ufunc(np.sqrt, var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def ptp(a: Value, axis: Any = None, *, keepdims: Any = False) -> Value:
    return _ufunc(np.subtract, _fold("max", a, axis, keepdims), _fold("min", a, axis, keepdims))


def count_nonzero(a: Value, axis: Any = None, *, keepdims: Any = False) -> Value:
    return total("sum", a.cast(BOOL), axis, keepdims=keepdims)


def nansum(a: Value, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    return total("sum", ufuncs.evaluate("where(isnan(x), dtype(0), x)", [a], a.dtype), axis, dtype, keepdims=keepdims)


def norm(x: Value, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    if pinned(ord) is not None and (pinned(ord) != 2 or len(_axes(x, axis)) != 1):
        raise cannot_trace("of the norms, only the Euclidean one can be traced", "write it with abs, sum and max")
    return _ufunc(np.sqrt, _fold("sum_sqr", _floated(x), axis, keepdims))


def astype(x: Value, dtype: Any, *, copy: bool = True) -> Value:
    return x.cast(named_dtype(x.trace.name, dtype), always_round=True)


def where(condition: Value, x: Any, y: Any) -> Value:
    trace = condition.trace
    test, *choices = values.operands(trace, [condition, x, y])
    dtype = dtypes.default(dtypes.promote(*map(values.kind_of, choices)))
    parts = [values.typed(trace, test, BOOL), *(values.typed(trace, choice, dtype) for choice in choices)]
    return ufuncs.evaluate("where(x, y, z)", parts, dtype)


def clip(a: Value, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    given = [min if a_min is None else a_min, max if a_max is None else a_max]
    bounds = {side: values.operands(a.trace, [a, bound])[1] for side, bound in enumerate(given) if bound is not None}
    dtype = dtypes.promote(a.dtype, *map(values.kind_of, bounds.values()))
    result = a.cast(dtype)
    for side, bound in bounds.items():
        limit = dtype.limits[side]
        if not (type(bound) is int and dtype.is_integer and (bound >= limit if side else bound <= limit)):
            result = _ufunc(np.minimum if side else np.maximum, result, values.typed(a.trace, bound, dtype))
    return result


def round_(a: Value, decimals: Any = 0) -> Value:
    decimals = operator.index(decimals)
    if a.dtype.is_integer and decimals >= 0:
        return a
    if decimals == 0:
        return _ufunc(np.rint, a)
    there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
    scaled = _ufunc(there, a, 10.0 ** abs(decimals))
    whole = _ufunc(np.rint, scaled.cast(scaled.dtype, always_round=True))
    return _ufunc(back, whole, 10.0 ** abs(decimals)).cast(a.dtype)


def nan_to_num(x: Value, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    if not x.dtype.is_float:
        return x
    from ml_dtypes import finfo

    largest, result = float(finfo(x.dtype.numpy).max), where(_ufunc(np.isnan, x), nan, x)
    for sign, given in ((1, posinf), (-1, neginf)):
        result = where(_ufunc(np.equal, x, sign * np.inf), sign * largest if given is None else given, result)
    return result.cast(x.dtype)


def full_like(a: Value, fill_value: Any, dtype: Any = None) -> Value:
    kind: DType = a.dtype if dtype is None else named_dtype(a.trace.name, dtype)
    fill = _value(a.trace, fill_value).cast(kind)
    return fill._replace(dims=a.trace.broadcast([a.dims, fill.dims]))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Value]] = {
    **{getattr(np, name): partial(total, name) for name in ("sum", "prod")},
    **{getattr(np, name): partial(running, name) for name in ("cumsum", "cumprod")},
    **{getattr(np, name): partial(extreme, name) for name in ("max", "min", "argmax", "argmin")},
    **{getattr(np, name): partial(logical, name) for name in ("any", "all")},
    **{getattr(np, each.__name__): each for each in (mean, var, std, ptp, count_nonzero, nansum)},
    **{getattr(np, each.__name__): each for each in (astype, where, clip, nan_to_num, full_like)},
    **{getattr(np, each.__name__): each for each in views.FUNCTIONS},
    np.amax: partial(extreme, "max"),
    np.amin: partial(extreme, "min"),
    np.round: round_,
    np.around: round_,
    np.linalg.norm: norm,
    np.copy: lambda a: a,
    np.zeros_like: lambda a, dtype=None: full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: full_like(a, 1, dtype),
}

# The methods `reduce` and `accumulate` of ufuncs, whose axis is 0 by default.
METHODS: dict[tuple[np.ufunc, str], Callable[..., Value]] = {
    (np.add, "reduce"): FUNCTIONS[np.sum],
    (np.multiply, "reduce"): FUNCTIONS[np.prod],
    (np.maximum, "reduce"): FUNCTIONS[np.max],
    (np.minimum, "reduce"): FUNCTIONS[np.min],
    (np.logical_or, "reduce"): FUNCTIONS[np.any],
    (np.logical_and, "reduce"): FUNCTIONS[np.all],
    (np.add, "accumulate"): FUNCTIONS[np.cumsum],
    (np.multiply, "accumulate"): FUNCTIONS[np.cumprod],
    (np.maximum, "accumulate"): lambda a, axis: _fold("cummax", a, axis, several=False),
    (np.minimum, "accumulate"): lambda a, axis: _fold("cummin", a, axis, several=False),
}


def first_as_value(trace: Trace, function: Callable[..., Value], first: Any, *args: Any, **kwargs: Any) -> Value:
    return function(_value(trace, first), *args, **kwargs)
