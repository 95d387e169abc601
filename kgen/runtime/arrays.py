"""Turns what a caller gives into NumPy arrays, and checks the arrays that an op writes to."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.runtime.native import Plan, Status
from kgen.spec import dtypes
from kgen.spec.dtypes import DTYPES, DType
from kgen.spec.errors import shorten

Array = np.ndarray[Any, Any]


@lru_cache(maxsize=256)
def dtype_of(dtype: np.dtype) -> DType:
    return DTYPES[dtype.name]


def check_dtype(op: str, dtype: np.dtype, what: str = "an array of") -> DType:
    try:
        return dtype_of(dtype)
    except KeyError:
        raise TypeError(f"{op}: cannot take {what} dtype {dtype}; it must be a float, integer or bool") from None


def named_dtype(op: str, given: Any) -> DType:
    """The value of a `dtype=` argument."""
    if isinstance(given, str) and given in DTYPES:
        return DTYPES[given]
    try:
        return check_dtype(op, np.dtype(given), "the")
    except (ValueError, SyntaxError, TypeError) as error:
        raise TypeError(f"{op}: dtype={shorten(given)} is not a float, integer or bool dtype") from error


def as_array(op: str, value: Any) -> Array:
    """A plain array of a dtype that kgen knows, which shares the memory of `value` if that has any."""
    if type(value) is not np.ndarray:
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            raise TypeError(f"{op}: cannot take a masked array, since its mask would be ignored")
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{op}: cannot make an array of {shorten(value)}: {error}") from None
    array: Array = value
    check_dtype(op, array.dtype)
    return array


def as_target(op: str, value: Any, name: str = "out") -> Array:
    """An array to write to."""
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{op}: {name} must be an array, not {type(value).__name__}")
    array = as_array(op, value)
    if not array.flags.writeable:
        raise ValueError(f"{op}: {name} is read-only")
    return array


def as_targets(op: str, out: Any, count: int) -> list[Array]:
    """The arrays in an `out=` argument that isn't None."""
    given = out if isinstance(out, tuple | list) and any(isinstance(item, np.ndarray) for item in out) else [out]
    if len(given) != count:
        raise ValueError(f"{op}: out must hold {count} array{'s' * (count > 1)}, not {len(given)}")
    return [as_target(op, item) for item in given]


def check_cast(op: str, source: DType, target: np.dtype, what: str = "the result", name: str = "out") -> None:
    if not dtypes.can_cast(source, dtype_of(target)):
        raise TypeError(f"{op}: cannot store {what}, of dtype {source}, in {name}, of dtype {target.name}")


def check_shape(op: str, out: Array, shape: tuple[int, ...]) -> None:
    if out.shape != shape:
        raise ValueError(f"{op}: out has shape {out.shape}, but the result has shape {shape}")


def empty_like(lead: Array, dtype: np.dtype) -> Array:
    """An array that is laid out as `lead` is, so that both are walked in order."""
    return np.empty(lead.shape, dtype) if 0 in lead.strides else np.empty_like(lead, dtype)


def returned(results: Sequence[Array], out: Any) -> Any:
    """What a call returns: the caller's own objects, or new arrays with 0-d ones as scalars."""
    if out is not None:
        results = out if isinstance(out, tuple | list) else [out]
    else:
        results = [array if array.ndim else array[()] for array in results]
    return results[0] if len(results) == 1 else tuple(results)


def run(op: str, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Runs a plan on arrays that it suits. Outputs that overlap other operands go through new arrays."""
    operands = (*inputs, *outputs)
    status = plan.run(plan.address, id(operands))
    if status == Status.OVERLAP:
        apart = [empty_like(out, out.dtype) for out in outputs]
        run(op, plan, inputs, apart)
        for out, result in zip(outputs, apart, strict=True):
            np.copyto(out, result)
    elif status == Status.NO_MEMORY:
        raise MemoryError(f"{op}: there is no memory for its workspace")
    elif status != Status.OK:
        raise ValueError(f"{op}: an array changed during the call ({Status(status).name})")
