"""Ops on Dask arrays are lazy, and give what they give on whole arrays."""

import itertools

import dask
import dask.array as da
import layers
import numpy as np
import pytest
from samples import ROOT, python, summable

import kgen
from kgen import ops

MINE = kgen.load(ROOT / "examples/my_ops.toml")
CENTRE = kgen.Reduce(
    name="centre", dtypes="f4", args="x", init=0, read="x * float32(index)", apply="a + b", write="value / count"
)
MEAN = kgen.Scan(name="mean", dtypes="f4", args="x", init=0, apply="a + b", write="value / float32(index + count)")
POSITIONAL = kgen.load([CENTRE, MEAN])

X, DECAY = summable(np.random.default_rng(0), np.dtype("f4"), (37, 45)), np.float32([1, -1, 0, 1, 1] * 9)
FLAGS = [{"exclusive": e, "reverse": r} for e, r in itertools.product([False, True], repeat=2)]
CALLS = {
    "elementwise": lambda x: (ops.add(x, 1), ops.elemwise("LT", X[0], x), *MINE.polar(x, x[:, :1]), ops.abs(x[0, 0])),
    "sums": lambda x: (
        ops.sum(x),
        ops.sum(x > 0, 0, keepdims=True),
        ops.max(x, (0, 1)),
        ops.mean(x[:32], 0, dtype="f8"),
    ),
    "positions": lambda x: (
        ops.argmax(x),
        MINE.argmin(x, 1),
        ops.argmax(x, 0, dtype="i4"),
        POSITIONAL.centre(x[:32], 0),
    ),
    "cumsum": lambda x: (ops.cumsum(x), ops.cumsum(x.astype("i1"), 0, exclusive=True), ops.cumsum(x.astype("f2"), 1)),
    "in order": lambda x: tuple(MINE.linear_recurrence(DECAY, x, 1, **flags) for flags in FLAGS),
    "scalars": lambda x: (MINE.linear_recurrence(-1, x, 0), POSITIONAL.mean(x, 1, reverse=True), ops.sum(x[:0], 0)),
    "fused": lambda x: (layers.swiglu(x, X[0], x), kgen.fuse(lambda x, n: x - x.sum(0) * n + x.shape[0])(x, n=2)),
}


def refuse(*_, **__):
    pytest.fail("it was computed too soon")


@pytest.mark.parametrize("name", CALLS)
def test_blocks_give_what_the_whole_does(name):
    expected = CALLS[name](X)
    for chunks in [(2, 16), ((30, 0, 7), (45,))]:
        with dask.config.set(scheduler=refuse):
            results = CALLS[name](da.from_array(X, chunks))
        for lazy, actual, wanted in zip(results, dask.compute(*results), expected, strict=True):
            assert (lazy.dtype, lazy.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_array_equal(actual, wanted, strict=True)


def test_errors_come_at_once():
    x = da.ones((4, 0))
    with pytest.raises(ValueError, match="the axis is empty"):
        ops.argmax(x, 1)
    with pytest.raises(ValueError, match="cannot broadcast"):
        ops.add(x, np.ones(3))
    with pytest.raises(TypeError, match="out= cannot be used"):
        ops.exp(x, out=np.ones((4, 0)))
    with pytest.raises(TypeError, match="diag: cannot take a Dask array"):
        ops.diag(x)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ops.sum(da.ones(9)[da.ones(9) > 0])


def test_a_cluster_of_two_processes_with_a_cold_cache(tmp_path):
    (tmp_path / "app.py").write_text(f"""
import os, sys, dask.array as da, distributed, numpy as np, kgen
from kgen import ops

@kgen.fuse
def shifted(x):
    return x * 2 + 1

if __name__ == "__main__":
    mine = kgen.load({str(ROOT / "examples/my_ops.toml")!r})
    x = np.random.default_rng(0).integers(-9, 9, (40, 60)).astype(float)
    calls = [shifted, lambda x: ops.argmax(x, 1), lambda x: mine.linear_recurrence(-1, x, 1), lambda x: mine.wrap(x, 4)]
    options = dict(n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        lazy = [call(da.from_array(x, 10)) for call in calls]
        print(any(name.endswith(".so") for name in os.listdir("cache/entries")))
        results = client.gather(client.compute(lazy))
        print(list(client.run(lambda: bool(sys.modules["kgen.runtime.native"]._libraries)).values()))
    print([np.array_equal(result, call(x)) for result, call in zip(results, calls)])
""")
    done = python("app.py", cwd=tmp_path, KGEN_CACHE_DIR=tmp_path / "cache")
    assert done.stdout == "False\n[True, True]\n[True, True, True, True]\n", done.stderr
