"""Differential fuzzing: each case draws an op, dtypes, a shape, layouts and a thread count from its seed.

test_fuzz.py runs a few thousand. `pytest -k fuzz --fuzz-cases 100000` runs more.
"""

import math

import numpy as np
import reference
from reference import ALL, ELEMWISE, is_float
from samples import assert_same, disguise, edge_values, random, summable

import kgen

EXTENTS = [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 10, 10, 15, 16, 17, 31, 33, 64, 65, 100, 257, 1000, 5000, 70_000]
MODES = ["add", "sub", "lt", "eq", "maximum", "floor_div", "negate", "clip", "fuse_mul_add4", "isnan", "sqrt"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_shape(rng, least_axes=0, least_extent=0):
    limit = pick(rng, [300, 5000, 5000, 40_000, 400_000])
    while True:
        shape = tuple(max(least_extent, pick(rng, EXTENTS)) for _ in range(rng.integers(least_axes, 5)))
        if math.prod(max(1, extent) for extent in shape) <= limit:
            return shape


def with_edges(rng, dtype, shape):
    x = random(rng, dtype, shape)
    return np.where(rng.random(shape) < pick(rng, [0, 0.01, 0.5]), rng.choice(edge_values(dtype), shape), x)


def draw_out(rng, expected, inputs):
    """None, an array of its own in any layout, or one that shares memory with an input."""
    kind = rng.integers(4)
    twins = [x for x in inputs if x.shape == expected.shape and x.dtype == expected.dtype and x.flags.writeable]
    if kind == 0 and twins:
        return np.flip(twins[0]) if twins[0].ndim and rng.random() < 0.5 else twins[0]
    if kind == 1:
        wider = np.float64 if is_float(expected.dtype) or expected.dtype.kind == "b" else expected.dtype
        return disguise(rng, np.ones(expected.shape, pick(rng, [expected.dtype, wider])))
    return None


def check_call(rng, call, inputs, expected, compare=assert_same):
    """Also checks that the call writes nowhere but in `out`."""
    inputs = [disguise(rng, x) if x.flags.writeable else x for x in inputs]
    out = draw_out(rng, expected, inputs)
    bases = [x.base if x.base is not None else x for x in (*inputs, *([] if out is None else [out]))]
    before, old_out = [base.tobytes() for base in bases], None if out is None else out.copy()
    actual = call(*inputs, out=out)
    if out is None:
        compare(actual, expected)
    else:
        assert actual is out
        compare(out.astype(expected.dtype), expected)
        out[...] = old_out
    assert [base.tobytes() for base in bases] == before


def elemwise(rng, ops):
    name, shape = pick(rng, MODES), draw_shape(rng)
    mode = ELEMWISE[name]
    dtypes = [pick(rng, mode.dtypes)] * mode.arity
    if rng.random() < 0.3 and dtypes[0] != reference.BFLOAT16:
        dtypes[-1] = pick(rng, [dtype for dtype in mode.dtypes if dtype != reference.BFLOAT16])
    inputs = []
    for dtype in dtypes:
        own = shape if rng.random() < 0.6 else [pick(rng, [n, 1]) for n in shape[rng.integers(len(shape) + 1) :]]
        x = with_edges(rng, dtype, tuple(own))
        inputs.append(np.broadcast_to(x, shape) if rng.random() < 0.1 else x)
    common = np.result_type(*dtypes)
    compares = name in ("lt", "eq") and not any(map(is_float, dtypes))
    with np.errstate(invalid="ignore"):
        operands = np.broadcast_arrays(*(x.astype(common) for x in inputs))
    expected = np.asarray(mode.function(*inputs)) if compares else reference.exact(mode, *operands)
    check_call(rng, getattr(ops, name), inputs, expected)


def same_values(actual, expected):
    """For sums, whose zero may have either sign, and extremes, which NumPy doesn't order zeros for."""
    assert_same(*(np.where(array == 0, np.zeros_like(array), array) for array in (np.asarray(actual), expected)))


def reduce(rng, ops):
    name, dtype = pick(rng, ["sum", "max", "argmax", "argmin"]), pick(rng, ALL)
    shape = draw_shape(rng, least_extent=int(name != "sum"))
    x = summable(rng, dtype, shape) if name == "sum" else with_edges(rng, dtype, shape)
    if rng.random() < 0.1:
        x = np.broadcast_to(x[(slice(1),) * min(x.ndim, 1) + (...,)], shape)
    axis = int(rng.integers(-x.ndim, x.ndim)) if x.ndim and rng.random() < 0.8 else None
    if "arg" not in name and rng.random() < 0.3:
        axis = tuple(d for d in range(x.ndim) if rng.random() < 0.5)
    options = {"axis": axis, "keepdims": bool(rng.integers(2))}
    with np.errstate(all="ignore"):
        expected = np.asarray(getattr(np, name)(x.astype(np.float64) if is_float(dtype) else x, **options))
        expected = expected.astype(dtype) if is_float(dtype) and "arg" not in name else expected
    check_call(rng, lambda x, out: getattr(ops, name)(x, out=out, **options), [x], expected, same_values)


def scan(rng, ops):
    dtype = pick(rng, ALL)
    x = summable(rng, dtype, draw_shape(rng))
    axis = int(rng.integers(-x.ndim, x.ndim)) if x.ndim and rng.random() < 0.8 else None
    options = {"axis": axis, "exclusive": bool(rng.integers(2)), "reverse": bool(rng.integers(2))}
    result = dtype if is_float(dtype) or rng.random() < 0.5 else np.cumsum(x).dtype
    with np.errstate(over="ignore"):
        expected = reference.cumsum(x, dtype=np.float64 if is_float(dtype) else result, **options).astype(result)
    check_call(rng, lambda x, out: ops.cumsum(x, dtype=result, out=out, **options), [x], expected, same_values)


def mesh(rng, ops):
    batched, action = bool(rng.integers(2)), pick(rng, ["get", "set", "incr"])
    dtype, shape = pick(rng, reference.NUMBERS if action == "incr" else ALL), draw_shape(rng, 1, 1)
    shape = (min(shape[0], 20), *shape[1:]) if batched else shape
    x, indices = summable(rng, dtype, shape), {}
    for axis in range(batched, len(shape)):
        extent, kind = shape[axis], rng.integers(4)
        if kind == 0:
            indices[axis - len(shape)] = slice(int(rng.integers(extent)), None, int(pick(rng, [1, 2, -1])))
        elif kind > 1:
            size = (*shape[:batched], rng.integers(2 * extent + 1))
            indices[axis] = disguise(rng, rng.integers(-extent, extent, size).astype(pick(rng, ["i4", "i8"])))
    prefix, expected = "batched_" * batched, reference.mesh_get(x, indices, batched)
    if action == "get":
        check_call(rng, lambda x, out: getattr(ops, f"{prefix}mesh_indexing")(x, indices, out=out), [x], expected)
        return
    value_shape = expected.shape if rng.random() < 0.6 else tuple(pick(rng, [n, 1]) for n in expected.shape[1:])
    value, data = summable(rng, pick(rng, [dtype, dtype, np.dtype(bool)]), value_shape), disguise(rng, x)
    getattr(ops, f"{prefix}{action}_mesh_indexing")(data, disguise(rng, value), indices)
    assert_same(data, reference.mesh_write(x, value, indices, batched, adds=action == "incr"))


FAMILIES = [elemwise, reduce, scan, mesh]


def run_case(ops, family, seed):
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    kgen.set_num_threads(int(rng.integers(1, 5)))
    try:
        family(rng, ops)
    except Exception as error:
        error.add_note(f"to repeat it: fuzz.run_case(kgen.ops, fuzz.{family.__name__}, {seed})")
        raise
