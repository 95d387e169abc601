"""Forward and backward passes together, in float32: a user's scan against JAX, and fused layers against PyTorch.

Each library has its own process. Calls take two sets of arrays by turns, and kgen's results are checked.
"""

import functools
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.workers import by_turns, serve_rounds

ROUNDS = 5
JAX, TORCH = ("lax.scan", "associative_scan"), ("eager", "Inductor")
CASES: dict[str, tuple[str, Sequence[Sequence[int]], int]] = {  # a function, its arguments' shapes, and its axis
    "recurrence (8, 1024, 256), axis 1": ("recurrence", [(8, 1024, 256)] * 2, 1),
    "recurrence (8, 256, 1024), axis 2": ("recurrence", [(8, 256, 1024)] * 2, 2),
    "RMS norm (1280, 1024)": ("rms_norm", [(1280, 1024), (1024,)], -1),
    "RMS norm (8192, 768)": ("rms_norm", [(8192, 768), (768,)], -1),
    "softmax (2800, 1000)": ("softmax", [(2800, 1000)], -1),
    "softmax (96, 128, 128)": ("softmax", [(96, 128, 128)], -1),
    "SwiGLU (600, 2816)": ("swiglu", [(600, 2816)] * 2, -1),
    "SwiGLU, packed (600, 5632)": ("packed_swiglu", [(600, 5632)], -1),
}


def _of_kgen(name: str, axis: int) -> Callable[..., Any]:
    import kgen
    from kgen import ops

    def rms_norm(x: Any, weight: Any) -> Any:
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    def softmax(x: Any) -> Any:
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    def swiglu(gate: Any, up: Any) -> Any:
        return ops.silu(gate) * up

    def packed_swiglu(x: Any) -> Any:
        return swiglu(*np.split(x, 2, -1))

    if name != "recurrence":
        return kgen.fuse(locals()[name])
    state: Any = {"init": {"gain": 1, "h": 0}, "apply": {"gain": "a.gain * b.gain", "h": "b.gain * a.h + b.h"}}
    spec = kgen.Scan(
        name=name, dtypes="float32", args=["decay", "x"], read={"gain": "decay", "h": "x"}, write="h", **state
    )
    return functools.partial(kgen.load(spec).recurrence, axis=axis)


def _of_torch(name: str) -> Callable[..., Any]:
    from torch.nn import functional

    def swiglu(gate: Any, up: Any) -> Any:
        return functional.silu(gate) * up

    functions: dict[str, Callable[..., Any]] = {
        "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
        "softmax": lambda x: x.softmax(-1),
        "swiglu": swiglu,
        "packed_swiglu": lambda x: swiglu(*x.chunk(2, -1)),
    }
    return functions[name]


def _of_jax(way: str, axis: int) -> Callable[..., Any]:
    import jax

    def serial(decay: Any, x: Any) -> Any:
        decay, x = (jax.numpy.moveaxis(each, axis, 0) for each in (decay, x))
        h = jax.lax.scan(lambda h, step: (step[0] * h + step[1],) * 2, jax.numpy.zeros_like(x[0]), (decay, x))[1]
        return jax.numpy.moveaxis(h, 0, axis)

    def parallel(decay: Any, x: Any) -> Any:
        return jax.lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (decay, x), axis=axis)[1]

    def both(dy: Any, *args: Any) -> Any:
        value, pullback = jax.vjp(serial if way == JAX[0] else parallel, *args)
        return value, *pullback(dy)

    jitted = jax.jit(both)
    return lambda *args: jax.block_until_ready(jitted(*args))


def _step(library: str, case: str) -> tuple[Callable[..., Any], Callable[[Any], Any]]:
    """From the result's gradient and the arguments to the result and their gradients. With what makes an array."""
    name, _, axis = CASES[case]
    if library in JAX:
        import jax

        return _of_jax(library, axis), jax.numpy.array
    import torch

    function = _of_kgen(name, axis) if library == "kgen" else _of_torch(name)
    function = torch.compile(function) if library == "Inductor" else function

    def both(dy: Any, *args: Any) -> Any:
        y = function(*args)
        return y.detach(), *torch.autograd.grad(y, args, dy.detach())

    return both, lambda x: torch.tensor(x, requires_grad=True)


def _serve(library: str, case: str, pipe: Connection) -> None:
    """Sends its results, and then a round's time whenever it is asked."""
    (name, shapes, _), (step, convert), rng = CASES[case], _step(library, case), np.random.default_rng(0)
    result = (*shapes[0][:-1], shapes[0][-1] // (1 + (name == "packed_swiglu")))
    sets = [[convert(rng.uniform(-1, 1, shape).astype(np.float32)) for shape in (result, *shapes)] for _ in range(2)]
    pipe.send([np.asarray(x) for x in step(*sets[0])])
    serve_rounds(pipe, lambda turn: step(*sets[turn]))


def report(match: str, runs: int) -> None:
    """Of several runs, the one with the median ratio is shown."""
    print("| forward and backward | kgen, ms | peers | their ms | ratio |\n|---|--:|---|--:|--:|")
    for case in (case for case in CASES if match in case):
        peers, found = JAX if CASES[case][0] == "recurrence" else TORCH, []
        for _ in range(runs):
            times, results = by_turns(_serve, ["kgen", *peers], [case], ROUNDS)
            for ours, theirs in zip(results["kgen"], results[peers[0]], strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4 * np.abs(theirs).max(), err_msg=case)
            found.append((min(times[peer] for peer in peers) / times["kgen"], times))
        ratio, times = sorted(found, key=lambda run: run[0])[(runs - 1) // 2]
        theirs = ", ".join(f"{1e3 * times[peer]:.1f}" for peer in peers)
        print(f"| {case} | {1e3 * times['kgen']:.1f} | {', '.join(peers)} | {theirs} | {ratio:.2f} |", flush=True)
    print()
