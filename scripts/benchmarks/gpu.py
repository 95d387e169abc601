"""The workloads on a GPU, beside PyTorch, CuPy and a device-to-device copy."""

import argparse
import math
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import cupy
import torch
from cupyx.scipy import special

import kgen
from benchmarks import fused, libraries, workloads
from benchmarks.workloads import Workload

Call = Callable[[], Any]

ROUNDS, MOST_CALLS = 5, 20
ROUND_SECONDS = 0.004  # a slow call is repeated less often
HEAD_START = 400_000  # clock cycles that the device idles for each call, while the host queues them


class Times(NamedTuple):
    whole: float  # of calls made one after another, so the slower of the host and the device
    device: float  # of the same calls, queued ahead


def scaled(work: Workload, least_bytes: int) -> Workload:
    """With the outer extent grown until the data is several times the device's cache."""
    if work.group == "call" or work.op == "diag":
        return work
    outer, size = work.shapes[0], math.prod(work.shapes[0]) * cupy.dtype(work.dtype).itemsize
    is_mesh = work.op in ("mesh", "incr")
    grows = [len(shape) == len(outer) and (shape[0] == outer[0] or is_mesh) for shape in work.shapes]
    factor = math.ceil(least_bytes / size)
    return work._replace(shapes=tuple((s[0] * factor**g, *s[1:]) for s, g in zip(work.shapes, grows, strict=True)))


def operands_of(work: Workload) -> list[Any]:
    arrays = []
    for shape in work.shapes:
        values = (
            torch.randint(1, 100, shape, device="cuda") if "int" in work.dtype else torch.randn(shape, device="cuda")
        )
        arrays.append((values.abs() + 0.1 if work.op == "log" else values).to(getattr(torch, work.dtype)))
    if work.transposed:
        arrays[-1] = arrays[-1].T.contiguous().T
    return arrays


def with_cupy(work: Workload, tensors: list[Any], indices: dict[int, Any], result: Any) -> Call:
    *arrays, out = map(cupy.from_dlpack, [*tensors, result])
    x, y, places = arrays[0], arrays[-1], {axis: cupy.from_dlpack(index) for axis, index in indices.items()}
    key = cupy.ix_(*places.values()) if len(places) > 1 else tuple(places.get(d, slice(None)) for d in (0, 1))
    if work.is_fused:
        return partial(fused.formulas(cupy, lambda x: x * special.expit(x))[work.op], *arrays)
    calls: dict[str, Call] = {
        "mesh": lambda: x[key],
        "incr": partial(cupy.add.at, x, key, y),
        "diag": partial(cupy.diag, x),
        "gelu": lambda: cupy.multiply(x, special.ndtr(x, out=out), out=out),
        "sigmoid": partial(special.expit, x, out=out),
        "erf": partial(special.erf, x, out=out),
        "floor_div": partial(cupy.floor_divide, x, y, out=out),
        "cumsum": partial(cupy.cumsum, x, work.axis, x.dtype, out),
        **{op: partial(getattr(cupy, op), x, work.axis, out=out) for op in ("sum", "max", "argmax")},
    }
    return calls.get(work.op) or partial(getattr(cupy, work.op), *arrays, out=out)


def with_library(name: str, work: Workload, tensors: list[Any], indices: dict[int, Any], out: Any) -> Call:
    if name == "cupy":
        return with_cupy(work, tensors, indices, out)
    call = fused.LIBRARIES[name](work.op, tensors) if work.is_fused else None
    return call or libraries.LIBRARIES[name](work, tensors, indices, out)


def seconds(call: Call, count: int, *, queued: bool = False) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    if queued:
        torch.cuda._sleep(HEAD_START * count)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / count


def timed(calls: list[Call]) -> list[Times]:
    """The medians of interleaved rounds."""
    firsts = [min(seconds(call, 1), seconds(call, 1)) for call in calls]
    counts = [min(MOST_CALLS, math.ceil(ROUND_SECONDS / first)) for first in firsts]
    rounds: list[list[Times]] = [[] for _ in calls]
    for number in range(ROUNDS):
        for call, first, count, times in zip(calls, firsts, counts, rounds, strict=True):
            if number == 0 or first < 5 * ROUND_SECONDS:
                times.append(Times(seconds(call, count), seconds(call, count, queued=True)))
    return [Times(*map(statistics.median, zip(*times, strict=True))) for times in rounds]


def prepared(work: Workload) -> tuple[list[Any], dict[int, Any], Any]:
    """The operands, the indices and kgen's result."""
    tensors = operands_of(work)
    indices = {axis: torch.from_numpy(index).cuda() for axis, index in work.indices().items()}
    return tensors, indices, with_library("kgen", work, [tensor.clone() for tensor in tensors], indices, None)()


def measure(work: Workload) -> float:
    """Checks the result against PyTorch's, prints the workload's row and returns its ratio."""
    tensors, indices, result = prepared(work)
    is_rounded = result.is_floating_point() and work.op != "floor_div"
    wide = [x.double() if is_rounded else x.clone() for x in tensors]
    if work.is_fused:
        expected = fused.formulas(torch, torch.nn.functional.silu, lambda x: x.softmax(-1))[work.op](*wide)
    else:
        expected = libraries.with_torch(
            work, wide, indices, torch.empty_like(result.double() if is_rounded else result)
        )()
    tolerance = max(1e-4, torch.finfo(result.dtype).eps) * float(expected.abs().max()) if is_rounded else 0
    torch.testing.assert_close(result, expected, rtol=0, atol=tolerance, check_dtype=False)
    del wide, expected

    moved = sum(tensor.nbytes for tensor in tensors) + result.nbytes
    if work.op in ("mesh", "incr"):
        moved = tensors[-1].nbytes * (2 if work.op == "mesh" else 3)
    source, target = torch.empty((2, moved // 512 * 256 + 256), dtype=torch.uint8, device="cuda")
    calls = [with_library(name, work, tensors, indices, result) for name in ("kgen", "torch", "cupy")]
    with kgen.cuda.deferred_errors():  # the peers don't wait to check indices either
        own, *peers, copy = timed([*calls, partial(target.copy_, source)])
    whole, device = (min(theirs) / ours for ours, *theirs in zip(own, *peers, strict=True))
    cells = [f"{times.whole * 1e6:.0f}" for times in (own, *peers)] + [f"{whole:.2f}", f"{device:.2f}"]
    roof = "" if work.group == "call" else f"{copy.device / own.device:.0%}"
    print("|", " | ".join([work.group, work.name, *cells, roof]), "|", flush=True)
    return float(whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true", help="the odd-sized workloads, and not the standard ones")
    parser.add_argument("--match", default="", help="a regular expression that their names must have")
    options, device = parser.parse_args(), torch.cuda.get_device_properties(0)
    chosen = [
        w for w in (workloads.sweep() if options.sweep else workloads.STANDARD) if re.search(options.match, w.name)
    ]
    with ThreadPoolExecutor() as pool:  # compiles the kernels side by side
        list(pool.map(lambda work: prepared(work)[2].shape, {(w.op, w.dtype): w for w in chosen}.values()))
    ratios: dict[str, list[float]] = {}
    for work in chosen:
        ratios.setdefault(work.group, []).append(measure(scaled(work, 4 * device.L2_cache_size)))
    summaries = (
        f"{group} {statistics.geometric_mean(each):.2f} ({statistics.median(each):.2f}, {min(each):.2f})"
        for group, each in ratios.items()
    )
    print(f"on {device.name}, the geometric mean (median, worst) of {', '.join(summaries)}")


if __name__ == "__main__":
    main()
