"""What codes stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kgen.errors import shorten

STORAGE = ("int8", "uint8", "int16", "int32")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Quantized:
    """A format of integer codes: real = (code - zero_point) * scale.

    The scale and the zero point are numbers, or arrays that broadcast against the codes. It keeps read-only copies.
    """

    dtype: np.dtype[Any]
    scale: NDArray[np.float32]
    zero_point: NDArray[Any]

    def __init__(self, dtype: DTypeLike, scale: ArrayLike, zero_point: ArrayLike = 0) -> None:
        storage = _storage(dtype)
        vars(self).update(dtype=storage, scale=_scale(scale), zero_point=_zero_point(zero_point, storage))
        try:
            np.broadcast_shapes(*(shapes := (self.scale.shape, self.zero_point.shape)))
        except ValueError:
            problem = "a scale of shape {} does not broadcast with a zero point of shape {}".format(*shapes)
            raise ValueError(f"Quantized: {problem}") from None

    def __repr__(self) -> str:
        scale, zero_point = (np.array2string(x, separator=", ") for x in (self.scale, self.zero_point))
        return f"Quantized({self.dtype.name!r}, scale={scale}, zero_point={zero_point})"

    def __reduce__(self) -> Any:
        return Quantized, (self.dtype.name, self.scale, self.zero_point)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantized) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return self.dtype, *((x.shape, x.tobytes()) for x in (self.scale, self.zero_point))


def _storage(given: Any) -> np.dtype[Any]:
    name: str
    try:
        name = np.dtype(given).name
    except (TypeError, ValueError):
        name = str(given).removeprefix("torch.")
    if name not in STORAGE:
        raise TypeError(f"Quantized: codes are int8, uint8, int16 or int32, not {shorten(name)}")
    return np.dtype(name)


def _scale(given: ArrayLike) -> NDArray[np.float32]:
    numbers = _numbers(given, "scale")
    with np.errstate(all="ignore"):
        scale = numbers.astype(np.float32)
    if (wrong := numbers[~(np.isfinite(scale) & (scale > 0))]).size:
        raise ValueError(f"Quantized: a scale must be positive and finite in float32, not {wrong[0]:g}")
    return _frozen(scale)


def _zero_point(given: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    numbers, limits = _numbers(given, "zero point"), np.iinfo(dtype)
    if (wrong := numbers[numbers != np.clip(np.rint(numbers), limits.min, limits.max)]).size:
        rule = f"a zero point of {dtype} must be a whole number from {limits.min} to {limits.max}"
        raise ValueError(f"Quantized: {rule}, not {wrong[0]:.12g}")
    return _frozen(numbers.astype(dtype))


def _numbers(given: ArrayLike, what: str) -> NDArray[np.float64]:
    array = np.asarray(min(max(given, -(2**1023)), 2**1023) * 1.0 if type(given) is int else given)
    if array.dtype == bool or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(f"Quantized: a {what} is a real number or an array of them, not {shorten(given)}")
    return array.astype(np.float64)


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Over bytes, so that not even its flags can make it writable."""
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
