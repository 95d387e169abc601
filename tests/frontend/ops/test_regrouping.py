"""Kernels group a fold's elements as suits the machine. That must not show in a result."""

import itertools

import numpy as np
import pytest
from reference import FLOATS
from samples import assert_rises_only_at_terms, assert_same, disguise, probabilities

import kgen

pytestmark = pytest.mark.sampled

# (A, B, C) for each way of scanning: within a vector, periodic, in blocks, by rows or columns, and shared by threads.
VIEWS = [(99, 3, 1), (50, 4, 2), (70, 10, 1), (40, 13, 1), (9, 100, 1), (5, 1001, 1), (1, 50_000, 1), (3, 150_001, 1)]
VIEWS += [(30, 71, 2), (20, 40, 5), (1, 70_001, 3), (2, 30_001, 7), (1, 9001, 11), (7, 11, 40), (2, 3001, 37)]
VIEWS += [(1, 70, 2500), (1, 2100, 300), (1, 1_200_001, 1)]


@pytest.mark.parametrize(
    ("dtype", "exclusive", "reverse"),
    [*itertools.product(["float32"], [False, True], [False, True]), *((str(each), False, False) for each in FLOATS)],
)
def test_a_cumsum_of_probabilities_never_falls_and_is_level_at_zeros(ops, dtype, exclusive, reverse):
    rng = np.random.default_rng(0)
    for view in VIEWS:
        x = probabilities(rng, dtype, view)
        for given in (x, disguise(rng, x)):
            assert_rises_only_at_terms(
                x, ops.cumsum(given, 1, exclusive=exclusive, reverse=reverse), exclusive, reverse
            )


def test_nor_does_a_fused_one_or_a_users(fuse, targeted):
    state = {"init": {"s": 0, "top": 0}, "read": {"s": "x", "top": "abs(x)"}, "write": "s"}
    apply = {"s": "a.s + b.s", "top": "maximum(a.top, b.top)"}
    mine = targeted(kgen.load(kgen.Scan(name="running", dtypes="float32", args="x", apply=apply, **state)))
    beside_others = fuse(lambda x: ((x * 2).cumsum(1) / 2, np.maximum.accumulate(x, 1), (1 - x).cumprod(1)))
    for view in VIEWS:
        x = probabilities(np.random.default_rng(0), np.float32, view)
        assert_rises_only_at_terms(x, mine.running(x, 1))
        assert_rises_only_at_terms(x, beside_others(x)[0])


def test_a_cumsum_goes_on_from_an_infinity(ops):
    for shape in [(100_001,), (3001, 40), (30_001, 3)]:
        x = np.ones(shape, np.float32)
        x[77] = np.inf
        assert_same(ops.cumsum(x, 0), x.cumsum(0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scan_has_the_same_bits_in_each_run(ops, dtype):
    x = np.random.default_rng(0).standard_normal(3_000_001).astype(dtype)
    first = ops.cumsum(x)
    for threads in (1, 2, 5):
        kgen.set_num_threads(threads)
        assert_same(ops.cumsum(x), first)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_overflows_just_where_numpys_does(ops, fuse, dtype):
    assert ops.prod(np.arange(1000, dtype=dtype)) == 0
    assert ops.prod(np.array([2, 0.5] * 5120, dtype)) == 1
    running, rng = fuse(lambda x: x.cumprod(1)), np.random.default_rng(0)
    assert not running(np.arange(200, dtype=dtype)[None]).any()
    for view in VIEWS[:-1]:
        walk = np.clip(rng.standard_normal(view) * np.finfo(dtype).maxexp / 4, -60, 60)
        x = (2 ** np.diff(walk * np.finfo(dtype).maxexp / 128, axis=1, prepend=0)).astype(dtype)
        x[rng.random(view) < 0.3 / view[1]] = np.finfo(dtype).max
        with np.errstate(over="ignore"):
            expected = x.cumprod(1)
        assert_same(ops.prod(disguise(rng, x), axis=1), expected[:, -1])
        assert_same(running(x), expected)


def test_products_that_overflow_both_ways_add_up_to_nan(fuse):
    x = np.full((3, 1000), 1e30, np.float32)
    assert np.isnan(
        fuse(lambda x, y: (x * y).sum(1))(x, x * np.sign(np.float32(99.5) - np.arange(1000, dtype="f")))
    ).all()


def test_incr_keeps_subnormal_numbers(ops):
    data, value = np.full((2, 8), 1e-42, np.float32), np.float32([[0] * 8, [1e-43] * 8])
    assert_same(ops.incr_mesh_indexing(data.copy(), value, {0: [0, 1]}), data + value)
