"""Every reduction and scan in every dtype, against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import reference
from reference import ALL, is_float
from samples import SIZES, assert_same, random

pytestmark = pytest.mark.sampled

# (A, B, C): rows and columns about as long as a vector, the specs' shapes, and work that threads share.
VIEWS = [(3, size, 1) for size in SIZES[1:]] + [(2, 11, size) for size in SIZES[2:]]
VIEWS += [(70, 2, 1), (70, 50, 1), (1, 10, 1), (17, 10, 1), (2500, 10, 1), (5, 7, 3), (2, 64, 3), (1, 1400, 3)]
VIEWS += [(2, 700, 5), (1, 32_769, 1), (1, 300_007, 1), (301, 600, 1), (1, 60_001, 3), (1, 3000, 70), (2, 40, 2500)]
VIEWS += [(9001, 2, 5), (1501, 3, 3), (100, 12, 6), (700, 5, 2), (300, 2, 17), (170, 3, 70)]  # many small blocks
VIEWS += [(5, 200, 1), (3, 1024, 1), (3, 1025, 1), (2, 1791, 1)]  # groups and blocks of vectors, and what is left
VIEWS += [(1001, 3, 1), (501, 2, 2), (99, 13, 1), (99, 17, 1), (67, 17, 2), (30, 71, 2), (1, 40_001, 2), (1, 9001, 10)]


def sum_dtype(dtype):
    return dtype if is_float(dtype) else np.sum(np.zeros(1, dtype)).dtype


def assert_within_bound(actual, expected, magnitudes):
    """1e-6 of the sum of the magnitudes in float32, to scale in float64, and then one rounding."""
    info = ml_dtypes.finfo(actual.dtype)
    bound = magnitudes * (2e-15 if actual.dtype == np.float64 else 1e-6)
    if actual.itemsize == 2:
        bound = bound + abs(expected) * float(info.eps) / 2 + float(info.smallest_subnormal)
    overflows = np.isinf(actual) & (abs(expected) > float(info.max))
    assert actual.shape == expected.shape
    assert np.all(overflows | (abs(actual.astype(np.float64) - expected) <= bound))


def views(dtype):
    rng = np.random.default_rng(1)
    return (random(rng, dtype, view) for view in VIEWS)


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("name", ["argmax", "argmin", "max", "min"])
def test_extremes(ops, name, dtype):
    rng = np.random.default_rng(2)
    for x in views(dtype):
        ties = rng.choice(x.reshape(-1)[:3], x.shape)
        nans = np.where(rng.random(x.shape) < 1.5 / x.shape[1], np.nan, x).astype(dtype) if is_float(dtype) else x
        for data in (x, ties, nans):
            expected = getattr(np, name)(data.astype(reference.working(dtype)), axis=1)
            assert_same(getattr(ops, name)(data, axis=1), expected if "arg" in name else expected.astype(dtype))


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("name", ["sum", "sum_sqr", "mean"])
def test_sums(ops, name, dtype):
    for x in views(dtype):
        actual = getattr(ops, name)(x, axis=1)
        if is_float(dtype) or name == "mean":
            terms = x.astype(np.float64).astype(np.longdouble) ** (1 + (name == "sum_sqr"))
            terms /= x.shape[1] if name == "mean" else 1
            assert actual.dtype == (dtype if is_float(dtype) else np.float64)
            assert_within_bound(actual, terms.sum(1), abs(terms).sum(1))
        else:
            assert_same(actual, np.sum(x.astype(sum_dtype(dtype)) ** (1 + (name == "sum_sqr")), axis=1))


def hardest_sum(total, length, place):
    """A 1, and half of its last bit in each partial sum that joins it, so that every addition rounds down.

    Two terms that swallow all others and then cancel show how many terms are added before they meet.
    """
    probes = np.ones((length, length), np.float32)
    np.fill_diagonal(probes, -(2.0**100))
    probes[:, place] = 2.0**100
    x = np.zeros_like(probes)
    x[:, np.unique(total(probes), return_index=True)[1]] = 2.0**-24
    x[:, place] = 1
    return x


@pytest.mark.parametrize("kind", ["rows", "columns", "products", "costly", "scan"])
def test_the_bound_holds_where_every_addition_rounds_down(ops, fuse, kind):
    dot = fuse(lambda x, y: (x * y).sum(1))
    total = {
        "rows": lambda x: ops.sum(x, axis=1),
        "columns": lambda x: ops.sum(x.T.copy(), axis=0),
        "products": lambda x: dot(x, np.ones_like(x)),
        "costly": fuse(lambda x: np.where(x == 7, np.exp(x), x).sum(1)),
        "scan": lambda x: ops.cumsum(x, axis=1)[:, -1],
    }[kind]
    for length in (255, 511, 520, 1023, 1024, 1039, 1545):
        for place in (0, length // 2, 528 % length):
            x = hardest_sum(total, length, place)
            exact = x.sum(1, np.float64)
            assert exact[0] >= 1 + 2.0**-22
            assert_within_bound(total(x), exact, exact)


@pytest.mark.parametrize("shape", [(20_011, 301), (5_003, 1_100), (1_021, 5_003), (19, 300_007), (3, 1_800_001)])
def test_rows_that_are_folded_side_by_side(ops, fuse, shape):
    """Small whole numbers, so that every sum is exact and one misplaced element shows."""
    rng = np.random.default_rng(shape[0])
    x, y = rng.integers(-1, 2, (2, *shape), np.int8).astype(np.float32)
    distance = fuse(lambda x, y: ((x - y) ** 2).sum(1))
    assert_same(ops.sum(x, axis=1), x.sum(1))
    assert_same(ops.sum(x[::-1, 3:], axis=1), x[::-1, 3:].sum(1))
    assert_same(distance(x, y), ((x - y) ** 2).sum(1))
    assert_same(distance(x, y[0]), ((x - y[0]) ** 2).sum(1))
    for dtype in (np.int8, np.float64):
        peaks = np.zeros((shape[0], 4 * shape[1] // np.dtype(dtype).itemsize), dtype)
        tops = rng.integers(1, 128, len(peaks)).astype(dtype)
        peaks[np.arange(len(peaks)), rng.integers(0, peaks.shape[1], len(peaks))] = tops
        assert_same(ops.max(peaks, axis=1), tops)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_prod(ops, dtype):
    rng = np.random.default_rng(3)
    for x in views(dtype):
        if is_float(dtype):  # a few factors with short significands, whose product is exact
            few = rng.random(x.shape) < 2 / x.shape[1]
            x = np.where(few, rng.choice([0.5, 1.5, -2], x.shape), rng.choice([-1, 1], x.shape)).astype(dtype)
            assert_same(ops.prod(x, axis=1), np.prod(x.astype(np.float64), axis=1).astype(dtype))
        else:
            x = x | (dtype.type(1) if dtype.kind != "b" else rng.random(x.shape) > 1 / x.shape[1])
            assert_same(ops.prod(x, axis=1), np.prod(x, axis=1))


@pytest.mark.parametrize("dtype", reference.INTEGERS + reference.BOOLS, ids=str)
@pytest.mark.parametrize("mode", ["SUM", "SUM_SQR", "PRODUCT", "MEAN"])
def test_megdnn_modes_keep_the_dtype(ops, mode, dtype):
    for x in views(dtype):
        if x.shape[1:] != (10, 1) and x.shape[2] != 3:
            expected = (np.prod if mode == "PRODUCT" else np.sum)(
                x * x if mode == "SUM_SQR" else x, axis=1, dtype=dtype
            )
            if mode == "MEAN":
                expected = (expected / x.shape[1]).astype(dtype)
            assert_same(ops.reduce(mode, x, axis=1), expected)


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize(("exclusive", "reverse"), list(itertools.product([False, True], repeat=2)))
def test_cumsum(ops, exclusive, reverse, dtype):
    for x in views(dtype):
        options = {"axis": 1, "exclusive": exclusive, "reverse": reverse}
        actual = ops.cumsum(x, **options)
        if is_float(dtype):
            wide = x.astype(np.float64)
            assert actual.dtype == dtype
            assert_within_bound(
                actual, *(reference.cumsum(y, dtype=np.longdouble, **options) for y in (wide, abs(wide)))
            )
            continue
        assert_same(actual, reference.cumsum(x, dtype=sum_dtype(dtype), **options))
        if exclusive == reverse or (x.shape[1:] != (10, 1) and x.shape[2] != 3):
            assert_same(ops.cumsum(x, dtype=dtype, **options), reference.cumsum(x, dtype=dtype, **options))
