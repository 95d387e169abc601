"""Whole NumPy programs: fused as they are, against the plain function and ports to Numba and JAX.

Each library has its own process. A call gets fresh copies of one of two sets of arrays, made outside its time.
kgen's process starts with an empty cache for each program, so its first call compiles the runtime too.
"""

import importlib
import os
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks import programs_numpy
from benchmarks.workers import by_turns

ROUNDS, CALLS = 3, 4
PEERS = {"numpy": "numpy", "jax": "jax", "numba": "numba", "parallel numba": "numba"}  # and the package of each


def _cavity(n: int, r: Any) -> tuple[Any, ...]:
    return np.zeros((n, n)), np.zeros((n, n)), r((n, n)) / 100, 1e-4, 0.01, 0.1, 30, 1e-2


def _wave(n: int, steps: int, r: Any) -> tuple[Any, ...]:
    return r((n, n)), np.zeros((n + 1, n)), np.zeros((n, n + 1)), r(steps), 0.4


def _ocean(n: int, levels: int, r: Any) -> tuple[Any, ...]:
    return r((n, n, levels, 3)), r((n, n, levels, 3)) - 0.5, r((n, n, levels, 3)) - 0.5, r((n, n, levels)), 0.1


# For each, its function and what makes its arguments out of a generator of random arrays.
CASES: dict[str, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {
    "diffusion, 4000 points, 2000 steps": ("diffusion_1d", lambda r: (r(4000), 2000, 0.2)),
    "diffusion, 150², 500 steps": ("diffusion_2d", lambda r: (r((150, 150)), 500)),
    "diffusion, 1000², 30 steps": ("diffusion_2d", lambda r: (r((1000, 1000)), 30)),
    "diffusion, 25³, 200 steps": ("diffusion_3d", lambda r: (r((25, 25, 25)), 200, 0.1)),
    "diffusion, 128³, 10 steps": ("diffusion_3d", lambda r: (r((128, 128, 128)), 10, 0.1)),
    "wave, 400², 200 steps": ("wave", lambda r: _wave(400, 200, r)),
    "cavity flow until it settles, 250²": ("cavity", lambda r: _cavity(250, r)),
    "limited diffusion, (128, 128, 64)": (
        "limited_diffusion",
        lambda r: (r((132, 132, 64)), r((128, 128, 64)), np.zeros((128, 128, 64))),
    ),
    "ocean step, (100, 100, 24)": ("ocean_step", lambda r: _ocean(100, 24, r)),
    "shortest paths, 400": ("shortest_paths", lambda r: (r((400, 400)),)),
    "normalisation, 500², 50 rounds": ("normalise", lambda r: (r((500, 500)), 50)),
    "Life, 512², 40 steps": ("life", lambda r: (1.0 * (r((512, 512)) > 0.6), 40)),
    "Sobel, (1080, 1920)": ("sobel", lambda r: (r((1080, 1920)),)),
}


def _function(library: str, name: str, args: Sequence[Any]) -> tuple[Callable[..., Any], Callable[[Any], Any]]:
    """With what copies an array for it."""
    function = getattr(programs_numpy, name)
    if "numba" in library:
        import numba

        port = getattr(importlib.import_module("benchmarks.programs_numba"), name)
        return numba.njit(port, parallel="parallel" in library, error_model="numpy"), np.copy
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        port = getattr(importlib.import_module("benchmarks.programs_jax"), name)
        counts = [k for k, x in enumerate(args) if type(x) is int]
        jitted = jax.jit(port, static_argnums=counts, donate_argnums=2 if name == "limited_diffusion" else 0)
        return lambda *args: jitted(*args).block_until_ready(), lambda x: jax.numpy.array(x).block_until_ready()
    return importlib.import_module("kgen").fuse(function) if library == "kgen" else function, np.copy


def _serve(library: str, case: str, cache: str, pipe: Connection) -> None:
    """Sends the first call's time and a warm one's peak memory, and then a round's time whenever it is asked."""
    os.environ["KGEN_CACHE_DIR"] = cache
    name, make = CASES[case]
    sets = [make(np.random.default_rng(seed).random) for seed in range(2)]
    function, copy = _function(library, name, sets[0])

    def timed(turn: int) -> tuple[float, Any]:
        args = [copy(x) if isinstance(x, np.ndarray) else x for x in sets[turn % 2]]
        if tracemalloc.is_tracing():
            tracemalloc.clear_traces()
        started = time.perf_counter()
        result = function(*args)
        return time.perf_counter() - started, result

    first = timed(0)[0]
    for turn in range(2):
        expected = getattr(programs_numpy, name)(*(np.copy(x) if np.ndim(x) else x for x in sets[turn]))
        np.testing.assert_allclose(timed(turn)[1], expected, 1e-7, 1e-9, err_msg=f"{library}: {case}")
    tracemalloc.start()
    timed(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pipe.send((first, peak))
    while pipe.recv():
        pipe.send(statistics.median(timed(turn)[0] for turn in range(CALLS)))


def _measure(case: str, libraries: Sequence[str]) -> tuple[dict[str, float], dict[str, tuple[float, int]]]:
    """Each library's best time over interleaved rounds, and what it sent first."""
    with tempfile.TemporaryDirectory() as cache:
        return by_turns(_serve, libraries, [case, cache], ROUNDS)


def report(match: str, peers: Sequence[str], runs: int) -> None:
    """Of several runs, the one with the median ratio is shown."""
    peers = [peer for peer, package in PEERS.items() if package in (*peers, "numpy")]
    ratios: dict[str, list[float]] = {"the fastest peer": [], **{peer: [] for peer in peers}}
    print(f"| program | kgen, ms | {' | '.join(peers)} | ratio | first call, s | peak memory, of NumPy's |")
    print("|---|" + "--:|" * (len(peers) + 4))
    for case in (case for case in CASES if match in case):
        found = [_measure(case, ["kgen", *peers]) for _ in range(runs)]
        found.sort(key=lambda run: min(run[0][peer] for peer in peers) / run[0]["kgen"])
        times, starts = found[(runs - 1) // 2]
        ratio = min(times[peer] for peer in peers) / times["kgen"]
        for peer, found_so_far in ratios.items():
            found_so_far.append(times[peer] / times["kgen"] if peer in times else ratio)
        cells = [*(f"{1e3 * time:.1f}" for time in times.values()), f"{ratio:.2f}", f"{starts['kgen'][0]:.1f}"]
        print(f"| {case} | {' | '.join(cells)} | {starts['kgen'][1] / starts['numpy'][1]:.0%} |", flush=True)
    print("\n| against | geometric mean | worst |\n|---|--:|--:|")
    for peer, each in ratios.items():
        print(f"| {peer} | {statistics.geometric_mean(each):.2f} | {min(each):.2f} |")
    print()
