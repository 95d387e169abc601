"""A reduction along short axes becomes an expression, and gives what it would as a kernel."""

import tracemalloc

import numpy as np
import pytest

import kgen
from kgen import ops, tuning
from kgen.spec import catalog
from kgen.spec.model import Reduce

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(tuning, "WORTH_SPECIALISING", 0)


def points(*shape, dtype="float64"):
    return np.random.default_rng(shape).integers(-40, 40, shape).astype(dtype)


def forces(p, q):
    d = q[None] - p[:, None]
    return (d * ((d * d).sum(-1, keepdims=True) + 0.5) ** -1.5).sum(1)


def nearest(p, q):
    return ((p[:, None] - q) ** 2).sum(-1).argmin(1)


def memberships(p, q):
    e = np.exp(-abs(p[:, None] - q).mean(2) / 50)
    return e / e.sum(1, keepdims=True), e.max(0), e.sum()


def directions(p, q):
    d = p[:, None] * 2 - q[::-1]
    return d / np.linalg.norm(d, axis=-1, keepdims=True), d.var(-1).cumsum(1), d.argmax(2).T, (d > 0).all(-1).sum(0)


def moved(p, q):
    p += forces(p, p)
    q[1:] = forces(q, p)[:-1]
    return p, q


def batched(p, q):
    return (np.stack([p, -p])[:, :, None] * q).max(-1)[:, 1:].min(-1), np.dot((p[:, None] * q).sum(2), q)


@pytest.mark.parametrize(("rows", "others", "rank"), [(70, 5, 3), pytest.param(9, 80, 8, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "function",
    [
        forces,
        nearest,
        *(pytest.param(f, marks=pytest.mark.exhaustive) for f in (memberships, directions, moved, batched)),
    ],
)
def test_programs(at_any_size, fuse, function, rows, others, rank):
    fused = fuse(function)
    for shapes in (((rows, rank), (others, rank)), ((others, 2), (rows, 2))):
        actual, expected = (f(*(points(*shape) for shape in shapes)) for f in (fused, function))
        for x, y in zip(*([z] if isinstance(z, np.ndarray) else z for z in (actual, expected)), strict=True):
            np.testing.assert_allclose(x, y, 1e-12, 1e-14, strict=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_each_reduction(at_any_size, dtype):
    p, q = points(20, 1, 4, dtype=dtype), points(30, 4, dtype=dtype)
    p[3, 0, :2], q[5], q[7, 1] = (np.nan, np.inf, -np.inf) if dtype == "float32" else (127, -128, 0)
    for op in (getattr(ops, spec.name) for spec in catalog.builtin() if isinstance(spec, Reduce)):
        fused = kgen.fuse(lambda p, q, op=op: op(p + q, axis=2))
        np.testing.assert_allclose(fused(p, q), op(p + q, axis=2), 2e-6, strict=True, err_msg=op.__name__)
        assert {x.kernel.kind for x in kgen.explain(fused, p, q).launched} == {"map"}


def pooled(x, side):
    windows = x.reshape(len(x), x.shape[1] // side, side, x.shape[2] // side, side)
    return windows.max((2, 4)), np.maximum(windows - 1, 0).mean((4, 2), keepdims=True) * 2, windows.sum((0, 2, 4))


@pytest.mark.parametrize(
    ("side", "dtype"),
    [(2, "float32"), *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in ((3, "uint8"), (4, "float64")))],
)
def test_pooling(at_any_size, fuse, side, dtype):
    x, fused = points(3, 12, 204, dtype=dtype), fuse(pooled)
    x[0, :side, :side] = np.nan if dtype == "float32" else 0
    for given in (x, x[:, ::-1, 12:], x.transpose(0, 2, 1)):
        for actual, expected in zip(fused(given, side), pooled(given, side), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-6, strict=True)


def test_only_a_large_pooling_is_a_map():
    def kinds(*shape):
        found = kgen.explain(lambda x: pooled(x, 2)[0], np.zeros(shape, "f4"))
        return [x.kernel.kind for x in found.launched]

    assert (kinds(2, 30, 30), kinds(2, 1200, 1200)) == (["fold"], ["map"])


def test_interleaved_bytes_become_planes(fuse):
    for channels in (2, 3, 5):
        frame = points(150, 333, channels, dtype="int8")
        assert np.array_equal(
            fuse(lambda x: (x // 2).transpose(2, 0, 1).copy())(frame), (frame // 2).transpose(2, 0, 1)
        )


def test_a_gradient(monkeypatch):
    p, q, found = points(40, 3), points(50, 3), []
    for least in (0, 1 << 30):
        monkeypatch.setattr(tuning, "WORTH_SPECIALISING", least)
        found.append(kgen.grad(lambda p, q: np.sqrt(((p[:, None] - q) ** 2).sum(-1) + 1).sum())(p, q))
    np.testing.assert_allclose(*found, 1e-12)


@pytest.mark.parametrize("function", [forces, nearest])
def test_no_array_holds_all_pairs(function):
    p, fused = points(1000, 3), kgen.fuse(function)
    assert fused(p, p).flags.c_contiguous
    tracemalloc.start()
    fused(p, p)
    assert tracemalloc.get_traced_memory()[1] < 20 * p.nbytes
    tracemalloc.stop()


def test_small_calls_and_long_axes_share_the_general_kernels():
    def kernels(*shape):
        return [x.kernel.name for x in kgen.explain(nearest, points(*shape), points(*shape)).launched]

    assert kernels(50, 3) == kernels(50, 4) == kernels(900, 30) != kernels(900, 3) == kernels(1000, 3)
