"""Bad input raises an error that names the op and the value, before anything is written."""

import numpy as np
import pytest
from numpy.exceptions import AxisError

import kgen
from kgen import ops

X = np.arange(6.0).reshape(2, 3)
BYTES = np.ones(3, np.uint8)


def frozen(array):
    return np.broadcast_to(array, array.shape)


# Each call is given a (2, 3) float64 array of sevens to write to.
BAD_CALLS = [
    (lambda out: ops.add(X, X.T, out), ValueError, r"add: cannot broadcast the shapes \(2, 3\), \(3, 2\)"),
    (lambda out: ops.add(X, X.T), ValueError, "add: cannot broadcast"),
    (lambda out: ops.add(X, X, out[0]), ValueError, r"add: out has shape \(3,\).*\(2, 3\)"),
    (lambda out: ops.add(X, X, out.view("i8")), TypeError, "add: cannot store .*float64.*int64"),
    (lambda out: ops.add(X, X, frozen(out)), ValueError, "add: out is read-only"),
    (lambda out: ops.add(X, X, [0, 0]), TypeError, "add: out must be an array, not list"),
    (lambda out: ops.add(X, X, (out, out)), ValueError, "add: out must hold 1 array, not 2"),
    (lambda out: ops.add(X, X, np.ma.array(out)), TypeError, "add: .*masked"),
    (lambda out: ops.add(np.ma.array(X), X, out), TypeError, "add: .*masked"),
    (lambda out: ops.add(X, 1j, out), TypeError, "add: .*complex128"),
    (lambda out: ops.add(X, X.astype(object), out), TypeError, "add: .*object"),
    (lambda out: ops.add(X, None, out), TypeError, "add: .*object"),
    (lambda out: ops.add(X, type("Other", (), {"__array__": X.copy})(), out), TypeError, "add: .*Other.*asarray"),
    (lambda out: ops.add(X, "3", out), TypeError, "add: .*U1"),
    (lambda out: ops.add(X, [[1], [2, 3]], out), ValueError, "add: cannot make an array"),
    (lambda out: ops.add(BYTES, 256, out), OverflowError, "add: .*256.*uint8"),
    (lambda out: ops.add(BYTES, -(10**30), out), OverflowError, "add: .*uint8"),
    (lambda out: ops.add(X, 10**400, out), OverflowError, "add: .*out of bounds for float64"),
    (lambda out: ops.shl(X, X, out), TypeError, "shl: cannot take float64; it takes int8"),
    (lambda out: ops.elemwise("ADDD", X, X, out=out), ValueError, "elemwise: .*'ADDD'; did you mean 'ADD'"),
    (lambda out: ops.elemwise(3, X, out=out), TypeError, "elemwise: the mode must be a string, not 3"),
    (lambda out: ops.elemwise("ADD", X, X, out), TypeError, "ADD takes 2 operands, not 3"),
    (lambda out: ops.reduce("ARGMAX", X), ValueError, "reduce: unknown mode 'ARGMAX'"),
    (lambda out: ops.sum(X, 2, out=out[0]), AxisError, "sum: axis 2 is out of bounds"),
    (lambda out: ops.sum(X, -(10**30)), AxisError, "sum: axis -1000"),
    (lambda out: ops.sum(X, (0, -2)), ValueError, "sum: .*twice"),
    (lambda out: ops.sum(X, [0]), TypeError, r"sum: axis must be an integer, not \[0\]"),
    (lambda out: ops.sum(X, True), TypeError, "sum: axis must be an integer, not True"),
    (lambda out: ops.sum(X, 1, out=out[0]), ValueError, r"sum: out has shape \(3,\)"),
    (lambda out: ops.sum(X, 0, out=frozen(out[0])), ValueError, "sum: out is read-only"),
    (lambda out: ops.sum(X, 0, out=out[0].view("i8")), TypeError, "sum: cannot store"),
    (lambda out: ops.sum(X, dtype=complex), TypeError, "sum: dtype=.*complex"),
    (lambda out: ops.sum(X, dtype=["what"]), TypeError, r"sum: dtype=\['what'\]"),
    (lambda out: ops.argmax(X, (0, 1)), TypeError, r"argmax: axis must be an integer, not \(0, 1\)"),
    (lambda out: ops.argmax(X[:0], 0), ValueError, "argmax: the axis is empty"),
    (lambda out: ops.max(X[:0], 0, out=out[0]), ValueError, "max: the axis is empty"),
    (lambda out: ops.argmin(np.ones(129), dtype="int8"), ValueError, "argmin: .*129 do not fit in int8"),
    (lambda out: ops.argmax(np.broadcast_to(0, 2**31 + 1), dtype="int32"), ValueError, "do not fit in int32"),
    (lambda out: ops.cumsum(X, out=out), ValueError, r"cumsum: out has shape \(2, 3\).*\(6,\)"),
    (lambda out: ops.cumsum(X, (0,), out=out), TypeError, "cumsum: axis must be an integer"),
    (lambda out: ops.diag(X[None]), ValueError, r"diag: .*\(1, 2, 3\)"),
    (lambda out: ops.diag(X, 1.0), TypeError, "diag: k must be an integer, not 1.0"),
    (lambda out: ops.diag(X[0], out=out), ValueError, "diag: out has shape"),
    (lambda out: ops.diag(X[0], 10**30), ValueError, "diag: cannot make a result"),
    (lambda out: ops.mesh_indexing(X, [0]), TypeError, "mesh_indexing: indices must map axes"),
    (lambda out: ops.mesh_indexing(X, {2: [0]}), AxisError, "mesh_indexing: axis 2"),
    (lambda out: ops.mesh_indexing(X, {1: [0], -1: [0]}), ValueError, "twice"),
    (lambda out: ops.mesh_indexing(X, {0: [0.0]}), TypeError, "axis 0 must be integers, not float64"),
    (lambda out: ops.mesh_indexing(X, {0: [True]}), TypeError, "must be integers, not bool"),
    (lambda out: ops.mesh_indexing(X, {0: 1}), ValueError, r"must be a vector, not of shape \(\)"),
    (lambda out: ops.mesh_indexing(X, {0: slice(0, 1, 0)}), ValueError, "mesh_indexing: slice.*zero"),
    (
        lambda out: ops.mesh_indexing(X, {0: [0, -3]}, out=out),
        IndexError,
        "index -3 at position 1 .*axis 0 of extent 2",
    ),
    (lambda out: ops.mesh_indexing(X, {0: [], 1: [3]}), IndexError, "index 3 at position 0 .*axis 1 of extent 3"),
    (lambda out: ops.batched_mesh_indexing(X, {0: [[0], [0]]}), ValueError, "axis 0 is the batch"),
    (lambda out: ops.batched_mesh_indexing(X, {1: [[0]]}), ValueError, "a matrix of 2 rows"),
    (lambda out: ops.set_mesh_indexing(out, 1, {0: [0], 1: [0, 3]}), IndexError, "set_mesh_indexing: index 3"),
    (lambda out: ops.incr_mesh_indexing(out.view("f2"), 1, {0: [0, 2]}), IndexError, "incr_mesh_indexing: index 2"),
    (lambda out: ops.batched_incr_mesh_indexing(out, 1, {1: [[0], [9]]}), IndexError, r"position \(1, 0\)"),
    (lambda out: ops.set_mesh_indexing(out, X, {0: [0]}), ValueError, r"value, of shape \(2, 3\).*\(1, 3\)"),
    (lambda out: ops.set_mesh_indexing(out.view("i8"), 0.5, {}), TypeError, "cannot store the value"),
    (lambda out: ops.set_mesh_indexing(out.view("u1"), -1, {}), OverflowError, "set_mesh_indexing: .*-1"),
    (lambda out: ops.set_mesh_indexing(out.view("u1"), [300], {}), OverflowError, "set_mesh_indexing: 300"),
    (lambda out: ops.set_mesh_indexing(frozen(out), 1, {}), ValueError, "data is read-only"),
    (lambda out: ops.set_mesh_indexing([1, 2], 1, {}), TypeError, "data must be an array, not list"),
    (lambda out: ops.incr_mesh_indexing(X > 0, True, {}), TypeError, "incr_mesh_indexing: cannot take bool"),
    (lambda out: kgen.set_num_threads(0), ValueError, "at least 1 thread, not 0"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=[row[2] for row in BAD_CALLS])
def test_bad_call(call, error, message):
    out = np.empty((2, 3))
    for _ in range(3):  # so that the paths for a repeated call are the ones that have to notice
        ops.add(X, X), ops.add(X, X, out), ops.add(BYTES, 1, out), ops.add(X, 1, out), ops.sum(X, 0, out=out[0])
    out[...] = 7
    with pytest.raises(error, match=message):
        call(out)
    assert np.all(out == 7)
