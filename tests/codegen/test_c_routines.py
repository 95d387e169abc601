"""Any fused function whose steps are all kernels has a C function, which gives Python's numbers or an error."""

import ctypes
import re

import array_programs
import numpy as np
import pytest
from c_library import BAD_ARGUMENT, BAD_INDEX, BAD_SHAPE, NO_KERNEL, OK, build_quickly, call, generate
from samples import assert_same

OVERLAP, SMALL_WORKSPACE = 2, 9

SCRIPT = """
import math
import ml_dtypes
import numpy as np
import kgen
TAPS, TABLE = np.float32([1, 2, 1]), np.arange(256, dtype=np.float32)[::-1]
EIGHTS = np.array([0.5, -3], ml_dtypes.float8_e4m3fn)

def both(x): return x.sum(0), x.argmax(1)
def turned(x, y): return (x + y.T * (TAPS * 2).sum()).T
def edges(x): return x[1:, ::-2] - x[:-1, ::-2].T.T + x[-1, 0]
def crop(x, top, gain): return x[top : top + 2].T[1:] * (1 - gain) * math.sqrt(x.shape[0])
def planes(x): return np.concatenate([x.max(1, keepdims=True), np.stack([x[:, 0], x[:, 1] * 2], 1), x], -1)
def pooled(x): return x.reshape(x.shape[0], -1, 2).max(2).reshape(-1)
def weighed(x): return (x * TAPS).sum(1), x[:, 1:], x.shape[0]
def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = u[2:] - u[:-2]
        u[0] += 1
def framed(x):
    y = np.empty((x.shape[0] + 1, x.shape[1]), x.dtype)
    y[0], y[1:] = 7, x
    return y
def rolled(x): return np.roll(x, 1, 1) - np.pad(x, 1)[2:, 2:]
def lookup(codes, x, places): return TABLE[codes], x[places]
def spread(x, places):
    y = np.zeros((5, x.shape[1]), x.dtype)
    np.add.at(y, places, x)
    return y
def series(x, labels):
    return kgen.grouped(kgen.ops.sum, kgen.rolling(kgen.ops.max, x, window=2, axis=0), labels=labels, size=3)
def peaks(x, labels): return kgen.grouped(kgen.ops.max, x, labels=labels, size=3) + 1
def gated(x, k): return x * k if k > 0 else x.T
def unpacked(x): return (x.view(ml_dtypes.float8_e4m3fn) * EIGHTS).astype(np.float32).T
ROWS = kgen.Quantized("uint8", [[0.5], [0.25]], 3)
coarse = kgen.quantized(kgen.ops.sum, [ROWS], kgen.Quantized("int8", 4, -1))
fine = kgen.quantized(kgen.ops.sum, [ROWS], kgen.Quantized("int8", 0.5, 7))
"""
CALLS = [
    "crop(float32, 1, 0.5)",
    "weighed(float32[5, 3])",
    "smooth(float32, 40)",
    "rolled(float32[3, 4])",
    "rolled(float32[5, 2])",
    "lookup(uint8[6], float32[4, 20], int32[3])",
    "spread(float32[3, 4], int64[3])",
    "series(float32[6, 2], int8[6])",
    "peaks(float32[8], int64[8])",
    "gated(float32, 2.0)",
    "unpacked(uint8)",
    "coarse(uint8, axis=1)",
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routines")
    (script := folder / "mine.py").write_text(SCRIPT.replace("\ndef ", "\n@kgen.fuse\ndef "))
    sources = generate(folder / "package", script, *(f"--add={label}" for label in CALLS))
    return build_quickly(sources, folder / "library.so")


def numbers(*shape):
    """On whole numbers, NumPy's results are exact. They are not in C order."""
    return np.random.default_rng(shape).integers(-9, 9, shape[::-1]).astype(np.float32).T


def in_python(name, args):
    exec(SCRIPT, functions := {})
    found = functions[name](*args)
    return [np.asarray(x) for x in (found if type(found) is tuple else [found]) if x is not None]


def in_c(library, name, args, outputs, workspace=None):
    inputs = [np.asarray(x, {float: np.float32}.get(type(x))) for x in args]
    return call(library[f"kgen_{name}_{inputs[0].dtype}"], *inputs, *outputs, workspace)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(("both", [numbers(*shape)]) for shape in ((3, 4), (1, 700), (300, 9))),
        *(("turned", [numbers(m, n), numbers(n, m)]) for m, n in ((3, 5), (100, 70), (0, 2))),
        *(("edges", [numbers(*shape)]) for shape in ((5, 7), (2, 2), (1, 4))),
        *(("crop", [numbers(9, 5), top, 0.25]) for top in (0, 3, 8, -3, 20)),
        ("planes", [numbers(5, 3)]),
        ("pooled", [numbers(3, 10)]),
        ("weighed", [numbers(11, 3)]),
        ("framed", [numbers(4, 6)]),
        *(("rolled", [numbers(*shape)]) for shape in ((3, 4), (5, 2))),
        ("lookup", [np.uint8([0, 255, 3, 3, 9, 1]), numbers(4, 20), np.int32([3, -4, 1])]),
        ("spread", [numbers(3, 4), np.array([4, -1, 0])]),
        ("series", [numbers(40, 5), np.arange(40, dtype=np.int8) % 4 - 1]),
        ("peaks", [numbers(9), np.arange(9) % 3]),
        ("gated", [numbers(2, 3), 0.5]),
        ("unpacked", [np.arange(100, dtype=np.uint8).reshape(50, 2)]),
        ("fine", [np.arange(10, dtype=np.uint8).reshape(2, 5)]),
    ],
)
def test_it_gives_pythons_numbers(library, name, args):
    expected, workspace = in_python(name, args), (ctypes.c_size_t * 2)()
    for room in (None, workspace):
        outputs = [np.full(x.shape[::-1], 77, x.dtype).T for x in expected]
        if room:
            assert in_c(library, name, args, outputs, room) == OK
            memory = np.full(room[1] + 64, 0x55, np.uint8)
            room[:] = memory.ctypes.data, room[1] - 1
            assert in_c(library, name, args, outputs, room) == SMALL_WORKSPACE
            assert all((x == 77).all() for x in outputs)
            room[1] += 1
        assert in_c(library, name, args, outputs, room) == OK
        for pair in zip(outputs, expected, strict=True):
            assert_same(*pair)
    assert (memory[-64:] == 0x55).all()


def test_quantised_functions_of_one_op_keep_their_own_names_and_scales(library):
    out = np.zeros(2, np.int8)
    assert in_c(library, "coarse", [np.uint8([[3, 19, 27], [255, 255, 3]])], [out]) == OK
    assert out.tolist() == [4, 31]


def test_a_loop_that_writes_to_its_argument(library):
    u, expected = numbers(6, 3) % 2, numbers(6, 3) % 2
    in_python("smooth", [expected, 40])
    assert call(library.kgen_smooth_float32, u, None) == OK
    assert_same(u, expected)


@pytest.mark.parametrize(
    ("name", "args", "shapes", "status"),
    [
        ("edges", [numbers(5)], [(4,)], NO_KERNEL),
        ("edges", [numbers(0, 4)], [(0, 2)], NO_KERNEL),  # it has no last row
        ("edges", [numbers(5, 4)], [(4, 3)], BAD_SHAPE),
        ("turned", [numbers(3, 5), numbers(3, 5)], [(5, 3)], NO_KERNEL),
        ("pooled", [numbers(3, 5)], [(7,)], NO_KERNEL),
        ("rolled", [numbers(4, 4)], [(4, 4)], NO_KERNEL),
        ("gated", [numbers(2, 2), -1.0], [(2, 2)], NO_KERNEL),
        ("spread", [numbers(3, 4), np.array([0, 5, 0])], [(5, 4)], BAD_INDEX),
        ("peaks", [numbers(3), np.array([0, 2, 2])], [(3,)], BAD_ARGUMENT),
        ("series", [numbers(2, 2), np.int8([0, 3])], [(3, 2)], BAD_INDEX),
        ("lookup", [np.zeros(6, np.uint8), numbers(4, 20), np.int32([0, 0, -5])], [(6,), (3, 20)], BAD_INDEX),
    ],
)
def test_nothing_is_written_before_an_error(library, name, args, shapes, status):
    outputs = [np.full(shape, 77, np.float32) for shape in shapes]
    assert in_c(library, name, args, outputs) == status
    assert all((x == 77).all() for x in outputs)


def test_an_output_may_overlap_nothing(library):
    x = numbers(4, 4)
    assert in_c(library, "turned", [x, x], [x]) == OVERLAP


@pytest.mark.parametrize(
    ("body", "remark"),
    [
        ("return np.sort(x)", "no C function, since sort is a library step"),
        ("return x if x.sum() else -x.T", "no C function, since a branch needs an array's values"),
        ("return x.T + np.random.rand()", "no C function, since rand may have effects"),
        ("y = x.reshape(-1); y[0] = 1", "no C function, since it writes to the memory of a reshape"),
        ("return np.roll(x, 1, 0)", r"its C function takes only x \(2, 2\)"),
    ],
)
def test_generate_says_what_a_function_lacks(tmp_path, capsys, body, remark):
    (script := tmp_path / "mine.py").write_text(
        f"import kgen, numpy as np\n@kgen.fuse\ndef odd(x): {body}\n@kgen.fuse\ndef even(x): return -x"
    )
    header = (generate(tmp_path / "out", script) / "api/kgen.h").read_text()
    assert re.match(rf"odd\(float32\): {remark}", capsys.readouterr().out.splitlines()[1])
    assert ("kgen_odd_float32" in header) == remark.startswith("its")


@pytest.mark.exhaustive
def test_random_programs(tmp_path):
    assert not array_programs.check_c_functions(range(12), tmp_path)
