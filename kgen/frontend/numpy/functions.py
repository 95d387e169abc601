"""NumPy's elementwise functions on tensors, and the table of all its functions that have kernels."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kgen.frontend.numpy import creation, differences, indexing, joins, reductions, ufuncs, values, views
from kgen.frontend.numpy.ufuncs import call
from kgen.frontend.numpy.values import NoKernelError, dtype_of, pinned
from kgen.ir import dtypes
from kgen.ir.dtypes import BOOL, FLOAT64, OF_ML_DTYPES, DType
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Map, Tensor, mapped
from kgen.spec import catalog
from kgen.spec.programs import program_of


def astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    return x.cast(_native(dtype), always_round=True)


def view(x: Tensor, dtype: Any = ...) -> Tensor:
    target = x.dtype if dtype is ... else _native(dtype)
    if target.size != x.dtype.size:
        raise NoKernelError("it views elements of another size")
    return x.bitcast(target) if target != x.dtype else x.arranged(range(len(x.dims)))


def _native(given: Any) -> DType:
    dtype = dtype_of(given)
    if isinstance(given, str | np.dtype) and not np.dtype(given).isnative:
        raise NoKernelError("kernels give bytes in the machine's order")
    return dtype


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
    dtype = dtype.working if dtype in OF_ML_DTYPES and len(bounds) == 2 else dtype  # ml_dtypes has no loop for that
    result = a.cast(dtype)
    if dtype.is_float and len(bounds) == 2:  # the op has its own gradient at the bounds
        parts = [result, *(values.typed(a.symbols, bound, dtype) for bound in bounds.values())]
        return mapped(Map(program_of(catalog.builtin(), catalog.builtin().specs["clip"], dtype, ())), parts)[0]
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


def empty_like(a: Tensor, dtype: Any = None) -> Tensor:
    return (
        full_like(a, 0, dtype)
        if a.dims[1:]
        else creation.empty(a.symbols, a.symbols.fix(a.dims), dtype or a.dtype.numpy)
    )


def triangle(ufunc: np.ufunc, m: Tensor, k: Any = 0) -> Tensor:
    if len(m.dims) < 2:
        raise NoKernelError("it has no matrix")
    rows, columns = (creation.iota(m.symbols, n) for n in m.symbols.fix(m.dims)[-2:])
    diagonal = call(np.subtract, columns, rows.arranged([0, None]))
    is_kept = call(ufunc, diagonal, operator.index(pinned(k)))
    return ufuncs.select(is_kept, m, values.typed(m.symbols, 0, m.dtype)).in_c_order()


def outer_of(ufunc: np.ufunc, a: Tensor, b: Any) -> Tensor:
    b = values.as_tensor(a.symbols, b)
    if ufunc.nin != 2 or ufunc is np.power:
        raise NoKernelError(f"kgen has no kernel for {ufunc.__name__}.outer")
    return call(ufunc, a.arranged([*range(len(a.dims)), *[None] * len(b.dims)]), b)


def outer(a: Tensor, b: Any) -> Tensor:
    return outer_of(np.multiply, views.flat(a), views.flat(values.as_tensor(a.symbols, b)))


def isclose(symbols: Symbols, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Tensor:
    x, y = values.operands(symbols, [a, b])
    if type(x) is not Tensor and type(y) is not Tensor:
        raise NoKernelError("it compares two numbers")
    is_weak = type(y) is not Tensor
    exact = values.typed(symbols, y, y.dtype if isinstance(y, Tensor) and y.dtype.is_float else FLOAT64)
    bound = call(np.add, call(np.multiply, call(np.absolute, exact), rtol), atol)
    y = exact.cast(x.dtype) if is_weak and isinstance(x, Tensor) and x.dtype.is_float else exact
    gap = call(np.absolute, call(np.subtract, y, x))
    is_near = call(np.less_equal, gap, bound.cast(gap.dtype) if is_weak else bound)
    result = call(np.bitwise_or, call(np.bitwise_and, is_near, call(np.isfinite, exact)), call(np.equal, y, x))
    if not pinned(equal_nan):
        return result
    return call(
        np.bitwise_or, result, call(np.bitwise_and, call(np.isnan, values.typed(symbols, x)), call(np.isnan, y))
    )


def select(symbols: Symbols, condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if not {type(condlist), type(choicelist)} <= {list, tuple} or not 0 < len(condlist) == len(choicelist):
        raise NoKernelError("it has no lists of conditions and choices")
    tests, choices = [values.as_tensor(symbols, x) for x in condlist], values.operands(symbols, [*choicelist, default])
    if any(test.dtype != BOOL for test in tests):
        raise TypeError(f"{symbols.name}: the conditions of select must be bool")
    dtype = dtypes.default(dtypes.promote(*map(values.kind_of, choices)))
    if dtype.kind == "u" and any(values.kind_of(x).is_weak for x in choices[:-1]):
        raise NoKernelError("it puts a signed number among unsigned ones")
    *others, result = (values.typed(symbols, x, dtype) for x in choices)
    for test, choice in zip(tests[::-1], others[::-1], strict=True):
        result = ufuncs.select(test, choice, result)
    return result.in_c_order()


def polyval(symbols: Symbols, p: Any, x: Any) -> Tensor:
    x = values.as_tensor(symbols, x)
    if type(p) is Tensor and len(p.dims) == 1:
        terms = [views.part(p, k) for k in range(*symbols.fix(p.dims))]
    elif type(p) in (list, tuple, np.ndarray):
        terms = [values.as_tensor(symbols, each) for each in p]
    else:
        terms = []
    if not terms or any(term.dims for term in terms):
        raise NoKernelError("it has no vector of coefficients")
    dtype, result = dtypes.promote(*(term.dtype for term in terms)), full_like(x, 0)
    for term in terms:
        result = call(np.add, call(np.multiply, result, x), term.cast(dtype))
    return result


# These take the symbols first.
OF_SEVERAL: dict[Callable[..., Any], Callable[..., Tensor]] = {
    **joins.OF_SEVERAL,
    **creation.FUNCTIONS,
    **{getattr(np, each.__name__): each for each in (isclose, select, polyval)},
}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **joins.FUNCTIONS,
    **differences.FUNCTIONS,
    **indexing.FUNCTIONS,
    np.tril: partial(triangle, np.less_equal),
    np.triu: partial(triangle, np.greater_equal),
    **reductions.FUNCTIONS,
    **{getattr(np, each.__name__): each for each in (astype, where, clip, nan_to_num, full_like, empty_like, outer)},
    np.round: round_,
    np.around: round_,
    np.copy: lambda a: a,
    np.array: converted,
    np.asarray: converted,  # where that is a copy
    np.zeros_like: lambda a, dtype=None: full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: full_like(a, 1, dtype),
}
