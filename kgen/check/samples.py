"""The values that a spec is checked on. All lie within its `ranges`, where it states them."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from ml_dtypes import finfo

from kgen.errors import SpecError
from kgen.ir.dtypes import DType
from kgen.spec.model import Computation

Array = np.ndarray[Any, Any]


class Kind(Enum):
    SIMPLE = "small whole numbers, which tie often and read well"
    ORDINARY = "floats of moderate size, and any integers"
    NEAR_ONE = "floats whose products stay in range along a long axis"
    NOT_FINITE = "simple values, with infinities and NaN"
    EXTREME = "also the largest and the smallest floats"


def draw(
    rng: np.random.Generator, spec: Computation, dtype: DType, kind: Kind, shape: tuple[int, ...]
) -> dict[str, Array]:
    return {name: _values(rng, spec, name, dtype, kind, shape) for name in spec.args}


def of_any_scale(rng: np.random.Generator, dtype: DType, landmarks: Sequence[float], count: int) -> Array:
    """Values of all sizes, and those at and around some landmarks, such as a spec's own constants."""
    spread = rng.choice([-1, 1], count) * 2.0 ** rng.uniform(-12 * dtype.is_float, 30, count)
    near = rng.choice([0, *landmarks], count) * rng.choice([1, 1, 1, -1, 0.5, 0.75, 2], count)
    values = np.where(rng.random(count) < 0.5, spread, near + rng.choice([0, 0, 0, -1, 1], count))
    lowest, highest = (-1e30, 1e30) if dtype.is_float else np.clip(np.array(dtype.limits, float), -(2**62), 2**62)
    return np.asarray(np.clip(values, lowest, highest)).astype(dtype.numpy)


def _values(rng: np.random.Generator, spec: Computation, name: str, dtype: DType, kind: Kind, shape: Any) -> Array:
    low, high = spec.ranges.get(name, dtype.limits)
    low, high = max(low, dtype.limits[0]), min(high, dtype.limits[1])
    if not dtype.is_float:
        low, high = math.ceil(low), math.floor(high)
    if low > high:
        raise SpecError(f"no {dtype} lies in the range of {name}", spec.file, spec.table, "ranges")
    ends = [end for end in (low, high) if name in spec.ranges or kind is not Kind.SIMPLE]
    simple = [value for value in range(-3, 4) if low <= value <= high]
    if not dtype.is_float:
        few = rng.choice(np.array(simple + ends, dtype.numpy), shape)
        anything = rng.integers(int(low), int(high), shape, dtype.numpy, endpoint=True)
        return np.asarray(np.where(rng.random(shape) < (kind is Kind.SIMPLE or 0.5), few, anything))

    if name in spec.ranges:
        largest = float(finfo(dtype.numpy).max)
        spread = rng.uniform(max(low, -largest), min(high, largest), shape)
        few = rng.choice(np.clip(np.array(simple + ends, float), -largest, largest), shape)
        values = np.where(rng.random(shape) < (kind is Kind.SIMPLE or 0.1), few, spread).astype(dtype.numpy)
        stays = (low <= values.astype(float)) & (values.astype(float) <= high)
        return np.asarray(np.where(stays, values, few.astype(dtype.numpy)))
    if kind is Kind.ORDINARY:
        return np.asarray(rng.standard_normal(shape) * 2.0 ** rng.integers(-3, 3, shape)).astype(dtype.numpy)
    if kind is Kind.NEAR_ONE:
        return np.asarray(rng.choice([-1, 1], shape) * 1.1 ** rng.uniform(-1, 1, shape)).astype(dtype.numpy)
    info, odd = finfo(dtype.numpy), [] if kind is Kind.SIMPLE else [-0.0, np.inf, -np.inf, np.nan]
    sizes: list[Any] = [info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 100, info.max] * (
        kind is Kind.EXTREME
    )
    return np.asarray(
        rng.choice([*simple, *odd, *(sign * float(size) for size in sizes for sign in (1, -1))], shape)
    ).astype(dtype.numpy)
