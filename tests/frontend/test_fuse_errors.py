"""With `strict=True`, what is no kernel is an error that points at the user's line. Without, it runs."""

import math
import re

import numpy as np
import pytest

import kgen

X = np.arange(12.0).reshape(3, 4)


def assigns(x):
    y = x * 2
    y[x > 3] = np.arange(8)
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "a branch needs an array's values"),
        (lambda x: np.sort(x), "no kernel for sort; do that outside"),
        (lambda x: x @ x.T, "no kernel for matmul"),
        (lambda x: x.tolist(), r"\.tolist needs an array's values"),
        (lambda x: np.subtract.reduce(x), r"no kernel for subtract\.reduce"),
        (lambda x: x.var(ddof=0, mean=x.mean(keepdims=True)), "no kernel for var with these arguments.*mean"),
        (lambda x: math.sqrt(x.sum()), r"float\(\) needs an array's values"),
        (lambda x: np.float32(x), "needs an array's own memory"),
        (lambda x: x[x > 0], "a mask decides the shape of its result"),
        (lambda x: x.sum(x.argmin()), "an option or a list holds an array"),
        (lambda x: x * 1j, "an array meets a complex"),
        (assigns, "a mask decides which of its values go where"),
    ],
)
def test_a_strict_error_has_the_line(function, message):
    with pytest.raises(kgen.TraceError, match=message) as caught:
        kgen.fuse(strict=True)(function)(X)
    file, line, text = re.fullmatch(r"(.*?):(\d+): in .*\n +(.*)", str(caught.value)).groups()
    assert (file, int(line) - function.__code__.co_firstlineno) == (__file__, 2 * (function is assigns))
    assert "x" in text
    fused = kgen.fuse(function)
    for _ in range(3):
        np.testing.assert_array_equal(fused(X), function(X), strict=True)


def test_strict_takes_constants_however_they_are_made():
    table = np.array([4.0, 1, 3, 2])

    def function(x):
        return x * np.sort(table)[::-1] + np.linspace(0, 3, 4) * float(table[0])

    np.testing.assert_array_equal(kgen.fuse(function, strict=True)(X), function(X))


def test_strict_says_what_it_cannot_see_into():
    with pytest.raises(kgen.TraceError, match=r"test_fuse_errors.py:\d+: .*since it can get at id"):
        kgen.fuse(lambda x: x + bool(id(x)), strict=True)(X)


def test_other_mistakes():
    with pytest.raises(TypeError, match="expected a function"):
        kgen.fuse(3)
    with pytest.raises(np.exceptions.AxisError):
        kgen.fuse(lambda x: x.sum(2))(X)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'y'"):
        kgen.fuse(lambda x, y: x)(X)
    with pytest.raises(AttributeError, match="no attribute 'softmax'"):
        kgen.fuse(lambda x: x.softmax(0))(X)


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
    with pytest.raises(error) as plain:
        function(X)
    with pytest.raises(error, match=re.escape(str(plain.value))):
        kgen.fuse(function)(X)
    with pytest.raises(error, match=message):
        kgen.fuse(function, strict=True)(X)
