"""Ops on Dask arrays are lazy, and give what they give on whole arrays."""

import itertools
import os
import weakref
from functools import partial

import dask
import dask.array as da
import layers
import numpy as np
import pytest
from reference import FLOATS
from samples import ROOT, assert_rises_only_at_terms, assert_same, output_of, probabilities, python, run_tests, summable

import kgen
from kgen import ops
from kgen.interop.dask import rows

MINE = kgen.load(ROOT / "examples/my_ops.toml")
CENTRE = kgen.Reduce(
    name="centre", dtypes="f4", args="x", init=0, read="x * float32(index)", apply="a + b", write="value / count"
)
MEAN = kgen.Scan(name="mean", dtypes="f4", args="x", init=0, apply="a + b", write="value / float32(index + count)")
POSITIONAL = kgen.load([CENTRE, MEAN])
SMOOTH = kgen.Scan(name="smooth", dtypes="f8", args="x", init=0, apply="0.9 * a + 0.1 * b")
LAST = kgen.Reduce(name="last", dtypes="f8", args="x", init="nan", apply="where(isnan(b), a, b)", commutative=True)
IN_ORDER = kgen.load([SMOOTH, LAST])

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


def smoothed(x, exclusive=False, reverse=False):
    order = slice(None, None, -1 if reverse else 1)
    states = np.array([*itertools.accumulate(x[order], lambda a, b: 0.9 * a + 0.1 * b, initial=np.zeros_like(x[0]))])
    return (states[:-1] if exclusive else states[1:])[order]


def refuse(*_, **__):
    pytest.fail("it was computed too soon")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sampled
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


def test_empty_chunks_change_nothing():
    spread = kgen.fuse(lambda x: (x.var(), x.max(), x.argmax()))
    for chunks in [((0, 30, 0, 7), (45, 0)), ((37, 0), (0, 1, 44))]:
        variance, *others = dask.compute(*spread(da.from_array(X, chunks)))
        assert variance == pytest.approx(X.var(dtype=float), rel=1e-6)
        assert others == [X.max(), X.argmax()]
    assert_same(ops.sum(da.from_array(X[:0], ((0, 0), (40, 5))), 0).compute(), np.zeros(45, "f4"))


def test_chunks_of_unknown_size():
    def calls(y):
        scans = MINE.linear_recurrence(-1, y, 0), POSITIONAL.mean(y, 0, reverse=True)
        return ops.add(y, 1), ops.add(y, 2 * y), layers.swiglu(y, X[0, :1], y), ops.sum(y), ops.argmax(y), *scans

    x = da.from_array(X.ravel(), 10)
    with dask.config.set(scheduler=refuse):
        results = calls(x[x > 4])
    for actual, expected in zip(dask.compute(*results), calls(X[X > 4]), strict=True):
        assert_same(actual, expected)
    rows = da.from_array(X, (10, 20))[da.from_array(X[:, 0] > 0, 10)]
    assert_same(ops.add(rows, X[0]).compute(), X[X[:, 0] > 0] + X[0])


def test_where_unknown_sizes_will_not_do():
    x = da.arange(10, chunks=5, dtype="f4")
    y, coarse = x[x > 3], x.rechunk(10)
    needing = [lambda y: y / len(y), lambda y: y.var(ddof=1), lambda y: y.reshape(-1, 2), lambda y: y + np.ones(6)]
    for call in [*map(kgen.fuse, needing), partial(ops.add, np.ones(6)), partial(ops.add, coarse[coarse > 3])]:
        with pytest.raises(ValueError, match="needs the Dask array's shape; call its compute_chunk_sizes"):
            call(y)
    with pytest.raises(ValueError, match="add: the Dask arrays' chunks differ in size"):
        ops.add(y, x[x < 6]).compute()  # one has chunks of 1 and 5, and the other of 5 and 1
    with pytest.raises(ValueError, match="argmax: the axis is empty"):
        ops.argmax(x[x > 99]).compute()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_cumsum_never_falls_between_chunks(dtype):
    x = probabilities(np.random.default_rng(0), dtype, (2, 3000, 3))
    lazy = da.from_array(x, (2, 41, 3))
    for flags in FLAGS:
        assert_rises_only_at_terms(x, ops.cumsum(lazy, 1, **flags).compute(), **flags)
    assert_rises_only_at_terms(x, kgen.fuse(lambda x: x.cumsum(1))(lazy).compute())


def test_a_users_sum_gathers_no_error_from_chunk_to_chunk():
    x = np.float32([2**24, *[1] * 200])
    assert POSITIONAL.mean(da.from_array(x, 1), 0).compute()[-1] == np.float32(2**24 + 200) / np.float32(200 + 201)


def test_sequential_folds_go_through_the_chunks_in_order():
    assert IN_ORDER.smooth(da.ones(100, chunks=7)).compute()[-1] == pytest.approx(0.99997, abs=5e-6)
    x = X.astype(float)
    for chunks in [(2, 16), ((30, 0, 7), (1, 44))]:
        lazy = da.from_array(x, chunks)
        for flags in FLAGS:
            assert_same(IN_ORDER.smooth(lazy, 0, **flags).compute(), smoothed(x, **flags))
        assert_same(IN_ORDER.smooth(lazy).compute(), smoothed(x.ravel()))
    for size in (1, 333, 1024):
        assert ops.prod(da.from_array(np.float32([2, 0.5] * 512), size)).compute() == 1
        assert ops.prod(da.arange(1000, dtype="f4", chunks=size)).compute() == 0
    assert ops.prod(da.from_array(np.float32([[2, 0.5]] * 512), (512, 1)), (0, 1)).compute() == 1


def test_a_fold_that_does_not_commute_is_not_swapped_over_several_axes():
    x = np.full((4, 4), np.nan)
    x[2, 3], x[3, 0] = 1, 2
    assert IN_ORDER.last(da.from_array(x, 2), (0, 1)).compute() == 2


def test_a_chain_holds_only_a_few_chunks_at_once():
    alive, counts = weakref.WeakValueDictionary(), []

    def load(block_id=None):
        alive[block_id] = block = np.ones(5)
        counts.append(len(alive))
        return block

    x = da.map_blocks(load, chunks=((5,) * 100,), meta=np.empty(0))
    for scan in (ops.cumsum, IN_ORDER.smooth):
        target = np.empty(500)
        da.store(scan(x), target, scheduler="sync")
        assert_same(target, scan(np.ones(500)))
    assert max(counts) < 10


def test_16_bit_floats_are_rounded_before_a_jump():
    x = np.float16([0.1, 0.2, 0.9, 10000])
    jumps = kgen.fuse(lambda x: ((x * 10).astype(np.int32) * (x < 1), np.isfinite(x * 10).all()))
    assert [each.tolist() for each in dask.compute(*jumps(da.from_array(x, 3)))] == [[1, 2, 9, 0], False]


def test_a_fused_functions_checks_are_made():
    for function in (lambda n: 10**-n, lambda n: (10**-n).sum()):
        n = np.array([0, -1, -2, 1])
        assert_same(kgen.fuse(function)(da.from_array(n[:3], 2)).compute(), function(n[:3]))
        with pytest.raises(ValueError, match="negative integer powers"):
            kgen.fuse(function)(da.from_array(n, 2)).compute()


def test_a_fused_function_sees_the_axes_of_the_whole():
    for function in (
        lambda x, w: x + w[None],
        lambda x, w: np.squeeze(x) + w,
        lambda x, w: x + w if w.ndim == 1 else x,
    ):
        assert_same(kgen.fuse(function)(da.from_array(X, (36, 44)), X[0]).compute(), X + X[0])


def test_the_process_exits_cleanly():
    """Dask's graphs keep plans alive until after the modules have gone."""
    program = "import dask.array as da; x = da.ones(20, chunks=4); print(ops.abs(x).compute()[0], ops.sum(x).compute())"
    assert output_of(program) == "1.0 20.0"


def test_masked_chunks_are_refused():
    masked = da.ma.masked_greater(da.from_array(X, 20), 0)
    undeclared = da.from_array(X, 20).map_blocks(np.ma.masked_greater, 0, meta=X[:0, :0])
    for call in (ops.abs, ops.sum, ops.cumsum, partial(ops.add, X), kgen.fuse(lambda x: x - x.mean())):
        with pytest.raises(TypeError, match=r"(?i)mask"):
            call(masked)
        with pytest.raises(TypeError, match=r"(?i)mask"):
            call(undeclared).compute()
        with pytest.raises(TypeError, match="matrix"):
            call(da.from_array(X, 20).map_blocks(lambda x: x.view(np.matrix), meta=X[:0, :0])).compute()


@pytest.mark.toolchains
def test_with_the_oldest_dask(tmp_path):
    done = python("-m", "pip", "install", "--no-deps", "--target", tmp_path, "dask[array]==2024.8.0")
    assert done.returncode == 0, done.stderr
    settings = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    assert output_of("import dask; print(dask.__version__)", **settings) == "2024.8.0"
    run_tests(["dask"], "-k", "not cluster", **settings)


@pytest.mark.exhaustive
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
    calls.append(kgen.fuse(lambda x: x.cumprod(0) - x.max()))
    options = dict(n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        lazy = [call(da.from_array(x, 10)) for call in calls]
        print(any(name.endswith(".so") for name in os.listdir("cache/entries")))
        results = client.gather(client.compute(lazy))
        print(list(client.run(lambda: bool(sys.modules["kgen.runtime.native"]._libraries)).values()))
    print([np.array_equal(result, call(x)) for result, call in zip(results, calls)])
""")
    done = python("app.py", cwd=tmp_path, KGEN_CACHE_DIR=tmp_path / "cache")
    assert done.stdout == "False\n[True, True]\n[True, True, True, True, True]\n", done.stderr


def test_a_fused_function_takes_its_numbers_when_it_is_called():
    names, weights, lazy = {"k": 0}, np.ones(4), []
    fused = kgen.fuse(lambda x: x * names["k"] * weights)
    for names["k"] in (1, 2, 3):
        lazy.append(fused(da.ones(4, chunks=2)))
    weights *= 5
    assert [each.compute()[0] for each in lazy] == [1, 2, 3]


def test_dask_does_the_library_steps():
    def function(x):
        y = np.concatenate([x[1:] * 2, x[:1]]) @ x.T
        y += 1
        return y - y.max(0) if x.sum() > 0 else y

    x = np.arange(12.0).reshape(4, 3)
    lazy = kgen.fuse(function)(da.from_array(x, chunks=2))
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(lazy.compute(), function(x))


@pytest.mark.parametrize(
    "text",
    ["x += 1", "y[1:] += 1", "np.add(x, x, out=y.T)", "np.copyto(y, x)"]
    + [f"z = {view}; y[1] = 5" for view in ("y[1:]", "np.broadcast_to(y, (2, 4))")],
)
def test_a_write_that_dask_would_lose_is_refused(text):
    names = {"np": np}
    exec(f"def function(x):\n    y = x * 2\n    {text}\n    return y", names)
    with pytest.raises(kgen.TraceError, match="Dask cannot make this write"):
        kgen.fuse(names["function"])(da.ones(4, chunks=2))


@pytest.mark.parametrize(("chunks", "tasks"), [((10, -1), 1), ((10, 20), 0)])
def test_whole_rows_in_a_chunk_take_one_kernel(monkeypatch, chunks, tasks):
    @kgen.fuse
    def normalised(x, w):
        mean = x.mean(1, keepdims=True)
        return (x - mean) / (x.std(1, keepdims=True) + 1) * w, mean

    calls, on_blocks = [], rows._on_blocks
    monkeypatch.setattr(rows, "_on_blocks", lambda *args: calls.append(1) or on_blocks(*args))
    lazy = normalised(da.from_array(X, chunks), X[0])
    for actual, expected in zip(dask.compute(*lazy), normalised(X, X[0]), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)
    assert len(calls) == tasks * lazy[0].npartitions
