"""Reductions and scans."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from kgen.frontend.aten import values
from kgen.frontend.aten.pointwise import formula
from kgen.frontend.aten.values import Call, Value
from kgen.frontend.numpy import folds
from kgen.frontend.numpy.values import pinned
from kgen.ir.dtypes import BOOL, DType
from kgen.spec import loader
from kgen.spec.catalog import Catalog
from kgen.spec.programs import FoldProgram, program_of


@cache
def aten_specs() -> Catalog:
    return Catalog([loader.read(os.path.join(os.path.dirname(__file__), "specs.toml"))])


def _program(name: str, dtype: DType) -> FoldProgram:
    own = aten_specs().specs.get(name)
    return program_of(aten_specs(), own, dtype, ()) if own else folds.program_named(name, dtype)


def _axes(x: Value, dim: Any) -> list[int]:
    """No axes stand for all."""
    if dim is None or dim == () or not x.shape:
        return list(range(len(x.shape)))
    return sorted(map(x.axis, dim if type(dim) is tuple else [dim]))


def _fold(name: str, x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    own = [each for axis in axes for each in x.own_axes(axis)]
    (result,) = folds.fold(_program(name, x.dtype.working), [x.tensor.cast(x.dtype.working)], own, keepdims=True)
    factors = [(1,) * keepdim if axis in axes else each for axis, each in enumerate(x.factors)]
    return Value(values.split(result, values.flat(factors)), tuple(filter(None, factors)))


def _reduce(name: str, call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return _fold(name, x.cast(call.dtype.working), _axes(x, dim), keepdim)


def _position(name: str, _: Call, x: Value, dim: Any, keepdim: bool) -> Value:
    return _fold(name, x, _axes(x, dim), keepdim)


def _logical(name: str, _: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return x.cast(BOOL) if dim == () else _fold(name, x.cast(BOOL), _axes(x, dim), keepdim)


def _extreme(name: str, call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value | tuple[Value, Value]:
    found = _reduce(name, call, x, dim, keepdim)
    return found if dim is None else (found, _position(f"arg{name}", call, x, dim, keepdim))


def _moments(call: Call, x: Value, dim: Any, correction: Any, keepdim: bool = False) -> tuple[Value, Value]:
    """The variance, from a pass over the deviations, and the mean."""
    x, axes, correction = x.cast(x.dtype.working), _axes(x, dim), 1 if correction is None else pinned(correction)
    (elements, mean), factors = values.aligned([x, _fold("mean", x, axes, True)])
    squares = Value(formula("(x - mean) ** 2", x=elements, mean=mean), factors)
    variance, kept = _fold("sum" if correction else "mean", squares, axes, keepdim)
    if correction:
        freedom = call.parameter(max(0, math.prod(x.shape[axis] for axis in axes) - correction), x.dtype)
        variance = formula("x / n", x=variance, n=freedom)
    return Value(variance, kept), _fold("mean", x, axes, keepdim)


def _deviation(call: Call, x: Value, dim: Any, correction: Any, keepdim: bool) -> tuple[Value, Value]:
    variance, mean = _moments(call, x, dim, correction, keepdim)
    return Value(formula("sqrt(x)", x=variance.tensor), variance.factors), mean


def _scan(name: str, call: Call, x: Value, dim: Any) -> Value | tuple[Value, ...]:
    x = x.merged(axis := x.axis(dim)).cast(call.dtype.working)
    first, *others = [Value(y, x.factors) for y in folds.fold(_program(name, x.dtype), [x.tensor], x.own_axes(axis))]
    return (first, *others) if others else first


RULES: Mapping[str, Callable[..., Any]] = {
    **{name: partial(_reduce, name) for name in ("sum", "mean", "prod")},
    **{f"a{name}": partial(_reduce, name) for name in ("max", "min")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_position, name) for name in ("argmax", "argmin")},
    **{name: partial(_logical, name) for name in ("any", "all")},
    **{name: partial(_scan, name) for name in ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")},
    "std": lambda call, x, dim, correction, keepdim: _deviation(call, x, dim, correction, keepdim)[0],
    "std_mean": _deviation,
    "var": lambda call, x, dim, correction, keepdim=False: _moments(call, x, dim, correction, keepdim)[0],
    "var_mean": _moments,
}
