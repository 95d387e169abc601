"""Arrays to test with, and how results are compared."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from reference import is_float

ROOT = Path(__file__).resolve().parents[1]

ODD_BYTES = True  # whether arrays may be unaligned or byte-swapped, which on a device they may not

# On either side of each vector width, of the strided chunk, and of the unrolled loops.
SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 81, 127, 128, 129, 257, 530)


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if not is_float(dtype):
        info = np.iinfo(dtype)
        near = [info.min, info.min + 1, info.max - 1, info.max, info.bits - 1, info.bits, -7, -1, 0, 1, 2, 6, 7]
        return np.array([value for value in near if value >= info.min], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 1.5, 2, 2.5, 3, 6, 100, info.max, np.inf]
    return np.array([float(size) * sign for size in sizes for sign in (1, -1)] + [np.nan]).astype(dtype)


def edge_combinations(dtype, arity):
    values = edge_values(dtype)[:: 1 if arity < 4 else 3]
    return [
        values[np.array(column)] for column in zip(*itertools.product(range(len(values)), repeat=arity), strict=True)
    ]


def random(rng, dtype, shape):
    """Floats near 1 of both signs, and integers that are small or of any size."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape) * 2.0 ** rng.integers(-3, 3, shape)).astype(dtype)
    info = np.iinfo(dtype)
    small = rng.integers(max(info.min, -9), 10, shape, dtype)
    return np.where(rng.random(shape) < 0.5, small, rng.integers(info.min, info.max, shape, dtype, endpoint=True))


def summable(rng, dtype, shape):
    """Like `random`, but floats are multiples of 1/8, whose sums are exact in any order."""
    return np.asarray(rng.integers(-40, 41, shape) / 8).astype(dtype) if is_float(dtype) else random(rng, dtype, shape)


def disguise(rng, x):
    """The same values with axes in another order, other steps, and perhaps unaligned or byte-swapped."""
    order = rng.permutation(x.ndim) if rng.random() < 0.5 else np.arange(x.ndim)
    steps = rng.choice([1, 1, 1, -1, 2, -3], x.ndim) if x.size < 100_000 else rng.choice([1, 1, -1], x.ndim)
    pads = rng.choice([0, 0, 3], x.ndim) * (x.ndim < 5)
    shape = [x.shape[axis] * abs(step) + pad for axis, step, pad in zip(order, steps, pads, strict=True)]
    dtype = x.dtype.newbyteorder() if x.dtype.kind != "V" and rng.random() < 0.15 * ODD_BYTES else x.dtype
    offset = int(rng.choice([0, 0, ODD_BYTES, x.itemsize, 16]))
    memory = np.full(offset + int(np.prod(shape)) * x.itemsize, 0x55, np.uint8)
    whole = np.ndarray(shape, dtype, memory, offset)
    stepped = whole[(*(slice(None, None, step) for step in steps), ...)]
    view = stepped[(*(slice(x.shape[axis]) for axis in order), ...)].transpose(np.argsort(order))
    view[...] = x
    return view


def assert_same(actual, expected):
    """The same dtype, shape and bits, but for those of a NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype.name, actual.shape) == (expected.dtype.name, expected.shape)
    if actual.dtype == expected.dtype and actual.tobytes() == expected.tobytes():
        return
    if is_float(actual.dtype):
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual) | np.isnan(actual), np.signbit(expected) | np.isnan(expected))
    np.testing.assert_array_equal(actual, expected)


def python(*arguments, cwd=None, wait=True, timeout=600, prefix=(), **settings):
    """Runs Python with kgen on its path. A setting of None is taken out of the environment."""
    paths = [str(ROOT), str(ROOT / "tests"), str(ROOT / "scripts"), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **settings}
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    command = [*prefix, sys.executable, *map(str, arguments)]
    options = {"env": environment, "cwd": cwd, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, timeout=timeout, **options) if wait else subprocess.Popen(command, **options)


def on_a_disk(folder, options):
    """A prefix for a command, which alone sees a file system with those mount options at `folder`."""
    folder.mkdir()
    prefix = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o mode=700,{options} none "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine has no mount namespaces for its users")
    return prefix


def output_of(code, **settings):
    """What a program prints, after `np`, `kgen` and `ops` are imported for it."""
    done = python("-c", f"import numpy as np, kgen\nfrom kgen import ops\n{code}", **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


# The tests of NumPy's functions compile many kernels, whose loops are all alike.
SANITIZED_SAMPLE = ["--one-in=16", "--fuzz-cases=120", "-k", "not test_ufuncs and not test_functions_and_methods"]


def run_tests(names, *options, **settings):
    """Runs test files in a process of their own."""
    files = [next(ROOT.glob(f"tests/**/test_{name}.py")) for name in names]
    done = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *files, *options, cwd=ROOT, timeout=5000, **settings)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]


def probabilities(rng, dtype, shape):
    """Of very unequal sizes. Half are zeros, some of them in long runs."""
    x = rng.random(shape) ** 8 * (rng.random(shape) < 0.6)
    x *= np.repeat(rng.random((shape[0], shape[1] // 300 + 1, shape[2])) < 0.8, 300, axis=1)[:, : shape[1]]
    return (x / shape[1] ** 0.5).astype(dtype)


def assert_rises_only_at_terms(x, sums, exclusive=False, reverse=False):
    x, sums = (y.astype(np.float64)[:, :: -1 if reverse else 1] for y in (x, sums))
    steps, terms = np.diff(sums, axis=1), x[:, :-1] if exclusive else x[:, 1:]
    assert (steps >= 0).all(), x.shape
    assert not steps[terms == 0].any(), x.shape
    np.testing.assert_allclose(sums[:, -1], x[:, : x.shape[1] - exclusive].sum(1), rtol=0.01, atol=1e-7)
