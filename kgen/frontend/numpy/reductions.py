"""NumPy's reductions and scans on tensors. Each takes the arguments that NumPy's does, as far as it goes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from kgen.frontend.numpy import creation, folds, ufuncs, values, windows
from kgen.frontend.numpy.ufuncs import call
from kgen.frontend.numpy.values import Checked, NoKernelError, Scalar, dtype_of, pinned
from kgen.ir import dtypes, shapes
from kgen.ir.dtypes import BOOL, FLOAT64, INT64, OF_ML_DTYPES, UINT64
from kgen.ir.tensor import Map, Tensor, mapped, without
from kgen.spec.programs import program_of


def _axes(x: Tensor, axis: Any, *, several: bool = True) -> tuple[int, ...]:
    return shapes.axis_numbers(x.symbols.name, pinned(axis), len(x.dims), several=several)


def _fold(
    name: str, x: Tensor, axis: Any, keepdims: Any = False, *, several: bool = True, any_length: bool = False
) -> Tensor:
    program = folds.program_named(name, x.dtype)
    return folds.fold(program, [x], _axes(x, axis, several=several), bool(pinned(keepdims)), any_length=any_length)[0]


def _are_windows(x: Tensor, axis: Any) -> bool:
    return not x.is_plain and len(axes := _axes(x, axis)) == 1 and windows.slid_along([x], *axes) is not None


def _widened(x: Tensor, dtype: Any) -> Tensor:
    """An operand of a sum or a product."""
    default = x.dtype if x.dtype.is_float else UINT64 if x.dtype.kind == "u" else INT64
    return x.cast(default if dtype is None else dtype_of(dtype))


def _floated(x: Tensor, dtype: Any = None) -> Tensor:
    kind = dtype_of(dtype) if dtype is not None else x.dtype if x.dtype.is_float else FLOAT64
    if not kind.is_float:
        raise NoKernelError("it averages in an integer dtype")
    return x.cast(kind)


def _root(x: Tensor) -> Tensor:
    specs = folds.numpy_specs()
    return mapped(Map(program_of(specs, specs.specs["root"], x.dtype, ())), [x])[0]


def _start(x: Tensor, initial: Any) -> Tensor:
    start = values.as_tensor(x.symbols, initial, x.dtype)
    if start.dims:
        raise ValueError(f"{x.symbols.name}: initial has the shape {start.shape}, and must be one number")
    return start


def _count(x: Tensor, axis: Any, keepdims: Any, where: Any) -> Tensor:
    """How many elements `where` lets into each result."""
    ones = values.typed(x.symbols, 1, x.dtype.working).broadcast_to(x.dims)
    return _fold("sum", ufuncs.masked(ones, where, 0), axis, keepdims)


def total(
    ufunc: np.ufunc,
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    x, name = ufuncs.masked(_widened(a, dtype), where, ufunc.identity), "sum" if ufunc is np.add else "prod"
    if initial is None:
        return _fold(name, x, axis, keepdims)
    start, symbols = _start(x, initial), x.symbols
    if folds.program_named(name, x.dtype).sequential:  # it comes first, since the rest may overflow without it
        symbols.shows_shapes = True
        if symbols.holds(operator.truth, symbols.size(x.dims)):
            position = Tensor(symbols, "index", (), INT64, ())
            return _fold(name, ufuncs.select(call(np.equal, position, 0), call(ufunc, start, x), x), axis, keepdims)
    return call(ufunc, start, _fold(name, x, axis, keepdims))


def extreme(
    name: str, a: Tensor, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Tensor:
    if initial is None:
        if where is not True:
            raise ValueError(f"{a.symbols.name}: {name} has no identity, so with `where` it needs `initial`")
        return _fold(name, a, axis, keepdims)
    start = _start(a, initial)
    found = _fold(name, ufuncs.masked(a, where, start), axis, keepdims, any_length=True)
    return call(np.maximum if name == "max" else np.minimum, start, found)


def position(name: str, a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    axes = _axes(a, axis, several=False)
    if len(axes) != 1 or not (rolled := windows.fold(folds.program_named(name, a.dtype), [a], axes)):
        return _fold(name, a, axis, keepdims, several=False)
    along = [0 if d == windows.slid_along([a], *axes) else None for d in range(len(a.dims))]
    starts = creation.iota(a.symbols, a.shape[along.index(0)]).arranged(along)
    found = call(np.subtract, rolled[0], starts)
    return found if pinned(keepdims) else without(found, axes)


def logical(name: str, a: Tensor, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Tensor:
    return _fold(name, ufuncs.masked(a.cast(BOOL), where, name == "all"), axis, keepdims)


def running(name: str, a: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    return _fold(name, _widened(a, dtype), axis, several=False)


def mean(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Tensor:
    x = _floated(a, dtype)
    if not x.dims and pinned(axis) not in (None, ()):  # unlike the other reductions
        raise AxisError(pinned(axis), 0, x.symbols.name)
    if where is True:
        return _fold("mean", x, axis, keepdims)
    return ufuncs.quotient(_fold("sum", ufuncs.masked(x, where, 0), axis, keepdims), _count(x, axis, keepdims, where))


def var(
    a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True
) -> Tensor:
    x, symbols, ddof = _floated(a, dtype), a.symbols, pinned(ddof)
    if where is True and _are_windows(x, axis):  # in one pass, so that they can share their work
        found, count = _fold("var", x, axis, keepdims), x.shape[_axes(x, axis)[0]]
        share = values.typed(symbols, max(count - float(ddof), 0) / count, x.dtype.working)
        return ufuncs.quotient(found, share) if ddof else found
    squares = call(np.square, call(np.subtract, x, mean(x, axis, keepdims=True, where=where)))
    if not ddof:
        return mean(squares, axis, keepdims=keepdims, where=where)
    if where is True:
        symbols.shows_shapes = True
        freedom = symbols.apply(
            operator.sub, symbols.size(x.dims[d] for d in _axes(x, axis)), symbols.constant(float(ddof))
        )
        at_least_0 = Scalar(symbols, symbols.apply(max, freedom, symbols.constant(0.0)), "freedom")
        divisor = values.typed(symbols, at_least_0, x.dtype.working)
    else:
        divisor = call(np.maximum, call(np.subtract, _count(x, axis, keepdims, where), float(ddof)), 0)
    return ufuncs.quotient(_fold("sum", ufuncs.masked(squares, where, 0), axis, keepdims), divisor)


def std(
    a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True
) -> Tensor:
    return _root(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where))


def ptp(a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return call(np.subtract, _fold("max", a, axis, keepdims), _fold("min", a, axis, keepdims))


def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return total(np.add, a.cast(BOOL), axis, keepdims=keepdims)


def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tensor:
    if (axis is not None and len(_axes(x, axis)) > 2) or pinned(ord) not in (None, *[2] * (len(_axes(x, axis)) == 1)):
        raise NoKernelError("of the norms, only the Euclidean one has a kernel")
    wanted = FLOAT64.numpy if x.dtype in OF_ML_DTYPES else None  # NumPy does not count those as floats
    return _root(_fold("sum_sqr", _floated(x, wanted), axis, keepdims))


def _numbers_of(a: Tensor) -> Tensor | bool:
    return call(np.invert, call(np.isnan, a)) if a.dtype.is_float else True


def nan_total(ufunc: np.ufunc, a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
    return total(ufunc, a, axis, dtype, keepdims=keepdims, where=_numbers_of(a))


def nan_extreme(name: str, a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return _fold(f"nan{name}" if a.dtype.is_float else name, a, axis, keepdims)


def nanmean(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
    return mean(a, axis, dtype, keepdims=keepdims, where=_numbers_of(a))


def nanvar(a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Tensor:
    """With no degree of freedom it is NaN, where `var` may be infinite."""
    numbers = _numbers_of(a)
    if numbers is not True and _are_windows(a, axis):
        result, count = _fold("nanvar", _floated(a, dtype), axis, keepdims), _count(a, axis, keepdims, numbers)
        if pinned(ddof):
            result = ufuncs.quotient(result, call(np.divide, call(np.subtract, count, float(pinned(ddof))), count))
    else:
        result = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=numbers)
    if numbers is True or not (ddof := pinned(ddof)):
        return result
    return ufuncs.masked(result, call(np.greater, _count(a, axis, keepdims, numbers), float(ddof)), np.nan)


def nanstd(a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Tensor:
    return _root(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def nan_position(name: str, a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Tensor | Checked:
    if not a.dtype.is_float:
        return position(name, a, axis, keepdims=keepdims)
    numbers = ufuncs.masked(a, _numbers_of(a), a.dtype.limits[name != "argmax"])
    has_none = folds.any_of(logical("all", call(np.isnan, a), axis))
    check = values.refusal(has_none, ValueError, "All-NaN slice encountered")
    return Checked(position(name, numbers, axis, keepdims=keepdims), check)


def average(a: Tensor, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Tensor | Checked:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    symbols, weights, axes = a.symbols, values.as_tensor(a.symbols, weights), _axes(a, axis)
    if symbols.fix(weights.dims) != symbols.fix(a.dims):
        if pinned(axis) is None or len(axes) != 1 or weights.shape != (a.shape[axes[0]],):
            raise NoKernelError("its weights have neither the array's shape nor that of its axis")
        weights = weights.arranged([0 if k in axes else None for k in range(len(a.dims))])
    dtype = dtypes.promote(a.dtype, weights.dtype, *[FLOAT64] * (not a.dtype.is_float))
    x, weights = a.cast(dtype), weights.cast(dtype)
    total, scale = (_fold("sum", each, axis, keepdims) for each in (call(np.multiply, x, weights), weights))
    check = values.refusal(folds.any_of(call(np.equal, scale, 0)), ZeroDivisionError, "the weights sum to zero")
    return Checked(call(np.divide, total, scale), check)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(np, f"nan{name}"): partial(nan_position, name) for name in ("argmax", "argmin")},
    np.average: average,
    **{getattr(np, name): partial(extreme, name.removeprefix("a")) for name in ("max", "min", "amax", "amin")},
    **{getattr(np, name): partial(position, name) for name in ("argmax", "argmin")},
    **{getattr(np, name): partial(logical, name) for name in ("any", "all")},
    **{getattr(np, name): partial(running, name) for name in ("cumsum", "cumprod")},
    **{getattr(np, f"nan{name}"): partial(nan_extreme, name) for name in ("max", "min")},
    **{getattr(np, each.__name__): each for each in (mean, var, std, ptp, count_nonzero, nanmean, nanvar, nanstd)},
    np.sum: partial(total, np.add),
    np.prod: partial(total, np.multiply),
    np.nansum: partial(nan_total, np.add),
    np.nanprod: partial(nan_total, np.multiply),
    np.linalg.norm: norm,
}

# These work in the dtype that `out=` and their operand promote to, unless `dtype=` says otherwise.
WIDENED_BY_OUT = [
    FUNCTIONS[getattr(np, name)]
    for name in ("sum", "prod", "cumsum", "cumprod", "mean", "var", "std", "nansum", "nanprod", "nanmean")
]

# The methods `reduce` and `accumulate` of ufuncs, whose axis is 0 by default.
METHODS: dict[tuple[np.ufunc, str], Callable[..., Tensor]] = {
    (np.add, "reduce"): FUNCTIONS[np.sum],
    (np.multiply, "reduce"): FUNCTIONS[np.prod],
    (np.maximum, "reduce"): FUNCTIONS[np.max],
    (np.minimum, "reduce"): FUNCTIONS[np.min],
    (np.fmax, "reduce"): FUNCTIONS[np.nanmax],
    (np.fmin, "reduce"): FUNCTIONS[np.nanmin],
    (np.logical_or, "reduce"): FUNCTIONS[np.any],
    (np.logical_and, "reduce"): FUNCTIONS[np.all],
    (np.add, "accumulate"): FUNCTIONS[np.cumsum],
    (np.multiply, "accumulate"): FUNCTIONS[np.cumprod],
    (np.maximum, "accumulate"): lambda a, axis: _fold("cummax", a, axis, several=False),
    (np.minimum, "accumulate"): lambda a, axis: _fold("cummin", a, axis, several=False),
}
