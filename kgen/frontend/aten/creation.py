"""Ops that make a tensor out of numbers."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from kgen.frontend.aten import values
from kgen.frontend.aten.pointwise import filled, formula
from kgen.frontend.aten.values import Call, Value
from kgen.frontend.numpy import creation
from kgen.frontend.numpy.values import pinned
from kgen.ir.dtypes import FLOAT64, INT64


def _arange(call: Call, end: Any, start: Any = 0, step: Any = 1) -> Value:
    first, last, stride = pinned((start, end, step))
    if not call.dtype.is_float:
        first, stride = int(first), int(stride)
    is_whole = all(type(x) is int for x in (first, last, stride))
    length = -((first - last) // stride) if is_whole else math.ceil((last - first) / stride)
    return _progression(call, length, first, stride)


def _progression(call: Call, length: Any, start: Any, step: Any, requires_grad: bool = False) -> Value:
    (start, step), x = pinned((start, step)), creation.iota(call.symbols, pinned(length))
    if (start, step) != (0, 1):
        dtype = FLOAT64 if call.dtype.is_float else INT64
        x = formula("a + b * x", x=x.cast(dtype), a=call.parameter(start, dtype), b=call.parameter(step, dtype))
    return Value.of(x)


RULES: Mapping[str, Callable[..., Value]] = {
    "arange": _arange,
    "full": lambda call, size, fill_value: filled(call, values.whole(size), fill_value),
    "iota": _progression,
    "ones": lambda call, size: filled(call, values.whole(size), 1),
    "scalar_tensor": lambda call, s: filled(call, (), s),
    "zeros": lambda call, size: filled(call, values.whole(size), 0),
}
