"""Small fused calls, beside a small op on NumPy arrays and beside the eager PyTorch that they replace."""

import itertools
import timeit
from importlib import import_module, util
from typing import Any

import numpy as np

import kgen

ROUNDS, CALLS = 30, 1000

_FUNCTIONS = """
def affine(x, y): return x * y + 1
def chain(x, y): return x * y + x
def pair(x, y): return x + y, x * y
def step(x, y, t): return x - t * y
def softmax(x):
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
"""
_CALLS = ("affine(x, y)", "chain(x, y)", "pair(x, y)", "affine(x, y, out=z)", "step(x, y, next(t))", "softmax(x)")
_EAGER = {"affine(x, y, out=z)": "xp.add(x * y, 1, out=z)"}


def _names(xp: Any, library: Any, fuse: Any) -> dict[str, Any]:
    names = {"xp": xp}
    exec(_FUNCTIONS, names)
    functions = {name: fuse(x) for name, x in names.items() if callable(x)}
    arrays = {name: library.ones((4, 16), dtype=library.float32) for name in "xyz"}
    return {**functions, **arrays, "xp": xp, "ops": kgen.ops, "t": map(float, itertools.count(1))}


def report() -> None:
    """The least of interleaved rounds, on 4 x 16 float32."""
    worlds = {"NumPy arrays": _names(np, np, kgen.fuse)}
    if util.find_spec("torch"):
        torch = import_module("torch")
        worlds |= {"CPU tensors": _names(np, torch, kgen.fuse), "eager PyTorch": _names(torch, torch, lambda f: f)}
    print(f"| call, µs | {' | '.join(worlds)} |\n|---|" + "--:|" * len(worlds))
    eager = {**_EAGER, "ops.add(x, y)": "x + y", "ops.add(x, y, out=z)": "xp.add(x, y, out=z)"}
    for call in ("ops.add(x, y)", "ops.add(x, y, out=z)", *_CALLS):
        timers = [
            timeit.Timer(eager.get(call, call) if "eager" in key else call, globals=x) for key, x in worlds.items()
        ]
        rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
        print(
            f"| `{call}` | {' | '.join(f'{1e6 * min(times) / CALLS:.2f}' for times in zip(*rounds, strict=True))} |",
            flush=True,
        )
    print()
