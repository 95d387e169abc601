"""Tracers act as arrays and numbers wherever they go, and none is left in the caller's objects."""

import collections
import copy
import dataclasses
import decimal
import heapq
import io
import json
import logging
import re
import warnings

import numpy as np
import pytest
from scipy import stats

from kgen import fuse


def vector():
    return np.arange(1.0, 5.0)


class Obj:
    pass


def assert_as_plain(function, *args):
    fused = fuse(function)
    for _ in range(3):
        assert repr(fused(*copy.deepcopy(args))) == repr(function(*copy.deepcopy(args)))


# ---- In libraries ----


def shuffled(x, _):
    batches = [x[:2], x[2:], x[1:3]]
    np.random.default_rng(0).shuffle(batches)
    return batches[0] + batches[1]


def least(x, _):
    heap = [(value, k) for k, value in enumerate(-x)]
    heapq.heapify(heap)
    return heapq.heappop(heap)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (np.r_[x.min(), x.mean(), x.max()], np.r_[x[0], x, x[-1]], np.c_[x.min(), x.max()]),
        lambda x, n: (np.ogrid[: x.shape[0], :n], np.mgrid[0 : n / 2 : 3j], np.r_[x.astype("f4"), n / 2]),
        shuffled,
        least,
        lambda x, n: (stats.linregress(x, x * x).intercept_stderr, stats.ttest_1samp(x, 1.0).df),
        lambda x, n: stats.spearmanr(x, x * x),
        lambda x, n: collections.deque(maxlen=n),
        lambda x, n: np.timedelta64(n, "s"),
        lambda x, n: np.exp(n)[..., None],
        lambda x, n: pow(n, 2, 5),
        lambda x, n: decimal.Decimal(n),
        lambda x, n: json.dumps({n: 1}),
        lambda x, n: int.bit_length(n),
        lambda x, n: x.__array_namespace__().sum(x),
        lambda x, n: np.ndarray.copy(x),
        lambda x, n: (type(x), type(n), type(x.sum()), isinstance(float, type)),
        lambda x, n: x.astype(int).var(dtype=int),
    ],
)
def test_libraries_take_them(function):
    assert_as_plain(function, vector(), 3)


# ---- What is left afterwards ----


def test_number_key_in_result():
    assert type(*fuse(lambda x, k: {k: x * k})(vector(), 2.0)) is float


def test_number_key_in_history():
    history = {}

    @fuse
    def f(x, step):
        history[step] = x.sum()

    f(vector(), 0)
    assert json.dumps(history) == '{"0": 10.0}'


def test_shape_key_in_cache():
    cache = {}

    @fuse
    def f(x):
        return x * cache.setdefault(x.shape, 2)

    f(vector())
    assert type(next(iter(cache))[0]) is int


def fit(x):
    m = x + 1
    return lambda: m


class Fit:
    def fit(self, x):
        m = x + 1
        self.predict = lambda: m


@pytest.mark.parametrize(
    ("f", "get"),
    [
        (fit, lambda r: r()),
        (lambda x: zip([x + 1]), lambda r: next(r)[0]),
        (lambda x: {"a": x + 1}.values(), lambda r: next(iter(r))),
        (lambda x: collections.UserDict(a=x + 1), lambda r: r["a"]),
    ],
    ids=["closure", "zip", "values", "UserDict"],
)
def test_tracer_in_result(f, get):
    assert type(get(fuse(f)(vector()))) is np.ndarray


def test_tracer_in_closure_on_self():
    o = Fit()
    fuse(lambda o, x: o.fit(x))(o, vector())
    assert type(o.predict()) is np.ndarray


log = logging.getLogger("findings")


# ---- Other objects ----


class Units(np.ndarray):
    def half(self):
        return self / 2


class Wrapper:
    def __init__(self):
        self.data = vector()

    def __array__(self, dtype=None, copy=None):
        return self.data


def test_subclasses_and_wrappers_keep_their_ways():
    assert_as_plain(lambda x: (x.half(), x + 1), vector().view(Units))
    assert_as_plain(lambda records: records.x * 2, np.ones(3, [("x", "f8")]).view(np.recarray))
    assert_as_plain(lambda wrapper: np.exp(wrapper), Wrapper())


def test_files(tmp_path):
    def function(mapped, lines):
        with lines:
            mapped += sum(float(line) for line in lines)
        mapped.flush()

    lines = io.StringIO("1\n2\n")
    fuse(function)(np.memmap(tmp_path / "data", float, "w+", shape=2), lines)
    assert (np.fromfile(tmp_path / "data").tolist(), lines.closed) == ([3, 3], True)


def test_scalar_is_not_iterable():
    with pytest.raises(TypeError):
        fuse(lambda x: list(x.sum()))(vector())


@dataclasses.dataclass
class Link:
    value: object
    others: list


def test_a_result_may_be_a_cycle_or_a_long_chain():
    def function(x):
        first = last = Link(x + 1, [])
        for _ in range(500):
            last = Link(x * 2, [last])
        first.others.append(last)
        return first

    link = first = fuse(function)(vector())
    for _ in range(501):
        assert type(link.value) is np.ndarray
        (link,) = link.others
    assert link is first


# ---- Warnings and errors ----


def test_a_log_and_a_warning_have_the_users_line(caplog):
    def mine(x):
        log.warning("%s", x.sum())
        warnings.warn("old", stacklevel=1)

    with pytest.warns(UserWarning, match="old") as caught:
        fuse(mine)(vector())
    assert (caplog.records[0].funcName, caplog.messages, caught[0].filename) == ("mine", ["10.0"], __file__)


def made_read_only(x):
    y = x * 2
    y.flags.writeable = False
    y += 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.linalg.norm(x[None], axis=(0, 1, 2)),
        lambda x: np.add.accumulate(x, axis=None),
        lambda x: x.sum().mean(0),
        made_read_only,
    ],
)
def test_numpys_errors(function):
    with pytest.raises(ValueError, match=r"\w") as plain:
        function(np.ones((2, 3)))
    with pytest.raises(ValueError, match=re.escape(str(plain.value))):
        fuse(function)(np.ones((2, 3)))
