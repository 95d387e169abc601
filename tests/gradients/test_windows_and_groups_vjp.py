"""The gradients of rolling and grouped folds."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from slopes import assert_slopes, draw

import kgen
from kgen import ops

LABELS = np.array([2, 0, -1, 2, 2, 0, 3, -1, 2, 0, 3])

RECURRENCE = {
    "dtypes": "float64",
    "args": ["decay", "x"],
    "init": {"gain": 1, "h": 0},
    "read": {"gain": "decay", "h": "x * (index + 1)"},
    "apply": {"gain": "a.gain * b.gain", "h": "b.gain * a.h + b.h"},
    "ranges": {"decay": [-1, 1]},
    "write": "h / (count + 1)",
}


@pytest.fixture(scope="module")
def mine():
    return kgen.load([kgen.Reduce(name="last", **RECURRENCE), kgen.Scan(name="each", **RECURRENCE)])


@pytest.fixture
def on_target(targeted):
    return lambda function: targeted(type("Module", (), {"f": staticmethod(function)})).f


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "logsumexp", "nanmax", "prod"])
def test_windows(on_target, name):
    for window in (4, 1, 20):
        assert_slopes(
            lambda x, w=window: kgen.rolling(getattr(ops, name), x, window=w), draw(2, 11), on_target=on_target
        )


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["sum", "mean", "max", "var", "prod", "cumsum", "cumprod", "cummin"])
def test_groups(on_target, name):
    def grouped(x, labels, fill):
        return kgen.grouped(getattr(ops, name), x, labels=labels, size=5, fill=fill)

    assert_slopes(grouped, draw(11, 2), LABELS, np.array(0.5), on_target=on_target)


def test_a_fold_whose_order_matters(on_target, mine):
    def all_three(decay, x, labels):
        rolled, last = kgen.rolling(mine.last, decay, x, window=3), kgen.grouped(mine.last, decay, x, labels=labels)
        return rolled, last, kgen.grouped(mine.each, decay, x, labels=labels)

    assert_slopes(all_three, draw(11), draw(11, seed=1), LABELS, on_target=on_target)


@pytest.mark.sampled
@pytest.mark.parametrize("reduce", [np.mean, np.min, np.std])
def test_window_views(reduce):
    assert_slopes(lambda x: reduce(sliding_window_view(x, 4, 0), axis=-1), draw(11, 2))


def test_bincount():
    assert_slopes(lambda x, labels: np.bincount(labels + 1, x * x), draw(11), LABELS)


def test_equal_extremes_share_it():
    x = np.array([1.0, 3, 3, 0, 3, 2, 2, 2])
    rolled = kgen.grad(lambda x: (kgen.rolling(ops.max, x, window=3) * np.arange(1, 9)).sum())(x)
    np.testing.assert_allclose(rolled, [1, 2 + 1.5 + 2, 1.5 + 2 + 2.5, 0, 2.5 + 6 + 7, 8 / 3, 8 / 3, 8 / 3])
    grouped = kgen.grad(lambda x: kgen.grouped(ops.max, x, labels=[0, 0, 0, 1, -1, 1, 1, 1]).sum())(x)
    np.testing.assert_allclose(grouped, [0, 0.5, 0.5, 0, 0, 1 / 3, 1 / 3, 1 / 3])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["mean", "max", "var"])
def test_second_order(name):
    def loss(x):
        op = getattr(ops, name)
        return (kgen.rolling(op, x, window=3) ** 2).sum() + (kgen.grouped(op, x, labels=LABELS, fill=0) ** 2).sum()

    assert_slopes(kgen.grad(loss), draw(11))


def test_sequential_windows_that_use_index_are_refused():
    ramp = kgen.load(
        kgen.Reduce(name="ramp", dtypes="float64", args="x", init=0, read="x * index", apply="a / 2 + b")
    ).ramp
    with pytest.raises(kgen.TraceError, match=r"ramp folds each window on its own.*pass the positions"):
        kgen.grad(lambda x: kgen.rolling(ramp, x, window=3).sum())(draw(9))


def test_tensors():
    torch = pytest.importorskip("torch")
    x, labels = torch.tensor(draw(11), requires_grad=True), torch.tensor(LABELS + 1)
    ours = (
        kgen.rolling(ops.mean, x, window=4)[3:].square().sum() + kgen.grouped(ops.sum, x, labels=labels).square().sum()
    )
    theirs = x.unfold(0, 4, 1).mean(1).square().sum() + x.new_zeros(5).index_add(0, labels, x).square().sum()
    torch.testing.assert_close(*(torch.autograd.grad(each, x) for each in (ours, theirs)))
