"""Layers of language and vision models, as a PyTorch user writes them: under kgen's backend, eager and Inductor.

Each has its own process. Calls take two sets of tensors by turns, and kgen's results are checked against float64.
"""

import math
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.workers import by_turns, serve_rounds

ROUNDS = 5
BACKENDS = {"kgen": "kgen", "eager": None, "Inductor": "inductor"}


def residual_norm(x: Any, residual: Any, weight: Any) -> Any:
    h = x + residual
    wide = h.float()
    return h, weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(h.dtype)


def rotary(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def swiglu(packed: Any) -> Any:
    gate, up = packed.chunk(2, dim=-1)
    return functional.silu(gate) * up


def causal_softmax(scores: Any) -> Any:
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return (scores * 0.125).masked_fill(future, -math.inf).softmax(-1)


def group_norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.silu(functional.group_norm(x, 32, weight, bias))


# A function, the shapes of its arguments that have gradients, and those of the others.
Shapes = Sequence[Sequence[int]]
CASES: dict[str, tuple[Callable[..., Any], Shapes, Shapes]] = {
    "residual + RMS norm (2, 560, 1152)": (residual_norm, [(2, 560, 1152), (2, 560, 1152), (1152,)], []),
    "rotary embedding (2, 12, 350, 96)": (rotary, [(2, 12, 350, 96)], [(350, 96), (350, 96)]),
    "SwiGLU, packed (2, 310, 5504)": (swiglu, [(2, 310, 5504)], []),
    "causal softmax (2, 12, 340, 340)": (causal_softmax, [(2, 12, 340, 340)], []),
    "cross entropy (200, 32003)": (functional.cross_entropy, [(200, 32003)], [(200,)]),
    "group norm + SiLU (3, 320, 38, 38)": (group_norm, [(3, 320, 38, 38), (320,), (320,)], []),
}


def _arguments(case: str, dtype: Any, seed: int) -> list[Any]:
    function, learnt, others = CASES[case]
    torch.manual_seed(seed)
    given = [torch.randn(shape).to(dtype) for shape in (*learnt, *others)]
    return [given[0], torch.randint(learnt[0][-1], others[0])] if function is functional.cross_entropy else given


def _step(case: str, backend: str | None, trains: bool, args: Sequence[Any], dtype: Any) -> Callable[[], Sequence[Any]]:
    """It gives the results, and then any gradients. `dtype` is the one that the results' gradients are rounded to."""
    function, learnt = CASES[case][0], [x.requires_grad_(trains) for x in args[: len(CASES[case][1])]]
    function = torch.compile(function, backend=backend) if backend else function

    def forward() -> Any:
        found = function(*args)
        return found if type(found) is tuple else (found,)

    torch.manual_seed(2)
    seeds = [torch.randn(y.shape).to(dtype).to(y.dtype) for y in forward()]
    return (lambda: (*(found := forward()), *torch.autograd.grad(found, learnt, seeds))) if trains else forward


def _serve(library: str, case: str, dtype_name: str, trains: bool, pipe: Connection) -> None:
    """Sends its greatest errors, and then a round's time whenever it is asked."""
    dtype = getattr(torch, dtype_name)
    steps = [_step(case, BACKENDS[library], trains, _arguments(case, dtype, seed), dtype) for seed in range(2)]
    wide = [x.double() if x.is_floating_point() else x for x in _arguments(case, dtype, 0)]
    pairs = zip(steps[0](), _step(case, None, trains, wide, dtype)(), strict=True)
    pipe.send([((x - y).abs().max() / y.abs().max()).item() / torch.finfo(dtype).eps for x, y in pairs])
    serve_rounds(pipe, lambda turn: steps[turn]())


def report(group: str, match: str, runs: int) -> None:
    """Of several runs, the one with the median ratio is shown."""
    print(f"| {group} | dtype | kgen, µs | eager | Inductor | ratio |\n|---|---|--:|--:|--:|--:|")
    multiprocessing.set_forkserver_preload(["torch._inductor.compile_fx"])  # it takes seconds to import
    ratios = []
    for case, dtype in ((x, y) for x in CASES for y in ("float32", "bfloat16") if match in f"{x} {y}"):
        found = []
        for _ in range(runs):
            times, errors = by_turns(_serve, list(BACKENDS), [case, dtype, group == "training"], ROUNDS)
            np.testing.assert_array_less(errors["kgen"], 4 * np.maximum(1, errors["eager"]), case)
            found.append((min(times["eager"], times["Inductor"]) / times["kgen"], times))
        ratio, times = sorted(found, key=lambda run: run[0])[(runs - 1) // 2]
        print(
            f"| {case} | {dtype} | {' | '.join(f'{1e6 * x:.0f}' for x in times.values())} | {ratio:.2f} |", flush=True
        )
        ratios.append(ratio)
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, median {statistics.median(ratios):.2f}\n")
