"""Fused functions give what NumPy gives for the same code, on either target."""

import collections
import re

import layers
import mpmath
import numpy as np
import pytest
import reference
from samples import ROOT, assert_same, disguise, edge_combinations, random, summable
from scipy import special

import kgen
from kgen import ops
from kgen.frontend.numpy import folds, ufuncs
from kgen.spec import catalog

pytestmark = pytest.mark.sampled

VIEWS = [(1, 1, 1), (3, 2, 1), (70, 10, 1), (5, 16, 1), (3, 33, 1), (9, 1100, 1), (2, 7, 3), (2, 99, 5), (2, 9, 300)]
VIEWS += [(700, 777, 1), (1, 1025, 20), (1, 140_001, 1), (0, 5, 1)]


def kernel_kinds(function, *args, **kwargs):
    text = kgen.source(kgen.fuse(function), *args, **kwargs)
    return re.findall(r'#include "kgen/skeleton/(\w+)\.h"', text)


def assert_close(actual, expected, tolerance=2e-6):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), tolerance, tolerance)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["softmax", "rms_norm", "layer_norm"])
def test_row_kernels_in_every_kind_of_shape(fuse, name, dtype):
    layer, rng = getattr(layers, name).function, np.random.default_rng(0)
    fused = fuse(layer)
    for view in VIEWS:
        x = np.moveaxis(random(rng, dtype, view), 1, -1)
        given = [x, *random(rng, dtype, (2, view[1]))][: {"softmax": 1, "rms_norm": 2, "layer_norm": 3}[name]]
        expected = layer(*(array.astype(np.float64) for array in given)).astype(dtype)
        for first in (x, disguise(rng, x)):
            assert_close(fused(first, *given[1:]), expected, {"float64": 1e-11, "float32": 2e-5}.get(dtype, 2**-7))


def test_a_row_written_late_has_its_own_values(fuse):
    def mixed(x, scale):
        t = np.tanh(x * scale)
        e = np.exp(t - t.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True) + t, e * scale - x, e.sum(1)

    rng = np.random.default_rng(0)
    for shape in [(1, 70), (2, 70), (333, 77), (9, 3001)]:
        x, scale = random(rng, "float32", shape), random(rng, "float32", (shape[0], 1))
        assert kernel_kinds(mixed, x, scale) == ["row"]
        for pair in zip(fuse(mixed)(x, scale), mixed(x, scale), strict=True):
            assert_close(*pair, 2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_exponential_below_a_maximum_is_the_usual_one(fuse, dtype, axis):
    """To the last bit, down through the subnormals."""
    reach = 1.2 * np.log(np.finfo(dtype).smallest_subnormal)
    x = np.random.default_rng(0).uniform(reach, 9, (90, 1001)).astype(dtype)
    x[1, 5], x[2, 700], x[3, ::3], x[4], x[5] = np.nan, np.inf, -np.inf, -np.inf, np.copysign(0, x[5] - reach / 2)
    x = x if axis else x.T.copy()
    with np.errstate(invalid="ignore"):
        expected = fuse(lambda x: np.exp(x))(x - x.max(axis, keepdims=True))
    assert_same(fuse(lambda x: np.exp(x - x.max(axis, keepdims=True)))(x), expected)


# A function of x and y, and whether its exponential may take the cheaper form.
PEAKS = [
    (lambda x, y: np.exp(x - x.max(1, keepdims=True)), True),
    (lambda x, y: layers.softmax.function(np.tanh(x) * 50), True),
    (lambda x, y: log_sum_exp(x, 1), True),
    (lambda x, y: np.exp(x - x.max(1, keepdims=True)) * np.copysign(1, x.max(1, keepdims=True)), True),
    (lambda x, y: np.exp(y - x.max(1, keepdims=True)), False),
    (lambda x, y: np.exp(x - x.max(1)), False),
    (lambda x, y: np.exp(x - x.min(1, keepdims=True)), False),
    (lambda x, y: np.exp(x.max(1, keepdims=True) - x), False),
    (lambda x, y: np.exp(x - x.max(1, keepdims=True, where=y > 0, initial=-40)), False),
]


@pytest.mark.parametrize("number", range(len(PEAKS)))
def test_only_an_elements_own_maximum_makes_its_exponential_cheaper(fuse, number):
    function, is_cheaper = PEAKS[number]
    x, y = np.random.default_rng(0).uniform(-40, 40, (2, 50, 50)).astype(np.float32)
    x[0], x[1] = -40, np.where(np.arange(50) == 7, 0.0, -0.0)
    expected = function(x + 0, y)  # NumPy's maximum of both zeros is either, and kgen's +0
    assert_close(fuse(function)(x, y), expected, 2e-5)
    text = kgen.source(kgen.fuse(function), x, y)
    assert ("exp_nonpositive" in text) == is_cheaper


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_of_products_take_each_element_once(fuse, dtype):
    def moments(x, y):
        return (x * y).sum(1), (x * x.shape[1]).sum(1), (x * y).max(1), y.sum(1)

    def scaled(x, y):
        return x * ((x - y) * y).sum(1, keepdims=True)

    rng = np.random.default_rng(0)
    for function in (moments, lambda x, y: (scaled(x, y),), lambda x, y: (((x - y) ** 2).sum(1),)):
        fused = fuse(function)
        for length in [*range(1, 300, 7), 512, 1023, 1024, 1025, 1537, 2304]:
            x, y = rng.integers(-2, 3, (2, 19, length)).astype(dtype)  # so that nothing is rounded
            for actual, expected in zip(fused(x, y), function(x, y), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("fold", [np.sum, np.max, np.argmax, np.cumsum, np.cumprod], ids=lambda fold: fold.__name__)
def test_folds_of_an_array_with_a_weight_for_each_step(fuse, fold, dtype):
    """As the gradient of a norm's weight is. The terms are whole numbers, so any order gives the same."""

    def weighted(weight, x):
        folded = fold(weight * x, axis=1)
        return folded + weight if folded.ndim == x.ndim else folded

    rng, fused = np.random.default_rng(0), fuse(weighted)
    for a, b, c in [*VIEWS[:9], (1, 1025, 20), (1, 531, 259), (2, 77, 2100), (40, 3, 150)]:
        x = rng.choice([-1, 1], (a, b, c)).astype(dtype)
        for shape in (a, b, 1), (b, 1):
            weight = rng.choice([-1, 1] if fold is np.cumprod else 9, shape).astype(dtype)
            for given in (weight, x), (disguise(rng, weight), x), (weight, disguise(rng, x)):
                np.testing.assert_array_equal(fused(*given), weighted(weight, x), strict=True)


def log_sum_exp(x, axis):
    top = x.max(axis)
    return top + np.log(np.exp(x - np.expand_dims(top, axis)).sum(axis))


# The function of x (6, 40), y (6, 40) and w (40), and the kernels that it should take.
PLANS = [
    (lambda x, y, w: np.tanh(x + w) * y - 1, "map"),
    (lambda x, y, w: (x + y, x > y, w * x), "map"),
    (lambda x, y, w: (x + y, w * 2), "map map"),
    (lambda x, y, w: np.sqrt(((x - y) ** 2).sum(1)) + 1, "reduce"),
    (lambda x, y, w: (x.max(0), (x * y).mean(0), x.argmin(0)), "reduce"),
    (lambda x, y, w: np.cumsum(x * w, axis=1) - y > 0, "scan"),
    (lambda x, y, w: x.sum(0) * w, "row"),
    (lambda x, y, w: x.std(axis=1, ddof=1), "row"),
    (lambda x, y, w: log_sum_exp(x, 1), "row"),
    (lambda x, y, w: (x - x.mean(1)[:, None], x.mean(1), x.argmax(1)), "row"),
    (lambda x, y, w: (x / np.linalg.norm(x)).T, "row"),
    (lambda x, y, w: x - x.mean(0) - x.mean(1, keepdims=True), "reduce row"),
    (lambda x, y, w: x / w.sum(), "reduce map"),
    (lambda x, y, w: x.cumsum(0).cumsum(1), "scan scan"),
    (lambda x, y, w: np.maximum.accumulate(x, axis=1).sum(), "scan reduce"),
    (lambda x, y, w: (x.cumsum(), x.reshape(6, 4, -1).max(-1)), "scan reduce map"),
    (lambda x, y, w: (x[:, None, :] - y).__abs__().min(-1), "reduce"),
    (lambda x, y, w: (x - x.sum(1)[None, :, None]).sum((0, 2)), "reduce reduce"),
    (lambda x, y, w: np.ones_like(x).sum(1), "reduce"),
    (lambda x, y, w: (x, np.zeros_like(x, int), np.exp(x).sum() * 0 + y.max() > 9), "reduce row map"),
]


@pytest.mark.parametrize("number", range(len(PLANS)))
def test_what_shares_a_kernel(fuse, number):
    (function, kinds), rng = PLANS[number], np.random.default_rng(1)
    given = [summable(rng, np.dtype("f4"), shape) for shape in ((6, 40), (6, 40), 40)]
    actual, expected = fuse(function)(*given), function(*given)
    for pair in zip(*(x if isinstance(x, tuple) else [x] for x in (actual, expected)), strict=True):
        assert_close(*pair)
    assert kernel_kinds(function, *given) == kinds.split()


def test_a_row_too_long_for_the_cache_takes_several_kernels():
    assert kernel_kinds(layers.softmax, np.ones(1000)) == ["row"]
    assert kernel_kinds(layers.softmax, np.ones(200_000)) == ["reduce", "reduce", "map"]


def test_a_repeated_subexpression_is_computed_once():
    x = np.ones((2, 99), np.float32)
    assert kgen.source(kgen.fuse(lambda x: np.exp(x) / (1 + np.exp(x))), x).count("exp_f32") == 1
    assert kgen.source(layers.softmax, x).count("exp_nonpositive_f32") == 1
    assert kgen.source(layers.layer_norm, x, x[0], x[0]).count("// ---- Pass") == 2


NAMES = ufuncs.table(catalog.builtin()) | ufuncs.table(folds.numpy_specs())
UFUNCS = [getattr(np._core.umath, name, None) or getattr(special, name) for name in NAMES]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("arity", [1, 2, 3])
def test_ufuncs_have_numpys_values_and_dtypes(fuse, dtype, arity):
    given, chosen, expected = edge_combinations(np.dtype(dtype), arity), [], []
    for ufunc in (ufunc for ufunc in UFUNCS if ufunc.nin == arity):
        try:
            with np.errstate(all="ignore"):
                expected.append(ufunc(*given))
        except (TypeError, ValueError):  # NumPy refuses this dtype, or its negative powers
            continue
        chosen.append(ufunc)
    results = fuse(lambda *args: tuple(ufunc(*args) for ufunc in chosen))(*given)
    for ufunc, actual, wanted in zip(chosen, results, expected, strict=True):
        assert actual.dtype == wanted.dtype, ufunc
        if wanted.dtype.kind == "f":
            info = np.finfo(wanted.dtype)
            if ufunc is special.erfcinv and dtype == "float64":  # SciPy gives inf for the least subnormal number
                wanted[given[0] == info.smallest_subnormal] = 27.21329321081295
            if ufunc is special.ndtr and wanted.dtype == np.float64:  # SciPy's is off by 16 ULP at -6
                with mpmath.workdps(30):
                    wanted = [float(mpmath.ncdf(x)) for x in np.clip(given[0].astype(float), -60, 60)]
            np.testing.assert_allclose(actual, wanted, 8 * info.eps, 2 * info.tiny, err_msg=str(ufunc))
        else:
            known = slice(None) if ufunc is not np.reciprocal else given[0] != 0
            np.testing.assert_array_equal(actual[known], wanted[known], err_msg=str(ufunc))


FUNCTIONS = [
    "np.where(x > 1, x, 0)", "np.where(x, 2.5, x)", "np.where(x > 0, 1, -1)", "np.clip(x, 1, 3)", "x.clip(None, 2)",
    "np.clip(x, -999, 999)", "np.clip(x, 0.5, x * 2)", "np.round(x)", "x.round(1)", "np.around(x * 9, -1)", "x ** 3",
    "x.astype(np.int16)", "x.astype('float16') * 2", "x.astype(bool)", "x + np.float32(1)", "x * True", "x < 300",
    "x == 10**30", "x / 2", "divmod(x, 2)[1]", "np.add(x, x, dtype=np.float64)", "np.nan_to_num(x)",
]  # fmt: skip
FOLDS = [
    "x.sum()", "np.sum(x, 0, np.float64)", "x.prod(1)", "np.mean(x, (0, 1), keepdims=True)", "np.amax(x, 0)",
    "x.min(-1)", "x.argmax()", "x.any(1)", "np.all(x, 0)", "x.var(0)", "np.ptp(x, 1)", "np.count_nonzero(x, axis=0)",
    "x.cumsum(0)", "np.cumprod(x, 1)", "np.add.reduce(x)", "np.minimum.accumulate(x)", "np.nansum(x, 1)", "x.flatten()",
    "np.moveaxis(x[None], 0, -1)", "x.swapaxes(0, 1).squeeze()", "x.sum(1) / x.shape[1]", "np.full_like(x, x.size)",
]  # fmt: skip


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("texts", [FUNCTIONS, FOLDS], ids=["elementwise", "folds"])
def test_functions_and_methods(fuse, texts, dtype):
    function, x = eval(f"lambda x: ({', '.join(texts)})"), (np.arange(15).reshape(5, 3) * 1.25 % 7).astype(dtype)
    for text, actual, expected in zip(texts, fuse(function)(x), function(x), strict=True):
        assert (text, actual.dtype, actual.shape) == (text, expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, 1e-6, err_msg=text)


MASKED = [
    "x.sum(1, where=m)", "x.sum(0, initial=7)", "np.prod(x, 0, where=m, initial=2)", "x.max(1, where=m, initial=3)",
    "np.amin(x, 0, initial=2, keepdims=True)", "x.any(1, where=m)", "x.all(0, where=m)", "x.mean(1, where=m)",
    "x.mean(where=w)", "x.var(1, where=m)", "x.std(1, where=m, ddof=1)",
    "np.maximum.reduce(x, 1, where=w, initial=1)", "np.divide(1, x, out=np.zeros_like(x, float), where=x != 0)",
    "np.add(x, x, out=x * 3, where=w)", "x.sum(1, where=False)",
]  # fmt: skip
SKIPPING_NAN = [
    "np.nansum(x, 1)", "np.nanprod(x, 0)", "np.nanmax(x, 1)", "np.nanmin(x, 0, keepdims=True)", "np.fmax.reduce(x)",
    "np.nanmean(x, 1)", "np.nanvar(x, 0)", "np.nanstd(x, 1, ddof=1)", "np.nanvar(x, 1, ddof=2)", "np.nanmin(x)",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["int16", "float16", "float64"])
@pytest.mark.parametrize("texts", [MASKED, SKIPPING_NAN], ids=["where and initial", "nan"])
def test_reductions_of_some_elements(fuse, texts, dtype):
    function, rng = eval(f"lambda x, m, w: ({', '.join(texts)})"), np.random.default_rng(3)
    x, m, w = rng.integers(-2, 6, (5, 37)).astype(dtype), rng.random((5, 37)) < 0.6, rng.random(37) < 0.5
    m[0], m[1], m[2] = False, np.arange(37) == 9, np.arange(37) % 20 == 3  # rows of none, one and two
    if dtype != "int16":
        x[~m] = np.nan
    for text, actual, expected in zip(texts, fuse(function)(x, m, w), function(x, m, w), strict=True):
        assert (text, actual.dtype, actual.shape) == (text, expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, 4e-3 if dtype == "float16" else 1e-12, err_msg=text)


def test_a_masked_softmax_is_one_kernel_and_takes_empty_rows(fuse):
    def masked_softmax(x, mask, least):
        e = np.exp(x - x.max(-1, keepdims=True, where=mask, initial=least))
        return np.divide(e, e.sum(-1, keepdims=True, where=mask), out=np.zeros_like(e), where=mask)

    x, mask = random(np.random.default_rng(4), "float32", (2, 50, 50)), np.tri(50, k=-1, dtype=bool)
    assert_close(fuse(masked_softmax)(x, mask, -20.0), masked_softmax(x, mask, -20.0))
    assert kernel_kinds(masked_softmax, x, mask, -20.0) == ["row"]
    assert fuse(lambda x: x.max(1, initial=5))(np.ones((2, 0))).tolist() == [5, 5]


@pytest.mark.parametrize(
    "function", [lambda x, y=2: y - x * x, lambda x, y=2: ((y - x) ** 2).sum(-1), lambda x, y=2: x - (x * y).max(0)]
)
def test_a_repeated_call_does_not_take_over_calls_that_differ(function):
    fused, rng = kgen.fuse(function), np.random.default_rng(5)
    x, y = summable(rng, np.dtype("f4"), (2, 40, 40))
    others = [(x,), (x, 3), (x, y[:1]), (x, y[0]), (x, y.astype("f8")), (x.astype(">f4"), y), (x, y.tolist()), (y, x)]
    for given in [*others, (x.T, y.T), (x[::-1], x), (x, np.float32(3))]:
        first, *_, last = (fused(x, y) for _ in range(3))
        assert_close(last, function(x, y))
        assert not np.shares_memory(first, last)
        assert_close(fused(*given), function(*given))
    assert fused(x.T, y.T).flags.f_contiguous
    with pytest.raises(ValueError, match="broadcast"):
        fused(x, y[:, :7])


def test_ops_and_users_specs(fuse):
    mine, rng = kgen.load(ROOT / "examples/my_ops.toml"), np.random.default_rng(2)

    def function(x, y):
        radius, angle = mine.polar(ops.elemwise("FUSE_ADD_RELU", x, 1), y)
        filled = mine.forward_fill(np.where(x > 0, np.nan, y), 1, reverse=True)
        scanned = ops.cumsum(ops.gelu(x), 0, exclusive=True) * angle
        return (
            radius / mine.rms(x, 1, keepdims=True),
            filled,
            scanned,
            ops.argmin(x * y, 1, dtype="int32"),
            ops.sum(x > y),
        )

    x, y = random(rng, "f4", (2, 20, 50))
    for pair in zip(fuse(function)(x, y), function(x, y), strict=True):
        assert_close(*pair)


def test_16_bit_floats_are_rounded_once_and_alike_in_every_kernel(fuse):
    x = np.full((2, 64), 300, np.float16)
    assert fuse(layers.rms_norm.function)(x, x[0] / 300).tolist() == [[1] * 64] * 2  # NumPy's squares overflow
    long = np.linspace(0, 1, 200_001).astype(np.float16)
    assert fuse(lambda x: x * 0.1 == (x * 0.1).max())(long)[-1]
    assert fuse(lambda x: x == 0.1)(np.float16([0.1])).all()


def test_numbers_are_weak_and_do_not_compile(fuse):
    def step(x, rate, beta=0.9, *, times=1):
        return x * (1 - beta**times) - rate * x / x.shape[0] * np.float32(2)

    fused, texts = fuse(step), set()
    for n, rate, times in [(3, 0.5, 1), (4, 0.25, 2), (9, 1e-3, 7)]:
        x = np.arange(n, dtype=np.float32)
        assert_same(fused(x, rate, beta=0.5, times=times), step(x, rate, beta=0.5, times=times))
        texts.add(kgen.source(kgen.fuse(step), x, rate, beta=0.5, times=times))
    assert len(texts) == 1
    below = fuse(lambda x, n: x < n)
    assert [below(np.uint8([7]), n).item() for n in (8, 300, -1, 7)] == [True, True, False, False]
    with pytest.raises(OverflowError, match=r"300 (is )?out of bounds for uint8"):
        fuse(lambda x, n: x + n)(np.uint8([7]), 300)
    assert [np.signbit(fuse(lambda x, z: x * z)(np.ones(1), z)).item() for z in (0.0, -0.0)] == [False, True]


def test_python_may_act_on_numbers_shapes_and_constants(fuse):
    def function(x, n, how="add", axis=0):
        assert isinstance(n, int)
        for _ in range(n):
            x = x + 1 if how == "add" else x * 2
        return (x if x.shape[0] > 2 else -x).sum(axis) / len(x)

    fused = fuse(function)
    for rows, n, options in [(3, 1, {}), (2, 1, {}), (3, 2, {}), (3, 2, {"how": "double"}), (4, 2, {"axis": 1})] * 2:
        x = np.arange(rows * 2.0).reshape(rows, 2)
        assert_same(fused(x, n, **options), function(x, n, **options))


def test_shapes_are_checked_in_every_call(fuse):
    fused = fuse(lambda x, w: (x - w.sum(-1, keepdims=True)).max(-1))
    for x, w in [((3, 4), (3, 4)), ((3, 4), (3, 1)), ((3, 4), (3, 5)), ((3, 4), (4,)), ((3, 4), (3, 4))]:
        assert_same(fused(np.ones(x), np.ones(w)), np.full(3, 1.0 - w[-1]))
    with pytest.raises(ValueError, match=r"broadcast.* \(3, ?4\),? \(2, ?1\)"):
        fused(np.ones((3, 4)), np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"max is over an empty axis|zero-size array"):
        fused(np.ones((3, 0)), np.ones((3, 0)))


def test_out(fuse):
    x = np.ones(99, np.float32)
    assert fuse(lambda x: x - x * 0.001)(x, out=x) is x
    assert_same(x, np.full(99, 0.999, np.float32))

    def function(x):
        return x.cumsum(0), x - x.max(1, keepdims=True), x.T.sum(1)

    x = summable(np.random.default_rng(3), np.dtype("f4"), (40, 40))
    expected, out = function(x), (x, np.empty((40, 40), "f8").T, np.empty(80, "f4")[::-2])
    fused = fuse(function)
    for bad, error in [(out[:2], ValueError), ((x, x, x), ValueError), ((x, x.astype(int), out[2]), TypeError)]:
        with pytest.raises(error, match="out"):
            fused(x, out=bad)
    assert all(a is b for a, b in zip(fused(x, out=out), out, strict=True))
    for pair in zip(out, expected, strict=True):
        np.testing.assert_array_equal(*pair)


def test_more_arrays_than_one_kernel_takes(fuse):
    arrays = list(np.arange(70 * 20.0).reshape(70, 20))
    assert_same(fuse(lambda *xs: sum(xs).sum())(*arrays), sum(arrays).sum())
    for k, result in enumerate(fuse(lambda x: tuple(x + k for k in range(40)))(arrays[0])):
        assert_same(result, arrays[0] + k)


def test_a_long_chain_takes_a_few_kernels():
    def horner(x):
        y = 0
        for k in range(600):
            y = y * x + k
        return y

    x = np.linspace(-1, 1, 99)
    assert kgen.explain(horner, x).kernels <= 6
    assert_same(kgen.fuse(horner)(x), horner(x))


def test_writing_to_its_own_values_and_nesting():
    inner = kgen.fuse(lambda x, by: x * by)

    def function(x):
        y = alias = inner(x, 2).astype(np.float32)
        y += x / 3
        np.sqrt(y, out=y)
        return alias

    x = np.arange(9.0)
    assert_same(kgen.fuse(function)(x), function(x))
    assert kernel_kinds(function, x) == ["map"]


def test_results_keep_their_container_and_layout():
    pair = collections.namedtuple("pair", "low high")
    x = np.arange(6.0).reshape(2, 3).T
    assert kgen.fuse(lambda x: pair(x.min(), x.max()))(x) == pair(0, 5)
    assert kgen.fuse(lambda x: {"n": x.size, "first": x.argmin()})(x) == {"n": 6, "first": 0}
    assert kgen.fuse(lambda x: -x)(x).flags.f_contiguous
    assert kgen.fuse(lambda x, y: x + y + [1, 0])([1, 2], np.int8(3)).tolist() == [5, 5]
    assert kgen.fuse(lambda a, b: a * b)(2, 1.5) == 3


SCALE = 2


def test_it_sees_new_values_of_the_variables_that_it_reads(monkeypatch):
    weights = np.ones(3)

    def scaled(x):
        return x * SCALE

    fused = kgen.fuse(lambda x: scaled(x) + weights)
    assert fused(np.ones(3)).tolist() == [3] * 3
    weights[:] = 2
    assert fused(np.ones(3)).tolist() == [4] * 3
    weights = np.zeros(3)
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert fused(np.ones(3)).tolist() == [5] * 3


def test_any_names_work(fuse):
    def größe(index, count, t, k, apply, é, _, kept0):
        """*/ \\"""
        e = np.exp(index * count + t + k + apply + é + _ + kept0)
        return e / e.sum(), e.cumsum() + t + k

    given = [np.linspace(0, 0.1, 40)] * 8
    for pair in zip(fuse(größe)(*given), größe(*given), strict=True):
        assert_close(*pair)


def test_bfloat16_promotes_as_in_the_ops(fuse):
    x = np.ones(3, reference.BFLOAT16)
    results = fuse(lambda x, y: (x * 0.5 + 1, x + y, np.exp(x).sum(), x > 0))(x, np.ones(3, np.float16))
    assert [result.dtype.name for result in results] == ["bfloat16", "float32", "bfloat16", "bool"]
