"""`kgen generate --build`: compiles a package's kernels into its `bin` folder, by way of the cache."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from kgen.cli.common import UsageError
from kgen.runtime import native, threads
from kgen.runtime.cuda import driver
from kgen.runtime.library import Library
from kgen.schedule.kernels import Kernel
from kgen.toolchain import built, isa, progress


class _Job(NamedTuple):
    place: str
    name: str
    compile: Callable[[], bytes]


def build(
    library: Library,
    kernels: Sequence[Kernel],
    levels: Sequence[isa.Isa] | None,
    archs: Sequence[str] | None,
    *,
    needs_cuda: bool,
    extends: bool,
) -> None:
    """Unless told otherwise, a package that it `extends` keeps the levels and architectures that it has."""
    from rich.console import Console
    from rich.progress import track

    package = str(library.folder)
    places = {place for place, _ in built.listed(package) if extends}
    levels = levels or [level for level in isa.LEVELS if built.place_for(level) in places] or isa.of_this_architecture()
    binaries = _binaries(library, kernels)
    jobs = [
        _Job(built.place_for(level), each.built_name, partial(each.compiled, level))
        for level in levels
        for each in binaries
    ]
    if cubins := _cubins(library, kernels):
        for arch in archs or sorted(place for place in places if place.startswith("sm_")) or _own_arch(needs_cuda):
            jobs += [_Job(arch, name, partial(library.cubin, kernel, arch)) for name, kernel in cubins.items()]

    def run(job: _Job) -> None:
        if not built.find(package, [job.place], job.name):
            built.add(package, job.place, job.name, job.compile())

    console, pool = Console(stderr=True), ThreadPoolExecutor(threads.available_cores())
    try:
        with progress.hidden():
            list(track(pool.map(run, jobs), "compiling", len(jobs), console=console, disable=not console.is_terminal))
    finally:
        pool.shutdown(cancel_futures=True)
    kinds = ", ".join(dict.fromkeys(job.place for job in jobs))
    print(f"{len(jobs)} binaries are in {package}/{built.FOLDER}, for {kinds}")


def remove_stale(library: Library, kernels: Sequence[Kernel]) -> None:
    """Those binaries whose sources are no longer in the package."""
    if found := list(built.listed(str(library.folder))):
        wanted = {*(binary.built_name for binary in _binaries(library, kernels)), *_cubins(library, kernels)}
        for place, name in found:
            if name not in wanted:
                built.remove(str(library.folder), place, name)


def _binaries(library: Library, kernels: Sequence[Kernel]) -> list[native.Binary]:
    own, read = [library.binary(kernel) for kernel in kernels if kernel.target == "c"], library.reader("c")
    return [*native.runtime_binaries(read), *own] if own else []


def _cubins(library: Library, kernels: Sequence[Kernel]) -> dict[str, Kernel]:
    return {
        built.name_for(each.name, ".cubin", library.sources(each)): each for each in kernels if each.target == "cuda"
    }


def _own_arch(is_needed: bool) -> list[str]:
    try:
        return [driver.device(0).arch]
    except driver.CudaError:
        if is_needed:
            raise UsageError(
                "there is no CUDA device to build for; name one with --arch sm_90, or use --target c"
            ) from None
    print("kgen: the CUDA kernels are not built, since there is no device; name one with --arch sm_90", file=sys.stderr)
    return []
