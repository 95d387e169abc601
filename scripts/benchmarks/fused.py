"""The fused workloads in each library that compiles such code. Each call allocates its result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import Array, Workload

Call = Callable[[], Any]


def formulas(xp: Any, silu: Callable[[Any], Any], softmax: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """`xp` has NumPy's functions. A library may use its own softmax."""

    def written_out(x: Any) -> Any:
        e = xp.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    return {
        "swiglu": lambda x, w, y: silu(x + w) * y,
        "distance": lambda x, y: ((x - y) ** 2).sum(1),
        "softmax": softmax or written_out,
        "rms_norm": lambda x, w: x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w,
    }


def expected(work: Workload, operands: list[Array]) -> Array:
    return np.asarray(formulas(np, lambda x: x / (1 + np.exp(-x)))[work.op](*(x.astype(float) for x in operands)))


def with_kgen(op: str, operands: list[Any]) -> Call | None:
    import kgen

    return partial(kgen.fuse(formulas(np, kgen.ops.silu)[op]), *operands)


def with_torch(op: str, operands: list[Any]) -> Call | None:
    import torch

    torch.compiler.reset()
    function = formulas(torch, torch.nn.functional.silu, lambda x: x.softmax(-1))[op]
    return partial(torch.compile(function, dynamic=False), *map(torch.as_tensor, operands))


def with_jax(op: str, operands: list[Any]) -> Call | None:
    import jax

    function, arrays = (
        jax.jit(formulas(jax.numpy, jax.nn.silu, jax.nn.softmax)[op]),
        list(map(jax.numpy.array, operands)),
    )
    return lambda: function(*arrays).block_until_ready()


def with_numexpr(op: str, operands: list[Any]) -> Call | None:
    """It cannot broadcast a reduction back."""
    import numexpr

    if op not in ("swiglu", "distance"):
        return None
    text, names = (
        ("(x + w) / (1 + exp(-(x + w))) * y", "xwy") if op == "swiglu" else ("sum((x - y) ** 2, axis=1)", "xy")
    )
    return partial(numexpr.evaluate, text, dict(zip(names, operands, strict=True)))


def with_numba(op: str, operands: list[Any]) -> Call | None:
    import numba

    one, zero = np.float32(1), np.float32(0)

    def swiglu(x: Any, w: Any, y: Any) -> Any:
        out = np.empty_like(x)
        for r in numba.prange(x.shape[0]):
            for i in range(x.shape[1]):
                out[r, i] = (x[r, i] + w[i]) / (one + np.exp(-(x[r, i] + w[i]))) * y[r, i]
        return out

    def distance(x: Any, y: Any) -> Any:
        out = np.empty(x.shape[0], x.dtype)
        for r in numba.prange(x.shape[0]):
            total = zero
            for i in range(x.shape[1]):
                total += (x[r, i] - y[r, i]) * (x[r, i] - y[r, i])
            out[r] = total
        return out

    def softmax(x: Any) -> Any:
        out = np.empty_like(x)
        for r in numba.prange(x.shape[0]):
            top, total = x[r].max(), zero
            for i in range(x.shape[1]):
                out[r, i] = np.exp(x[r, i] - top)
                total += out[r, i]
            for i in range(x.shape[1]):
                out[r, i] /= total
        return out

    def rms_norm(x: Any, w: Any) -> Any:
        out = np.empty_like(x)
        for r in numba.prange(x.shape[0]):
            total = zero
            for i in range(x.shape[1]):
                total += x[r, i] * x[r, i]
            scale = one / np.float32(np.sqrt(total / x.shape[1] + 1e-6))
            for i in range(x.shape[1]):
                out[r, i] = x[r, i] * scale * w[i]
        return out

    return partial(numba.njit(locals()[op], parallel=True, fastmath=True), *operands)


LIBRARIES = {"kgen": with_kgen, "torch": with_torch, "jax": with_jax, "numba": with_numba, "numexpr": with_numexpr}
