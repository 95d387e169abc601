"""A process for each library. All but the one being timed are stopped, since idle thread pools spin."""

import itertools
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks import fused, libraries, narrow, quantized, series
from benchmarks.workloads import Array, Workload

ROOF = "roof"
ROUNDS = 5
SETS = 2  # of arrays, taken by turns, so that no call finds in the cache what the one before it has left

Call = Callable[[], Any]


class Worker:
    def __init__(self, library: str) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(library, theirs))
        self._process.start()
        theirs.close()

    def prepare(self, work: Workload) -> bool:
        """Runs the workload once, and says if the result was right."""
        return bool(self._ask(work))

    def time(self, seconds: float) -> float:
        """The median time of a call, in a round of about that length."""
        return float(self._ask(seconds))

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, request: Workload | float) -> Any:
        assert self._process.pid
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(request)
        answer = self._pipe.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer


def measure(workers: dict[str, Worker], work: Workload, seconds: float) -> tuple[dict[str, float], set[str]]:
    """Each library's best time over interleaved rounds, and those whose result was wrong."""
    wrong = {name for name, worker in workers.items() if not worker.prepare(work)}
    if "kgen" in wrong:
        raise SystemExit(f"kgen's result is wrong for {work.name}")
    rounds = [{name: worker.time(seconds) for name, worker in workers.items()} for _ in range(ROUNDS)]
    return {name: min(times[name] for times in rounds) for name in workers}, wrong


def _serve(library: str, pipe: Connection) -> None:
    ways: list[Sequence[Call]] = []  # each has a call for each set of arrays
    while True:
        request = pipe.recv()
        if isinstance(request, Workload):
            ways = []
            by_set, verdicts = zip(*(_prepare(library, request, seed) for seed in range(SETS)), strict=True)
            ways = list(zip(*by_set, strict=True))
            del by_set
            pipe.send(all(verdicts))
        else:
            pipe.send(min((_median(calls, request) for calls in ways), default=float("nan")))


def _prepare(library: str, work: Workload, seed: int) -> tuple[list[Call], bool]:
    operands = work.operands(seed)
    if group := {"quantized": quantized, "narrow": narrow}.get(work.group):
        calls = [] if library == ROOF else [group.LIBRARIES[library](work, operands)]
        return calls, all(group.is_right(work, operands, call()) for call in calls)
    if work.is_series:
        expected = series.expected(work, operands, library)
    else:
        expected = (fused if work.is_fused else libraries).expected(work, operands)
    out = np.empty(expected.shape, work.dtype if expected.dtype.kind == "f" else expected.dtype)
    if library == ROOF:
        from benchmarks import roof

        return roof.candidates(work, operands, out), True
    if work.is_fused:
        call = fused.LIBRARIES[library](work.op, operands)
    elif work.is_series:
        call = series.LIBRARIES[library](work, operands, out)
    else:
        call = libraries.LIBRARIES[library](work, operands, work.indices(), out)
    if call is None:
        return [], True
    with np.errstate(all="ignore"):
        return [call], _agrees(np.asarray(call()), expected.astype(out.dtype))


def _agrees(actual: Array, expected: Array) -> bool:
    """Loosely enough for a peer that sums in sequence: this catches a wrong workload, not a last bit."""
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    scale = float(abs(expected[np.isfinite(expected)]).max())
    return actual.shape == expected.shape and np.allclose(
        actual, expected, 0, scale * (0.02 if expected.itemsize == 2 else 1e-3), equal_nan=True
    )


def _median(calls: Sequence[Call], seconds: float) -> float:
    def timed(repeats: int) -> float:
        turns = list(itertools.chain.from_iterable([calls] * repeats))
        started = time.perf_counter()
        for call in turns:
            call()
        return (time.perf_counter() - started) / len(turns)

    np.seterr(all="ignore")
    timed(1)
    repeats = max(1, int(50e-6 / timed(1)))  # so that reading the clock doesn't count
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        times.append(timed(repeats))
    return statistics.median(times)


def by_turns(
    serve: Callable[..., None], libraries: Sequence[str], args: Sequence[Any], rounds: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Runs `serve(library, *args, pipe)` in a process for each, stopped while another is timed.

    Gives each library's best time over the rounds, and what it sent before those.
    """
    workers: dict[str, Any] = {}
    starts, times = {}, dict.fromkeys(libraries, float("inf"))
    try:
        for library in libraries:
            pipe, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("forkserver").Process(target=serve, args=(library, *args, theirs))
            workers[library] = process, pipe
            process.start()
            theirs.close()
            starts[library] = pipe.recv()
            os.kill(workers[library][0].pid, signal.SIGSTOP)
        for library in [*libraries] * rounds:
            process, pipe = workers[library]
            os.kill(workers[library][0].pid, signal.SIGCONT)
            pipe.send(True)
            times[library] = min(times[library], pipe.recv())
            os.kill(workers[library][0].pid, signal.SIGSTOP)
    finally:
        for process, _ in workers.values():
            process.kill()
    return times, starts


def serve_rounds(pipe: Connection, call: Callable[[int], Any], seconds: float = 0.15) -> None:
    """For `by_turns`: sends a round's median time whenever it is asked. `call` takes 0 and 1 by turns."""
    while pipe.recv():
        times: list[float] = []
        while sum(times) < seconds or len(times) < 5:
            started = time.perf_counter()
            call(len(times) % 2)
            times.append(time.perf_counter() - started)
        pipe.send(statistics.median(times))
