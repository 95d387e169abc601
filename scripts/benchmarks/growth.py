"""How the time grows when a workload has ten times the elements."""

import ctypes
import math
import multiprocessing
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import series
from benchmarks.workers import ROOF, Worker, measure
from benchmarks.workloads import SERIES, M, Workload, rolling

FACTOR = 10
WINDOWS = (10, 300, 10_000, 300_000)


def enlarged(work: Workload) -> Workload:
    """Longer in its first axis. Operands that are broadcast along that stay as they are."""
    factor = math.sqrt(FACTOR) if work.op == "diag" else FACTOR
    ndim = len(work.shapes[0])
    shapes = [(round(s[0] * factor), *s[1:]) if len(s) == ndim and s[0] > 1 else s for s in work.shapes]
    return work._replace(shapes=tuple(shapes))


def report(chosen: Sequence[Workload]) -> None:
    """The roof's growth shows how much is due to leaving the caches."""
    if not chosen:
        return
    print(f"| workload | growth at {FACTOR} times the size | the roof's |\n|---|--:|--:|")
    with closing(Worker("kgen")) as ours, closing(Worker(ROOF)) as roof:
        for work in chosen:
            small, large = (measure({"kgen": ours, ROOF: roof}, each, 0.04)[0] for each in (work, enlarged(work)))
            cells = ["" if math.isnan(time) else f"{large[name] / time:.1f}" for name, time in small.items()]
            print(f"| {work.name} | {' | '.join(cells)} |", flush=True)
    print()


def report_series(match: str) -> None:
    """Time for each element should grow with neither the size nor the window."""
    vectors = [rolling(op, 3 * M, window=window) for op in ("mean", "std", "max") for window in WINDOWS]
    columns = [rolling("std", 600_000, 5, axis=0, window=window) for window in WINDOWS]
    if not (chosen := [work for work in (*SERIES, *vectors, *columns) if match in work.name]):
        return
    print(f"| workload | ns an element | at {FACTOR} times the size | extra memory, MB | at {FACTOR} times the size |")
    print("|---|--:|--:|--:|--:|")
    with closing(Worker("kgen")) as ours, multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for work in chosen:
            sizes = (work, enlarged(work))
            times = [measure({"kgen": ours}, each, 0.04)[0]["kgen"] / math.prod(each.shapes[0]) for each in sizes]
            memory = [fresh.apply(_extra_memory, [each]) for each in sizes]
            cells = [*(f"{time * 1e9:.2f}" for time in times), *(f"{size / 1e6:.1f}" for size in memory)]
            print(f"| {work.name} | {' | '.join(cells)} |", flush=True)
    print()


def _extra_memory(work: Workload) -> int:
    """A call's peak in bytes, beyond its operands and result. It is the process's, so what C allocates counts too."""

    def call_of(work: Workload) -> series.Call:
        length, *others = work.shapes[0]
        return series.with_kgen(work, work.operands(), np.ones((work.groups or length, *others)))

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    small = ((100, *work.shapes[0][1:]),)
    call_of(work._replace(shapes=small, window=min(work.window, 10), groups=min(work.groups, 10)))()  # loads kgen
    call = call_of(work)
    ctypes.CDLL(None).malloc_trim(0)  # or the call could hide in memory that has been freed
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    call()
    return peak() - before
