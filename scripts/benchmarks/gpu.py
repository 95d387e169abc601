"""The standard workloads but the fused ones, on a GPU beside PyTorch, CuPy and a device-to-device copy."""

import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import torch
from cupyx.scipy import special

import kgen
from benchmarks import libraries, workloads
from benchmarks.workloads import Workload

ROUNDS, CALLS = 5, 10


def scaled(work: Workload, least_bytes: int) -> Workload:
    """With the outer extent grown until the data is several times the device's cache."""
    if work.group == "call" or work.op == "diag":
        return work
    outer, size = work.shapes[0], math.prod(work.shapes[0]) * cupy.dtype(work.dtype).itemsize
    grows = [len(shape) == len(outer) and (shape[0] == outer[0] or work.group == "index") for shape in work.shapes]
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


def with_cupy(work: Workload, tensors: list[Any], indices: dict[int, Any], result: Any) -> Callable[[], Any]:
    *arrays, out = map(cupy.from_dlpack, [*tensors, result])
    x, y, places = arrays[0], arrays[-1], [cupy.from_dlpack(index) for index in indices.values()]
    key = cupy.ix_(*places) if len(places) > 1 else tuple(places)
    calls: dict[str, Callable[[], Any]] = {
        "mesh": lambda: x[key],
        "incr": partial(cupy.add.at, x, key, y),
        "diag": partial(cupy.diag, x),
        "gelu": lambda: cupy.multiply(x, special.ndtr(x, out=out), out=out),
        "sigmoid": partial(special.expit, x, out=out),
        "floor_div": partial(cupy.floor_divide, x, y, out=out),
        "cumsum": partial(cupy.cumsum, x, work.axis, x.dtype, out),
        **{op: partial(getattr(cupy, op), x, work.axis, out=out) for op in ("sum", "argmax")},
    }
    return calls.get(work.op) or partial(getattr(cupy, work.op), *arrays, out=out)


def seconds(call: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / CALLS


def measure(work: Workload) -> float:
    """Prints the workload's row and returns its ratio."""
    tensors = operands_of(work)
    indices = {axis: torch.from_numpy(index).cuda() for axis, index in work.indices().items()}
    shaped = libraries.with_kgen(work, [tensor.clone() for tensor in tensors], indices, None)()
    theirs = libraries.with_torch(work, [tensor.clone() for tensor in tensors], indices, torch.empty_like(shaped))()
    tolerance = 1e-3 * float(theirs.abs().max()) if theirs.is_floating_point() else 0
    torch.testing.assert_close(shaped, theirs, rtol=0, atol=tolerance)

    moved = sum(tensor.nbytes for tensor in tensors) + shaped.nbytes
    if work.op in ("mesh", "incr"):
        moved = tensors[-1].nbytes * (2 if work.op == "mesh" else 3)
    source, target = torch.empty((2, moved // 512 * 256 + 256), dtype=torch.uint8, device="cuda")
    calls = [make(work, tensors, indices, shaped) for make in (libraries.with_kgen, libraries.with_torch, with_cupy)]
    calls.append(partial(target.copy_, source))
    with kgen.cuda.deferred_errors():  # the peers don't wait to check indices either
        rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS + 1)][1:]
    *times, copy = map(statistics.median, zip(*rounds, strict=True))
    cells = " | ".join(f"{time * 1e6:.0f}" for time in times)
    print(
        f"| {work.group} | {work.name} | {cells} | {min(times[1:]) / times[0]:.2f} | {copy / times[0]:.0%} |",
        flush=True,
    )
    return float(min(times[1:]) / times[0])


def main() -> None:
    device = torch.cuda.get_device_properties(0)
    ratios = [measure(scaled(work, 4 * device.L2_cache_size)) for work in workloads.STANDARD if not work.is_fused]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f} on {device.name}")


if __name__ == "__main__":
    main()
