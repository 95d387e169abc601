"""Faults that were reported in other kernel libraries, and those of MegEngine that kgen avoids.

The ones about the cache and the host process are in test_cache.py and test_host.py.
"""

import numpy as np
import pytest
from reference import ALL, FLOATS, INTEGERS
from samples import SIZES, assert_same

import kgen

NAN, INF = np.nan, np.inf


def both_ways(op, row):
    """The op's results along rows and across columns, each repeated past a vector's width."""
    rows = np.tile(row, (70, 1))
    return set(op(rows, axis=1).tolist() + op(rows.T.copy(), axis=0).tolist() + [op(row).item()])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_nan_or_infinity_wins(ops, name, dtype):
    op = getattr(ops, name)
    for repeats in (1, 5, 1000):
        assert both_ways(op, np.tile(np.array([0, NAN, 5, NAN], dtype), repeats)) == {1}
        assert both_ways(op, np.repeat(np.array([0, NAN, 5, NAN], dtype), repeats)) == {repeats}
        assert both_ways(op, np.full(repeats, -INF if name == "argmax" else INF, dtype)) == {0}
        assert both_ways(op, np.tile(np.array([-0.0, 0.0, -0.0], dtype), repeats)) == {0}


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_the_first_of_equal_values_wins(ops, dtype):
    for size in (16, 5000):
        assert both_ways(ops.argmax, np.full(size, 3).astype(dtype)) == {0}


def test_argmax_of_rising_values_and_of_close_integers(ops):
    assert both_ways(ops.argmax, np.arange(5000, dtype=np.float32)) == {4999}
    assert both_ways(ops.argmax, np.array([2**24, 2**24 + 1], np.int32)) == {1}
    assert both_ways(ops.argmax, np.array([2**63, 2**63 + 1], np.uint64)) == {1}


def test_a_negative_axis(ops):
    x = np.random.default_rng(0).random((32, 5))
    assert_same(ops.argmax(x, axis=-1), x.argmax(1))


def test_sums_do_not_stall(ops):
    assert ops.cumsum(np.ones(4096, np.float16))[-1] == 4096
    assert ops.cumsum(np.ones((5000, 20), np.float16), axis=0)[-1].tolist() == [5000] * 20
    assert ops.cumsum(np.ones(2**25, np.float32))[-1] == 2**25
    tenths = np.broadcast_to(np.float32(0.1), (2**22, 17))
    np.testing.assert_allclose(ops.sum(tenths, axis=0), 2**22 * float(tenths[0, 0]), rtol=1e-6)
    data = np.zeros(2, np.float16)
    assert ops.incr_mesh_indexing(data, 1, {0: np.zeros(5000, int)}).tolist() == [5000, 0]


@pytest.mark.parametrize("shape", [(1, 3, 1), (1, 40, 1), (40, 3, 1), (99, 3, 3), (2, 300, 3), (1, 300, 40)])
def test_a_sum_of_negative_zeros_is_positive(ops, fuse, shape):
    x = np.full(shape, -0.0, np.float32)
    assert not np.signbit([ops.sum(x, axis=1), ops.mean(x, axis=1)]).any()
    assert (fuse(lambda x: x + 1 / x.sum(1, keepdims=True))(x) == INF).all()


def test_an_exclusive_scan_does_not_subtract(ops):
    assert ops.cumsum(np.array([1, 1e30, INF, 0]), exclusive=True).tolist() == [0, 1, 1e30, INF]


def test_empty_results(ops):
    assert ops.cumsum(np.empty((0, 3)), axis=0).shape == (0, 3)
    assert [ops.diag(np.eye(2), k).shape for k in (2, 3, -3, 10**30)] == [(0,)] * 4


def test_repeated_and_bad_indices(ops):
    data, index = np.zeros(3), np.array([1, -1, 2])
    assert ops.incr_mesh_indexing(data, 1, {0: index}).tolist() == [0, 1, 2]
    index[2] = 10
    with pytest.raises(IndexError):
        ops.incr_mesh_indexing(data, 1, {0: index})
    assert (data.tolist(), index.tolist()) == ([0, 1, 2], [1, -1, 10])


@pytest.mark.parametrize("dtype", [dtype for dtype in INTEGERS if dtype.kind == "i"], ids=str)
def test_integer_division_does_not_trap(ops, dtype):
    x, lowest = np.array([-5, 5], dtype), np.full(70, np.iinfo(dtype).min, dtype)
    assert ops.megdnn_mod(x, 0).tolist() == ops.floor_div(x, 0).tolist() == [0, 0]
    assert_same(ops.megdnn_mod(lowest, -1), np.zeros(70, dtype))
    assert_same(ops.floor_div(lowest, -1), lowest)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_quotients_at_and_beside_whole_numbers(ops, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, y = rng.integers(limits.min, limits.max, (2, 100_000), endpoint=True)
    y = (y >> rng.integers(0, 32, y.size)) | 1 << rng.integers(0, 3, y.size)
    for step in (-1, 0, 1):
        near = np.clip(x // y * y + step, limits.min, limits.max)
        assert_same(ops.floor_div(near.astype(dtype), y.astype(dtype)), (near // y).astype(dtype))


def test_integers_are_exact_and_wrap(ops):
    assert ops.mul(np.int32(4097), np.int32(4097)) == 4097**2
    assert ops.fuse_add_relu(np.int8(100), np.int8(100)) == 0


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.sampled
def test_zeros_and_nans_in_extremes(ops, dtype):
    for size in SIZES[1:]:
        plus, minus, nans = (np.full(size, value, dtype) for value in (0.0, -0.0, NAN))
        for x, y in [(plus, minus), (minus, plus)]:
            assert_same(ops.minimum(x, y), minus)
            assert_same(ops.maximum(x, y), plus)
            assert_same(ops.min(np.append(x, y[0])), minus[0])
            assert_same(ops.max(np.append(x, y[0])), plus[0])
        for result in (ops.maximum(nans, 2), ops.maximum(1, nans), ops.relu(nans)):
            assert_same(result, nans)
    infinities = np.array([INF, -INF], dtype)
    assert_same(ops.log_sum_exp(infinities, infinities), infinities)


def test_the_other_byte_order():
    assert kgen.ops.sum(np.ones(10, ">f4")) == 10


def test_a_reversed_strided_view(ops):
    a = np.random.default_rng(0).random((300, 1000, 2))[::-1, :, 0]
    assert_same(ops.sub(a, 0.25), a - 0.25)


def test_a_bool_byte_other_than_one_is_true(ops):
    x = np.array([2, 0, 255] * 30, np.uint8).view(bool)
    assert ops.sum(x) == 60
    assert ops.eq(x, True).sum() == 60


@pytest.mark.huge
def test_a_position_past_31_bits(ops):
    x = np.zeros(2**31 + 2, np.int8)
    x[-1] = 1
    assert ops.argmax(x) == 2**31 + 1
    assert ops.mesh_indexing(x, {0: [2**31 + 1, 0]}).tolist() == [1, 0]


@pytest.mark.huge
def test_more_than_32_bits_of_elements(ops):
    rows, length = 2**16 + 3, 2**16
    x = np.broadcast_to(np.arange(rows).astype(np.uint8)[:, None], (rows, length))
    sums = ops.cumsum(x, axis=1, dtype=np.uint8)
    for first in range(0, rows, 256):  # the rows repeat with this period
        part = sums[first : first + 256]
        assert np.array_equal(part, sums[: len(part)])
    assert_same(sums[:256], np.cumsum(x[:256], axis=1, dtype=np.uint8))
    total = ops.sum(sums)
    assert total == 256 * int(sums[:256].sum()) + int(sums[:3].sum())
    assert_same(ops.add(sums, 1, out=sums)[-3:], np.cumsum(x[-3:], axis=1, dtype=np.uint8) + 1)
