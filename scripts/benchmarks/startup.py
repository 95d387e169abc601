"""What it costs to get to a first result, in new processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = 5

_PROGRAM = """
import time, numpy
x = numpy.ones((100, 100), numpy.float32)
started = time.perf_counter()
from kgen import ops
{call}
print(time.perf_counter() - started)
"""


def _seconds(call: str, cache: str) -> float:
    environment = {**os.environ, "KGEN_CACHE_DIR": cache, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'examples'}"}
    call = f"import layers; {call}" if call.startswith("layers") else f"ops.{call}"
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    return float(subprocess.check_output([sys.executable, "-c", _PROGRAM.format(call=call)], env=environment))


def report() -> None:
    print("| ms after importing NumPy | empty cache | runtime cached | all cached |\n|---|--:|--:|--:|")
    for call in (
        "add(x, x)",
        "gelu(x)",
        "argmax(x, axis=1)",
        "cumsum(x, axis=1)",
        "layers.swiglu(x, x, x)",
        "layers.distance(x, x)",
        "layers.softmax(x)",
        "layers.rms_norm(x, x)",
    ):
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as used:
                _seconds("negate(x)", used)
                rounds.append([_seconds(call, cache) for cache in (empty, used, used)])
        medians = " | ".join(f"{1e3 * statistics.median(column):.0f}" for column in zip(*rounds, strict=True))
        print(f"| import and first `{call}` | {medians} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.check_output([sys.executable, ROOT / "scripts/generate.py", "-o", folder])
        print(f"\nGenerating all the built-in ops: {time.perf_counter() - started:.1f} s")
