"""Each primitive in plain NumPy. None of the kernels' code is used."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from kgen.ir.primitives import PRIMITIVES

ROUNDED = {"+", "-", "*", "/", "sqrt", "%", "//"}  # once, and so to the same bits everywhere


def _each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return np.vectorize(function, otypes=[np.float64])


def _erfcinv(y: float) -> float:
    if not 0 < y < 2:
        return math.inf if y == 0 else -math.inf if y == 2 else math.nan
    if y > 1e-300:
        return -NormalDist().inv_cdf(y / 2) / math.sqrt(2)
    x = 27.0
    for _ in range(8):  # y / 2 might underflow, so this solves the asymptotic series of erfc for x
        series = sum(math.prod(-(2 * j + 1) / (2 * x * x) for j in range(n)) for n in range(8))
        x = math.sqrt(math.log(series / (x * math.sqrt(math.pi))) - math.log(y))
    return x


def _erfinv(y: float) -> float:
    x = math.copysign(_erfcinv(1 - abs(y)), y)
    return x - (math.erf(x) - y) * math.sqrt(math.pi) / 2 * math.exp(x * x) if abs(y) < 0.5 else x


def _sigmoid(x: Any) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return base**exponent
    odd = np.where(exponent % 2 == 1, base, 1) * (abs(base) == 1)
    return np.where(exponent < 0, odd, base ** np.maximum(exponent, 0))


def _extreme(function: np.ufunc, on_zeros: np.ufunc) -> Callable[[Any, Any], Any]:
    """NumPy doesn't order the two zeros."""

    def extreme(a: Any, b: Any) -> Any:
        zero = np.where(on_zeros(np.signbit(a), np.signbit(b)), -abs(a), abs(a)) if a.dtype.kind == "f" else a
        return np.where((a == 0) & (b == 0), zero, function(a, b))

    return extreme


IN_NUMPY: dict[str, Callable[..., Any]] = {name: each.fold for name, each in PRIMITIVES.items() if each.fold} | {
    "**": _power,
    "maximum": _extreme(np.maximum, np.logical_and),
    "minimum": _extreme(np.minimum, np.logical_or),
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    "sigmoid": _sigmoid,
    "silu": lambda x: np.maximum(x, -1e4) * _sigmoid(x.astype(np.longdouble)),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "erfinv": _each(_erfinv),
    "erfcinv": _each(_erfcinv),
    "normal_cdf": _each(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
}
