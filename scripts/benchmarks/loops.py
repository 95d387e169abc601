"""How the first call, a warm call and memory grow with the turns of a loop. Each starts from an empty cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TURNS = (10, 100, 1000, 10_000)
BODIES = {
    "x + 0.01 * sin(x)": "x = x + 0.01 * np.sin(x)",
    "row and column normalisation": "x = x / x.sum(1, keepdims=True); x = x / x.sum(0, keepdims=True)",
}

_PROGRAM = """
import time, tracemalloc, numpy as np, kgen

def function(x):
    for _ in range({turns}):
        {body}
    return x

def timed(call):
    started = time.perf_counter()
    result = call(x)
    return time.perf_counter() - started, result

x, fused = np.random.default_rng(0).random((200, 200)), kgen.fuse(function)
(first, _), (warm, result) = timed(fused), min((timed(fused) for _ in range(3)), key=lambda run: run[0])
plain, expected = timed(function)
tracemalloc.start()
fused(x)
memory = tracemalloc.get_traced_memory()[1] / x.nbytes
np.testing.assert_allclose(result, expected, 1e-9)
print(f"{{kgen.explain(fused, x).kernels}} | {{first:.1f}} | {{1e3 * warm:.1f}} | {{1e3 * plain:.1f}} | {{memory:.1f}}")
"""


def report() -> None:
    print("| loop on 200² float64 | turns | kernels | first call, s | warm, ms | NumPy, ms | peak memory, arrays |")
    print("|---|" + "--:|" * 6)
    for name, body in BODIES.items():
        for turns in TURNS:
            with tempfile.TemporaryDirectory() as cache:
                settings = {**os.environ, "KGEN_CACHE_DIR": cache, "PYTHONPATH": str(ROOT)}
                command = [sys.executable, "-c", _PROGRAM.format(turns=turns, body=body)]
                print(
                    f"| {name} | {turns:,} | {subprocess.check_output(command, env=settings, text=True).strip()} |",
                    flush=True,
                )
    print()
