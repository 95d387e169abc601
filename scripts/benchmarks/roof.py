"""Runs roof.c on as many bytes as a workload moves."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import kgen
from benchmarks.workloads import Array, Workload
from kgen.runtime import native
from kgen.toolchain import compiler, sources

CHUNK = 64 << 10  # as in roof.c


@cache
def _function() -> Any:
    text = Path(__file__).with_suffix(".c").read_text()
    unit = compiler.Unit(["runtime/pool.c", "roof.c"])
    texts = compiler.with_headers(unit.paths, lambda path: text if path == "roof.c" else sources.read_installed(path))
    return (
        native.Binary("roof", texts, unit).load().symbol("roof", "void(*)(intptr_t, intptr_t, int64_t, int, int, int)")
    )


def candidates(work: Workload, operands: list[Array], out: Array) -> list[Callable[[], Any]]:
    """The fastest of these is the roof. There are none where bytes are not what a workload costs."""
    read, written = sum(array.nbytes for array in operands), out.nbytes
    if work.group.endswith("index"):
        written = operands[-1].nbytes
        read = written * (1 + (work.op == "incr"))
    if work.op == "diag" or read < 4 * CHUNK:
        return []
    copies = written * 3 > read
    streams = 2 if copies and read > 1.5 * written else 1
    size = (written if copies else read) // CHUNK * CHUNK
    memory = np.ones((streams + copies) * size + 64, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % 64

    def run(past_caches: bool, threads: int, _kept: Array = memory) -> None:
        _function()(start, copies and start + streams * size, size, streams, past_caches, threads)

    return [partial(run, past, threads) for past in {False, copies} for threads in {1, kgen.get_num_threads()}]
