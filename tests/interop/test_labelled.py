"""pandas' and xarray's objects, against those libraries' own answers."""

import operator

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import ROOT, output_of

import kgen
from kgen import ops

mine = kgen.load(ROOT / "examples/my_ops.toml")

BIG = 2**60 + 1  # float64 cannot hold it
S = pd.Series([1.0, 2.0, 4.0], pd.Index(list("cab"), name="key"), name="s")
DF = pd.DataFrame(np.arange(9.0).reshape(3, 3) ** 2, S.index, pd.Index(list("bca"), name="column"))
MIXED = pd.DataFrame({"n": [BIG, 2, 3], "x": [0.5, 1.5, 2.5], "m": [4, 5, BIG]}, S.index)
TWICE = pd.Series([1.0, 2.0, 3.0], list("aab"))
LEVELS = pd.Series([1.0, 2.0, 3.0], pd.MultiIndex.from_tuples([(0, 1), (1, 0), (1, 1)], names=["i", "j"]))
A = xr.DataArray(
    DF.to_numpy(),
    {"t": [30, 10, 20], "x": list("abc"), "hour": ("t", [3, 1, 2]), "run": 7},
    ("t", "x"),
    "a",
    {"units": "m", "source": "here"},
)
KEYS = pd.Series([1, 0, 1], S.index, name="shop")
KINDS = pd.Series(pd.Categorical(["tea", None, "tea"], ["tea", "coffee"]), S.index, name="kind")
S.attrs, DF.attrs = {"units": "m"}, {"units": "s"}


@pytest.fixture(autouse=True, scope="module")
def _without_accelerators():
    """Where they are installed, they take seconds to start."""
    with xr.set_options(use_flox=False, use_numbagg=False):
        yield


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, xr.DataArray):
        xr.testing.assert_identical(got, expected)
        assert got.dtype == expected.dtype
    elif isinstance(expected, pd.Series | pd.DataFrame):
        check = pd.testing.assert_series_equal if expected.ndim == 1 else pd.testing.assert_frame_equal
        check(got, expected, check_exact=True)
        assert got.attrs == expected.attrs
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


PAIRS = [
    (S, 2),
    (np.arange(3.0), S),
    (S, [1.0, 2.0, 3.0]),
    (S, S[::-1]),
    (S, S[1:].rename("other")),
    (pd.Series([1, 2]), pd.Series([3, 4], [1, 2])),
    (S[:0], S[:0]),
    (S.set_axis(pd.interval_range(0, 3)), S.set_axis([0.5, 1.5, 2.5])),
    (TWICE, TWICE),
    (LEVELS, LEVELS[:0:-1]),
    (DF, DF.T),
    (DF, DF.iloc[::-1, 1:]),
    (DF, S),
    (S[1:], DF),
    (DF, np.arange(3.0)),
    (DF, np.arange(3.0)[:, None]),
    (DF[[]], 1),
    (MIXED, 1),
    (MIXED, np.arange(3)),
    (MIXED, np.arange(3)[:, None]),
    (MIXED, pd.Series([1, 2, 3], list("xmn"))),
    (MIXED, MIXED.iloc[::-1, ::-1].astype({"m": float})),
    (MIXED.set_axis(list("aab"), axis=1), 1),
    (A, 2),
    (np.arange(3.0), A),
    (A, A.T),
    (A, A[::-1, 1:].rename("b").assign_attrs(units="km", more=1)),
    (A[0], A[:, 1]),
    (A[0, 0], A[1, 1]),
    (A.drop_vars(["t", "x"]), A.T),
    (A.stack(z=["t", "x"]), A.stack(z=["t", "x"])[::-2]),
]


@pytest.mark.parametrize(("x", "y"), PAIRS)
def test_elementwise_ops_align_as_arithmetic_does(x, y):
    assert_same(ops.sub(x, y), x - y)


def test_xarrays_options_hold():
    with xr.set_options(arithmetic_join="outer", keep_attrs=False):
        assert_same(ops.sub(A[1:], A[:2]), A[1:] - A[:2])
    with xr.set_options(arithmetic_join="exact"), pytest.raises(ValueError, match=r"sub: .*exact"):
        ops.sub(A, A[::-1])


def test_a_later_call_has_its_own_labels():
    ops.sub(S.to_numpy(), S.to_numpy())
    for x in (S, S.set_axis(list("xyz")), S.to_xarray(), S.to_numpy()):
        assert_same(ops.sub(x, x[::-1]), x - x[::-1])


def test_results_share_nothing():
    for x in (S, DF, MIXED, A):
        before, result = x.copy(), ops.sub(x, 0)
        result[:] = 0
        result.attrs["units"] = "none"
        if x is not A:
            result.index.name = "other"
        assert_same(x, before)


def test_a_subclass_stays_one():
    class Table(pd.DataFrame):
        _constructor = property(lambda self: Table)

    assert_same(ops.sub(Table(MIXED), 1), Table(MIXED) - 1)


@pytest.mark.parametrize("x", [S, DF, A])
def test_each_output_is_labelled(x):
    radius, angle = mine.polar(x, 0.0)
    assert_same(radius, x + 0)
    assert_same(angle, x * 0)


@pytest.mark.parametrize("x", [DF, MIXED])
@pytest.mark.parametrize("axis", [0, "index", -1, "columns"])
def test_folds_of_frames(x, axis):
    named = 1 if axis == -1 else axis
    assert_same(ops.sum(x, axis), x.sum(axis=named))
    assert_same(ops.cumsum(x, axis), x.cumsum(axis=named))


@pytest.mark.parametrize(("axis", "dim"), [(None, ...), (0, "t"), ("x", "x"), (("x", 0), ["x", "t"])])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_of_data_arrays(axis, dim, keepdims):
    assert_same(ops.sum(A, axis, keepdims=keepdims), A.sum(dim, keepdims=keepdims))


def test_other_folds():
    assert_same(ops.sum(S), S.sum())
    assert_same(ops.sum(DF), DF.sum(axis=None))
    assert_same(ops.sum(DF, ("index", "columns")), DF.sum(axis=None))
    assert_same(ops.cumsum(S), S.cumsum())
    assert_same(ops.cumsum(A, "x"), A.cumsum("x"))
    flags = DF.assign(a=[True, False, True])
    assert_same(ops.sum(flags, 1), flags.astype(float).sum(axis=1))


def test_a_fold_takes_the_first_operands_order():
    decay = S / 8
    expected = pd.Series(mine.linear_recurrence(decay.to_numpy(), S.to_numpy()), S.index, name="s")
    expected.attrs = S.attrs
    assert_same(mine.linear_recurrence(decay, S[::-1]), expected)
    assert_same(mine.linear_recurrence(decay.to_xarray(), S[::-1].to_xarray()), expected.to_xarray())


def test_rolling():
    assert_same(kgen.rolling(ops.sum, S, window=2), S.rolling(2, min_periods=1).sum().__finalize__(S))
    expected = DF.rolling(2, min_periods=1).sum().__finalize__(DF)
    assert_same(kgen.rolling(ops.sum, DF, window=2, axis="index"), expected)
    assert_same(kgen.rolling(ops.sum, DF.T, window=2), expected.T)
    assert_same(kgen.rolling(ops.sum, A, window=2, axis="t"), A.rolling(t=2, min_periods=1).sum())


@pytest.mark.parametrize("x", [S, DF, MIXED])
@pytest.mark.parametrize(
    "labels",
    [
        KEYS,
        KEYS[::-1],
        KEYS.reindex(list("abcd"), fill_value=5),
        KEYS.to_numpy(),
        pd.Index(KEYS),
        KINDS[::-1],
        KINDS.array,
    ],
)
def test_grouped_reductions_of_pandas(x, labels):
    assert_same(kgen.grouped(ops.sum, x, labels=labels), x.groupby(labels, observed=False).sum())


def test_other_groups_of_pandas():
    assert_same(kgen.grouped(ops.cumsum, DF, labels=KEYS[::-1]), DF.groupby(KEYS).cumsum().__finalize__(DF))
    assert_same(kgen.grouped(ops.sum, DF, labels=KEYS, axis="columns"), DF.T.groupby(KEYS).sum().T)
    assert kgen.grouped(ops.sum, S, labels=KEYS, size=3).to_dict() == {0: 2, 1: 5, 2: 0}


def test_plain_operands_take_labels_by_position():
    for labels, expected in [(KEYS, [2.0, 5.0]), (KEYS.to_xarray(), [2.0, 5.0]), (KINDS, [5.0, 0.0])]:
        assert_same(kgen.grouped(ops.sum, S.to_numpy(), labels=labels), np.array(expected))


def test_groups_of_data_arrays():
    labels = xr.DataArray([1, 0, 1], {"x": A.x}, "x", "shop")
    expected = A.groupby(labels).sum()
    assert_same(kgen.grouped(ops.sum, A, labels=labels[[1, 0, 2]], axis="x"), expected)
    assert_same(kgen.grouped(ops.sum, A, labels=labels.drop_vars("x"), axis=1), expected)
    assert_same(kgen.grouped(ops.sum, A, labels=[1, 0, 1], axis="x"), expected.rename(shop="group"))
    assert_same(kgen.grouped(ops.sum, A.T, labels=labels), expected.T)
    assert_same(
        kgen.grouped(ops.cumsum, A, labels=labels, axis="x").isel(x=-1, drop=True), expected.sel(shop=1, drop=True)
    )
    assert (kgen.grouped(ops.sum, A, labels=labels, size=3, axis="x", fill=A.max()).sel(shop=2) == A.max()).all()
    by_kind = kgen.grouped(ops.sum, S.to_xarray(), labels=KINDS.to_xarray())
    assert by_kind.sel(kind=["tea", "coffee"]).values.tolist() == [5, 0]


def test_a_data_array_of_dask_stays_lazy():
    lazy = A.rename(None).chunk(t=2)
    difference = ops.sub(lazy, A[::-1].T)
    assert isinstance(ops.sum(difference, "t").data, da.Array)
    assert_same(difference, lazy - A)


def test_a_series_may_be_a_mesh_ops_indices():
    assert ops.mesh_indexing(np.arange(3.0), {0: pd.Series([2, 0], [1, 0])}).tolist() == [2, 0]


@pytest.mark.parametrize(("x", "y"), [(S, S[::-1]), (DF, S), (MIXED, 1), (A, A.T), (np.arange(3.0), S)])
@pytest.mark.parametrize("sub", [operator.sub, ops.sub])
def test_a_fused_function_gives_what_the_plain_one_does(x, y, sub):
    def function(x, y):
        return sub(x, y) * 2

    fused = kgen.fuse(function)
    for _ in range(3):
        assert_same(fused(x, y), function(x, y))


REFUSED = [
    (lambda: ops.sub(TWICE, TWICE[::-1]), ValueError, "duplicates"),
    (lambda: ops.sub(TWICE.to_xarray(), TWICE[::-1].to_xarray()), ValueError, "duplicate"),
    (lambda: ops.sub(LEVELS, LEVELS.rename_axis(["j", "i"])), ValueError, "different levels"),
    (lambda: ops.logical_and(S > 1, S[1:] > 1), TypeError, "bools have no NaN"),
    (lambda: ops.sub(S, np.ones((3, 3))), ValueError, "does not fit"),
    (lambda: ops.clip(S, S[::-1], np.ones(3)), ValueError, "label it too"),
    (lambda: ops.clip(A, A[::-1], np.ones(3)), ValueError, "label it too"),
    (lambda: ops.sub(S, da.ones(3)), TypeError, "in memory"),
    (lambda: ops.sub(S, np.ma.ones(3)), TypeError, "MaskedArray"),
    (lambda: ops.sub(S, pd.NA), TypeError, "object|NAType"),
    (lambda: ops.sub(S.astype("Int64"), 1), TypeError, "Series 's' has dtype Int64.*astype"),
    (lambda: ops.sum(DF.astype({"c": "Float64"})), TypeError, "column 'c' has dtype Float64.*astype"),
    (lambda: ops.sum(DF.assign(c="text")), TypeError, "column 'c' has dtype str.*leave it out"),
    (lambda: ops.sum(S.astype("category")), TypeError, "category"),
    (lambda: ops.sum(S.astype("Int64").to_xarray()), TypeError, "DataArray 's' has dtype Int64"),
    (lambda: mine.linear_recurrence(S, S[1:]), ValueError, "no order"),
    (lambda: mine.linear_recurrence(A[1:], A, "t"), ValueError, "along 't'.*no order"),
    (lambda: mine.linear_recurrence(A[1:], A[:2], "t"), ValueError, "no order"),
    (lambda: ops.sum(S, "columns"), ValueError, "no axis 'columns'"),
    (lambda: ops.sum(A, 2), np.exceptions.AxisError, "sum"),
    (lambda: ops.sum(DF, 0, keepdims=True), ValueError, "keepdims"),
    (lambda: ops.cumsum(DF), ValueError, "give an axis"),
    (lambda: kgen.grouped(ops.sum, S, labels=KEYS[1:]), ValueError, "no entry for 'c'"),
    (lambda: kgen.grouped(ops.sum, TWICE, labels=KEYS.set_axis(list("aba"))), ValueError, "duplicates"),
    (lambda: kgen.grouped(ops.sum, S, labels=KEYS.astype("Int64")), TypeError, "Int64.*category"),
    (lambda: kgen.grouped(ops.sum, S, labels=KEYS.astype(str)), TypeError, "category"),
    (lambda: kgen.grouped(ops.sum, S, labels=KEYS.to_frame()), ValueError, "must be a vector"),
    (lambda: kgen.grouped(ops.sum, S, labels=KEYS, fill=S), ValueError, "one number for each result, not a Series"),
    (lambda: kgen.grouped(ops.sum, S, labels=KINDS, size=3), ValueError, "2 categories"),
    (lambda: kgen.grouped(mine.linear_recurrence, S, S[::-1], labels=[0, 0, 1]), ValueError, "label it too"),
    (lambda: kgen.grouped(ops.sum, A, labels=A.hour, axis="x"), ValueError, "lies along .'t',.*axis is 'x'"),
    (lambda: kgen.grouped(ops.sum, A, labels=A.hour.rename("x")), ValueError, "dimension 'x' already"),
    (lambda: kgen.grouped(ops.sum, A, labels=KEYS), TypeError, "pandas and xarray"),
    (lambda: ops.sub(S, 1, out=np.empty(3)), TypeError, "out="),
    (lambda: ops.sub(np.ones(3), 1, out=S), TypeError, "out="),
    (lambda: ops.sub(S, A), TypeError, "pandas and xarray"),
    (lambda: ops.sum(A.to_dataset()), TypeError, "Dataset.map"),
    (lambda: ops.diag(S), TypeError, "diag: cannot take a Series"),
    (lambda: ops.mesh_indexing(A, {0: [0]}), TypeError, "cannot take a DataArray"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED)
def test_what_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_neither_library_is_imported_unasked():
    program = "import sys, kgen; kgen.ops.sub([1.0], 1); print({'pandas', 'xarray'} & set(sys.modules))"
    assert output_of(program) == "set()"
