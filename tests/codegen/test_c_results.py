"""The C library gives Python's numbers, or an error status."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest
from c_library import ALL_AXES, BAD_ARGUMENT, BAD_INDEX, BAD_SHAPE, NO_KERNEL, OK, build_quickly, call, generate
from samples import ROOT, assert_same

import kgen
from kgen import ops

FUNCTIONS = """
def centre(x): return x - x.mean((1, 2), keepdims=True)
def share(x): return x - x.sum()
def weigh(x, w): return (x - x.sum(-1, keepdims=True)) * w
def down(x, w): return (x - x.sum(0)) * w
def peak(x, dim=-1): return x.max(dim)
def floor(x): return x.max(-1, initial=-9)
def gate(x, s, axis=-1): return (x - x.sum(axis, keepdims=True)) * s
def ranked(x, w): return x * w if w.ndim == 1 else x + w
def count(x): return x * x.shape[0]
def shift(x, k): return x + k
"""
CALLS = {
    "centre": "float32[2, 3, 4]",
    "gate": "float32[3, 4], float32[3, 1]",
    "ranked": "float32[3, 4], float32[4]",
    "count": "float32[1, 4]",
    "shift": "float32, 0.5",
}


def script(folder, text):
    (path := folder / "mine.py").write_text("import kgen, numpy as np\n" + text.replace("\ndef ", "\n@kgen.fuse\ndef "))
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    labels = [f"{name}({given})" for name, given in CALLS.items()]
    labels += ["incr_mesh_indexing_float16", "batched_incr_mesh_indexing_bfloat16"]
    names = ",".join(re.findall(r"def (\w+)", FUNCTIONS))
    specs = [script(folder, FUNCTIONS), ROOT / "kgen/spec/builtin/indexing.toml"]
    sources = generate(folder / "package", *specs, f"--ops={names}", *(f"--add={label}" for label in labels))
    return build_quickly(sources, folder / "library.so")


@pytest.mark.parametrize(
    ("name", "shapes", "axis", "status"),
    [
        ("centre", [(3, 2, 4)], 1, OK),
        ("centre", [(3, 2, 4, 5)], -2, OK),
        ("centre", [(1, 2, 4)], ALL_AXES, OK),
        ("centre", [(3, 2, 4)], 0, BAD_ARGUMENT),
        ("centre", [(3, 2, 4)], ALL_AXES, BAD_ARGUMENT),
        ("centre", [(2, 4)], 1, NO_KERNEL),
        ("share", [(2, 3, 4)], ALL_AXES, OK),
        ("share", [(4,)], 0, OK),
        ("share", [(3, 4)], 0, BAD_ARGUMENT),
        ("weigh", [(2, 1, 3, 1, 2, 2, 2, 5), (5,)], 7, OK),
        ("weigh", [(5,), (3, 5)], -1, OK),
        ("weigh", [(3, 5), ()], 1, OK),
        ("weigh", [(3, 5), (5,)], 0, BAD_ARGUMENT),
        ("weigh", [(3, 1), (5,)], -1, BAD_SHAPE),  # Python sums one element, and the kernel would sum five
        ("down", [(3, 5), (5,)], 0, OK),
        ("down", [(5,), (3, 5)], 0, BAD_SHAPE),
        ("down", [(1, 5), (1, 1, 5)], 0, BAD_SHAPE),
        ("peak", [(3, 4, 5)], 1, OK),
        ("peak", [(3, 4, 5)], -3, OK),
        ("peak", [(3, 4)], ALL_AXES, OK),
        ("peak", [(0, 4)], 1, OK),
        ("peak", [(3, 0)], 1, BAD_SHAPE),
        ("floor", [(3, 0)], 1, OK),
        ("gate", [(3, 4), (3, 1)], 1, OK),
        ("gate", [(2, 3, 4), (1, 4)], 1, OK),
        ("gate", [(3, 4), (3, 1)], 0, BAD_ARGUMENT),
        ("ranked", [(2, 3, 4), (4,)], None, OK),
        ("ranked", [(3, 4), (1, 4)], None, NO_KERNEL),
        ("count", [(1, 7)], None, OK),
        ("count", [(2, 7)], None, NO_KERNEL),
        ("shift", [(2,) * 10, ()], None, OK),
    ],
)
def test_a_fused_function(library, name, shapes, axis, status):
    """On whole numbers, NumPy's results are exact."""
    exec(FUNCTIONS, functions := {})
    inputs = [np.random.default_rng(k).integers(-9, 9, shape).astype(np.float32) for k, shape in enumerate(shapes)]
    options = [None if axis == ALL_AXES else axis] * (name in ("peak", "gate"))
    if status == OK:
        expected = np.asarray(functions[name](*inputs, *options))
    else:
        expected = np.full(shapes[0][:-1] if name == "peak" else np.broadcast_shapes(*shapes), 77, np.float32)
    out = np.full_like(expected, 77)
    assert call(library[f"kgen_{name}_float32"], *inputs, *[axis] * (axis is not None), out, None) == status
    assert_same(out, expected)


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("x * np.float32([1, 2])", "float32, 1"),
        ("x.sum(0), x.sum(1)", "float32, 1"),
        ("x ** k", "int32, int32"),
        ("x ** k", "int32, 5"),
        ("x * k if k > 0 else x", "float32, 2.0"),
        ("x * (1 - k)", "float32, 2.0"),
        ("x if len(x) > 1 else -x", "float32, 1"),
        ("x.squeeze() + k", "float32, float32"),
        ("x + k.T", "float32, float32"),
        ("x.cumsum(0).T", "float32, 1"),
        ("(x + np.zeros_like(k)).sum(1)", "float32[2, 1], float32"),
    ],
)
def test_what_is_not_just_a_kernel_on_the_arguments_is_a_routine(tmp_path, body, arguments):
    path = script(tmp_path, f"\ndef odd(x, k): return {body}")
    assert (
        "kgen_call_routine(" in (generate(tmp_path / "out", path, f"--add=odd({arguments})") / "api/odd.c").read_text()
    )


def test_each_call_with_a_kernel_of_its_own_has_a_function(tmp_path):
    path = script(tmp_path, "\ndef total(x, back=False): return kgen.ops.cumsum(x, axis=0, reverse=back)")
    sources = generate(tmp_path / "out", path, "--add=total(float32, True)", "--add=total(float32)")
    found = re.findall(r"In Python: (.*\))\..*\nkgen_status (\w+)", (sources / "api/kgen.h").read_text())
    assert found == [("total(float32)", "kgen_total_float32"), ("total(float32, True)", "kgen_total_float32_2")]


def test_incr_of_16_bit_floats_rounds_once(library):
    data, ones = np.array([2048, 7], np.float16), np.ones((), np.float16)
    assert call(library.kgen_incr_mesh_indexing_float16, data, ones, {0: np.array([0, -2] * 3)}) == OK
    assert call(library.kgen_incr_mesh_indexing_float16, data, ones, {0: np.array([1, 2])}) == BAD_INDEX
    assert data.tolist() == [2054, 7]


@pytest.mark.parametrize(
    ("shape", "picked", "batched"),
    [
        ((), {}, False),
        ((5, 300), {0: 40}, False),
        ((3, 4), {1: 0}, False),
        ((4, 3, 700), {0: 9, 2: 1500}, False),
        ((3, 6, 5), {1: 20}, True),
        ((2, 4, 3), {1: 7, 2: 9}, True),
    ],
)
def test_incr_of_16_bit_floats_gives_pythons_bits(library, shape, picked, batched):
    rng, dtype = np.random.default_rng(0), np.dtype(ml_dtypes.bfloat16 if batched else np.float16)
    name = f"{'batched_' * batched}incr_mesh_indexing"
    indices = {d: rng.integers(-shape[d], shape[d], (*shape[:batched], n)) for d, n in picked.items()}
    value = rng.normal(size=[picked.get(d, extent) for d, extent in enumerate(shape)]).astype(dtype)
    data = rng.normal(size=shape[::-1]).astype(dtype).T
    expected = getattr(ops, name)(data.copy(), value, indices)
    assert call(library[f"kgen_{name}_{dtype.name}"], data, value, indices) == OK
    assert_same(data, expected)


def test_windows_and_groups(tmp_path):
    flags = ["--ops=max", "--dtypes=int32", "--rolling", "--grouped", "--add=cumsum_int32_grouped"]
    library = build_quickly(generate(tmp_path / "package", *flags), tmp_path / "library.so")
    x, labels, size = np.arange(3000, dtype=np.int32).reshape(3, -1) % 77, np.arange(1000) % 4 - 1, ctypes.c_int64
    out, peaks, fill = np.zeros_like(x), np.zeros((3, 4), np.int32), np.array(-5, np.int32)
    for status, window, axis, target in (
        (BAD_ARGUMENT, 0, 1, out),
        (BAD_ARGUMENT, 2, 2, out),
        (BAD_SHAPE, 2, 1, peaks),
    ):
        assert call(library.kgen_max_int32_rolling, x, size(window), axis, target, None) == status
    for status, given in ((BAD_SHAPE, labels), (BAD_SHAPE, labels[1:]), (BAD_INDEX, labels - 1)):
        assert call(library.kgen_max_int32_grouped, x, given, size(4), 1, peaks, None) == status
    assert not out.any()
    assert not peaks.any()

    assert call(library.kgen_max_int32_rolling, x, size(9), -1, out, None) == OK
    assert_same(out, kgen.rolling(ops.max, x, window=9))
    assert call(library.kgen_max_int32_grouped_fills, x.T, fill, labels, size(4), 0, peaks.T, None) == OK
    assert_same(peaks, kgen.grouped(ops.max, x, labels=labels, size=4, axis=1, fill=-5))
    workspace = (ctypes.c_size_t * 2)()
    for _ in range(2):  # the first call learns the size
        assert call(library.kgen_cumsum_int32_grouped, x, labels, size(3), 1, out, workspace) == OK
        memory = ctypes.create_string_buffer(workspace[1])
        workspace[0] = ctypes.addressof(memory)
    assert_same(out, kgen.grouped(ops.cumsum, x, labels=labels, axis=1).astype(np.int32))
