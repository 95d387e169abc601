"""What a fused function is called with: objects that act as arrays and numbers, and record what is done to them."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kgen.fusion import calls, functions, reductions, ufuncs, values, views
from kgen.fusion.errors import cannot_trace
from kgen.fusion.trace import Trace
from kgen.fusion.values import Scalar, Traced, Value
from kgen.ir import dtypes
from kgen.runtime.calls import Call

_DEFAULTS = {"out": None, "where": True, "order": "C", "casting": "same_kind", "subok": True, "dtype": None}
_VIEWS = {getattr(np, function.__name__) for function in views.FUNCTIONS}


class _Dispatching(Traced):
    """Takes over the calls of NumPy's and kgen's functions that it is an argument of."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        trace, (out,) = values.trace_of([*inputs, *options.get("out", ())]), options.pop("out", (None,))[:1]
        options = _without_defaults(options)
        if method == "__call__" and not options and out is None and all(map(_is_number, inputs)):
            return Number.of(ufunc, *inputs)
        if method == "__call__" and options.keys() <= ({"dtype"} if out is None else {"dtype", "where"}):
            return _delivered(ufuncs.apply(trace, ufunc, inputs, **options), out, options.get("where", True))
        name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
        if (ufunc, method) not in reductions.METHODS:
            lacks_out = method == "__call__" and "where" in options and out is None
            way_out = "use np.where, or give it out=" if lacks_out else "do that outside the fused function"
            raise cannot_trace(f"kgen has no kernel for {' with '.join([name, *options])}", way_out)
        return _delivered(
            _call(trace, name, reductions.METHODS[ufunc, method], inputs, {"axis": 0} | options, out), out
        )

    def __array_function__(self, function: Any, _: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = f"np.{function.__name__}"
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
            return getattr(self, function.__name__)
        if function is np.result_type:
            return function(*(each.dtype if type(each) is Array else values.pinned(each) for each in args))
        if function not in functions.FUNCTIONS:
            raise cannot_trace(f"kgen has no kernel for {name}")
        trace, options = values.trace_of([self, *args, *kwargs.values()]), dict(kwargs)
        out = options.pop("out", None)
        result = _delivered(
            _call(trace, name, functions.FUNCTIONS[function], args, _without_defaults(options), out), out
        )
        return _viewing(result, args[0]) if function in _VIEWS else result

    def __kgen_call__(self, call: Call[Any], operands: Sequence[Any]) -> Any:
        results, out = calls.traced(call, operands), operands[-1]
        outs = out if isinstance(out, tuple | list) else [out] * len(results)
        delivered = tuple(_delivered(*pair) for pair in zip(results, outs, strict=True))
        return delivered if len(delivered) > 1 else delivered[0]


class Array(_Dispatching, NDArrayOperatorsMixin):
    """It may be written to, as by `+=`, unless its memory would be an argument's or a view's too."""

    __slots__ = ("is_shared", "value")

    def __init__(self, value: Value, *, is_shared: bool = False) -> None:
        self.value, self.is_shared = value, is_shared

    @property
    def _trace(self) -> Trace:
        return self.value.trace

    def _as_operand(self) -> Value:
        return self.value.as_last_seen()

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype.numpy

    @property
    def ndim(self) -> int:
        self._trace.tape.shows_ranks = True
        return len(self.value.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        self._trace.shows_shapes = self._trace.tape.shows_ranks = True
        return tuple(1 if dim is None else Number(Scalar(self._trace, dim, "extent")) for dim in self.value.dims)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __repr__(self) -> str:
        return f"<traced {self.value.dtype} array{f' of shape {self.value.shape}' if self._trace.is_open else ''}>"

    def __pow__(self, exponent: Any) -> Any:
        """NumPy's operator differs from its ufunc in these two cases."""
        if type(exponent) is float and exponent == 0.5 and self.value.dtype.is_float:
            return np.sqrt(self)
        return np.square(self) if type(exponent) is int and exponent == 2 else np.power(self, exponent)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __getitem__(self, key: Any) -> "Array":
        return _viewing(Array(views.index(self.value, key)), self)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise cannot_trace("elements are assigned to", "write y = np.where(mask, new, y)")

    def __bool__(self) -> NoReturn:
        way_out = "use np.where for `if`, & and | for `and` and `or`, and np.maximum for max"
        raise cannot_trace("Python cannot branch on an array's values, which are not known yet", way_out)

    def _needs_values(self, *_: Any, **__: Any) -> NoReturn:
        way_out = "use NumPy's function or `astype` on it as it is, or do that outside the fused function"
        raise cannot_trace("this needs an array's values, which are not known yet", way_out)

    __array__ = __float__ = __int__ = __index__ = __complex__ = __round__ = _needs_values

    def __iter__(self) -> Iterator[Any]:
        raise cannot_trace("Python loops over an array", "use a reduction or a scan along that axis")

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def flatten(self, order: str = "C") -> Any:
        return np.copy(self.__array_function__(np.ravel, (), [self], {"order": order}))

    def __getattr__(self, name: str) -> Any:
        """The other methods are NumPy's functions of those names."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if getattr(np, name, None) not in functions.FUNCTIONS:
            raise cannot_trace(f"kgen has no kernel for .{name}")
        return lambda *args, **kwargs: self.__array_function__(getattr(np, name), (), (self, *args), kwargs)


class Number(_Dispatching):
    """A Python number or an extent. Kernels take it when they run, unless Python needs its value."""

    __slots__ = ("_scalar",)

    def __init__(self, scalar: Scalar) -> None:
        self._scalar = scalar

    @classmethod
    def of(cls, function: Callable[..., Any], *given: Any) -> "Number":
        trace = values.trace_of(given)
        slots = (each._scalar.slot if type(each) is cls else trace.tape.constant(each) for each in given)
        return cls(Scalar(trace, trace.tape.apply(function, *slots)))

    @property
    def _trace(self) -> Trace:
        return self._scalar.trace

    def _as_operand(self) -> Scalar:
        return self._scalar

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(n, int)` hold."""
        return type(self._scalar.value) if self._trace.is_open else Number

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._scalar.value, name):
            raise AttributeError(f"a number has no attribute {name!r}")
        return getattr(values.pinned(self), name)

    def __bool__(self) -> bool:
        return self._trace.tape.holds(operator.truth, self._scalar.slot)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(values.pinned(self), dtype)


def _arithmetic(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if all(map(_is_number, others)):
            return Number.of(function, *(self, *others)[:: -1 if reflected else 1])
        if isinstance(others[0], Traced | np.ndarray):
            return NotImplemented
        return function(*(values.pinned(self), *others)[:: -1 if reflected else 1])  # as in n * "text"

    return method


def _on_the_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(values.pinned(self), *others)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, _name)))
for _function in (int, float, complex, operator.index, hash, str, repr, format, round, divmod, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _on_the_value(_function))


def _is_number(value: Any) -> bool:
    return type(value) in (Number, bool, int, float) or issubclass(type(value), np.number | np.bool_)


def _without_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    def is_default(key: str, value: Any) -> bool:
        return key in _DEFAULTS and type(value) is type(_DEFAULTS[key]) and value == _DEFAULTS[key]

    return {key: value for key, value in options.items() if not is_default(key, value)}


def _call(
    trace: Trace, name: str, function: Callable[..., Value], args: Sequence[Any], options: dict[str, Any], out: Any
) -> Value:
    try:
        bound = inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise cannot_trace(f"{name} cannot be traced with these arguments: {error}") from None
    if type(out) is Array and function in reductions.WIDENED_BY_OUT and bound.arguments.get("dtype") is None:
        given = values.as_value(trace, bound.args[0]).dtype
        if (wider := dtypes.promote(given, out.value.dtype)).is_float and wider != given:
            bound.arguments["dtype"] = wider.numpy
    return functions.first_as_value(trace, function, *bound.args, **bound.kwargs)


def _viewing(view: Array, base: Any) -> Array:
    view.is_shared = view._trace.has_views = view._trace.tape.shows_ranks = True
    if type(base) is Array:
        base.is_shared = True
    return view


def _delivered(result: Value, out: Any, where: Any = True) -> Array:
    if out is None:
        return Array(result)
    if type(out) is not Array or out.is_shared:
        way_out = "write y = y + z for y += z, and give the fused function out= to fill an array of yours"
        raise cannot_trace("this writes to an argument, a view or an array from elsewhere", way_out)
    trace, old = result.trace, out.value
    if not dtypes.can_cast(result.dtype, old.dtype):
        raise TypeError(f"{trace.name}: cannot store a result of dtype {result.dtype} in an array of {old.dtype}")
    if trace.shape(dims := trace.broadcast([old.dims, result.dims])) != old.shape:
        raise ValueError(f"{trace.name}: cannot store a result of shape {result.shape} in an array of {old.shape}")
    out.value = ufuncs.masked(result.cast(old.dtype)._replace(dims=dims), where, old)
    return out
