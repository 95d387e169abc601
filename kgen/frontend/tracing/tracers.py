"""What a fused function is called with: objects that act as arrays and numbers, and hand each operation to a trace."""

import copy
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kgen.frontend.numpy.dispatch import BINARY, OTHERS, Method
from kgen.frontend.tracing.arrays import Array

_VIEWS = ("T", "mT", "real", "imag")
_CONVERSIONS = (int, float, complex, operator.index, hash, str, repr, format, math.trunc)
_GIVE_VALUES = ("item", "tolist", "tobytes", "is_integer", "as_integer_ratio", "hex", "bit_count")
_EXPOSE_MEMORY = ("base", "ctypes", "data", "flat", "resize", "setflags", "__dlpack__", "__dlpack_device__")


class Proxy:
    """`_trace` is a `Trace`."""

    __slots__ = ("_trace",)
    _trace: Any

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(is_number, inputs)):
            return self._trace.arithmetic(ufunc, *inputs)
        return self._trace.apply(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)

    def __kgen_call__(self, op: Any, operands: Sequence[Any]) -> Any:
        return self._trace.apply(op, operands, {})

    def __kgen_is_open__(self) -> bool:
        return bool(self._trace.is_open)


class Tracer(Proxy):
    """An array or a NumPy scalar. Once its trace is over, it passes everything on to the real one."""

    __slots__ = ("_array",)
    _array: Array
    __array_priority__ = 0.0

    def __init__(self, trace: Any, array: Array) -> None:
        _set_trace(self, trace)
        _set_array(self, array)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` hold."""
        return self._array.dtype.type if self._array.is_scalar else np.ndarray

    @property
    def dtype(self) -> Any:
        return self._array.dtype if self._trace.is_open else self._trace.real(self).dtype

    @property
    def shape(self) -> Any:
        return self._trace.shape_of(self)

    @property
    def ndim(self) -> int:
        self._trace.symbols.shows_ranks = True
        return len(self._array.dims if self._trace.is_open else self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> Any:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __array_function__(self, function: Any, _: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._trace.apply(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        is_copy = copy or self._array.is_scalar
        return np.array(
            self._trace.values(self, "a plain array") if is_copy else self._trace.memory(self),
            dtype,
            copy=is_copy or copy,
        )

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __buffer__(self, _: int) -> memoryview:
        return memoryview(self._trace.memory(self))

    def __getattr__(self, name: str) -> Any:
        trace = self._trace
        if not trace.is_open:
            return getattr(trace.real(self), name)
        if not hasattr(self.__class__, name) or (name.startswith("_") and name not in _EXPOSE_MEMORY):
            raise trace.no_attribute(self, name)
        if name in _VIEWS:
            return trace.apply(Method("transpose") if name == "T" else Method(name, is_property=True), [self], {})
        if name in _EXPOSE_MEMORY and not self._array.is_scalar:
            return getattr(trace.memory(self), name)
        if name in _GIVE_VALUES or not callable(getattr(self.__class__, name)):
            return getattr(trace.values(self, f".{name}"), name)
        return lambda *args, **kwargs: trace.method(self, name, args, kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._trace.memory(self), name, self._trace.plain(value))

    def __getitem__(self, key: Any) -> Any:
        return self._trace.apply(operator.getitem, (self, key), {})

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __copy__(self) -> Any:
        return self if self._array.is_scalar else np.copy(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self._trace.memory(self), memo) if self.dtype.hasobject else self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._trace.values(self, "pickling").__reduce_ex__(protocol)


_set_trace, _set_array = vars(Proxy)["_trace"].__set__, vars(Tracer)["_array"].__set__


class ScalarTracer(Tracer):
    __slots__ = ()
    __iter__ = None

    def __round__(self, digits: Any = None) -> Any:
        return round(self._trace.values(self, "round()"), digits)


class ArrayTracer(Tracer):
    __slots__ = ()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[k] for k in range(len(self))) if self._trace.is_open else iter(self._trace.real(self))

    def __contains__(self, item: Any) -> bool:
        return self._trace.plain(item) in self._trace.values(self, "`in`")

    def __setitem__(self, key: Any, value: Any) -> None:
        self._trace.apply(operator.setitem, (self, key, value), {})


class Number(Proxy):
    """A Python number or an extent. Kernels take it as a parameter, unless Python needs its value."""

    __slots__ = ("_name", "_symbol")

    def __init__(self, trace: Any, symbol: int, name: str = "number") -> None:
        self._trace, self._symbol, self._name = trace, symbol, name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._trace.symbols.values[self._symbol])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(self._trace.pin(self), name)

    def __bool__(self) -> bool:
        return bool(self._trace.symbols.holds(operator.truth, self._symbol))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._trace.pin(self), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (self._trace.pin(self),)


class ScalarNumber(Number):
    """One that a NumPy function has given."""

    __slots__ = ()
    __iter__ = None

    def __getitem__(self, key: Any) -> Any:
        return self._trace.pin(self)[key]


class Intercepted(Proxy):
    """A library's function, whose calls go to the trace; or an object, whose methods' calls do."""

    __slots__ = ("_target",)
    __array_ufunc__ = None  # type: ignore[assignment]

    def __init__(self, trace: Any, target: Any) -> None:
        self._trace, self._target = trace, target

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._trace.apply(self._target, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._trace.apply(self._target.__getitem__, (key,), {})

    def __or__(self, other: Any) -> Any:
        return self._target | self._trace.plain(other)

    def __ror__(self, other: Any) -> Any:
        return other | self._target

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._target)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if isinstance(found, str) and name.startswith("__"):
            return found
        if callable(found):
            return Intercepted(self._trace, found)
        self._trace.give_up(f"it reads .{name} of a library's object")
        return found

    def __eq__(self, other: object) -> bool:
        return bool(self._target == (other._target if type(other) is Intercepted else other))

    def __hash__(self) -> int:
        return hash(self._target)

    def __repr__(self) -> str:
        return repr(self._target)


def is_number(value: Any) -> bool:
    return type(value) in (Number, ScalarNumber, bool, int, float) or issubclass(type(value), np.number | np.bool_)


def is_tracer(value: Any) -> bool:
    return type(value) in (ArrayTracer, ScalarTracer)


def _operator(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    return lambda self, *others: self._trace.apply(function, (self, *others)[::order], {})


def _of_values(function: Callable[..., Any], what: str) -> Callable[..., Any]:
    return lambda self, *others: function(self._trace.values(self, what), *others)


def _arithmetic(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if all(map(is_number, others)):
            return self._trace.arithmetic(function, *(self, *others)[::order])
        if is_tracer(others[0]):
            return NotImplemented
        return function(*(self._trace.pin(self), *others)[::order])  # as in n * "text"

    return method


def _pinning(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    return lambda self, *others: function(*(self._trace.pin(self), *others)[::order])


for _name in (*BINARY, *OTHERS):
    _function = getattr(operator, f"__{_name}__")
    setattr(Tracer, f"__{_name}__", _operator(_function))
    setattr(Number, f"__{_name}__", _arithmetic(_function))
    if _name in BINARY:
        setattr(Tracer, f"__r{_name}__", _operator(_function, -1))
        setattr(Number, f"__r{_name}__", _arithmetic(_function, -1))
        setattr(ArrayTracer, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))
for _function in (*_CONVERSIONS, bool):
    _what = "a branch" if _function is bool else f"{_function.__name__}()"
    setattr(Tracer, f"__{_function.__name__}__", _of_values(_function, _what))
for _function in (*_CONVERSIONS, round, divmod, math.floor, math.ceil):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
ArrayTracer.__hash__ = None  # type: ignore[assignment]
Number.__rdivmod__ = _pinning(divmod, -1)  # type: ignore[attr-defined]
