"""Numbers at and beyond the ends of a dtype's range."""

import numpy as np
import pytest
from reference import FLOATS
from samples import assert_same

import kgen


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "uint64"])
def test_a_bound_that_holds_nothing_back_need_not_fit(ops, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, 7, high], dtype)
    for bounds in [(3, 9), (low - 1, high + 45), (3, high + 1), (low - 1, 9), (-(10**400), 10**30)]:
        expected = np.array([min(max(int(each), bounds[0]), bounds[1]) for each in x], dtype)
        assert_same(ops.clip(x, *bounds), expected)
        assert_same(ops.clip(x, y=bounds[0], z=bounds[1], out=np.zeros_like(x)), expected)


def test_nor_in_a_fused_function_or_a_users_clip(fuse, targeted):
    mine = kgen.load(kgen.Elemwise(name="held", dtypes="int", args=["x", "a", "b"], expr="maximum(minimum(x, b), a)"))
    clips = fuse(lambda x, a, b: (np.clip(x, a, b), x.clip(min=a, max=b), kgen.ops.clip(x, a, b), mine.held(x, a, b)))
    x = np.uint8([0, 7, 255])
    for high, expected in [(300, [0, 7, 255]), (10**30, [0, 7, 255]), (5, [0, 5, 5])]:
        for result in (*clips(x, -1, high), targeted(mine).held(x, -1, high)):
            assert_same(result, np.uint8(expected))


def test_other_integers_that_do_not_fit_fare_as_in_numpy(ops, fuse):
    x = np.uint8([0, 7, 255])
    for call in (lambda: ops.clip(x, 300, 400), lambda: ops.clip(x, -5, -1), lambda: ops.maximum(x, -1)):
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            call()

    def outcome(function):
        try:
            return function(x, -1).tolist()
        except OverflowError:
            return OverflowError

    for function in (lambda x, n: np.where(x > 3, x, n), lambda x, n: np.minimum(x, n), lambda x, n: x**n):
        assert outcome(fuse(function)) == outcome(function)


def test_negative_integer_powers_are_refused_where_they_are_used(fuse):
    n, power = np.array([1, 2]), fuse(lambda x, n: x**n)
    assert power(n, n).tolist() == [1, 4]
    for call in (lambda: fuse(lambda x: 10**-x)(n), lambda: power(n, -n), lambda: power(n, -1)):
        with pytest.raises(ValueError, match="negative integer powers"):
            call()
    assert power(n[:0, None], -n).shape == (0, 2)
    masked = fuse(lambda n: np.power(10, n, out=n * 0, where=n >= 0))
    assert masked(np.array([-1, 2])).tolist() == [0, 100]


def test_a_wider_out_widens_a_fused_fold(fuse):
    def function(x, z):
        totals = (fold(x[None], axis=1, out=z.sum(keepdims=True)) for fold in (np.sum, np.prod, np.mean))
        return np.cumsum(x, out=z * 0), np.cumsum(x, dtype=float), *totals

    x, z = np.float32([1e8, 1, 3]), np.zeros(3)
    for actual, expected in zip(fuse(function)(x, z), function(x, z), strict=True):
        assert_same(actual, expected)
    assert function(x, z)[0][-1] == 100_000_004


def test_a_product_starts_from_its_initial(fuse):
    product = fuse(lambda x, start: x.prod(1, initial=start))
    x = np.full((2, 5), 2.0**30, np.float32)
    assert product(x, 0.0).tolist() == [0, 0]
    assert product(x, 2.0**-100).tolist() == [2.0**50] * 2


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_activations_vanish_at_minus_infinity(ops, dtype):
    x = np.array([-np.inf, -1e4, np.inf, np.nan]).astype(dtype)
    for op in (ops.silu, ops.gelu):
        np.testing.assert_array_equal(op(x).astype(float), [0, 0, np.inf, np.nan])
