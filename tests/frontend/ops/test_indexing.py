"""diag and the mesh ops in every dtype, against NumPy."""

import numpy as np
import pytest
import reference
from reference import ALL
from samples import SIZES, assert_same, disguise, random, summable

# A shape, and how many indices each indexed axis gets.
MESHES = [((5, 6, size), {1: 9}) for size in SIZES]
MESHES += [((3, 7, 40), {1: 4, -1: 1500}), ((2, 300, 300), {1: 200, 2: 200}), ((2, 400, 130), {1: 1500})]
MESHES += [((4, 3, 5, 2), {2: 0}), ((3, 4), {})]


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_diag(ops, dtype):
    rng = np.random.default_rng(4)
    for shape in [(0,), (1,), (17,), (700,), (0, 3), (1, 1), (5, 9), (9, 5), (700, 650)]:
        x = random(rng, dtype, shape)
        for k in (0, 1, -2, 9, -70):
            expected = np.diag(x, k)
            assert_same(ops.diag(x, k), expected)
            out = disguise(rng, random(rng, dtype, expected.shape))
            assert ops.diag(disguise(rng, x), k, out=out) is out
            assert_same(out, expected)


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("prefix", ["", "batched_"])
def test_mesh(ops, prefix, dtype):
    rng = np.random.default_rng(5)
    for shape, counts in MESHES:
        x, batch = summable(rng, dtype, shape), shape[:1] if prefix else ()
        indices = {axis: rng.integers(-shape[axis], shape[axis], (*batch, n)) for axis, n in counts.items()}
        expected = reference.mesh_get(x, indices, prefix)
        assert_same(getattr(ops, f"{prefix}mesh_indexing")(x, indices), expected)
        value = summable(rng, dtype, expected.shape)
        for action in ["set"] + ["incr"] * (dtype.kind != "b"):
            data = x.copy()
            assert getattr(ops, f"{prefix}{action}_mesh_indexing")(data, value, indices) is data
            assert_same(data, reference.mesh_write(x, value, indices, prefix, adds=action == "incr"))


@pytest.mark.parametrize("index_dtype", reference.INTEGERS, ids=str)
def test_indices_of_any_integer_dtype(ops, index_dtype):
    x, info = np.arange(300, dtype=np.int32), np.iinfo(index_dtype)
    index = np.array([max(info.min, -300), 0, min(info.max, 299)], index_dtype)
    assert_same(ops.mesh_indexing(x, {0: index}), x[index.astype(np.intp)])
    for beyond in {info.min, info.max} - {0}:
        with pytest.raises(IndexError, match=f"index {beyond} at position 1 .* axis 0 of extent 100"):
            ops.mesh_indexing(x[:100], {0: np.array([0, beyond], index_dtype)})


@pytest.mark.parametrize("length", [512, 777, 5001])
def test_a_gather_that_is_too_large_for_the_caches(ops, length):
    rng = np.random.default_rng(6)
    x, rows = random(rng, np.dtype("uint8"), (50, length)), rng.integers(0, 50, 11_000_000 // length)
    assert_same(ops.mesh_indexing(x, {0: rows}), x[rows])
    whole = np.zeros((len(rows), length + 3), np.uint8)
    ops.mesh_indexing(x, {0: rows}, out=whole[:, 1:-2])
    assert_same(whole, np.pad(x[rows], [(0, 0), (1, 2)]))
