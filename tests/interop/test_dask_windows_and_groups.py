"""Windows and groups of Dask arrays are lazy, and give what they give on whole arrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from samples import assert_same

import kgen
from kgen import ops

PLACES = {"dtypes": "int64", "args": "x", "init": 3, "read": "x * index + count", "apply": "a // 2 + b"}
MINE = kgen.load([kgen.Reduce(name="last", **PLACES), kgen.Scan(name="each", **PLACES, write="value * count + index")])

RNG = np.random.default_rng(0)
X, LABELS = RNG.integers(-9, 9, (41, 6)), RNG.integers(-1, 5, 41)


@kgen.fuse
def scaled(x, labels, scale):
    return scale * kgen.grouped(ops.sum, x * x, labels=labels, size=5), x - kgen.rolling(
        ops.max, x + x[:1], window=3, axis=0
    )


CALLS = {
    "windows": lambda x, _: [
        kgen.rolling(ops.mean, x, window=w, axis=k) for w, k in ((1, 0), (2, 0), (9, 0), (99, 0), (4, 1))
    ],
    "positions": lambda x, k: [
        kgen.rolling(ops.argmax, x, window=5, axis=0),
        kgen.grouped(ops.argmax, x, labels=k, size=5),
    ],
    "groups": lambda x, k: [
        kgen.grouped(ops.mean, x, labels=k, size=7, fill=9),
        kgen.grouped(ops.mean, X.T, labels=k, size=6, axis=1),
    ],
    "scans": lambda x, k: [
        kgen.grouped(ops.cumsum, x[:, 0], labels=LABELS),
        kgen.grouped(ops.cumsum, x, labels=k, size=5, fill=-1),
    ],
    "sequential windows": lambda x, _: [kgen.rolling(MINE.last, x, window=7, axis=0)],
    "sequential groups": lambda x, k: [kgen.grouped(op, x, labels=k, size=6) for op in (MINE.last, MINE.each)],
    "fused": lambda x, k: scaled(x, k, 3),
}


def refuse(*_, **__):
    raise AssertionError("it is not lazy")


@pytest.mark.sampled
@pytest.mark.parametrize("name", CALLS)
def test_as_on_whole_arrays(name):
    expected = CALLS[name](X, LABELS)
    for chunks in ((8, 4), ((1, 0, 30, 3, 7), 6), -1):
        with dask.config.set(scheduler=refuse):
            lazy = CALLS[name](da.from_array(X, chunks), da.from_array(LABELS, 11))
        for own, actual, wanted in zip(lazy, dask.compute(*lazy), expected, strict=True):
            assert (own.shape, own.dtype) == (wanted.shape, wanted.dtype)
            assert_same(actual, wanted)


def test_errors():
    x, labels = da.from_array(X, 8), da.from_array(LABELS, 8)
    with pytest.raises(ValueError, match="needs `size`"):
        kgen.grouped(ops.sum, x, labels=labels)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        kgen.rolling(ops.sum, labels[labels > 0], window=2)
    bad, empty = (kgen.grouped(ops.max, x, labels=labels, size=size) for size in (4, 6))
    with pytest.raises(IndexError, match="label 4 is out of range"):
        bad.compute()
    with pytest.raises(ValueError, match="group 5 is empty"):
        empty.compute()
