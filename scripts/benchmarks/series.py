"""The rolling and grouped workloads in each library. A function gives the call to time, or None if it has no way.

A window is shorter at the start of its axis. Every library is told the number of groups.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import Array, Workload

Call = Callable[[], Any]


def with_kgen(work: Workload, operands: list[Array], out: Array) -> Call:
    import kgen

    op, x = getattr(kgen.ops, work.op), operands[0]
    if work.window:
        return partial(kgen.rolling, op, x, window=work.window, axis=work.axis or 0, out=out)
    return partial(kgen.grouped, op, x, labels=operands[1], size=work.groups, out=out)


def with_bottleneck(work: Workload, operands: list[Array], out: Array) -> Call:
    import bottleneck

    return partial(getattr(bottleneck, f"move_{work.op}"), *operands, work.window, min_count=1, axis=work.axis or 0)


def with_numbagg(work: Workload, operands: list[Array], out: Array) -> Call | None:
    import numbagg

    if work.groups:
        grouped = getattr(numbagg, f"group_nan{work.op}")
        return lambda: grouped(*operands, num_labels=work.groups, axis=0).T
    move = getattr(numbagg, f"move_{work.op}", None)
    return move and partial(move, *operands, window=work.window, min_count=1, axis=work.axis or 0, out=out)


def with_pandas(work: Workload, operands: list[Array], out: Array) -> Call | None:
    """Only on vectors, as with Polars: a frame holds each column apart, so it has no such layout as a matrix."""
    import pandas

    if operands[0].ndim > 1:
        return None
    windows = pandas.Series(operands[0]).rolling(work.window, min_periods=1)
    return partial(getattr(windows, work.op), **({"ddof": 0} if work.op == "std" else {}))


def with_polars(work: Workload, operands: list[Array], out: Array) -> Call | None:
    import polars

    if operands[0].ndim > 1:
        return None
    rolling = getattr(polars.Series(operands[0]), f"rolling_{work.op}")
    return partial(rolling, work.window, min_samples=1, **({"ddof": 0} if work.op == "std" else {}))


def with_jax(work: Workload, operands: list[Array], out: Array) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    segments = getattr(jax.ops, f"segment_{work.op}")
    function = jax.jit(partial(segments, num_segments=work.groups, indices_are_sorted=work.is_sorted))
    arrays = [jax.numpy.array(array) for array in operands]
    return lambda: function(*arrays).block_until_ready()


def with_numpy(work: Workload, operands: list[Array], out: Array) -> Call:
    x, labels = operands
    if work.is_sorted:
        return lambda: _UFUNCS[work.op].reduceat(x, labels.searchsorted(np.arange(work.groups)), out=out)
    if x.ndim == 1:
        return partial(np.bincount, labels, x, work.groups)
    return lambda: np.stack([np.bincount(labels, column, work.groups) for column in x.T], axis=1, out=out)


LIBRARIES: dict[str, Callable[[Workload, list[Array], Array], Call | None]] = {
    "kgen": with_kgen,
    "bottleneck": with_bottleneck,
    "numbagg": with_numbagg,
    "pandas": with_pandas,
    "polars": with_polars,
    "jax": with_jax,
    "numpy": with_numpy,
}

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum}


def expected(work: Workload, operands: list[Array], library: str) -> Array:
    """By other means than any library's above. numbagg's deviation has ddof=1, and no option for that."""
    if work.groups:
        x, labels = operands
        result = np.full((work.groups, *x.shape[1:]), 0.0 if work.op == "sum" else -np.inf)
        _UFUNCS[work.op].at(result, labels, x)
        return result
    x = np.moveaxis(operands[0], work.axis or 0, -1)
    return np.moveaxis(_rolled(work.op, x, work.window, ddof=int(library == "numbagg")), -1, work.axis or 0)


def _rolled(op: str, x: Array, window: int, ddof: int) -> Array:
    from scipy import ndimage

    if op == "max":
        return np.asarray(ndimage.maximum_filter1d(x, window, mode="nearest", origin=(window - 1) // 2))
    counts = np.minimum(np.arange(1, x.shape[-1] + 1), window)

    def mean(terms: Array) -> Array:
        sums = terms.cumsum(-1)
        sums[..., window:] -= sums[..., :-window]
        return np.asarray(sums / counts)

    if op == "mean":
        return mean(x)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt((mean(x * x) - mean(x) ** 2) * counts / (counts - ddof)))
