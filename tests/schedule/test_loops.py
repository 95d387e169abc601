"""A loop's turns share kernels, and neither they nor the memory in use grow with it."""

import sys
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


def relax(u, sweeps):
    for _ in range(sweeps):
        old = u.copy()
        u[1:-1] = (old[2:] + old[:-2]) / 2
        u[0], u[-1] = u[1], 0
    return u


def test_a_loop_runs_with_no_python_between_its_launches():
    fused, calls = kgen.fuse(relax), []
    for sweeps in (100, 1000):
        for _ in range(3):
            np.testing.assert_allclose(fused(np.arange(50.0), sweeps), relax(np.arange(50.0), sweeps), 1e-12)
        calls.append([])
        sys.setprofile(lambda frame, event, _: event == "call" and calls[-1].append(frame.f_code.co_name))
        fused(np.arange(50.0), sweeps)
        sys.setprofile(None)
    assert calls[0] == calls[1]


def test_a_copy_that_only_keeps_old_values_is_never_made():
    fused, u = kgen.fuse(relax, strict=True), np.ones(1_000_000)
    fused(u, 5)
    tracemalloc.start()
    fused(u, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < u.nbytes / 10


def test_a_convergence_test_compiles_nothing_in_later_turns(fuse):
    def settle(u, tolerance):
        turns = 0
        while True:
            before, turns = u.copy(), turns + 1
            if abs(relax(u, 7) - before).max() < tolerance:
                return u * turns

    u = np.linspace(0, 1, 300_000) ** 2
    few, many = (kgen.explain(settle, u.copy(), tolerance) for tolerance in (0.1, 0.01))
    assert (many.kernels, many.is_plain) == (few.kernels, False)
    assert many.launches > 4 * few.launches
    np.testing.assert_allclose(fuse(settle)(u[::50].copy(), 0.01), settle(u[::50].copy(), 0.01), 1e-12)
