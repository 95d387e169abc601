"""An array of another library's gets its own answer or an error, and is left as it was."""

import array
import ctypes
import importlib.util
import os
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from samples import ROOT, assert_same, output_of

import kgen
from kgen import ops

square = kgen.fuse(lambda a: a * a)


def ways_in(x):
    """Each place where an op can be given an array of two integers."""
    plain = np.array([1, 0])
    return [
        lambda: ops.add(plain, x),
        lambda: ops.add(plain, plain, out=x),
        lambda: ops.sum(x),
        lambda: ops.sum([[x], [plain]]),
        lambda: ops.sum(deque([x])),
        lambda: ops.cumsum(plain, out=x),
        lambda: ops.diag(x),
        lambda: ops.mesh_indexing(x, {0: [0]}),
        lambda: ops.mesh_indexing(plain, {0: x}),
        lambda: ops.set_mesh_indexing(plain, x, {0: [0, 1]}),
        lambda: ops.incr_mesh_indexing(x, 0, {0: [0]}),
        lambda: square(plain, out=x),
    ]


class Modular(np.ndarray):
    def __add__(self, other):
        return super().__add__(other) % 7


class Inherits(Modular):
    pass


class Labelled(np.ndarray):
    def __array_finalize__(self, other):
        self.label = getattr(other, "label", "")


class Exported:
    """Has DLPack and nothing else."""

    def __init__(self, x, device=1):
        self.x, self.device = x, device

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class InMetres(Exported):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class Copying(Exported):
    def __dlpack__(self, **options):
        return self.x.copy().__dlpack__(**options)


def quantity(x):
    units = pytest.importorskip("astropy.units")
    return units.Quantity(x, units.km, dtype=x.dtype)


def astropy_masked(x):
    return pytest.importorskip("astropy.utils.masked").Masked(x, [True, False])


def matrix(x):
    return x.view(np.matrix)


def inherited(x):
    return x.view(Inherits)


@pytest.mark.parametrize("make", [quantity, astropy_masked, np.ma.array, matrix, inherited, InMetres])
def test_one_with_arithmetic_of_its_own_is_refused(make):
    for call in ways_in(np.array([0, 1])):  # so that there are plans to be reused
        call()
    for call in ways_in(make(np.array([0, 1]))):
        with pytest.raises(TypeError, match=r"cannot take a \w+, whose own \w+ may change what arithmetic means"):
            call()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("make", [quantity, np.ma.masked_less_equal, matrix, inherited])
def test_a_fused_function_gives_its_own_answer(make):
    plain = np.array([[3, 5], [6, 1]])
    x = make(plain, 1) if make is np.ma.masked_less_equal else make(plain)
    for function in (lambda a: a * a + a * a, lambda a: (a * x + a * x).sum(0)):
        fused = kgen.fuse(function)
        for given in (plain, plain, x, x):
            assert repr(fused(given)) == repr(function(given))


def test_a_plain_subclass_is_taken(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.int64, "w+", shape=2)
    for x in (mapped, np.zeros(2, np.int64).view(Labelled), np.zeros(2, np.int64).view(np.recarray)):
        plain = np.zeros(2, np.int64)
        for call, expected in zip(ways_in(x), ways_in(plain), strict=True):
            x[:] = plain[:] = 0, 1
            assert np.array_equal(call(), expected())
            assert np.array_equal(x, plain)


def test_dlpack_and_buffers():
    x = np.arange(6, dtype=np.int16)
    for given in (Exported(x), array.array("h", x), memoryview(x), (ctypes.c_int16 * 6)(*x)):
        assert_same(ops.add(given, 1), x + 1)
        assert_same(kgen.fuse(lambda x: x.cumsum())(given), x.cumsum())
    assert ops.sum(b"\1\2") == 3
    out = array.array("d", [0] * 6)
    assert ops.sqrt(x * x, out=out) is out
    assert out.tolist() == x.tolist()
    with pytest.raises(ValueError, match="read-only"):
        ops.abs(np.uint8([1]), out=b"\0")
    with pytest.raises(TypeError, match="is on a device"):
        ops.abs(Exported(x, device=2))


def assert_never_written(x, dtype):
    ones = np.ones(len(np.asarray(getattr(x, "x", x))), dtype)
    writes = [
        lambda: ops.maximum(ones, ones, out=x),
        lambda: ops.set_mesh_indexing(x, ones[:1], {0: [0]}),
        lambda: kgen.fuse(np.maximum)(ones, ones, out=x),
    ]
    for write in writes:
        with pytest.raises((TypeError, ValueError), match=r"cannot write to|read-only"):
            write()


def test_a_write_never_goes_to_a_copy():
    assert ops.sum(Copying(np.arange(3))) == 3
    assert_never_written(Copying(np.arange(3)), np.int64)
    with pytest.raises(TypeError, match="out must be an array"):
        ops.abs(np.ones(3), out=SimpleNamespace(shape=(3,), __array__=lambda: np.ones(3)))


def test_arrow():
    arrow = pytest.importorskip("pyarrow")
    for values, dtype in (([False, True], np.bool_), ([0, 1], np.int64)):
        assert ops.sum(arrow.array(values)) == 1
        assert_never_written(arrow.array(values), dtype)
        with pytest.raises(TypeError, match="sum: cannot take"):
            ops.sum(arrow.array([*values, None]))


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_jax():
    """In a process of its own, since JAX's threads make every later fork warn."""
    program = """
import jax, layers, pytest, jax.numpy as jnp
from test_other_arrays import assert_never_written
with jax.default_device(jax.devices("cpu")[0]):
    for dtype in ("float32", "bfloat16", "int32", "bool"):
        x = jnp.arange(3).astype(dtype)
        assert np.array_equal(ops.maximum(x, x[::-1]), jnp.maximum(x, x[::-1]))
        assert_never_written(x, x.dtype)
    print(ops.exp(jnp.zeros(2)), layers.softmax(jnp.ones(2)), ops.mesh_indexing(x, {0: jnp.arange(2)}))
    for transformed in (jax.jit(ops.sum), jax.grad(ops.sum), jax.vmap(ops.sum), jax.jacfwd(layers.softmax)):
        with pytest.raises(TypeError):
            transformed(jnp.ones(2))
"""
    paths = os.pathsep.join(str(ROOT / name) for name in ("", "tests", "tests/runtime", "examples"))
    assert output_of(program, PYTHONPATH=paths) == "[1. 1.] [0.5 0.5] [False  True]"
