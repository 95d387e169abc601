"""`kgen generate --build`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from kgen.cli.common import UsageError
from kgen.plan.kernels import Kernel
from kgen.runtime import threads
from kgen.runtime.cuda import driver
from kgen.runtime.library import Library


def build(library: Library, kernels: Sequence[Kernel], archs: Sequence[str] | None) -> None:
    """Compiles side by side, into the cache. CUDA is compiled for `archs`, or else for this machine's device."""
    from rich.console import Console
    from rich.progress import track

    jobs: list[Callable[[], object]] = [partial(library.address, kernel) for kernel in kernels if kernel.target == "c"]
    if jobs:
        jobs.insert(0, lambda: library.runtime)
    if for_device := [kernel for kernel in kernels if kernel.target == "cuda"]:
        jobs += [partial(library.cubin, kernel, arch) for arch in archs or [_own_arch()] for kernel in for_device]
    console, pool = Console(stderr=True), ThreadPoolExecutor(threads.available_cores())
    try:
        results = pool.map(lambda job: job(), jobs)
        count = len(list(track(results, "compiling", len(jobs), console=console, disable=not console.is_terminal)))
    finally:
        pool.shutdown(cancel_futures=True)
    print(f"{count} binaries are in the cache")


def _own_arch() -> str:
    try:
        return driver.device(0).arch
    except driver.CudaError:
        raise UsageError(
            "there is no CUDA device to build for; name one with --arch sm_90, or use --target c"
        ) from None
