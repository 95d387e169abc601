"""Time the host's share of small CUDA calls on GPUArrays, against the emulator with launches that do nothing.

Each checkout has its own process. They take turns, and a time is the least of all rounds. Prints Markdown.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import timeit
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CALLS = ("ops.add(x, y, out=z)", "ops.add(x, y)", "ops.add(x, 2.0)", "ops.sum(x)", "softmax(x)")
ROUNDS, REPEATS = 200, 200

_SETUP = """
import numpy as np, kgen
from kgen import ops
x, y, z = (kgen.cuda.to_device(np.ones((8, 32), np.float32)) for _ in range(3))
softmax = kgen.fuse(lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True))
"""


def _serve() -> None:
    """Answers each line, which is a call, with its time."""
    names: dict[str, object] = {}
    exec(_SETUP, names)
    for call in sys.stdin:
        print(timeit.timeit(call, number=REPEATS, globals=names) / REPEATS, flush=True)


def _seconds(worker: "subprocess.Popen[str]", call: str) -> float:
    assert worker.stdin
    assert worker.stdout
    print(call, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, metavar="CHECKOUT", help="to time beside this one")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        _serve()
        return
    sys.path[:0] = [str(ROOT), str(ROOT / "scripts"), str(ROOT / "tests")]
    checkouts = [ROOT, *options.others]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = os.environ | importlib.import_module("device.harness").build_emulator(folder)
        command, pipe, workers = [sys.executable, __file__, "--serve"], subprocess.PIPE, []
        for checkout in checkouts:
            environment = settings | {"EMULATOR_IDLE": "1", "PYTHONPATH": str(checkout)}
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
            workers.append(stack.enter_context(worker))
        rounds = [{call: [_seconds(worker, call) for worker in workers] for call in CALLS} for _ in range(ROUNDS)]
    print(f"| µs | {' | '.join(map(str, checkouts))} |\n|---|{'--:|' * len(checkouts)}")
    for call in CALLS:
        columns = zip(*(times[call] for times in rounds), strict=True)
        print(f"| `{call}` | {' | '.join(f'{1e6 * min(column):.1f}' for column in columns)} |")


if __name__ == "__main__":
    main()
