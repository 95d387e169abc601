"""A loop's turns share kernels, and neither they nor the memory in use grow with it."""

import tracemalloc

import numpy as np
import pytest

import kgen


def drift(x, turns):
    for _ in range(turns):
        x = x + 0.01 * np.sin(x)
    return x


def normalise(x, turns):
    for _ in range(turns):
        x = x / x.sum(1, keepdims=True)
        x = x / x.sum(0, keepdims=True)
    return x


def leapfrog(x, turns):
    v = np.zeros_like(x)
    for k in range(turns):
        v -= 0.001 * x / (k + 1)
        x = x + v
    return x


@pytest.mark.parametrize("function", [drift, normalise, leapfrog])
def test_turns_share_kernels(fuse, function):
    x = np.random.default_rng(0).random((20, 30))
    reports = [kgen.explain(function, x, turns) for turns in (100, 1000)]
    assert max(report.kernels for report in reports) <= 7
    assert reports[1].replays
    assert reports[1].launches <= 11 * reports[0].launches
    np.testing.assert_allclose(fuse(function)(x, 100), function(x, 100), 1e-12)


def test_code_with_no_loop_has_kernels_of_a_bounded_size():
    names, x = {}, np.linspace(0, 1, 9)
    exec("def function(x):\n" + "    x = x * x - 1\n" * 1500 + "    return x", names)
    fused = kgen.fuse(names["function"])
    assert max(map(len, kgen.source(fused, x).split("// Generated"))) < 40_000
    np.testing.assert_array_equal(fused(x), names["function"](x))


def test_temporaries_are_freed_after_their_last_reader():
    def scans(x):
        for _ in range(100):
            x = np.cumsum(x * 0.001, axis=1)
        return x

    fused, x = kgen.fuse(scans), np.ones((500, 1000))
    fused(x[:2])
    for _ in range(3):
        tracemalloc.start()
        fused(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2.5 * x.nbytes


def test_a_costly_value_is_computed_before_it_is_broadcast(fuse):
    def function(x, g):
        return x * np.exp(np.sin(g)) + g * 2

    x, g = np.ones((5, 9)), np.linspace(0, 1, 9)
    first, second = kgen.source(kgen.fuse(function), x, g).split("// Generated")[1:]
    assert ("sin_f64" in first, "sin_f64" in second) == (True, False)
    assert kgen.explain(function, x, x).launches == 1
    np.testing.assert_allclose(fuse(function)(x, g), function(x, g), 1e-14)


@pytest.mark.parametrize("shifted", [np.roll, lambda x, _: np.fft.fftshift(x)], ids=["kernels", "library step"])
def test_a_loop_lets_go_of_what_its_turns_make(shifted):
    def blur(x):
        total = x * 0
        for k in range(40):
            total += shifted(x, k)
        return total

    fused, x = kgen.fuse(blur), np.ones(500_000)
    fused(x[:99])
    for _ in range(3):
        tracemalloc.start()
        assert fused(x)[0] == 40
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5 * x.nbytes


def test_an_array_lasts_from_one_cut_to_the_next(fuse):
    def function(x):
        for _ in range(20):
            x = np.sin(x) + x[::-1]
        return x

    fused = fuse(function)
    for k in range(4):
        np.testing.assert_allclose(fused(np.arange(9.0) + k), function(np.arange(9.0) + k), 1e-9)
