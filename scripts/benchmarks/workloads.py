"""What is measured."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Extents = tuple[int, ...]

K, M = 1 << 10, 1 << 20


class Workload(NamedTuple):
    group: str
    op: str
    shapes: tuple[Extents, ...]  # of the operands; for a mesh op, of the data and the selection
    dtype: str = "float32"
    axis: int | None = None
    transposed: bool = False  # the last operand
    window: int = 0
    groups: int = 0  # along the first axis. Their labels are one more operand
    is_sorted: bool = False  # the labels

    @property
    def name(self) -> str:
        sizes = [_count(shape[0]) if len(shape) == 1 else str(shape) for shape in self.shapes]
        operands = " of ".join(sizes[::-1]) if self.group.endswith("index") else ", ".join(dict.fromkeys(sizes))
        details = [self.dtype] * (self.dtype != "float32") + [f"axis {self.axis}"] * (self.axis is not None)
        details += [f"window {self.window}"] * bool(self.window)
        details += [f"{self.groups}{' sorted' * self.is_sorted} groups"] * bool(self.groups)
        return ", ".join([f"{self.op} {operands}", *details, *["one transposed"] * self.transposed])

    @property
    def is_fused(self) -> bool:
        return self.group.endswith("fused")

    @property
    def is_series(self) -> bool:
        return bool(self.window or self.groups)

    def operands(self, seed: int = 0) -> list[Array]:
        rng = np.random.default_rng(seed)
        arrays = [self._values(rng, shape) for shape in self.shapes]
        if self.transposed:
            arrays[-1] = np.ascontiguousarray(arrays[-1].T).T
        return [*arrays, self._labels(rng)] if self.groups else arrays

    def indices(self) -> dict[int, Array]:
        """For each axis that the selection changes. Some repeat."""
        if self.op not in ("mesh", "incr"):
            return {}
        rng, pairs = np.random.default_rng(1), enumerate(zip(*self.shapes, strict=True))
        return {axis: rng.integers(0, extent, count) for axis, (extent, count) in pairs if count != extent}

    def _labels(self, rng: np.random.Generator) -> Array:
        """No group is empty, since libraries differ on the maximum of such a one."""
        labels = np.append(np.arange(self.groups), rng.integers(self.groups, size=self.shapes[0][0] - self.groups))
        return np.sort(labels) if self.is_sorted else rng.permutation(labels)

    def _values(self, rng: np.random.Generator, shape: Extents) -> Array:
        if self.group == "quantized" and self.dtype == "uint8":
            return rng.integers(0, 256, shape, np.uint8)
        if "int" in self.dtype:
            return rng.integers(1, 100, shape).astype(self.dtype)
        values = rng.standard_normal(shape, np.float32)
        return (abs(values) + 0.1 if self.op == "log" or "**" in self.op else values).astype(self.dtype)


def _count(n: int) -> str:
    return f"{n // M}M" if n % M == 0 else f"{n // K}K" if n % K == 0 and n > 4 * K else str(n)


def _binary(group: str, op: str, *shape: int, **options: Any) -> Workload:
    return Workload(group, op, (shape, shape), **options)


def _unary(group: str, op: str, *shape: int, **options: Any) -> Workload:
    return Workload(group, op, (shape,), **options)


_LAYER = (4096, 1024)

STANDARD = [
    _binary("elemwise", "add", 16 * M),
    _binary("elemwise", "add", 64 * K),
    _binary("elemwise", "add", 4 * M, dtype="float16"),
    _binary("elemwise", "add", 4 * M, dtype="int8"),
    Workload("elemwise", "add", ((32, 64, 56, 56), (1, 64, 1, 1))),
    Workload("elemwise", "add", ((1080, 1920, 3), (3,))),
    _binary("elemwise", "add", 2048, 2048, transposed=True),
    *(_unary("elemwise", op, M) for op in ("exp", "log", "tanh", "sigmoid", "gelu")),
    _binary("elemwise", "floor_div", M, dtype="int32"),
    _unary("axis", "argmax", 16 * M),
    _unary("axis", "argmax", 64, 50257, axis=1),
    _unary("axis", "argmax", 64, 50257, axis=1, dtype="float16"),
    _unary("axis", "argmax", 400000, 10, axis=1),
    _unary("axis", "argmax", 4, 21, 256, 256, axis=1),
    _unary("axis", "cumsum", 16 * M),
    _unary("axis", "cumsum", 1024, 1024, axis=1),
    _unary("axis", "cumsum", 2048, 2048, axis=0),
    _unary("axis", "cumsum", M, dtype="int32"),
    _unary("axis", "sum", 4096, 1024, axis=1),
    _unary("axis", "sum", 2 * M, 3, axis=0),
    _unary("index", "diag", 4096),
    *(
        Workload("index", op, shapes)
        for op in ("mesh", "incr")
        for shapes in (((2048, 2048), (1024, 1024)), ((50000, 256), (25000, 256)))
    ),
    Workload("fused", "swiglu", (_LAYER, _LAYER[1:], _LAYER)),
    _binary("fused", "distance", *_LAYER),
    _unary("fused", "softmax", *_LAYER),
    Workload("fused", "rms_norm", (_LAYER, _LAYER[1:])),
    _binary("call", "add", 16),
    _unary("call", "argmax", 16),
]


def rolling(op: str, *shape: int, window: int, axis: int | None = None) -> Workload:
    return _unary("rolling", op, *shape, dtype="float64", axis=axis, window=window)


def _grouped(op: str, *shape: int, groups: int, is_sorted: bool = False) -> Workload:
    return _unary("grouped", op, *shape, dtype="float64", groups=groups, is_sorted=is_sorted)


SERIES = [
    *(
        work
        for op in ("mean", "std", "max")
        for work in (
            rolling(op, 3 * M, window=250),
            rolling(op, 1200, 2500, axis=1, window=30),
            rolling(op, 2500, 1200, axis=0, window=60),
        )
    ),
    _grouped("sum", 4 * M, groups=500),
    _grouped("sum", 4 * M, groups=300_000),
    _grouped("sum", 4 * M, groups=5000, is_sorted=True),
    _grouped("sum", 200_000, 24, groups=1000),
    _grouped("max", 200_000, 24, groups=1000, is_sorted=True),
]

QUANTIZED = [
    _unary("quantized", "quantise", 3 * M),
    _unary("quantized", "dequantise", 3 * M, dtype="uint8"),
    _binary("quantized", "add + relu", 3 * M, dtype="uint8"),
    _binary("quantized", "multiply", 3 * M, dtype="uint8"),
    _unary("quantized", "sigmoid", 3 * M, dtype="uint8"),
]

NARROW = [
    _unary("narrow", "forces", 1500, 3, dtype="float64"),
    *(Workload("narrow", "nearest", ((200_000, rank), (20, rank))) for rank in (3, 4)),
    _unary("narrow", "HWC to CHW", 720, 1280, 3, dtype="uint8"),
    _unary("narrow", "max pooling", 256, 112, 112),
    Workload("narrow", "add", ((200_000, 11), (200_000, 1))),
    *(_unary("narrow", op, M, dtype="float64") for op in ("x ** 1.7", "x ** n for 2,", "x ** n for 0.5,")),
]

_EXTENTS = (1, 2, 3, 5, 10, 17, 64, 1000)
_SWEPT_ELEMENTS = 1_500_007
_SWEPT_DTYPES = ("float16", "float64", "int8", "int16", "int32", "int64")


def _views() -> Iterator[Extents]:
    """Each (A, B, C) with two small extents and a large one, thinned to where the small ones matter."""
    for b, c in itertools.product(_EXTENTS, repeat=2):
        if b > 1 and b * c < _SWEPT_ELEMENTS // 8:
            yield _SWEPT_ELEMENTS // (b * c), b, c
    for a, small in itertools.product((1, 3, 17), _EXTENTS):
        yield a, _SWEPT_ELEMENTS // (a * small), small
        if small > 1:
            yield a, small, _SWEPT_ELEMENTS // (a * small)


def sweep() -> Iterator[Workload]:
    """Odd-sized neighbours of the standard workloads, to show cliffs."""
    for op in ("sum", "argmax", "cumsum"):
        yield from (_unary("sweep-axis", op, *view, axis=1) for view in _views())
    typical = [(1, 1_500_007, 1), (1501, 1000, 1), (88_001, 17, 1), (1, 300_001, 5), (3, 17, 29_411)]
    for op, dtype, view in itertools.product(("sum", "max", "argmax", "cumsum"), _SWEPT_DTYPES, typical):
        yield _unary("sweep-axis", op, *view, axis=1, dtype=dtype)
    for c in (*_EXTENTS[1:], 100_003):
        rows = _SWEPT_ELEMENTS // c
        yield from (Workload("sweep-elemwise", "add", ((rows, c), other)) for other in ((c,), (rows, 1)))
        yield _binary("sweep-elemwise", "add", rows, c, transposed=True)
        for op in ("mesh", "incr"):
            yield Workload("sweep-index", op, ((rows, c), (rows // 2, c)))
            yield Workload("sweep-index", op, ((rows, c), (rows, c // 2)))
    for length in (10, 77, 333, 5003, 50257):
        shape = (_SWEPT_ELEMENTS // length, length)
        yield Workload("sweep-fused", "swiglu", (shape, (length,), shape))
        yield from (_binary("sweep-fused", "distance", *shape), _unary("sweep-fused", "softmax", *shape))
        yield Workload("sweep-fused", "rms_norm", (shape, (length,)))
    side = math.isqrt(_SWEPT_ELEMENTS)
    for dtype in _SWEPT_DTYPES:
        yield from (_binary("sweep-elemwise", op, _SWEPT_ELEMENTS, dtype=dtype) for op in ("add", "floor_div"))
        yield _binary("sweep-elemwise", "add", side, side + 1, dtype=dtype, transposed=True)
    for op, dtype in itertools.product(
        ("exp", "log", "tanh", "sigmoid", "erf", "sin"), ("float16", "float32", "float64")
    ):
        yield _unary("sweep-elemwise", op, 500_009, dtype=dtype)
