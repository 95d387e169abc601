"""The calls that need no array's values, and make no new array."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.frontend.numpy import dispatch
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Number, Proxy, is_number, is_tracer

_OF_DTYPES = (np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast, np.isscalar)
_OF_SHAPES = {np.shape: "shape", np.ndim: "ndim", np.size: "size"}


def answer(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """None for any other call."""
    if function is type and len(args) == 1:
        return args[0].__class__ if isinstance(args[0], Proxy) else type(args[0])
    if getattr(function, "__module__", None) == "math":
        is_symbolic = not kwargs and all(map(is_number, args)) and any(isinstance(x, Number) for x in args)
        return trace.arithmetic(function, *args) if is_symbolic else function(*args, **kwargs)
    if type(getattr(function, "__self__", None)) is type(np.s_):
        return function(*args)
    if function in _OF_DTYPES:
        return function(*(_of_its_type(trace, x) for x in args), **kwargs)
    if not (args and is_tracer(args[0])):
        return None
    if function in (np.real, dispatch.Method("real", True)) and len(args) == 1 and args[0]._array.tensor:
        return args[0]
    if function in _OF_SHAPES and len(args) == 1 and not kwargs:
        return getattr(args[0], _OF_SHAPES[function])
    return args[0] if _is_no_copy(function, args, kwargs) else None


def _of_its_type(trace: Trace, value: Any) -> Any:
    if is_tracer(value):
        return np.zeros((), value.dtype)[() if value._array.is_scalar else ...]
    return trace.symbols.values[value._symbol] if isinstance(value, Number) else value


def _is_no_copy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether it is a conversion that gives the very same array."""
    if dispatch.function_of(function) is np.astype:
        may_share = kwargs.get("copy") is False
    else:
        may_share = function in (np.asarray, np.asanyarray) and not kwargs.get("copy")
    if not may_share or args[0]._array.is_scalar or len(args) > 2 or not kwargs.keys() <= {"dtype", "copy"}:
        return False
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    return dtype is None or bool(args[0].dtype == dtype)
