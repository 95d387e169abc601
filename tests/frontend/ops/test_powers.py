"""Powers, beside those of a wider type."""

import numpy as np
import pytest
from reference import ulps
from samples import assert_same

import kgen

EDGES = [0.0, np.inf, np.nan, 1, 2, 0.5, 3, 1.5, 1e-310, 1e-160, 1e-42, 1e30, 1e160, 1e308, 2.0**53 - 1, 2.0**53]
EDGES = np.array([*EDGES, *(-x for x in EDGES)])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_close(actual, x, y, bound):
    expected = x.astype(np.longdouble) ** np.asarray(y, np.longdouble)
    assert ulps(actual, expected).max() <= bound
    assert (np.signbit(actual) == np.signbit(expected))[expected == expected].all()


def test_float64_is_all_but_correctly_rounded():
    uniform = np.random.default_rng(0).uniform
    for x, y in (
        (np.exp(uniform(-745, 709, 20_000)), uniform(-1.2, 1.2, 20_000)),
        (uniform(0.7, 1.43, 20_000), uniform(-400, 400, 20_000)),
        (1 + uniform(-1e-9, 1e-9, 20_000), uniform(-1e11, 1e11, 20_000)),
        (uniform(-9, 9, 20_000), uniform(-30, 30, 20_000).round() / 2),
        (EDGES[:, None], EDGES),
    ):
        assert_close(kgen.ops.pow(x, y), x, y, 0.6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_result_does_not_depend_on_the_exponents_beside_it(ops, dtype):
    x = np.r_[EDGES, np.random.default_rng(0).uniform(0, 9, 5000)].astype(dtype)
    y = np.array([2, 0.5, 1.7, np.inf, -3], dtype)
    assert_same(ops.pow(np.repeat(x, 5), np.tile(y, len(x))).reshape(-1, 5).T, np.stack([ops.pow(x, n) for n in y]))


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_whole_and_half_exponents(fuse, dtype):
    exponents = (-3, -2, -1.5, -0.5, 0.5, 1.5, 2.5)
    x = np.r_[EDGES, np.exp(np.random.default_rng(0).uniform(-1, 1, 9000) * np.log(np.finfo(dtype).max))].astype(dtype)
    results = fuse(lambda x: [np.power(x, n) for n in exponents])(x)
    for n, result in zip(exponents, results, strict=True):
        assert_close(result, x, n, 3)


def test_their_gradients():
    exponents, x = (-3, -2, -1.5, -0.5, 1.5, 2.5), np.array([0.0, 0.3, 4.0, np.inf])
    slopes = kgen.grad(lambda x: sum((x[k] ** n).sum() for k, n in enumerate(exponents)))(np.tile(x, (6, 1)))
    np.testing.assert_allclose(slopes, [n * x ** (n - 1) for n in exponents], rtol=1e-14)
