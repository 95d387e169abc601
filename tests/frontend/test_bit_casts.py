"""`x.view(dtype)` in fused functions."""

from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import kgen

slow = pytest.mark.exhaustive
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def patterns(dtype):
    """Every code of a small dtype, and of a larger one every sign and exponent, with many NaNs."""
    size, top = np.dtype(dtype).itemsize, np.arange(2**16, dtype=np.uint64)
    return (top if size < 4 else top << 8 * size - 16 | top % 3).astype(f"u{size}").view(dtype)


def assert_same_bits(actual, expected):
    assert (type(actual), actual.dtype, actual.shape) == (type(expected), expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(np.asarray(x).view(f"u{x.itemsize}") for x in (actual, expected)))


@pytest.fixture
def check(targeted):
    def run(function, *arrays, kernels=1):
        fused = kgen.fuse(function, strict=True)
        assert str(kgen.explain(fused, *arrays)).count(" kernel ") == kernels
        for actual, expected in zip(targeted(SimpleNamespace(f=fused)).f(*arrays), function(*arrays), strict=True):
            assert_same_bits(actual, expected)

    return run


def test_unpacking_4_bit_weights(check):
    def unpack(w, scale):
        tiny = ((w & 8) << 4 | (w & 7) << 2).view(float8_e4m3fn)
        return ((w & 15).view(np.int8) - 8) * scale, (w.view(np.int8) >> 4) * scale, tiny * scale

    check(unpack, patterns(np.uint8).reshape(-1, 64), np.linspace(1, 2, 64, dtype=np.float32))


def test_nans_keep_their_bits(check):
    kinds = [np.float16, bfloat16, np.float32, np.float64, float8_e4m3fn, float8_e5m2]

    def function(flags, *arrays):
        bits = [x.view(f"u{x.itemsize}") for x in arrays]
        flipped = [(each ^ 1).view(x.dtype) for each, x in zip(bits, arrays, strict=True)]
        chosen = [np.where(flags, x, y) for x, y in zip(arrays, flipped, strict=True)]
        return *(each >> 1 for each in bits), *chosen

    check(function, np.arange(2**16) % 3 == 0, *map(patterns, kinds))


def test_computed_values_are_rounded_first(check):
    def function(x):
        half = x.astype(np.float16)
        codes = x.astype(float8_e5m2).view(np.uint8) + 1, (half * 3).view(np.int16) - 1, half.view(bfloat16) > 0.5
        return *codes, (x * 3).view(np.uint32) >> 23, (x > 0).view(np.int8) - 1, ~(x.astype(np.int8) & 1).view(bool)

    x = np.linspace(-100, 100, 5001, dtype=np.float32)
    check(function, x)


@slow
def test_with_slices_gathers_and_folds(check):
    x, index = patterns(np.float16), np.arange(2**16)[::-1].copy()
    check(lambda x: (x.view(np.uint16)[1:] ^ x[:-1].view(np.uint16),), x)
    check(lambda x, index: (x[index].view(np.uint16) + 1,), x, index, kernels=2)  # one checks the index
    check(lambda x, index: (x.view(np.int16)[index] + 1,), x, index, kernels=3)
    check(lambda x: (x.view(np.uint16).max(1),), x.reshape(-1, 64))
    check(lambda x: (x.max().view(np.int16) + 1,), x[:100])


def test_a_returned_view_shares_memory():
    x, function = np.ones(5, np.float32), kgen.fuse(lambda x: (x[1:].view("i4"), x.view()), strict=True)
    for _ in range(3):
        bits, same = function(x)
        assert (bits.dtype, same.dtype) == (np.int32, np.float32)
        assert all(np.shares_memory(each, x) for each in (bits, same))


def to_the_base(x):
    y = x + 1
    bits, own = y.view(np.int32), x.view(dtype=np.int32)
    y += 1
    x[1:] = own[:-1] >> 23
    return bits + 1, own + 1


def through_the_view(x):
    y = x + 1
    bits = y.view(np.int32)
    rest, before = bits[2:], y + 1
    bits += 1
    rest[...] = 7
    x.view(np.int32)[[0, 2]] = 1
    x.view(np.int32).view(np.float32)[1] = 5
    return before, y + 1, bits


def of_other_kinds(x):
    return x.view(np.uint8) + 1, x.view(">i4") + 1, x.astype(">f4").view(np.int32) + 1, x.view(np.ndarray)


@pytest.mark.parametrize("function", [to_the_base, through_the_view, pytest.param(of_other_kinds, marks=slow)])
def test_it_does_what_the_plain_function_does(function):
    fused = kgen.fuse(function)
    for _ in range(3):
        x, y = (np.arange(2**18, dtype=np.float32) for _ in "xy")
        for actual, expected in zip((*fused(x), x), (*function(y), y), strict=True):
            assert_same_bits(actual, expected)


def test_no_gradient_goes_from_one_float_to_another():
    with pytest.raises(kgen.TraceError, match="no gradient for a view of float16 as bfloat16"):
        kgen.grad(lambda x: x.view(bfloat16).sum())(np.ones(3, np.float16))
