"""How many threads kernels may use."""

import math
import operator
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from kgen.resources import read_text

MAX_THREADS = 256  # as in pool.c

_count: int | None = None
_pools: list[Callable[[int], None]] = []


def set_num_threads(n: int) -> None:
    """Use at most `n` threads, the caller's among them. Results are the same for any number."""
    global _count
    if operator.index(n) < 1:
        raise ValueError(f"set_num_threads: there must be at least 1 thread, not {n}")
    _count = min(operator.index(n), MAX_THREADS)
    for limit in _pools:
        limit(_count)


def get_num_threads() -> int:
    """The most threads that a call may use."""
    if _count is not None:
        return _count
    setting = os.environ.get("KGEN_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"KGEN_NUM_THREADS must be a whole number from 1, not {setting!r}")
    return min(int(setting) if setting else _openmp_limit() or available_cores(), MAX_THREADS)


def _openmp_limit() -> int | None:
    """Launchers set it for each of their workers. It may list a number for each level of nesting."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(first), available_cores()) if first.isdecimal() else None


def register_pool(limit: Callable[[int], None]) -> None:
    limit(get_num_threads())
    _pools.append(limit)


def available_cores(cgroups: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """What the CPU affinity and the container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, *_quotas(cgroups, membership), cores)


def _quotas(cgroups: str, membership: str) -> Iterator[int]:
    """Those of this process's control group and of the groups above it, in either version's files."""
    groups, mounts = {""}, {"cpu"}
    with suppress(OSError):
        for line in read_text(membership).splitlines():
            names = line.split(":", 2)[-1].split("/")
            groups.update("/".join(names[: depth + 1]) for depth in range(len(names)))
    with suppress(OSError):  # a mount of the first version is named by all its controllers, as in cpu,cpuacct
        mounts.update(name for name in os.listdir(cgroups) if "cpu" in name.split(","))
    for group in groups:
        first_version = ([f"/{mount}{group}/cpu.cfs_{part}_us" for part in ("quota", "period")] for mount in mounts)
        for files in ([f"{group}/cpu.max"], *first_version):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(read_text(cgroups + name) for name in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
