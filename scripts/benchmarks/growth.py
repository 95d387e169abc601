"""How the time grows when a workload has ten times the elements."""

import math
from collections.abc import Sequence
from contextlib import closing

from benchmarks.workers import ROOF, Worker, measure
from benchmarks.workloads import Workload

FACTOR = 10


def enlarged(work: Workload) -> Workload:
    """Longer in its first axis. Operands that are broadcast along that stay as they are."""
    factor = math.sqrt(FACTOR) if work.op == "diag" else FACTOR
    ndim = len(work.shapes[0])
    shapes = [(round(s[0] * factor), *s[1:]) if len(s) == ndim and s[0] > 1 else s for s in work.shapes]
    return work._replace(shapes=tuple(shapes))


def report(chosen: Sequence[Workload]) -> None:
    """The roof's growth shows how much is due to leaving the caches."""
    print(f"| workload | growth at {FACTOR} times the size | the roof's |\n|---|--:|--:|")
    with closing(Worker("kgen")) as ours, closing(Worker(ROOF)) as roof:
        for work in chosen:
            small, large = (measure({"kgen": ours, ROOF: roof}, each, 0.04)[0] for each in (work, enlarged(work)))
            cells = ["" if math.isnan(time) else f"{large[name] / time:.1f}" for name, time in small.items()]
            print(f"| {work.name} | {' | '.join(cells)} |", flush=True)
