"""A 16-bit float is held in float32, but rounded before anything that jumps on it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from samples import assert_same

import kgen

halves = pytest.mark.parametrize("dtype", [np.float16, bfloat16])


def factors(dtype):
    """Their products round to whole numbers, to each other, to zero and to infinity."""
    largest, least = float(finfo(dtype).max), float(finfo(dtype).smallest_subnormal)
    sizes = [0, 0.03, 0.1, 0.2, 0.25, 0.3, 1 / 3, 1 / 7, 0.7, 0.9, 0.999, 1, 1.001, 1.004, 3, 7, 10, 100, 2049]
    pool = np.array([*sizes, -0.1, -1, -10, largest, largest / 2, least, -least]).astype(dtype)
    return np.random.default_rng(0).choice(pool, (3, 5000, 2))


def assert_like_numpy(fuse, function, *arrays):
    with np.errstate(all="ignore"):
        for actual, expected in zip(fuse(function)(*arrays), function(*arrays), strict=True):
            np.testing.assert_array_equal(actual.astype(float), expected.astype(float))


def test_the_everyday_cases(fuse):
    checks = fuse(lambda g, a: (np.isfinite(g * 1024).all(), (a * 10).astype(np.int32)))
    is_finite, tenths = checks(np.float16([100, 1]), np.float16([0.1, 0.2, 0.9]))
    assert (is_finite, tenths.tolist()) == (False, [1, 2, 9])


@halves
def test_elementwise_jumps(fuse, dtype):
    jumps = [np.isfinite, np.floor, np.ceil, np.rint, np.sign, np.logical_not, lambda y: y - np.floor(y)]
    jumps += [lambda y: np.where(y, 1, 0), lambda y: np.isnan(np.arccos(y)), lambda y: np.isnan(dtype(-1) ** y)]
    pairs = [np.less, np.equal, np.remainder, np.fmod, np.logical_and, lambda y, z: np.maximum(y, z) == z]
    # Each jump has a product of its own, so that none finds it rounded for another.
    products = factors(dtype)[0][:, :1] * np.ones(len(jumps + pairs), dtype)
    _, b, z = (x[:, 0] for x in factors(dtype))

    def function(b, z, *own):
        calls = [*jumps, *(lambda y, pair=pair: pair(y, z) for pair in pairs)]
        return tuple(call(a * b) for call, a in zip(calls, own, strict=True))

    assert_like_numpy(fuse, function, b, z, *products.T)


@halves
def test_jumps_in_and_after_folds(fuse, dtype):
    def function(a, b, c):
        return (a * b).argmax(1), (a * c).all(1), np.floor(c.sum(1)), np.isinf((b * c).max(1))

    assert_like_numpy(fuse, function, *factors(dtype))


@halves
def test_users_specs(targeted, fuse, dtype):
    exprs = ["isinf(x * y)", "x * y == 0.3", "bool(x * y)", "(x * y) % y", "x * y - floor(x * y)"]
    wide = {"dtypes": "float", "args": "x", "init": 0, "carry": "float64"}
    mine = kgen.load([
        kgen.Elemwise(name="jumps", dtypes="float", args=["x", "y"], expr=exprs),
        kgen.Reduce(name="whole", apply="a + b", write="floor(value)", commutative=True, **wide),
        kgen.Scan(name="bucket", apply="where(a + b >= 1, 0, a + b)", **wide),
    ])  # fmt: skip
    a, b, _ = factors(dtype)
    with np.errstate(all="ignore"):
        y, first = a * b, np.where(a[:, 0] >= 1, dtype(0), a[:, 0])
        expected = [np.isinf(y), y == dtype(0.3), y != 0, y % b, y - np.floor(y), np.floor(a.sum(1))]
        expected.append(np.stack([first, np.where(first + a[:, 1] >= 1, dtype(0), first + a[:, 1])], 1))
        results = [*targeted(mine).jumps(a, b), targeted(mine).whole(a, 1), targeted(mine).bucket(a, 1)]
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual.astype(float), wanted.astype(float))
        assert_same(fuse(lambda a, b: mine.jumps(a * b, 1)[0])(a, b), np.isinf(y))


def test_a_sum_is_not_rounded_on_the_way(fuse):
    ones = np.ones(100_000, np.float16)
    assert fuse(lambda x: (np.floor(x.mean()), x.sum() > 60_000))(ones) == (1, True)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_rounding_to_digits_that_a_dtype_lacks(fuse, dtype):
    x = np.array([3, 0.5, float(finfo(dtype).max), np.inf], dtype)
    *unchanged, zeros = fuse(lambda x: tuple(np.round(x, n) for n in (1, 5, 40, 400, -40)))(x)
    for result in unchanged:
        assert_same(result, x)
    assert zeros.tolist() == [0, 0, 0, np.inf]
