"""Print the worst error of each inexact elementwise op, in ULP, and exit 1 if one is past its bound.

Unary ops take every float16, bfloat16 and float32 input, against NumPy and SciPy in float64. Binary
ops take random pairs, and float64 random inputs, against mpmath. It needs a checkout with its tests.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from scipy import special

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import reference  # noqa: E402

import kgen  # noqa: E402

Array = np.ndarray[Any, Any]

CHUNK = 1 << 15
mp.mp.dps = 30
INEXACT = [name for name, mode in reference.ELEMWISE.items() if mode.ulps]

# Elsewhere NumPy's extended precision is the reference for float64.
IN_MPMATH: dict[str, Callable[[Any], Any]] = {
    "erf": mp.erf,
    "erfc": lambda x: mp.erfc(min(max(x, -40), 40)),
    "gelu": lambda x: x * mp.ncdf(min(max(x, -60), 60)),
    "ndtr": lambda x: mp.ncdf(min(max(x, -60), 60)),
    "erfinv": lambda x: _erfinv(x) if abs(x) <= 1 else mp.nan,
    "erfcinv": lambda x: _erfcinv(x) if 0 < x < 2 else {0: mp.inf, 2: -mp.inf}.get(x, mp.nan),
}

# In float64 only these have a bound. The others' errors are reported.
FLOAT64_BOUNDS = {"exp": 2, "log": 2, "tanh": 2, "erf": 2, "sin": 2, "cos": 2, "sigmoid": 4}
FLOAT64_BOUNDS |= {"exp2": 2, "log2": 2, "log10": 2, "hypot": 1, "cbrt": 1}


def _erfinv(x: Any) -> Any:
    """Newton's method from SciPy's value, which is far quicker than mpmath's own search."""
    y = mp.mpf(float(special.erfinv(float(x))))
    for _ in range(2 * (abs(x) < 1)):
        y -= (mp.erf(y) - x) * mp.sqrt(mp.pi) / 2 * mp.exp(y * y)
    return y


def _erfcinv(x: Any) -> Any:
    if x > 1e-6:
        return _erfinv(1 - x) if x <= 1 else -_erfcinv(2 - x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / x), mp.sqrt(-mp.log(x)))


def inputs(dtype: np.dtype, arity: int, step: int) -> Iterator[list[Array]]:
    """Every `step`th bit pattern or, where there are too many, a sample that shrinks with `step`."""
    bits = np.dtype(f"u{dtype.itemsize}")
    if arity == 1 and dtype.itemsize < 8:
        step, end = step if dtype.itemsize == 4 else 1, 1 << 8 * dtype.itemsize
        offsets = np.arange(0, CHUNK * step, step, dtype=bits)
        for first in range(0, end, CHUNK * step):
            yield [(offsets + bits.type(first)).view(dtype)]
        return
    rng, size = np.random.default_rng(0), 1024
    for _ in range(max(1, 4096 // step)):
        choices = [
            [
                np.frombuffer(rng.bytes(size * dtype.itemsize), dtype),
                (rng.standard_normal(size) * 2.0 ** rng.integers(-6, 11, size)).astype(dtype),
                rng.uniform(-2, 2, size).astype(dtype),
                (1 + rng.standard_normal(size) * 2.0 ** rng.integers(-50, 0, size)).astype(dtype),
            ]
            for _ in range(arity)
        ]
        yield [rng.permutation(np.concatenate(kinds)) for kinds in choices]


@cache
def _own_ops() -> Any:
    return kgen.load(Path(__file__).with_suffix(".toml"))


def _might_exceed(worst: float, actual: Array, expected: Array) -> Array:
    """Rules most float32 results out more quickly than their errors can be worked out."""
    binade = (expected.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
    return np.flatnonzero(_own_ops().might_exceed(actual, expected, binade, worst))


def _expected(mode: Any, operands: list[Array], *, in_order: bool) -> Array:
    """Where a run of neighbouring inputs has one result throughout a sample, it lies outside the
    function's domain or where that has levelled off. The reference is slowest there, and is spared."""
    if in_order:
        sample = reference.exact(mode, np.append(operands[0][::1024], operands[0][-1]))
        if np.all(sample == sample[0]) or np.all(np.isnan(sample)):
            return np.full(len(operands[0]), sample[0])
    wide = np.longdouble if operands[0].dtype == np.float64 else np.float64
    return np.asarray(reference.exact(mode, *operands), wide)


def worst_error(name: str, dtype: np.dtype, step: int) -> float:
    """A result that is within the op's absolute allowance counts as exact."""
    mode, worst = reference.ELEMWISE[name], 0.0
    is_slow = dtype == np.float64 and name in IN_MPMATH
    for operands in inputs(dtype, mode.arity, step * (1024 if is_slow else 1)):
        actual = getattr(kgen.ops, name)(*operands)
        with np.errstate(all="ignore"):
            expected = _expected(mode, operands, in_order=step == 1 and dtype == np.float32 and mode.arity == 1)
            if is_slow:
                finite = np.isfinite(operands[0])
                expected[finite] = [np.longdouble(str(IN_MPMATH[name](mp.mpf(x)))) for x in operands[0][finite]]
            if dtype == np.float32:
                suspects = _might_exceed(worst, actual, expected)
                actual, expected = actual[suspects], expected[suspects]
            if not len(actual):
                continue
            errors = reference.ulps(actual, expected)
            if mode.absolute:
                errors[reference.is_near(mode, actual, expected)] = 0
        worst = max(worst, float(errors.max()))
    return worst


def bound(name: str, dtype: np.dtype) -> float:
    by_size = {2: reference.HALF_ULPS, 4: reference.ELEMWISE[name].ulps, 8: FLOAT64_BOUNDS.get(name, np.inf)}
    return float(by_size[dtype.itemsize])


def _row(name: str, step: int) -> list[float]:
    kgen.set_num_threads(1)
    return [worst_error(name, dtype, step) for dtype in reference.FLOATS]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=INEXACT)
    parser.add_argument("--step", type=int, default=1, help="take every Nth float32 input, and fewer random ones")
    parser.add_argument("--jobs", type=int, default=kgen.get_num_threads())
    options = parser.parse_args()
    print(f"| op | {' | '.join(map(str, reference.FLOATS))} |\n|---|--:|--:|--:|--:|")
    failed = False
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, errors in zip(options.ops, pool.map(partial(_row, step=options.step), options.ops), strict=True):
            over = [error > bound(name, dtype) for error, dtype in zip(errors, reference.FLOATS, strict=True)]
            cells = (f"{error:.2f}{' (too high)' * bad}" for error, bad in zip(errors, over, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            failed |= any(over)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
