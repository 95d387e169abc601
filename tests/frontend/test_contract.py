"""On every call, a fused function has the plain function's values, writes, side effects and exceptions."""

import collections
import copy
import dataclasses
import functools
import gc
import math
import threading
import types
import weakref

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.sparse

import kgen

CALLS = 4  # the first traces, the second replays the plan, and the later ones run its executable
GAIN = 2


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_allclose(actual, expected, 1e-12, strict=True)
    elif isinstance(expected, tuple | list | dict) or dataclasses.is_dataclass(expected):
        items = [x if isinstance(x, tuple | list) else getattr(x, "__dict__", x).items() for x in (actual, expected)]
        for pair in zip(*items, strict=True):
            assert_alike(*pair)
    else:
        assert actual == expected


def check(function, *args):
    """Compares results and arguments over several calls, and gives the report."""
    fused, ours, theirs = kgen.fuse(function), copy.deepcopy(args), copy.deepcopy(args)
    for _ in range(CALLS):
        assert_alike(fused(*ours), function(*theirs))
        assert_alike(ours, theirs)
    report = kgen.explain(fused, *ours)
    assert_alike(ours, theirs)
    return report


def shared_scalar(x):
    lo = hi = x.mean()
    lo -= x.std()
    hi += x.std()
    return lo, hi


def no_copy(x):
    y = x * 1
    z = y.astype(y.dtype, copy=False)
    z += 1
    return y


def written_later(x):
    w = np.ones(2)
    a = x * w
    w *= 10
    return a + x * w


def written_by_a_ufunc(x):
    w = np.exp([0.0, 0.0])
    a = x * w
    np.add(w, 9, w)
    return a + x * w


def copied_in_c_order(x):
    y, z = np.outer(x, [1, 2, 3]).T.copy(), np.outer(x, [1, 2, 3]).T * 2
    y.reshape(-1)[1] = z.reshape(-1)[1] = -1
    return y, z, y.flags.c_contiguous, z.flags.f_contiguous


def shifts(x):
    x[1:] = x[:-1] * 2
    x[[1, 1]] += x[[1, 1]]
    return x[::-1]


def catches(x):
    try:
        return np.linalg.inv(np.outer(x, x) * 0)
    except np.linalg.LinAlgError:
        x += 1
    return x


def converges(x):
    while abs(x * x - 2).max() > 1e-9:
        x = (x + 2 / x) / 2
    return x


def by_elements(x):
    y = np.zeros(5000)
    for k in range(1, len(y)):
        y[k] = y[k - 1] * 0.5 + x[k % 2]
    return y


@pytest.mark.parametrize(
    "function",
    [
        *(shared_scalar, no_copy, written_later, written_by_a_ufunc, copied_in_c_order),
        *(shifts, catches, converges, by_elements),
        lambda x: (isinstance(x, np.ndarray), isinstance(x.sum(), float), np.isscalar(x.max()), type(x * 2).__name__),
        lambda x: (np.asarray(x) is x, hasattr(x.sum(), "__len__"), f"{x.sum():.1f} {x.shape}", {x.sum(): 1}[4]),
        lambda x: np.fft.ifft(np.fft.fft(x * 2) * np.exp(1j * x)).real,
        lambda x: scipy.linalg.solve(np.diag(x + 1), x * 2) + scipy.ndimage.gaussian_filter(x * 2, 1),
        lambda x: scipy.sparse.eye_array(2) @ (x * 2),
        lambda x: scipy.optimize.brentq(lambda t: (x * t).sum() - 2, 0, 1) * x,
        lambda x: (np.unique(x * 0), x[x > 2], np.array([x.min(), x.max()]), [v * 2 for v in x]),
        lambda x: (np.where(x > 2, "a", "b").tolist(), x == "a", x.astype(">f8") + 1, x.astype(object)[0]),
        lambda x: None,
    ],
)
def test_aliases_writes_values_and_library_steps(function):
    check(function, np.array([1.0, 3]))


def test_an_argument_or_its_view_comes_back_as_itself():
    fused, x = kgen.fuse(lambda x: (x, x.T, x[1:], x.reshape(-1), x * 1, x * 1)), np.ones((2, 3))
    for _ in range(CALLS):
        same, *views, new, other = fused(x)
        assert same is x
        assert all(view.base is x for view in views)
        assert not np.shares_memory(new, other)


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(slots=True)
class State:
    position: np.ndarray
    rate: float = 0.5


def test_containers_go_in_and_out():
    def function(params, pair, parts):
        return {"sum": params["w"] * params["rate"] + pair.first, "parts": [Pair(parts[0] + 1, None), (parts[1], 2)]}

    x = np.arange(3.0)
    report = check(function, {"w": x, "rate": 0.5}, Pair(x + 1, "text"), [x * 2, x * 3])
    assert (report.replays, report.library_steps, report.launches) == (True, [], 2)
    fused = kgen.fuse(lambda state: State(state.position * state.rate + 1))
    assert [fused(State(x, rate)).position[2] for rate in (1, 1, 1, 2.0, 3.0)] == [3, 3, 3, 5, 7]


def test_containers_keep_what_is_done_to_them():
    def function(state, history, numbers):
        state["h"] = state["h"] * 2
        state["w"] -= 1
        history.append(state["h"].sum())
        numbers[0] += 1

    assert not check(function, {"h": np.ones(2), "w": np.ones(2)}, [], [1, 2]).replays


def test_a_parameter_named_out_is_the_functions_own():
    def function(x, out=None):
        return np.add(x, 1, out=out)

    out = np.zeros(2)
    assert kgen.fuse(function)(np.ones(2), out=out) is out
    assert out.tolist() == kgen.fuse(function)(np.ones(2)).tolist() == [2, 2]


def test_captured_arrays_are_read_in_each_call():
    mean, var, x = np.zeros(2), np.ones(2), np.array([10.0, 20])
    fused = kgen.fuse(lambda x: (x - mean) / np.sqrt(var))
    assert all(fused(x).tolist() == [10, 20] for _ in range(CALLS))
    mean += 2
    var *= 4
    assert fused(x).tolist() == [4, 9]
    assert kgen.explain(fused, x).replays


def test_attributes_items_and_0d_arrays_are_read_in_each_call():
    model, params, scale, x = types.SimpleNamespace(training=True), {"lr": 1.0}, np.array(1.0), np.ones(1)
    fused = kgen.fuse(lambda x: (x if model.training else -x) * params["lr"] * scale)
    changes = [lambda: setattr(model, "training", False), lambda: params.update(lr=2.0), lambda: scale.fill(3)]
    for change, before in zip([*changes, params.clear], [1, -1, -2, -6], strict=True):
        assert all(fused(x) == before for _ in range(CALLS))
        change()
    with pytest.raises(KeyError):
        fused(x)


def gained(x, by=1):
    return x * GAIN * by


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Layer:
    def forward(self, x):
        return gained(x)

    __call__ = forward

    @property
    def gain(self):
        return GAIN


def test_a_global_is_followed_through_any_helper(monkeypatch):
    other = types.ModuleType("other")
    exec("def helper(x): return x * SCALE", vars(other))
    layer, other.SCALE = Layer(), 2
    ways = [logged(gained), functools.partial(gained, by=1), layer.forward, layer, kgen.fuse(gained), other.helper]
    ways += [lambda x: x * layer.gain, lambda x: other.helper(x), lambda x: x * other.SCALE]
    fused = [*map(kgen.fuse, ways), *(kgen.fuse(lambda x, way=way: way(x)) for way in ways)]
    assert {function(np.ones(1)).item() for function in fused for _ in range(CALLS)} == {2}
    assert all(kgen.explain(function, np.ones(1)).replays for function in fused)
    monkeypatch.setitem(globals(), "GAIN", 5)
    other.SCALE = 5
    assert {function(np.ones(1)).item() for function in fused} == {5}


class Accumulator:
    def __init__(self, size=2):
        self.total, self.weights = np.zeros(size), np.ones(size)

    @kgen.fuse
    def add(self, x):
        self.total = self.total + x * self.weights

    @kgen.fuse
    def scale(self, x):
        return x * self.weights


@pytest.mark.parametrize("size", [2, 8_000_000])
def test_a_method_changes_its_object_in_each_call(size):
    model = Accumulator(size)
    for count in range(1, CALLS):
        model.add(np.ones(size))
        assert type(model.total) is np.ndarray
        assert model.total[-1] == count
    assert kgen.explain(model.add, np.ones(size)).is_plain == (size == 2)
    assert model.total[-1] == count


def test_a_method_lets_go_of_its_object():
    model = Accumulator()
    for _ in range(CALLS):
        model.scale(np.ones(2)), model.add(np.ones(2))
    references = weakref.ref(model), weakref.ref(model.weights)
    gc.disable()
    try:
        del model
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("size", [50, 300_000])
def test_each_call_draws_anew_and_prints(size, capsys):
    def step(x, rng):
        print("step")
        return x + rng.standard_normal(x.shape) * np.random.randint(1, 2)

    fused, ours, theirs, x = kgen.fuse(step), np.random.default_rng(0), np.random.default_rng(0), np.zeros(size)
    assert kgen.explain(fused, x, ours).kernels == 1
    for _ in range(CALLS):
        np.testing.assert_array_equal(fused(x, ours), step(x, theirs))
    assert capsys.readouterr().out == "step\n" * (1 + 2 * CALLS)


def test_constants_that_are_equal_but_of_other_types():
    config = dataclasses.make_dataclass("Config", ["gain"], frozen=True)
    fused = kgen.fuse(lambda x, config: x * config.gain)
    assert [fused(np.uint8([200]), config(gain)).item() for gain in (2, 2, 2, 2.0, True)] == [144, 144, 144, 400, 200]


@pytest.mark.parametrize("how", ["math.exp(-t)", "float(t) ** 2", "clock['t']", "float(np.sum(x * 0 + t))"])
def test_a_number_that_keeps_changing_compiles_once_or_twice(how):
    clock, x = {}, np.ones(1_000_000)
    function = eval(f"lambda x, t: x * {how}", {"math": math, "np": np, "clock": clock})
    fused, before = kgen.fuse(function), len(kgen.fuse(function).library._loaded)
    for k in range(12):
        clock["t"] = k / 4
        np.testing.assert_allclose(fused(x, k / 4)[:3], function(x, k / 4)[:3], 1e-15)
    assert len(fused.library._loaded) - before <= 2


def test_float_errors_raise_only_where_they_are_set_to():
    def careful(x):
        with np.errstate(divide="raise"):
            return 1 / x

    fused, x = kgen.fuse(lambda x: 1 / x + np.sort(x) / 0), np.zeros(2)
    assert all(np.isnan(fused(x)).all() for _ in range(CALLS))
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        fused(x)
    with pytest.raises(FloatingPointError):
        kgen.fuse(careful)(x)


def test_writes_before_an_exception_stay():
    def function(x, index):
        x += 1
        return x[index]

    fused, x = kgen.fuse(function), np.zeros(2)
    for _ in range(CALLS):
        fused(x, np.array([1]))
    with pytest.raises(IndexError):
        fused(x, np.array([2]))
    assert x.tolist() == [CALLS + 1] * 2


def test_what_outlives_a_call_holds_real_arrays():
    kept = []

    def function(x):
        y = x * 2
        kept.append({"y": (y, x.shape)})
        return lambda: y + GAIN

    later = kgen.fuse(function)(np.ones(2))
    assert_alike(kept, [{"y": (np.full(2, 2.0), (2,))}])
    assert_alike(later(), np.full(2, 4.0))
    assert later.__globals__ is globals()


def test_threads_share_a_function_and_its_objects():
    params, results = {"w": np.full(50, 2.0)}, []
    fused = kgen.fuse(lambda x, params: np.sort(x * params["w"]).sum())

    def work(k):
        results.extend(fused(np.full((n % 7 + 1, 50), k), params) == 100 * k * (n % 7 + 1) for n in range(200))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert results == [True] * 800


def test_explain_shows_each_step_and_why_python_runs_again():
    def function(x, w):
        h = np.tanh(x @ w + 1)
        if h.max() > 0:
            h = h * 2
        return h

    report = check(function, np.ones((3, 3)), np.eye(3))
    assert (report.library_steps, report.replays) == (["matmul"], False)
    assert report.launches == report.kernels == 3
    text = str(report)
    assert all(part in text for part in ("library step matmul", "h = np.tanh(x @ w + 1)", "values, for a branch"))
    assert text.endswith("a branch needs an array's values.")


def test_a_fill_that_does_not_fit_is_numpys_error():
    fused = kgen.fuse(lambda x, n: np.full_like(x, n))
    assert all(fused(np.uint8([1]), 7) == 7 for _ in range(CALLS))
    with pytest.raises(OverflowError):
        fused(np.uint8([1]), 300)


def test_a_library_step_that_raises_is_not_tried_again():
    fused, a = kgen.fuse(lambda a: np.linalg.inv(a * 2)), np.eye(2)
    for _ in range(CALLS):
        fused(a)
    with pytest.raises(np.linalg.LinAlgError) as caught:
        fused(a * 0)
    assert "_look_further" not in [entry.name for entry in caught.traceback]
