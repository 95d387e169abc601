"""What cannot be traced is an error that points at the user's line and names a way out."""

import math
import re

import numpy as np
import pytest

import kgen
from kgen import ops

X = np.ones((3, 4))


def assigns(x):
    y = x * 2
    y[x > 0] = 0


def writes_to_its_argument(x):
    x += 1


def writes_to_a_view(x):
    y = x * 2
    return np.negative(y.T, out=y.T)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot branch on an array's values.*np.where"),
        (lambda x: max(x, 0), "np.maximum for max"),
        (lambda x: np.sort(x), "no kernel for np.sort; do that outside"),
        (lambda x: x @ x.T, "no kernel for matmul"),
        (lambda x: x.tolist(), r"no kernel for \.tolist"),
        (lambda x: np.subtract.reduce(x), r"no kernel for subtract\.reduce"),
        (lambda x: np.exp(x, where=x > 0, out=None), "exp with where; use np.where"),
        (lambda x: x.var(correction=1), "np.var cannot be traced with these arguments.*correction"),
        (lambda x: math.sqrt(x.sum()), "needs an array's values"),
        (lambda x: np.asarray(x), "needs an array's values"),
        (lambda x: sum(x), "Python loops over an array; use a reduction"),
        (lambda x: x[1:], "slice the array before the call"),
        (lambda x: x[x > 0], "used as an index; use np.where"),
        (lambda x: x.sum(x.argmax()), "an option is an array"),
        (lambda x: ops.diag(x), "diag cannot be fused"),
        (assigns, r"write y = np.where\(mask, new, y\)"),
        (writes_to_its_argument, "writes to an argument.*out="),
        (writes_to_a_view, "a view"),
    ],
)
def test_the_error_has_the_line(function, message):
    with pytest.raises(kgen.TraceError, match=message) as caught:
        kgen.fuse(function)(X)
    file, line, text = re.fullmatch(r"(.*?):(\d+): in .*\n +(.*)", str(caught.value)).groups()
    assert file == __file__
    assert int(line) - function.__code__.co_firstlineno == {
        assigns: 2,
        writes_to_its_argument: 1,
        writes_to_a_view: 2,
    }.get(function, 0)
    assert "x" in text or "y" in text


def test_other_mistakes():
    with pytest.raises(kgen.TraceError, match="returns None; return an array"):
        kgen.fuse(lambda x: None)(X)
    with pytest.raises(TypeError, match="has a parameter `out`"):
        kgen.fuse(lambda x, out: x)
    with pytest.raises(TypeError, match="expected a function"):
        kgen.fuse(3)
    with pytest.raises(TypeError, match="pass each array as an argument of its own"):
        kgen.fuse(lambda pair: pair[0])((X, X))
    with pytest.raises(TypeError, match="dtype complex128"):
        kgen.fuse(lambda x: x * 1j)(X)
    with pytest.raises(np.exceptions.AxisError):
        kgen.fuse(lambda x: x.sum(2))(X)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'y'"):
        kgen.fuse(lambda x, y: x)(X)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x.max(where=x > 0), ValueError, "needs `initial`"),
        (lambda x: x.sum(where=x), TypeError, "`where` has the dtype float64"),
        (lambda x: x.sum(0).sum(where=x > 0), ValueError, r"\(3, 4\), which does not broadcast to \(4,\)"),
        (lambda x: np.exp(x.sum(0), out=x.sum(0), where=x > 0), ValueError, "does not broadcast"),
        (lambda x: x.sum(0, initial=x.max(0)), ValueError, "must be one number"),
    ],
)
def test_where_and_initial_are_refused_as_numpy_refuses_them(function, error, message):
    with pytest.raises(error):
        function(X)
    with pytest.raises(error, match=message):
        kgen.fuse(function)(X)


def test_a_value_that_outlives_its_trace():
    kept = []
    kgen.fuse(lambda x: kept.append(x) or x)(X)
    for function in (lambda x: x + kept[0], lambda x: kept[0]):
        with pytest.raises(kgen.TraceError, match="from another call"):
            kgen.fuse(function)(X)
