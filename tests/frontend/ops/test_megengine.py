"""data/megengine.npz holds 724 calls recorded from the CPU operators of MegEngine 1.13.0.

It has a flat array for each dtype, and `cases`: JSON whose inputs and outputs are slices of those.
"""

import json
import math

import numpy as np
import pytest
from samples import ROOT

POOL = dict(np.load(ROOT / "tests/data/megengine.npz"))
CASES = json.loads(POOL["cases"].tobytes())

# MegEngine rounds each float16 step, and has fast approximations.
TOLERANCES = {"float32": {"rtol": 2e-5, "atol": 2e-6}, "float16": {"rtol": 4e-3, "atol": 4e-3}}


def stored(dtype, start, shape):
    return POOL[dtype][start : start + math.prod(shape)].reshape(shape).copy()


def run(ops, op, inputs, mode=None, axes=(), **options):
    if axes:
        arrays, indices = inputs[: -len(axes)], inputs[-len(axes) :]
        return getattr(ops, op)(*arrays, dict(zip(axes, indices, strict=True)))
    if op in ("reduce", "argmax", "argmin"):
        options["keepdims"] = True
    if op in ("argmax", "argmin", "cumsum"):
        options["dtype"] = inputs[0].dtype if op == "cumsum" else "int32"
    return getattr(ops, op)(*filter(None, [mode]), *inputs, **options)


def test_all_cases_are_there():
    assert len(CASES) == 724


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["params"].get("mode", case["op"]))
@pytest.mark.sampled
def test_recorded_call(ops, case):
    actual = run(ops, case["op"], [stored(**x) for x in case["inputs"]], **case["params"])
    expected = stored(**case["output"])
    if case["params"].get("mode") in ("LT", "LEQ", "EQ"):  # MegEngine gives 0 or 1 in the operands' dtype
        expected = expected != 0
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.name in TOLERANCES:
        np.testing.assert_allclose(actual, expected, **TOLERANCES[actual.dtype.name])
    else:
        np.testing.assert_array_equal(actual, expected)
