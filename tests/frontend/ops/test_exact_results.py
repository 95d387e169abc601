"""Where a function's true result fits the dtype, that is what it gives. Rounding it up or down then does no harm."""

import numpy as np
import pytest
from ml_dtypes import finfo
from reference import FLOATS, maximum, minimum
from samples import assert_same, edge_combinations


def exactly(dtype, *columns):
    """The rows in which the dtype holds each number."""
    with np.errstate(over="ignore"):
        wide = [np.array(column, np.float64) for column in columns]
        fits = np.logical_and.reduce([(x.astype(dtype).astype(float) == x) & np.isfinite(x) for x in wide])
        assert fits.sum() > 3
        return [x[fits].astype(dtype) for x in wide]


def exponents(dtype):
    return np.arange(finfo(dtype).minexp - finfo(dtype).nmant, finfo(dtype).maxexp)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_of_two(ops, dtype):
    n, powers = exactly(dtype, exponents(dtype), np.ldexp(1.0, exponents(dtype)))
    assert_same(ops.exp2(n), powers)
    assert_same(ops.log2(powers), n)
    assert_same(ops.pow(np.full_like(n, 2), n), powers)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_of_ten_even_where_they_are_rounded(ops, dtype):
    n = np.arange(np.ceil(np.log10(float(finfo(dtype).smallest_normal))), np.log10(float(finfo(dtype).max)))
    assert_same(ops.log10(np.array([float(f"1e{k:.0f}") for k in n]).astype(dtype)), (n + 0).astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pythagorean_triples_at_every_scale(ops, dtype):
    rng, bits = np.random.default_rng(0), (finfo(dtype).nmant + 1) / 2
    m, n = (2 ** rng.uniform(0, bits - 0.5, (2, 50_000))).astype(np.int64)
    scale = np.ldexp(1.0, rng.choice(exponents(dtype), len(m)))
    with np.errstate(over="ignore"):
        x, y, length = exactly(dtype, *(side * scale for side in (m * m - n * n, 2 * m * n, m * m + n * n)))
    assert_same(ops.hypot(x, y), length)
    assert_same(ops.hypot(-y, x), length)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_cubes_at_every_scale(ops, dtype):
    rng = np.random.default_rng(0)
    whole = rng.choice([-1, 1], 50_000) * np.floor(2 ** rng.uniform(0, (finfo(dtype).nmant + 1) / 3, 50_000))
    roots = np.ldexp(whole, rng.choice(exponents(dtype)[2:], len(whole)) // 3)
    with np.errstate(over="ignore"):
        roots, cubes = exactly(dtype, roots, roots * roots * roots)
    assert_same(ops.cbrt(cubes), roots)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_whole_powers_and_square_roots(ops, dtype):
    cases = [(base, n, base**n) for base in range(-300, 300) for n in range(54) if abs(base**n) <= 2**53]
    base, n, power = exactly(dtype, *zip(*cases, strict=True))
    assert_same(ops.pow(base, n), power)
    root, square = exactly(dtype, np.arange(5000), np.arange(5000) ** 2)
    assert_same(ops.pow(square, np.full_like(square, 0.5)), root)
    base, n, power = exactly(
        dtype, [16, 81, 4, 4, 256, 0.25], [0.25, 0.75, 1.5, -2.5, 0.125, -3], [2, 27, 8, 2**-5, 2, 64]
    )
    assert_same(ops.pow(base, n), power)


def test_in_fused_functions(fuse):
    assert fuse(lambda x: np.floor(np.log10(x)))(np.array([1000.0, 0.001, 999.0])).tolist() == [3, -3, 2]
    assert fuse(lambda x: np.ceil(np.log2(x)))(np.array([2**29, 2**29 + 1])).tolist() == [29, 30]
    assert fuse(lambda x, y: np.hypot(x, y).astype(int))(np.array([20]), np.array([99])).tolist() == [101]
    assert fuse(lambda x: np.cbrt(np.exp2(x)).astype(int))(np.float32([3, 30])).tolist() == [2, 1024]


def test_a_files_own_op_comes_before_a_primitive_that_took_its_name_later(load):
    table = '[elemwise.{}]\ndtypes = ["float64"]\nargs = ["x"]\nexpr = "{}"\n'
    assert load(table.format("log2", "log2(x) + 10") + table.format("f", "log2(x)")).f(8.0) == 13


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.exhaustive)])
def test_bounds_keep_nan_and_tell_the_zeros_apart(fuse, dtype):
    """The C target has shorter forms of these."""

    def bounds(x, y):
        constants = [f(x, limit) for f in (np.minimum, np.maximum) for limit in (0.0, -0.0)]
        choices = np.where(x < y, x, y), np.where(x < y, y, x), np.where(x > y, x, y), np.where(x > y, y, x)
        return *constants, np.clip(x, -1, 1), *choices

    x, y = edge_combinations(np.dtype(dtype), 2)
    constants = [f(x, np.full_like(x, limit)) for f in (minimum, maximum) for limit in (0.0, -0.0)]
    for actual, expected in zip(fuse(bounds)(x, y), [*constants, *bounds(x, y)[4:]], strict=True):
        assert_same(actual, expected)
