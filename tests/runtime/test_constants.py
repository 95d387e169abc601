"""A large call's kernel is compiled for its short axis, or for its interleaved channels."""

import itertools

import numpy as np
import pytest
from samples import ROOT, assert_same, disguise, summable

import kgen
from kgen import tuning
from kgen.runtime.library import Library
from kgen.schedule.variants import Layouts

DTYPES = ["float32", "float64", "float16", "int8", "int16", "int64"]


@pytest.fixture
def builds(monkeypatch):
    """Every call counts as large. It lists how kernels are then asked for."""
    found, bind = [], Library.bind
    monkeypatch.setattr(tuning, "WORTH_SPECIALISING", 0)
    monkeypatch.setattr(Library, "bind", lambda *given: found.extend(given[5:]) or bind(*given))
    return found


def cases(*lists):
    """The first is quick, and a fixed sample of the others is slow."""
    first, *others = itertools.product(*lists)
    chosen = np.random.default_rng(0).permutation(len(others))[:12]
    return [first, *(pytest.param(*others[k], marks=pytest.mark.exhaustive) for k in chosen)]


def backwards(x):
    return np.flip(np.cumsum(np.flip(x, 1), 1, x.dtype), 1) - x


FOLDS = {
    "argmax": (lambda x: kgen.ops.argmax(x, 1), lambda x: x.argmax(1)),
    "sum": (lambda x: kgen.ops.sum(x, 1), lambda x: x.sum(1)),
    "cumsum": (lambda x: kgen.ops.cumsum(x, 1, dtype=x.dtype), lambda x: x.cumsum(1, x.dtype)),
    "backwards": (lambda x: kgen.ops.cumsum(x, 1, exclusive=True, reverse=True, dtype=x.dtype), backwards),
    "joint": (kgen.fuse(lambda x: (x - x[::-1]).min(1)), lambda x: (x - x[::-1]).min(1)),
}


@pytest.mark.parametrize(("name", "dtype", "length"), cases(FOLDS, DTYPES, [13, 2, 3, 8, 12, 16, 20]))
def test_a_fold_along_a_short_axis(builds, name, dtype, length):
    rng, (fold, plain) = np.random.default_rng(length), FOLDS[name]
    for shape in ((9001, length), (131, length), (3, length), (3, length, 1001), (1, length, 67)):
        x = summable(rng, dtype, shape)
        assert_same(fold(x), plain(x))
    assert {build for build in builds if build.constants} == {(Layouts.BLOCKS, (("FIXED_B", length),))}
    for columns in (2, 4, 5, 8, 17, 63):
        x = summable(rng, dtype, (211, length, columns))
        assert_same(fold(x), plain(x))
        assert builds[-1].constants == (("FIXED_B", length),)


@pytest.mark.parametrize(
    ("name", "dtype", "length"), cases(["backwards", "cumsum"], ["float64", "int64"], [17, 12, 19])
)
def test_a_scan_along_rows_of_a_few_vectors(builds, name, dtype, length):
    x, (fold, plain) = summable(np.random.default_rng(length), dtype, (1003, length)), FOLDS[name]
    assert_same(fold(x), plain(x))
    expected = x.cumsum(1)
    assert_same(kgen.ops.cumsum(x, 1, out=x), expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["sum", "backwards"])
def test_such_a_kernel_takes_any_layout(builds, name):
    rng, (fold, plain) = np.random.default_rng(0), FOLDS[name]
    for shape in ((703, 7), (3, 7, 203)) * 10:
        x = summable(rng, "float32", shape)
        assert_same(fold(disguise(rng, x)), plain(x))


def test_the_order_of_a_short_axis_is_kept(builds):
    mine, rng = kgen.load(ROOT / "examples/my_ops.toml"), np.random.default_rng(0)
    gates, terms = rng.integers(-2, 3, (2, 1003, 6)).astype("f4")
    expected = terms.copy()
    for b in range(1, 6):
        expected[:, b] += gates[:, b] * expected[:, b - 1]
    assert np.array_equal(mine.linear_recurrence(gates, terms, axis=1), expected)
    assert builds[-1].constants


@pytest.mark.parametrize(("dtype", "spacing", "gain"), cases(["uint8", *DTYPES], [3, 2, 4], ["f4", "f8", "i1", "i2"]))
def test_interleaved_channels(builds, dtype, spacing, gain):
    """The last channel ends with the array, so the sanitizer would see a load past it."""
    rng = np.random.default_rng(spacing)

    def mixed(x, y):
        return x[..., 0] * y + x[..., -1]

    fused = kgen.fuse(mixed)
    for shape in ((30011,), (5, 67), (3, 17)):
        x, y = summable(rng, dtype, (*shape, spacing)), summable(rng, gain, shape)
        for given in ((x, y), (x, y[..., :1]), (disguise(rng, x), y)):
            assert_same(fused(*given), mixed(*given))
    assert any(("SPACING", spacing) in build.constants for build in builds)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_pooling_is_exact_for_nan_and_zeros(builds, dtype):
    x = np.random.default_rng(0).choice([-0.0, -0.0, -0.0, 0.0, -1, -1, 2, -np.inf, np.nan], (64, 2, 37, 2))
    expected = x.max((1, 3))
    expected[expected == 0] = np.where(((x == 0) & ~np.signbit(x)).any((1, 3)), 0.0, -0.0)[expected == 0]
    found = kgen.fuse(lambda x: x.reshape(-1, 2, 37, 2).max((1, 3)))(x.reshape(128, 74).astype(dtype))
    assert_same(found, expected.astype(dtype))
    assert np.array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))
    assert any(("SPACING", 2) in build.constants for build in builds)


def test_a_small_call_is_compiled_for_no_extent(builds, monkeypatch):
    monkeypatch.setattr(tuning, "WORTH_SPECIALISING", 1 << 19)
    x = np.ones((1013, 11), "f4")
    assert kgen.ops.sum(x, 1).max() == 11
    assert kgen.ops.abs(x.reshape(-1)[::2]).min() == 1
    assert not any(build.constants for build in builds)
