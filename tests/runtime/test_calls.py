"""Promotion, scalars, `out=` and `dtype=`: what a call means beyond its kernel."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from reference import ALL, BFLOAT16
from samples import assert_same, random

import kgen
from kgen import ops

NUMPY_DTYPES = [dtype for dtype in ALL if dtype != BFLOAT16]


@pytest.mark.parametrize("first", ALL, ids=str)
@pytest.mark.sampled
def test_mixed_dtypes_promote_as_in_numpy(first):
    rng = np.random.default_rng(0)
    for second in ALL:
        x, y = random(rng, first, 70), random(rng, second, 70)
        with np.errstate(all="ignore"):
            assert_same(ops.add(x, y), np.add(x, y))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_python_scalars_are_weak(dtype):
    x = random(np.random.default_rng(0), dtype, 20)
    for scalar in (True, 3, 0.1, np.float32(2), np.int64(7), np.array(2.5)) * 2:
        assert_same(ops.add(x, scalar), x + scalar)
        assert_same(ops.add(scalar, x), scalar + x)


def test_a_scalar_does_not_widen_bfloat16():
    assert_same(ops.add(np.ones(3, BFLOAT16), 0.5), np.full(3, 1.5, BFLOAT16))


def test_scalars_and_lists_alone():
    for _ in range(2):
        assert type(ops.add(1, 2)) is np.int64
        assert_same(ops.add(1, 2.5), np.float64(3.5))
        assert type(ops.add(np.array(1.0), np.array(2.0))) is np.float64
    assert_same(ops.add([1, 2], (3, 4)), np.array([4, 6]))
    assert_same(ops.sum([[1.0, 2.0]], axis=1), np.array([3.0]))
    assert_same(ops.cumsum(5), np.array([5]))
    assert_same(ops.argmax(np.float32(5), axis=0), np.int64(0))


@pytest.mark.parametrize(("given", "result"), [("bool", "f4"), ("u1", "f4"), ("i2", "f4"), ("i4", "f8"), ("u8", "f8")])
def test_a_float_only_op_takes_integers(given, result):
    assert_same(ops.sqrt(np.ones(3, given)), np.ones(3, result))


def test_integers_compare_exactly():
    signed, unsigned = np.array([-1, 2**63 - 1, 2**62 + 1]), np.array([2**64 - 1, 2**63, 2**62], np.uint64)
    small = np.array([-128, 0, 127], np.int8)
    pairs = [(signed, unsigned), (unsigned, signed), (unsigned, -1), (signed, 2**63), (small, 1000), (small, -(10**30))]
    for (x, y), (op, twin) in itertools.product(pairs, [(ops.lt, np.less), (ops.eq, np.equal)]):
        op(x, 1)
        assert_same(op(x, y), twin(x, y))


def test_logical_ops_take_numbers_but_modes_do_not():
    x = np.array([0.0, 0.5, np.nan])
    assert_same(ops.logical_and(x, 256), np.logical_and(x, 256))
    assert_same(ops.logical_or(x, 0.0), np.logical_or(x, 0.0))
    with pytest.raises(TypeError, match="logical_not: cannot take float64"):
        ops.elemwise("NOT", x)


def test_modes_in_any_letter_case():
    x = np.array([-3, 100], np.int8)
    assert_same(ops.elemwise("fuse_Add_RELU", x, x), np.zeros(2, np.int8))
    assert_same(ops.reduce("sum_sqr", x), np.int8(25))
    assert_same(ops.elemwise("LT", x, 0, out=np.empty(2, np.int8)), np.array([1, 0], np.int8))


def test_out_may_be_narrower_or_larger():
    x = np.array([1 + 2**-11 + 2**-40, 1e9])
    assert_same(ops.add(x, 0, out=np.empty(2, np.float16)), np.array([1 + 2**-10, np.inf], np.float16))
    assert_same(ops.add(x, x, out=(np.empty((3, 2)),)), np.tile(2 * x, (3, 1)))


def test_out_may_be_a_subclass(tmp_path):
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=3)
    assert ops.add(np.ones(3), 1, out) is out
    assert ops.cumsum(out, out=out) is out
    assert out.tolist() == [2, 4, 6]


@pytest.mark.parametrize("shift", [-17, -1, 0, 1, 17])
@pytest.mark.parametrize("size", [40, 200_000])
def test_inputs_are_read_before_an_overlapping_out_is_written(size, shift):
    for op, twin in [(ops.negate, np.negative), (ops.cumsum, np.cumsum)] * 2:
        memory = np.arange(size + 40)
        x, out = memory[20:-20], memory[20 + shift :][:size]
        expected = twin(x)
        assert_same(op(x, out=out), expected)


def test_mesh_operands_may_overlap():
    x = np.array([3, 0, 1, 2])
    assert ops.mesh_indexing(x, {0: x}, out=x).tolist() == [2, 3, 0, 1]
    assert ops.set_mesh_indexing(x, x, {0: x}).tolist() == [0, 1, 2, 3]
    assert ops.incr_mesh_indexing(x, x[::-1], {0: x[::-1]}).tolist() == [0, 2, 4, 6]
    square = np.arange(9).reshape(3, 3)
    assert_same(ops.diag(square[0], out=square), np.diag([0, 1, 2]))


def test_a_repeated_mesh_call_is_still_checked():
    x, rows, columns = np.arange(12).reshape(4, 3), np.array([3, 0, 1, 2]), np.array([2, 0, 1], np.int8)
    for data in (x, x, x[::-1], x.astype(">i8"), x.astype(">i8")):
        assert_same(ops.mesh_indexing(data, {-1: columns, 0: rows}), data[np.ix_(rows, columns)].astype(int))
    y = np.empty_like(x)
    for source in (x, x, y):
        expected = source[rows]
        assert_same(ops.mesh_indexing(source, {0: rows}, out=y), expected)
    ops.incr_mesh_indexing(y, x, {0: rows})
    before = y.copy()
    with pytest.raises(IndexError, match="index 4 at position 0"):
        ops.incr_mesh_indexing(y, x, {0: rows + 1})
    with pytest.raises(TypeError, match="axis must be an integer"):
        ops.incr_mesh_indexing(y, x, {0.0: rows})
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ops.incr_mesh_indexing(y, x, {0: rows})
    assert_same(y, before)


def test_a_result_is_laid_out_like_its_operands():
    x = np.ones((5, 7))
    for _ in range(2):
        assert ops.negate(x.T).flags.f_contiguous
        assert ops.negate(np.broadcast_to(x[0], (5, 7))).flags.c_contiguous


def test_dtype_chooses_the_arithmetic():
    x = np.full(300, 100, np.int8)
    for dtype in ("int8", np.int16, float, np.dtype("float32"), bool):
        assert_same(ops.sum(x, dtype=dtype), np.sum(x, dtype=dtype))
    assert_same(ops.sum(np.array([1.9, 1.9]), dtype=int), np.int64(2))
    assert_same(ops.sum(np.array([2**24, 1], np.float32), out=np.empty(())), np.array(2.0**24 + 1))


def test_empty_axes():
    x = np.empty((3, 0), np.float32)
    for name, value in {"sum": 0, "sum_sqr": 0, "prod": 1, "mean": np.nan}.items():
        assert_same(getattr(ops, name)(x, axis=1), np.full(3, value, np.float32))
    assert_same(ops.argmax(x, axis=0), np.empty(0, np.int64))


def test_arrays_of_64_axes():
    x = np.arange(2**6).reshape((2,) * 6 + (1,) * 58).T
    assert_same(ops.add(x, x), x + x)
    assert_same(ops.sum(x, axis=-1), x.sum(-1))


def test_a_plan_is_not_reused_for_what_only_looks_alike():
    x = np.ones((2, 3))
    for twin in (x, x.astype(">f8"), x.astype("i8"), pickle.loads(pickle.dumps(x)), x[0], x[0, 0], x):
        for _ in range(3):
            assert_same(ops.add(twin, x), twin + x)
            assert_same(ops.add(twin, x, np.empty((2, 3))), twin + x)
    ops.sum(x, 1)
    with pytest.raises(TypeError, match="axis must be an integer"):
        ops.sum(x, 1.0)


@pytest.mark.parametrize("shape", [(700_001,), (9, 70_001), (90_001, 3), (70, 40, 300)])
def test_bits_do_not_depend_on_threads_or_alignment(shape):
    x = random(np.random.default_rng(1), np.float32, shape)
    for op, axis in itertools.product([ops.sum, ops.cumsum], range(len(shape))):
        results = set()
        for threads, offset in [(1, 0), (2, 1), (3, 4), (7, 36)]:
            kgen.set_num_threads(threads)
            moved = np.ndarray(shape, x.dtype, np.empty(x.nbytes + offset, np.uint8), offset)
            moved[...] = x
            results.add(op(moved, axis=axis).tobytes())
        assert len(results) == 1


def test_source_is_that_of_the_kernel_that_would_run():
    x = np.zeros((4, 10), np.int8)
    assert "kgen_add_float64_##part" in kgen.source(ops.add, x, 0.5)
    assert "kgen_lt_int8_##part" in kgen.source(ops.elemwise, "LT", x, x)
    assert "kgen_cumsum_int64_from_int8_reverse_##part" in kgen.source(ops.cumsum, x, axis=0, reverse=True, target="c")
    assert "#define FIXED_B 10\n#define FIXED_C 1" in kgen.source(ops.argmax, x, axis=1)
    assert "kgen_sum_int8_B10_C1_##part" in kgen.source(ops.reduce, "SUM", x, axis=-1)
    assert "kgen_diag_int8_kernel =" in kgen.source(ops.diag, x)
    assert "kgen_incr_mesh_indexing_int8_##part" in kgen.source(ops.incr_mesh_indexing, x, 1, {0: [1]})
    with pytest.raises(TypeError, match="a function of kgen's"):
        kgen.source(np.add, x, x)


def test_functions_have_signatures_and_docs():
    assert list(inspect.signature(ops.cumsum).parameters) == ["x", "axis", "exclusive", "reverse", "dtype", "out"]
    assert all(len(getattr(ops, name).__doc__) > 20 for name in ops.__all__)
