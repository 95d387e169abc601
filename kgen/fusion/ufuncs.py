"""NumPy's ufuncs, and those of scipy.special, on traced values.

Each is the built-in op that names it under `ufuncs`. NumPy itself says what its dtypes are.
"""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from kgen.fusion import folds, values
from kgen.fusion.errors import cannot_trace
from kgen.fusion.trace import Trace
from kgen.fusion.values import Operand, Scalar, Value
from kgen.ir import dtypes
from kgen.ir.dtypes import BFLOAT16, BOOL, DTYPES, FLOAT16, DType
from kgen.runtime.arrays import check_dtype
from kgen.spec import catalog
from kgen.spec.model import Elemwise
from kgen.spec.programs import program_of

_NEGATIVE_POWER = "integers to negative integer powers are not allowed"


@cache
def table() -> dict[str, dict[DType, Elemwise]]:
    """For each ufunc's name, the op for each dtype that it takes its operands in."""
    found: dict[str, dict[DType, Elemwise]] = {}
    for spec in (spec for spec in catalog.builtin() if isinstance(spec, Elemwise)):
        for dtype in DTYPES.values():
            for name in spec.ufuncs.get(dtype) or ():
                found.setdefault(name, {})[dtype] = spec
    return found


def apply(trace: Trace, ufunc: np.ufunc, given: Sequence[Any], dtype: Any = None, where: Any = True) -> Value:
    """The caller ignores the result outside `where`."""
    name = ufunc.__name__
    if name not in table():
        raise cannot_trace(f"kgen has no kernel for {name}")
    operands = values.operands(trace, given)
    *taken, made = _loop(trace, ufunc, list(map(values.kind_of, operands)), dtype)
    spec = table()[name][taken[0]]
    if made == BOOL and (settled := _settled(trace, ufunc, operands, taken)):
        return settled
    parts = [values.typed(trace, *pair) for pair in zip(operands, taken, strict=True)]
    if name == "power" and made.kind == "i":
        _refuse_negative(operands[1], parts, where)
    if name == "power" and type(operands[1]) in (int, float) and (quick := _small_power(parts[0], operands[1])):
        return quick
    computed = spec.resolve(dtypes.promote(*taken))
    assert computed
    stored = tuple(taken) if len(set(taken)) > 1 else ()  # as where int64 is compared with uint64
    (result,) = values.mapped(program_of(catalog.builtin(), spec, computed, stored), parts)
    return result.cast(made)


def call(ufunc: np.ufunc, first: Value, *others: Any) -> Value:
    return apply(first.trace, ufunc, [first, *others])


def select(test: Value, yes: Value, no: Value) -> Value:
    """`test` is bool, and the others have one dtype."""
    trace = test.trace
    return values.combined(trace, [test, yes, no], trace.graph.where(test.node, yes.node, no.node), yes.dtype)


def masked(x: Value, where: Any, other: Any) -> Value:
    """`x` where NumPy's argument `where` is true, and `other` elsewhere."""
    if where is True:
        return x
    trace = x.trace
    mask, *choices = values.operands(trace, [where, x, other])
    test = values.typed(trace, mask)
    if test.dtype != BOOL:
        raise TypeError(f"{trace.name}: `where` has the dtype {test.dtype}, and must be bool")
    result = select(test, *(values.typed(trace, each, x.dtype) for each in choices))
    if result.shape != x.shape:
        raise ValueError(f"{trace.name}: `where` has the shape {test.shape}, which does not broadcast to {x.shape}")
    return result


def quotient(total: Value, count: Value) -> Value:
    """It has the dtype of `total`, which is not rounded first."""
    trace = total.trace
    return values.combined(trace, [total, count], trace.graph.call("/", total.node, count.node), total.dtype)


def _small_power(x: Value, exponent: Any) -> Value | None:
    """Exact, or within the bound that `**` has."""
    if exponent in (1, -1):
        return x if exponent == 1 else call(np.reciprocal, x)
    if exponent not in (2, 3, 4):
        return None
    square = call(np.square, x)
    return square if exponent == 2 else call(np.multiply, square, x if exponent == 3 else square)


def _refuse_negative(given: Operand, parts: Sequence[Value], where: Any) -> None:
    """An array of exponents is checked in each call. As in NumPy, only those that are used count."""
    exponent, trace = parts[1], parts[1].trace
    if exponent.node.is_const and exponent.node.value >= 0:
        return
    if type(given) is Scalar and trace.tape.holds(operator.ge, given.slot, trace.tape.constant(0)):
        return
    if not trace.tape.holds(operator.truth, trace.size(trace.broadcast([x.dims for x in parts]))):
        return
    if where is True and (exponent.node.is_const or type(given) is Scalar):
        raise ValueError(f"{trace.name}: {_NEGATIVE_POWER}")
    negative = call(np.logical_and, call(np.less, exponent, 0), where)
    (found,) = folds.fold(folds.program_named("any", BOOL), [negative], range(len(negative.dims)))
    trace.refusals[trace.store("refused", found.node, found.dims)] = _NEGATIVE_POWER


def _settled(trace: Trace, ufunc: np.ufunc, operands: Sequence[Operand], taken: Sequence[DType]) -> Value | None:
    """An integer that is out of a dtype's range still compares with it, and alike with all its values."""
    is_outside = [
        type(x) is int and dtype.is_integer and not dtype.limits[0] <= x <= dtype.limits[1]
        for x, dtype in zip(operands, taken, strict=True)
    ]
    if not any(is_outside):
        return None
    result = ufunc(
        *(x if type(x) is int else np.zeros((), dtype.numpy) for x, dtype in zip(operands, taken, strict=True))
    )
    dims = trace.broadcast([x.dims if type(x) is Value else () for x in operands])
    return values.typed(trace, bool(result))._replace(dims=dims)


def _loop(trace: Trace, ufunc: np.ufunc, given: Sequence[DType], dtype: Any) -> list[DType]:
    """The dtypes that the ufunc takes its operands in, and that of its result. bfloat16 acts as float16 does."""
    asked = None if dtype is None else check_dtype(trace.name, np.dtype(dtype))
    common = dtypes.promote(*given)
    if BFLOAT16 in given or all(kind.is_weak for kind in given):
        given = [dtypes.default(common)] * len(given)
    halves = {BFLOAT16: FLOAT16}
    kinds = [(float if kind.is_float else int) if kind.is_weak else halves.get(kind, kind).numpy for kind in given]
    signature: dict[str, Any] = {"signature": (*[None] * len(given), halves.get(asked, asked).numpy)} if asked else {}
    loop = [check_dtype(trace.name, kind) for kind in ufunc.resolve_dtypes((*kinds, None), **signature)]
    return [BFLOAT16 if kind == FLOAT16 and (asked or common) == BFLOAT16 else kind for kind in loop]
