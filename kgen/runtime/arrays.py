"""Turns what a caller gives into NumPy arrays, and checks the arrays that an op writes to."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.errors import shorten
from kgen.ir import dtypes
from kgen.ir.dtypes import DTYPES, DType
from kgen.runtime import device, foreign, subclasses, tensors

Array = np.ndarray[Any, Any]

NUMBERS = frozenset([bool, int, float, *np.sctypeDict.values()])
_MOST_AXES = 64
_ZEROS = bytes(16)


@lru_cache(maxsize=256)
def dtype_of(dtype: np.dtype) -> DType:
    return DTYPES[dtype.name]


@lru_cache(maxsize=256)
def known_dtype(dtype: np.dtype) -> DType | None:
    return DTYPES.get(dtype.name)


def check_dtype(op: str, dtype: np.dtype, what: str = "an array of") -> DType:
    try:
        return dtype_of(dtype)
    except KeyError:
        raise TypeError(f"{op}: cannot take {what} dtype {dtype}; it must be a float, integer or bool") from None


def named_dtype(op: str, given: Any) -> DType:
    """The value of a `dtype=` argument."""
    name = str(given).removeprefix("torch.") if tensors.is_dtype(given) else given
    if isinstance(name, str) and name in DTYPES:
        return DTYPES[name]
    try:
        return check_dtype(op, np.dtype(given), "the")
    except (ValueError, SyntaxError, TypeError) as error:
        raise TypeError(f"{op}: dtype={shorten(given)} is not a float, integer or bool dtype") from error


def as_array(op: str, value: Any) -> Any:
    """A plain or a device array of a dtype that kgen knows. It shares the memory of `value` if that has any.

    It is always a view of its own, so no other thread can change its shape once that has been checked.
    """
    if type(value) is not device.DeviceArray:
        value = value.view() if type(value) is np.ndarray else device.recognise(op, value) or _on_host(op, value)
    check_dtype(op, value.dtype)
    return value


def as_indices(op: str, value: Any) -> Any:
    """Like `as_array`, but in the machine's byte order, and of any dtype. An empty list holds integers."""
    if on_device := device.recognise(op, value):
        return on_device
    is_labelled = hasattr(value, "__array__") and not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__")
    array = _on_host(op, np.asarray(value) if is_labelled else value).view()  # only their order matters here
    if array.size == 0 and not isinstance(value, np.ndarray):
        return array.astype(np.intp)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _on_host(op: str, value: Any) -> Array:
    try:
        return np.asarray(_bare(op, value, _MOST_AXES))
    except ValueError as error:
        raise ValueError(f"{op}: cannot make an array of {shorten(value)}: {error}") from None


def _bare(op: str, value: Any, depth: int) -> Any:
    """What NumPy can make an array of without dropping a mask, units or a gradient."""
    if isinstance(value, np.ndarray | np.generic):
        subclasses.check_plain(op, type(value), np.ndarray if isinstance(value, np.ndarray) else value.dtype.type)
        return value
    if type(value) not in (list, tuple):
        if device.recognise(op, value):
            raise TypeError(f"{op}: cannot take a list of device arrays; stack them first")
        if (shared := foreign.view(op, value)) is not None:
            return shared
        if hasattr(value, "__array__"):  # it may have labels or units, which a result would lack
            raise TypeError(f"{op}: cannot take a {type(value).__name__} on the host; pass numpy.asarray of it")
    if not isinstance(value, Sequence) or isinstance(value, str) or NUMBERS.issuperset(map(type, value)):
        return value
    if not depth:
        raise ValueError("it is nested too deeply")
    return [_bare(op, item, depth - 1) for item in value]


def from_number(op: str, number: float, dtype: np.dtype) -> Array:
    """A Python number as a 0-d array."""
    try:
        return np.array(number if dtype.kind in "iub" else float(number), dtype)
    except OverflowError:
        size = shorten(number) if abs(number) < 10**100 else "a Python integer"
        raise OverflowError(f"{op}: {size} is out of bounds for {dtype}") from None


def as_target(op: str, value: Any, name: str = "out") -> Any:
    """An array to write to."""
    is_own = isinstance(value, np.ndarray | np.generic | device.DeviceArray)
    shared = value if is_own else device.recognise(op, value) or foreign.view(op, value, written=True)
    if shared is None or isinstance(value, np.generic):
        raise TypeError(f"{op}: {name} must be an array, not {type(value).__name__}")
    array = as_array(op, shared)
    if tensors.is_tensor(value):
        tensors.check_writable(op, value, name)
    if type(array) is np.ndarray and not array.flags.writeable:
        raise ValueError(f"{op}: {name} is read-only")
    return array


def as_targets(op: str, out: Any, count: int | None) -> list[Any]:
    """The arrays in an `out=` argument, of which there must be `count` if that is given."""
    if out is None:
        return []
    given = out if isinstance(out, tuple | list) and any(hasattr(item, "shape") for item in out) else [out]
    if count is not None and len(given) != count:
        raise ValueError(f"{op}: out must hold {count} array{'s' * (count > 1)}, not {len(given)}")
    return [as_target(op, item) for item in given]


def check_cast(op: str, source: DType, target: np.dtype, what: str = "the result", name: str = "out") -> None:
    if not dtypes.can_cast(source, dtype_of(target)):
        raise TypeError(f"{op}: cannot store {what}, of dtype {source}, in {name}, of dtype {target.name}")


def check_shape(op: str, out: Array, shape: tuple[int, ...]) -> None:
    if out.shape != shape:
        raise ValueError(f"{op}: out has shape {out.shape}, but the result has shape {shape}")


def empty_like(dtype: np.dtype, lead: Array, *others: Array) -> Array:
    """An array that is laid out as NumPy lays out a result: as its operands are if they agree, and else in C order."""
    telling = [x for x in (lead, *others) if 0 not in x.strides]
    if not telling or len(set(map(_order, telling))) > 1:
        return np.empty(lead.shape, dtype)
    return np.empty_like(telling[0], dtype)


def _order(array: Array) -> tuple[int, ...]:
    return tuple(sorted((d for d in range(array.ndim) if array.shape[d] > 1), key=lambda d: -abs(array.strides[d])))


def placeholder(shape: Sequence[int], dtype: np.dtype) -> Array:
    """An array of zeros that takes no memory, for checks to run on."""
    return np.ndarray(
        shape, dtype, _ZEROS if dtype.itemsize <= len(_ZEROS) else bytes(dtype.itemsize), 0, [0] * len(shape)
    )
