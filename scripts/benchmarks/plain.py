"""Functions that kgen cannot replay, or has little to fuse in, against the plain function."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import kgen

ROUNDS = 9

rng = np.random.default_rng(0)
WEIGHTS = rng.random(1_000_000)


def recurrence(x: Any) -> Any:
    y = np.zeros_like(x)
    for k in range(1, len(x)):
        y[k] = 0.9 * y[k - 1] + x[k]
    return y


def elimination(a: Any) -> Any:
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def rows(x: Any) -> Any:
    return np.array([(row - row.mean()).max() for row in x])


def diffusion(u: Any, steps: int) -> Any:
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def newton(x: Any) -> Any:
    root = x + 1
    while abs(root * root - x).max() > 1e-9:
        root = (root + x / root) / 2
    return root


def conjugate_gradients(a: Any, b: Any) -> Any:
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    for _ in range(40):
        old, q = r @ r, a @ p
        step = old / (p @ q)
        x += step * p
        r -= step * q
        p = r + (r @ r) / old * p
    return x


def walk(x: Any) -> Any:
    return x + 0.1 * np.random.default_rng(1).standard_normal(x.shape)


def spectrum(x: Any) -> Any:
    return np.abs(np.fft.rfft(x * np.hanning(len(x)))) ** 2


def series(x: float) -> float:
    return sum(math.cos(k * x) / k for k in range(1, 20_000))


CASES: dict[str, tuple[Callable[..., Any], Callable[[], tuple[Any, ...]]]] = {
    "a recurrence over single elements": (recurrence, lambda: (rng.random(5000),)),
    "a short one over single elements": (
        lambda x: [recurrence(x[k::20]) for k in range(20)],
        lambda: (rng.random(6000),),
    ),
    "a sum of Python numbers": (series, lambda: (0.3,)),
    "a loop over rows": (rows, lambda: (rng.random((300, 200)),)),
    "Gaussian elimination, 150²": (elimination, lambda: (rng.random((150, 150)) + 150 * np.eye(150),)),
    "300 steps of diffusion, 200 points": (diffusion, lambda: (rng.random(200), 300)),
    "20 steps of diffusion, 100,000 points": (diffusion, lambda: (rng.random(100_000), 20)),
    "Newton's method until it converges, 20,000": (newton, lambda: (rng.random(20_000) + 0.01,)),
    "the same, 500,000": (newton, lambda: (rng.random(500_000) + 0.01,)),
    "conjugate gradients, 400²": (conjugate_gradients, lambda: (np.diag(1 + 99 * rng.random(400)), rng.random(400))),
    "a random walk's step, 200,000": (walk, lambda: (rng.random(200_000),)),
    "a windowed spectrum, 131,072": (spectrum, lambda: (rng.random(1 << 17),)),
    "a layer, 400² @ 400²": (lambda x, w: np.maximum(x @ w, 0), lambda: tuple(rng.random((2, 400, 400)))),
    "a boolean mask, 1M": (lambda x: x[x > 0.5].mean(), lambda: (rng.random(1_000_000),)),
    "a sort, 200,000": (lambda x: np.sort(x * 2), lambda: (rng.random(200_000),)),
    "a captured array, 1M": (lambda x: x * WEIGHTS + 1, lambda: (rng.random(1_000_000),)),
    "a power that is an argument, 1M": (lambda x, n: x**n, lambda: (rng.random(1_000_000), 2)),
    "a general power, 200,000": (lambda x: x**1.7, lambda: (rng.random(200_000),)),
    "a reshape's maximum, 4M": (lambda x: x.reshape(-1, 64).max(0), lambda: (rng.random(4_000_000),)),
    "a transposed copy, 1500²": (lambda x: x.T.copy(), lambda: (rng.random((1500, 1500)),)),
}


def _seconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def report(match: str = "") -> None:
    """A ratio is the median, over interleaved rounds, of the plain function's time over the fused one's."""
    print("| function | NumPy, ms | ratio | once warm |\n|---|--:|--:|---|")
    for name, (function, arguments) in (case for case in CASES.items() if match in case[0]):
        fused, args = kgen.fuse(function), arguments()
        for _ in range(3):
            np.testing.assert_allclose(fused(*args), function(*args), 1e-6, 1e-9, err_msg=name)
        rounds = [[min(_seconds(each, args) for _ in range(3)) for each in (function, fused)] for _ in range(ROUNDS)]
        plain, ratio = min(times[0] for times in rounds), statistics.median(a / b for a, b in rounds)
        found = kgen.explain(fused, *args)
        way = "replays" if found.replays else "plain NumPy" if found.is_plain else "runs its Python"
        print(f"| {name} | {1e3 * plain:.1f} | {ratio:.2f} | {way} |", flush=True)
    print()
