"""Every elementwise op in every dtype, against reference.py."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import reference
from reference import COMPOSITES, ELEMWISE, FLOATS
from samples import SIZES, assert_same, edge_combinations, random

import kgen
from kgen.spec import catalog

CASES = [(name, dtype) for name, mode in ELEMWISE.items() for dtype in mode.dtypes]
CASES += [(name, dtype) for name in COMPOSITES for dtype in FLOATS]

# In float64, SciPy's own error is as large as what is allowed. test_accuracy.py uses mpmath for these.
FROM_SCIPY = ("erf", "erfc", "erfinv", "erfcinv", "gelu", "ndtr")


def check_mode(name, actual, operands):
    mode, dtype = ELEMWISE[name], operands[0].dtype
    expected = reference.exact(mode, *operands)
    if not mode.ulps:
        assert_same(actual, expected)
        return
    assert actual.dtype == dtype
    if dtype == np.float64 and name in FROM_SCIPY:
        np.testing.assert_allclose(actual, expected.astype(np.float64), rtol=1e-13, atol=1e-300)
        return
    allowed = reference.HALF_ULPS if dtype.itemsize == 2 else mode.ulps
    wrong = (reference.ulps(actual, expected) > allowed) & ~reference.is_near(mode, actual, expected)
    wrong |= (expected == 0) & (operands[0] == 0) & (np.signbit(actual) != np.signbit(expected))
    assert not wrong.any(), ([x[wrong][:5] for x in operands], actual[wrong][:5], expected[wrong][:5])


def check_composite(name, actual, operands):
    dtype, info = operands[0].dtype, ml_dtypes.finfo(operands[0].dtype)
    loaded = [x.astype(reference.working(dtype)) for x in operands]
    expected, scale = (function(*loaded) for function in COMPOSITES[name])
    allowed = 4 * np.finfo(loaded[0].dtype).eps * abs(scale) + float(info.eps) * abs(expected) / 2
    assert actual.dtype == dtype
    assert np.all(abs(actual.astype(np.float64) - expected) <= allowed + float(info.smallest_subnormal))


def sampled(cases):
    """Each op keeps its first dtype and float32, and ops take turns at the rest."""
    for number, (name, own) in enumerate(itertools.groupby(cases, lambda case: case[0])):
        for k, (_, dtype) in enumerate(own):
            is_kept = k == 0 or dtype == np.float32 or (number + k) % 6 == 0
            yield pytest.param(name, dtype, marks=[pytest.mark.exhaustive] * (not is_kept))


@pytest.mark.parametrize(("name", "dtype"), list(sampled(CASES)), ids=str)
def test_op(ops, name, dtype):
    op, rng = getattr(ops, name), np.random.default_rng(0)
    arity, check = (2, check_composite) if name in COMPOSITES else (ELEMWISE[name].arity, check_mode)
    operands = [random(rng, dtype, 3000) for _ in range(arity)]
    if name in ELEMWISE:
        operands = [np.concatenate(pair) for pair in zip(operands, edge_combinations(dtype, arity), strict=True)]
    whole = op(*operands)
    check(name, whole, operands)

    # Wherever an element lies, and whichever variant or thread takes it, its result is the same.
    for size in SIZES:
        assert_same(op(*(x[len(x) - size :] for x in operands)), whole[len(whole) - size :])
    assert_same(op(*(x[::-3] for x in operands)), whole[::-3])
    for size in (16_383, 16_385, 70_001, 300_007):
        assert_same(op(*(np.resize(x, size) for x in operands)), np.resize(whole, size))
    *others, last = (x[:700].reshape(2, 350) for x in operands)
    for narrow in (last[:, :1], last[0], last[0, 0, ...]) if others else ():
        assert_same(op(*others, narrow), op(*others, np.broadcast_to(narrow, last.shape).copy()))


@pytest.mark.parametrize(("name", "dtype"), [("add", "float32"), ("add", "int8"), ("pow", "float64")])
def test_a_result_that_goes_past_the_caches_at_any_alignment(name, dtype):
    op, rng, size = getattr(kgen.ops, name), np.random.default_rng(0), np.dtype(dtype).itemsize
    length = 4096 // size + 1  # so that the rows start at every place in a cache line
    x, y = random(rng, dtype, (50, length)), random(rng, dtype, length)
    expected, large = np.tile(op(x, y), (60, 1)), np.tile(x, (60, 1))
    assert_same(op(large, y), expected)
    padded = np.full((len(large), length + 2), 7, dtype)
    op(large, y, out=padded[:, 1:-1])
    assert_same(padded, np.pad(expected, [(0, 0), (1, 1)], constant_values=7))


def test_the_reference_covers_every_op_and_dtype():
    specs = [spec for spec in catalog.builtin() if spec.family == "elemwise"]
    assert {(spec.name, dtype.name) for spec in specs for dtype in spec.dtypes} == {(n, d.name) for n, d in CASES}
    assert sum(bool(spec.megdnn) for spec in specs) == 86
