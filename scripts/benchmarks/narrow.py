"""Short axes and powers: plain NumPy, the same under kgen and JAX, and Numba's parallel loops. All allocate."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import Array, Workload

Call = Callable[[], Any]

_MEAN, _GAIN = np.array([123.7, 116.3, 103.5], np.float32), np.array([0.0171, 0.0175, 0.0174], np.float32)
_EXPONENTS = {"x ** n for 2,": 2.0, "x ** n for 0.5,": 0.5}


def forces(p: Any) -> Any:
    d = p[None] - p[:, None]
    return (d * ((d * d).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(1)


def nearest(x: Any, centres: Any) -> Any:
    return ((x[:, None] - centres) ** 2).sum(-1).argmin(1)


def planes(frame: Any) -> Any:
    return ((frame - _MEAN) * _GAIN).transpose(2, 0, 1).copy()


def pool(x: Any) -> Any:
    return x.reshape(x.shape[0], x.shape[1] // 2, 2, x.shape[2] // 2, 2).max((2, 4))


FORMULAS: dict[str, Callable[..., Any]] = {
    "forces": forces,
    "nearest": nearest,
    "HWC to CHW": planes,
    "max pooling": pool,
    "add": lambda x, y: x + y,
    "x ** 1.7": lambda x: x**1.7,
    **dict.fromkeys(_EXPONENTS, lambda x, n: x**n),
}


def _arguments(work: Workload, operands: list[Any]) -> list[Any]:
    return [*operands, _EXPONENTS[work.op]] if work.op in _EXPONENTS else operands


def with_numpy(work: Workload, operands: list[Array]) -> Call:
    return partial(FORMULAS[work.op], *_arguments(work, operands))


def with_kgen(work: Workload, operands: list[Array]) -> Call:
    import kgen

    return partial(kgen.fuse(FORMULAS[work.op]), *_arguments(work, operands))


def with_jax(work: Workload, operands: list[Array]) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    function, given = jax.jit(FORMULAS[work.op]), _arguments(work, list(map(jax.numpy.array, operands)))
    return lambda: function(*given).block_until_ready()


def with_numba(work: Workload, operands: list[Array]) -> Call:
    import numba

    def forces(p: Any) -> Any:
        out = np.empty_like(p)
        for i in numba.prange(len(p)):
            fx = fy = fz = 0.0
            for j in range(len(p)):
                dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
                weight = (dx * dx + dy * dy + dz * dz + 0.01) ** -1.5
                fx, fy, fz = fx + dx * weight, fy + dy * weight, fz + dz * weight
            out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz
        return out

    def nearest(x: Any, centres: Any) -> Any:
        out = np.empty(len(x), np.int64)
        for i in numba.prange(len(x)):
            least, place = np.float32(1e30), 0
            for j in range(len(centres)):
                total = np.float32(0)
                for k in range(x.shape[1]):
                    total += (x[i, k] - centres[j, k]) ** 2
                if total < least:
                    least, place = total, j
            out[i] = place
        return out

    def planes(frame: Any) -> Any:
        out = np.empty((3, frame.shape[0], frame.shape[1]), np.float32)
        for y in numba.prange(frame.shape[0]):
            for c in range(3):
                for x in range(frame.shape[1]):
                    out[c, y, x] = (frame[y, x, c] - _MEAN[c]) * _GAIN[c]
        return out

    def pool(x: Any) -> Any:
        out = np.empty((len(x), x.shape[1] // 2, x.shape[2] // 2), x.dtype)
        for n in numba.prange(len(x)):
            for i in range(out.shape[1]):
                upper, lower = x[n, 2 * i], x[n, 2 * i + 1]
                for j in range(out.shape[2]):
                    out[n, i, j] = max(upper[2 * j], upper[2 * j + 1], lower[2 * j], lower[2 * j + 1])
        return out

    def add(x: Any, y: Any) -> Any:
        out = np.empty_like(x)
        for i in numba.prange(len(x)):
            for k in range(x.shape[1]):
                out[i, k] = x[i, k] + y[i, 0]
        return out

    loops = {"forces": forces, "nearest": nearest, "HWC to CHW": planes, "max pooling": pool, "add": add}
    function = numba.njit(loops.get(work.op, FORMULAS[work.op]), parallel=True, fastmath=True)
    return partial(function, *_arguments(work, operands))


LIBRARIES = {"kgen": with_kgen, "numpy": with_numpy, "jax": with_jax, "numba": with_numba}


def is_right(work: Workload, operands: list[Array], result: Any) -> bool:
    """Either of two centres will do where they are all but equally near."""
    actual, expected = np.asarray(result), with_numpy(work, operands)()
    if work.op == "nearest":
        actual, expected = (((operands[0] - operands[1][chosen]) ** 2).sum(1) for chosen in (actual, expected))
    return actual.shape == expected.shape and actual.flags.c_contiguous and np.allclose(actual, expected, 1e-5, 1e-6)
