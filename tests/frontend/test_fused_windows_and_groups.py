"""Windows and groups within fused functions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import kgen
from kgen import ops

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(6, 900)), RNG.integers(0, 5, 900)


def kinds_of(function, *args):
    """Of the kernels that it launches. It has no library step."""
    report = kgen.explain(function, *args)
    assert not report.library_steps
    return [kernel.over or kernel.spec.family for kernel, _ in report.launched]


def assert_as_plain(fuse, function, *args):
    fused, expected = fuse(function), function(*args)
    for _ in range(2):
        actual = fused(*args)
        for pair in zip(actual, expected, strict=True) if type(expected) is tuple else [(actual, expected)]:
            np.testing.assert_allclose(*pair, 1e-11, 1e-13, strict=True)


def z_score(x, window):
    y = np.log1p(x * x)
    return (y - kgen.rolling(ops.mean, y, window=window)) / (kgen.rolling(ops.std, y, window=window) + 1)


def weighted_means(x, labels, scale):
    weights = np.exp(-x)
    total = kgen.grouped(ops.sum, x * weights, labels=labels, size=5, axis=1)
    return scale * total / kgen.grouped(ops.sum, weights, labels=labels, size=5, axis=1)


def test_what_feeds_and_follows_is_in_the_kernel(fuse):
    assert kinds_of(z_score, X, 20) == ["rolling"]
    assert kinds_of(weighted_means, X, LABELS, 0.5) == ["reduce", "reduce", "grouped"]  # the first two check the labels
    assert kgen.explain(weighted_means, X, LABELS, 0.5).replays
    for window in (20, 3):
        assert_as_plain(fuse, z_score, X, window)
    assert_as_plain(fuse, weighted_means, X, LABELS, 0.5)


def centred(x, labels):
    return x - kgen.grouped(ops.mean, x, labels=labels, axis=-1)[:, labels]


def running(x, labels):
    return kgen.grouped(ops.cumsum, 2 * x[0], labels=labels - 1, size=4, fill=x.max()) + x[1]


def peaks(x, labels):
    found = kgen.grouped(ops.max, x.T, labels=2 * labels, size=9, fill=-1)
    return found + np.arange(6), kgen.grouped(ops.argmin, x[2], labels=labels.astype(np.uint64))


def chained(x, labels):
    smooth = kgen.rolling(ops.max, kgen.rolling(ops.mean, x, window=4, axis=0) + labels, window=5)
    return smooth - smooth.mean(-1, keepdims=True), kgen.rolling(ops.sum, x[:1, :1], window=3)


def histogram(x, labels):
    return (
        np.bincount((np.abs(x[0]) * 3).astype(int)),
        np.bincount(labels, x[1] ** 2, 9),
        np.bincount(labels, minlength=2),
    )


def repeated_labels(x, labels):
    first = np.broadcast_to(labels[:1], labels.shape)
    return kgen.grouped(ops.sum, x[1], labels=first, size=labels.max() + 2), np.bincount(labels[:0], minlength=2)


@pytest.mark.parametrize("function", [centred, running, peaks, chained, histogram, repeated_labels])
@pytest.mark.sampled
def test_programs(fuse, function):
    assert_as_plain(fuse, function, X, LABELS)
    assert_as_plain(fuse, function, X, LABELS // 2 * (function is not peaks) + LABELS * (function is peaks))


def test_a_fold_with_out_is_a_kernel(fuse):
    def in_place(x):
        y = 2 * x
        kgen.rolling(ops.sum, y[:, :-1], window=4, out=y[:, 1:])
        return y

    assert "rolling" in kinds_of(in_place, X)
    assert_as_plain(fuse, in_place, X)


def test_a_replay_checks_that_positions_fit(fuse):
    fused = fuse(lambda x: ops.argmax(x, dtype="int8"))
    for length in (126, 127, 128):
        assert fused(np.arange(1.0 * length)) == length - 1
    with pytest.raises(ValueError, match="positions along an axis of 129 do not fit in int8"):
        fused(np.arange(129.0))


def test_bincount_is_a_grouped_sum():
    def total(labels, x):
        return np.bincount(labels, weights=x * x)

    assert kinds_of(kgen.fuse(total, strict=True), LABELS, X[0]) == ["reduce", "grouped"]
    for labels, kind in ((LABELS - 1, ValueError), (LABELS[1:], ValueError), (1.0 * LABELS, TypeError)):
        with pytest.raises(kind):
            kgen.fuse(total)(labels, X[0])


def with_holes(x):
    return np.where(np.arange(900) % 7 == 0, np.nan, x)


WINDOWED = {
    "mean": lambda x: sliding_window_view(x, 30, -1).mean(-1),
    "of_a_map": lambda x: np.sqrt((sliding_window_view(x[1, ::-2], 8) ** 2).sum(1, keepdims=True)),
    "two_views": lambda x: (sliding_window_view(x[0], 9) * sliding_window_view(x[1] + 1, 9)).max(-1),
    "std": lambda x: sliding_window_view(x, 3, 0).std(-1, ddof=1),
    "argmax": lambda x: sliding_window_view(x, 11, 1).argmax(-1),
    "nanmean": lambda x: np.nanmean(sliding_window_view(with_holes(x), 4, 1), -1),
    "nanstd": lambda x: np.nanstd(sliding_window_view(with_holes(x), 4, 1), -1, ddof=1),
    "pooling": lambda x: sliding_window_view(x, (3, 5)).max((-2, -1)),
    "any": lambda x: sliding_window_view(x > 1, 6, 1).any(2),
}
NOT_WINDOWED = {
    "strided": lambda x: sliding_window_view(x[0], 4)[::2].sum(-1),
    "weighted": lambda x: (sliding_window_view(x[0], 4) * x[1, :4]).sum(-1),
    "centred": lambda x: (sliding_window_view(x[0], 4) - x[0, 3:, None]).max(-1),
    "norms": lambda x: np.linalg.norm(sliding_window_view(x, (2, 3)), axis=(-2, -1)),
    "product": lambda x: sliding_window_view(x[0], 4).prod(-1),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", WINDOWED | NOT_WINDOWED)
def test_a_reduction_of_a_window_view(fuse, name):
    function = (WINDOWED | NOT_WINDOWED)[name]
    kinds = kinds_of(function, X)
    assert ("rolling" in kinds) == ("reduce" not in kinds) == (name in WINDOWED)
    assert_as_plain(fuse, function, X)


def test_errors_come_at_their_line(fuse):
    def safely(x, labels, size):
        try:
            return kgen.grouped(ops.max, x, labels=labels, size=size)
        except (IndexError, ValueError) as error:
            return x[:1] * 0 + len(type(error).__name__) + ("group 5 is empty" in str(error))

    for size, expected in ((5, 5), (4, 1), (6, 1)):
        assert len(safely(X[0], LABELS, size)) == expected
        assert_as_plain(fuse, safely, X[0], LABELS, size)

    fused = fuse(lambda x, labels: kgen.grouped(ops.sum, x, labels=labels, size=5))
    fused(X[0], LABELS)
    with pytest.raises(IndexError, match="label -2 is out of range"):
        fused(X[0], LABELS - 2)
    with pytest.raises(ValueError, match="899 labels"):
        fused(X[0], LABELS[1:])
