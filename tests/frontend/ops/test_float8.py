"""The 8-bit floats, against ml_dtypes."""

import ctypes
import importlib.util

import c_library
import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import kgen
from kgen.cli import main
from kgen.ir import dtypes

E4M3, E5M2 = FLOAT8 = np.dtype(float8_e4m3fn), np.dtype(float8_e5m2)
slow = pytest.mark.exhaustive
both = pytest.mark.parametrize("dtype", FLOAT8, ids=str)
sample = pytest.mark.parametrize("dtype", [E4M3, pytest.param(E5M2, marks=slow)], ids=str)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def codes(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def numbers(dtype, shape):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def boundaries(wide):
    """Each value of either float8, each point halfway between two, and the neighbours of all those."""
    values = [np.unique(np.nan_to_num(codes(x).astype(float), posinf=0, neginf=0)) for x in FLOAT8]
    values = [np.concatenate([[-end], x, [end]]) for x, end in zip(values, (480, 65536), strict=True)]
    far = [np.finfo(wide).max, np.finfo(wide).smallest_subnormal, 1e30, np.inf, np.nan, 0]
    points = np.concatenate([*values, *((x[1:] + x[:-1]) / 2 for x in values), far, np.negative(far)]).astype(wide)
    return np.concatenate([points, *(np.nextafter(points, wide(end)) for end in (np.inf, -np.inf))])


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(np.asarray(x).view(f"u{x.itemsize}") for x in (actual, expected)))


def assert_same_values(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))


def assert_like_numpy(fuse, function, *arrays, check=assert_same_values):
    for actual, expected in zip(fuse(function)(*arrays), function(*arrays), strict=True):
        check(actual, expected)


def test_every_code_is_loaded(fuse):
    def widen(a, b):
        return a.astype(np.float32), b.astype(np.float32), a.astype(E5M2), b.astype(E4M3)

    assert_like_numpy(fuse, widen, *map(codes, FLOAT8), check=assert_same_bits)


def narrow(*arrays):
    return tuple(x.astype(dtype) for x in arrays for dtype in FLOAT8)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_boundary_is_rounded(fuse, wide):
    assert_like_numpy(fuse, narrow, boundaries(wide), check=assert_same_bits)
    assert_like_numpy(fuse, lambda x: tuple(y.astype(wide) for y in narrow(x)), boundaries(wide))


def test_integers_and_16_bit_floats_are_rounded(fuse):
    whole = np.arange(-(2**15), 2**15)
    given = [codes(np.dtype(x)) for x in (np.float16, bfloat16, np.int16, np.uint16)]
    given += [whole.astype(np.int8), whole.astype(np.uint8), whole > 0, (2 * whole + 1).astype(np.int32), whole**3]
    assert_like_numpy(fuse, narrow, *given)


def test_promotion_is_that_of_ml_dtypes():
    for own in dtypes.FLOAT8:
        for other in dtypes.DTYPES.values():
            expected = (np.ones(1, own.numpy) + np.ones(1, other.numpy)).dtype
            assert dtypes.promote(own, other).numpy == dtypes.promote(other, own).numpy == expected
    assert not {dtype for group in dtypes.GROUPS for dtype in dtypes.select(group)} & {*dtypes.FLOAT8}


@both
def test_arithmetic_and_jumps_on_every_pair(fuse, dtype):
    def function(x, y, small):
        jumps = x * y > 1, np.floor(x / y), np.isfinite(x + x), np.isnan(y * y), np.isinf(x), x == small, x < 1000
        choices = np.maximum(x, y), np.where(x < y, x, 0.3), np.clip(x, -1000, 0.3)
        return x + y, x - 1.3, x * small, x.astype(bfloat16) * y, *choices, *jumps

    x, y = np.meshgrid(codes(dtype), codes(dtype))
    assert_like_numpy(fuse, function, x, y, y.view(np.int8).copy())


@pytest.mark.parametrize("dtype", [bfloat16, pytest.param(E5M2, marks=slow)], ids=["bfloat16", "float8_e5m2"])
def test_what_numpy_has_no_loop_for_is_widened(fuse, dtype):
    x = np.array([-3, 0, 4, 12], dtype)
    assert_like_numpy(fuse, lambda x: (np.clip(x, 0, 5), np.clip(x, None, 5), np.linalg.norm(x)), x)


@sample
def test_elementwise_ops(ops, dtype):
    x, wide = codes(dtype), np.linspace(-600, 600, 256, dtype=np.float32)
    assert_same_values(ops.add(x[:, None], x), x[:, None] + x)
    assert_same_values(ops.add(x[::-1], 0.3), x[::-1] + 0.3)
    assert_same_values(ops.add(x, wide), x + wide)
    assert_same_bits(ops.add(wide, wide, out=np.empty_like(x)), (wide + wide).astype(dtype))


FOLDS = {"sum": np.sum, "max": np.max, "argmin": np.argmin, "logsumexp": np.logaddexp.reduce}
SLOW_FOLDS = {name: getattr(np, name) for name in ("mean", "var", "nanmean", "nanmax", "cumsum")}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("max", E4M3), *(pytest.param(name, E4M3, marks=slow) for name in FOLDS | SLOW_FOLDS if name != "max")]
    + [pytest.param(name, E5M2, marks=slow) for name in ("sum", "max")],
    ids=str,
)
def test_folds_round_once(ops, name, dtype):
    x = numbers(dtype, (5, 1000))
    x[0], x[1, 7] = -448, 448
    expected = (FOLDS | SLOW_FOLDS)[name](x.astype(float), axis=1)
    assert_same_values(getattr(ops, name)(x, axis=1), expected.astype(dtype if name != "argmin" else np.int64))


def test_an_extreme_of_values_that_overflow_is_nan(fuse):
    x = np.array([[-100, -200], [1, 2]], E4M3)
    assert_like_numpy(fuse, lambda x: ((x * 8).max(1),), x)


@slow
@sample
def test_rows_and_gathers(fuse, dtype):
    def function(x, index):
        return (x - x.max(1, keepdims=True), x[index, index] * 2, np.concatenate([x, -x]))

    assert_like_numpy(fuse, function, numbers(dtype, (9, 50)), np.array([3, 0, 8]))


@slow
def test_windows_and_groups(targeted):
    x, labels = numbers(E4M3, 300), np.arange(300) % 7
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), 5)
    assert_same_values(targeted(kgen).rolling(kgen.ops.max, x, window=5)[4:], windows.max(1).astype(E4M3))
    sums = targeted(kgen).grouped(kgen.ops.sum, x, labels=labels, size=7)
    assert_same_values(sums, np.bincount(labels, x.astype(float)).astype(E4M3))


@slow
def test_diag_and_mesh(ops):
    x, index = codes(E5M2), np.array([125, 3, 255])
    assert_same_bits(ops.diag(x), np.diag(x))
    assert_same_bits(ops.mesh_indexing(x, {0: index}), x[index])
    sums = np.zeros(3, E4M3)
    ops.incr_mesh_indexing(sums, np.ones(40, E4M3), {0: np.ones(40, int)})
    assert sums.tolist() == [0, 40, 0]


def test_specs_name_them(load, targeted):
    text = """
    [elemwise.ends]
    dtypes = ["float8_e4m3fn"]
    args = ["x"]
    expr = ["lowest", "highest", "float32(float8_e5m2(x))"]

    [reduce.top]
    dtypes = ["float", "float8_e4m3fn"]
    args = ["x"]
    init = { float = "-inf", float8_e4m3fn = "lowest" }
    apply = "maximum(a, b)"
    """
    x = codes(E4M3)
    lowest, highest, rounded = targeted(load(text)).ends(x)
    assert (lowest.dtype, {*lowest.tolist()}, {*highest.tolist()}) == (E4M3, {-448}, {448})
    assert_same_values(rounded, x.astype(E5M2).astype(np.float32))


def test_a_spec_takes_them_only_with_all_of_float(load):
    with pytest.raises(TypeError, match="cannot take float8_e5m2"):
        load('[elemwise.f]\ndtypes = ["float32"]\nargs = ["x"]\nexpr = "x"').f(codes(E5M2))


def test_their_names_keep_their_meaning_in_older_specs(load, targeted):
    text = """
    [elemwise.float8_e5m2]
    dtypes = ["float"]
    args = ["float8_e4m3fn"]
    let.float8_e5m2 = "float8_e4m3fn + 100"
    expr = "float8_e5m2"

    [reduce.total]
    dtypes = ["float"]
    args = ["x"]
    init = { float8_e4m3fn = 0, float8_e5m2 = 0 }
    read = { float8_e4m3fn = "float8_e5m2(x)", float8_e5m2 = "x" }
    apply = { float8_e4m3fn = "a.float8_e4m3fn + b.float8_e4m3fn", float8_e5m2 = "a.float8_e5m2 + b.float8_e5m2" }
    write = "float8_e4m3fn + float8_e5m2"
    """
    assert targeted(load(text)).total(np.float32([1, 2])) == 206


@slow
@sample
def test_gradients_are_rounded_once(dtype):
    x = numbers(dtype, 100)
    slopes = kgen.grad(lambda x: (x * x * 3).sum())
    assert_same_values(slopes(x), (6 * x.astype(float)).astype(dtype))


def test_a_package_has_their_kernels_only_if_asked(tmp_path):
    def kernels(folder, *flags):
        assert main(["generate", "--ops=add", "--target=c", *flags, "-o", str(tmp_path / folder)]) == 0
        return {path.stem for path in (tmp_path / folder).rglob("add*float8*.c")}

    assert kernels("all") == set()
    assert kernels("asked", "--dtypes=float8_e5m2", "--add=add_float8_e4m3fn") == {f"add_{x}" for x in FLOAT8}


@slow
def test_the_c_library(tmp_path):
    sources = c_library.generate(tmp_path / "package", "--ops=negate,incr_mesh_indexing", "--dtypes=float8_e4m3fn")
    library, x = c_library.build_quickly(sources, tmp_path / "library.so"), codes(E4M3)
    out = np.empty_like(x)
    assert c_library.call(library.kgen_negate_float8_e4m3fn, out, x, ctypes.c_void_p()) == 0
    assert_same_values(out, -x)
    sums, incr = np.zeros(3, E4M3), library.kgen_incr_mesh_indexing_float8_e4m3fn
    assert c_library.call(incr, sums, np.ones(40, E4M3), {0: np.ones(40, int)}, ctypes.c_void_p()) == 0
    assert sums.tolist() == [0, 40, 0]


@pytest.mark.on_device
@both
def test_other_libraries_device_arrays(device_library, dtype):
    x = numbers(dtype, 100)
    result = kgen.ops.add(given := device_library[0](x), given)
    assert (type(result), result.dtype) == (type(given), given.dtype)
    assert_same_bits(kgen.cuda.to_host(result), x + x)


@slow
@both
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_tensors(dtype):
    import torch

    kind, x = getattr(torch, dtype.name), numbers(dtype, 64)
    tensor, doubled = torch.from_numpy(x.view(np.uint8)).view(kind), kgen.fuse(lambda x: (x + x, x.view(np.uint8)))
    for _ in range(3):  # the later calls are replays
        total, bits = doubled(tensor)
        for result in (total, kgen.ops.add(tensor, tensor), kgen.ops.add(tensor, tensor, out=torch.empty_like(tensor))):
            assert result.dtype == kind
            assert_same_bits(result.view(torch.uint8).numpy().view(dtype), x + x)
        assert (bits.dtype, bits.data_ptr()) == (torch.uint8, tensor.data_ptr())


@slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_the_torch_compile_backend_has_pytorchs_casts():
    import torch

    def function(x):
        small = (x * 100).to(torch.float8_e4m3fn)
        return small.view(torch.uint8), small.float().nan_to_num() + 1

    x = torch.linspace(-9, 9, 100)
    assert all(map(torch.equal, torch.compile(function, backend="kgen")(x), function(x)))
