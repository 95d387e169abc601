"""Variances, logsumexp, the ops that skip NaN and the scans beside cumsum, against NumPy and SciPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from reference import BFLOAT16, folded, is_float, working
from samples import assert_same, random

slow = pytest.mark.exhaustive

MOMENTS = ["var", "std", "nanvar", "nanstd"]
ROUNDED = [*MOMENTS, "nansum", "nanmean", "logsumexp"]
PICKING = ["nanmin", "nanmax", "cummin", "cummax", "ffill"]

# (A, B, C): short and long rows, few and many columns, small blocks, and work that threads share.
VIEWS = [(3, 1, 1), (70, 3, 1), (9, 17, 1), (3, 530, 1), (2, 9, 70), (2, 333, 3), (40, 5, 2), (1, 3000, 21)]
VIEWS += [(1, 100_003, 1)]


def cases(names, *dtypes):
    """Each is a kernel to compile, so `make test` has only float32."""
    pairs = itertools.product(names, map(np.dtype, dtypes))
    return [pytest.param(name, kind, id=f"{name}-{kind}", marks=[slow] * (kind != "float32")) for name, kind in pairs]


def samples(dtype):
    rng = np.random.default_rng(0)
    for view in VIEWS:
        yield (x := random(rng, dtype, view))
        for share in (0.7 / view[1], 0.6) if is_float(dtype) else ():
            yield np.where(rng.random(view) < share, np.nan, x).astype(dtype)


def assert_close(name, actual, x, axis):
    """To the bound of a sum: 1e-6 of the terms' magnitudes in float32, to scale in float64, and then one rounding."""
    wide, info = x.astype(np.float64).astype(np.longdouble), ml_dtypes.finfo(actual.dtype)
    expected = folded(name, wide, axis)
    scale = {"nansum": folded("nansum", abs(wide), axis), "nanmean": folded("nanmean", abs(wide), axis)}
    scale["logsumexp"] = abs(expected) + 1
    bound = scale.get(name, expected) * (2e-15 if actual.dtype == np.float64 else 1e-6)
    if actual.itemsize == 2:
        bound = bound + abs(expected) * float(info.eps) / 2 + float(info.smallest_subnormal)
    assert (actual.dtype, actual.shape) == (x.dtype if is_float(x.dtype) else np.float64, expected.shape)
    actual, is_finite = actual.astype(np.float64), np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert np.all(abs(actual[is_finite] - expected[is_finite]) <= bound[is_finite])


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(ROUNDED, "float32", "float64")
    + cases(["var", "nanmean", "logsumexp"], "float16", "int8")
    + cases(["nanstd", "nansum"], BFLOAT16)
    + cases(["std"], "bool"),
)
def test_rounded_results(ops, name, dtype):
    for x in samples(dtype):
        assert_close(name, getattr(ops, name)(x, 1), x, 1)


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(PICKING, "float32", "float64")
    + cases(["nanmin", "cummax", "ffill"], "float16")
    + cases(["nanmin", "nanmax", "cummin", "nansum", "cumprod"], "int8")
    + cases(["nanmin", "nanmax", "cummax"], "bool")
    + cases(["nansum", "cumprod"], "uint16"),
)
def test_exact_results(ops, name, dtype):
    for x in samples(dtype):
        assert_same(getattr(ops, name)(x, 1), folded(name, x, 1))


@pytest.mark.parametrize(("name", "dtype"), cases(["cumprod"], "float32", "float64", "float16"))
def test_a_running_product_is_a_plain_loops(ops, name, dtype):
    for x in samples(dtype):
        with np.errstate(over="ignore"):
            assert_same(ops.cumprod(x, 1), folded(name, x.astype(working(dtype)), 1).astype(dtype))


@pytest.mark.parametrize(("name", "dtype"), cases(ROUNDED + PICKING, "float32", "float64"))
def test_infinities_and_nan_in_every_order(ops, name, dtype):
    rows = np.array(list(itertools.product([-np.inf, np.inf, np.nan, -2, 3], repeat=3)), dtype)
    for x in (rows[:, :1], rows, rows.repeat(200, axis=1)):
        for data, axis in ((x, 1), (x.T.copy(), 0)):
            if name in ROUNDED:
                assert_close(name, getattr(ops, name)(data, axis), data, axis)
            else:
                assert_same(getattr(ops, name)(data, axis), folded(name, data, axis))


@pytest.mark.parametrize(("name", "dtype"), cases(["var", "nanstd"], "float32", "float64"))
def test_an_offset_costs_no_digits(ops, name, dtype):
    rng, offset = np.random.default_rng(0), 1e4 if dtype == "float32" else 1e9
    for view in VIEWS:
        x = (offset + rng.standard_normal(view)).astype(dtype)
        if name == "nanstd":
            x[:, ::7] = np.nan
        assert_close(name, getattr(ops, name)(x, 1), x - offset, 1)


def after_an_outlier(dtype):
    rng = np.random.default_rng(0)
    for view, outlier in itertools.product(VIEWS[1:], (1e2, 1e4, 1e9)):
        x = rng.standard_normal(view).astype(dtype)
        x[:, 0] = outlier
        yield x


def test_an_outlier_may_come_first(ops):
    for x in after_an_outlier("float32"):
        assert_close("var", ops.var(x, 1), x, 1)


@slow
def test_an_outlier_costs_float64_no_more_than_it_costs_two_passes(ops):
    """With no wider dtype to carry in, each small square is rounded as it joins the large one."""

    def worst_error(var):
        return max(abs(var(x, 1) / x.astype(np.longdouble).var(1) - 1).max() for x in after_an_outlier("float64"))

    assert worst_error(ops.var) <= worst_error(np.var)


@pytest.mark.parametrize(("name", "dtype"), cases(["var", "nanstd", "logsumexp"], "float32", "float64"))
def test_huge_values(ops, name, dtype):
    huge = np.finfo(dtype).max / 2
    for view in VIEWS[1:]:
        x = np.full(view, huge)
        assert np.all(getattr(ops, name)(x, 1) == (huge if name == "logsumexp" else 0))
        x[:, 1::2] = -huge
        assert np.all(getattr(ops, name)(x, 1) == (huge if name == "logsumexp" else np.inf))


def test_logsumexp_keeps_what_is_far_below_the_peak(ops):
    assert ops.logsumexp(np.float32([-40, 0, -np.inf])) == pytest.approx(np.exp(-40), rel=1e-6, abs=0)


@pytest.mark.parametrize("name", ROUNDED)
def test_several_axes_and_empty_ones(ops, name):
    x = random(np.random.default_rng(0), "float32", (5, 3, 40))
    assert_close(name, getattr(ops, name)(x, (0, 2)), x, (0, 2))
    assert_close(name, getattr(ops, name)(x[:, :0], 1), x[:, :0], 1)


@pytest.mark.parametrize("name", ["nanmin", "nanmax"])
def test_an_extreme_needs_elements(ops, name):
    with pytest.raises(ValueError, match=f"{name}: the axis is empty"):
        getattr(ops, name)(np.ones((2, 0)), 1)


@slow
def test_filling_backwards(ops):
    x = np.float32([np.nan, 1, np.nan, 2, np.nan])
    assert_same(ops.ffill(x, reverse=True), np.float32([1, 1, 2, 2, np.nan]))
