"""On a machine with a GPU: the conformance tests, compute-sanitizer on a sample, and the benchmarks.

Prints one table, and exits 1 if a step fails. Wheels from scripts/gpu_wheels.py, if there are any
in wheels/, are installed in a temporary folder first.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

_PYTEST = [sys.executable, "-m", "pytest", "-q", "--target=cuda", "-p", "no:cacheprovider", "--tb=short"]
_CONFORMANCE = ["--fuzz-cases=400", "--ignore=tests/interop/test_dask.py"]  # Dask need not be installed
_SANITIZER = ["compute-sanitizer", "--error-exitcode=1", "--print-limit=5", "--report-api-errors=no"]
_SAMPLE = [*_PYTEST, "--exact-memory", "tests/runtime/test_device.py", "-k", "every_variant or deferred"]

# Each step's command, and its share of the time.
STEPS = {
    "benchmarks": ([sys.executable, "scripts/benchmarks/gpu.py"], 0.2),
    "conformance": ([*_PYTEST, "-n", "auto", "--maxprocesses=16", "--dist=worksteal", *_CONFORMANCE], 0.55),
    "memcheck": ([*_SANITIZER, "--tool=memcheck", *_SAMPLE], 0.1),
    "racecheck": ([*_SANITIZER, "--tool=racecheck", *_SAMPLE], 0.15),
}


def run(command: list[str], seconds: float) -> tuple[str, str]:
    """The outcome and the output."""
    try:
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
        )
    except FileNotFoundError:
        return f"FAILED: there is no {command[0]}", ""
    try:
        output = process.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "FAILED: out of time", process.communicate()[0]
    return "FAILED" if process.returncode else "passed", output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=STEPS)
    parser.add_argument("--seconds", type=float, default=500, help="for all the steps (default: %(default)s)")
    options = parser.parse_args()
    steps, end = {name: STEPS[name] for name in options.only or STEPS}, time.monotonic() + options.seconds
    rows, failed = [], False
    with tempfile.TemporaryDirectory() as folder:
        if wheels := sorted(map(str, ROOT.glob("wheels/*.whl"))):
            install = ["install", "-q", "--no-index", "--no-deps", "--target", folder]
            subprocess.run([sys.executable, "-m", "pip", *install, *wheels], check=True)
        os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "scripts"), folder])
        os.environ.setdefault("KGEN_CACHE_DIR", f"{folder}/cache")
        for name, (command, share) in dict(steps).items():
            seconds = (end - time.monotonic()) * share / sum(share for _, share in steps.values())
            del steps[name]
            outcome, output = run(command, seconds)
            if outcome != "passed":
                failed = True
                print(f"---- {name} ----\n{output[-2500:]}", flush=True)
            lines = output.strip().splitlines() or [""]
            rows += [line for line in lines if line.startswith("| ")]
            rows.append(f"| {name} | {outcome}: {lines[-1]} | | | | | | |")
    print("| group | workload | kgen, µs | PyTorch | CuPy | ratio | on the device alone | of a copy's bandwidth |")
    print("|---|---|--:|--:|--:|--:|--:|--:|", *rows, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
