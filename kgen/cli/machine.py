"""`kgen doctor` and `kgen cache`."""

import argparse
import platform
from collections.abc import Callable
from contextlib import suppress

import numpy as np

import kgen
from kgen.cli.common import Commands, add_command
from kgen.runtime import threads
from kgen.runtime.cuda import driver
from kgen.toolchain import cache, compiler, isa, nvcc


def add_commands(commands: Commands) -> None:
    add_command(commands, "doctor", doctor)
    add_command(commands, "cache", manage_cache, "info", "clear").add_argument("action", choices=("info", "clear"))


def doctor(_: argparse.Namespace) -> int:
    """report on the compiler, the vector instructions, threads, CUDA and the cache, and try a kernel"""
    checks: dict[str, Callable[[], str]] = {
        "kgen": lambda: f"{kgen.__version__} on Python {platform.python_version()}, NumPy {np.__version__}",
        "vector ISA": lambda: f"{isa.chosen().name} (this CPU has {', '.join(i.name for i in isa.supported())})",
        "compiler": lambda: f"{compiler.find().command[0]}: {compiler.version()}",
        "threads": lambda: f"{threads.get_num_threads()} ({threads.available_cores()} cores are available)",
        "CUDA": _describe_cuda,
        "cache": _describe_cache,
        "test kernel": _try_a_kernel,
    }
    failed = False
    for name, check in checks.items():
        try:
            finding = check()
        except (kgen.BuildError, OSError, RuntimeError, ValueError) as error:
            finding, failed = f"PROBLEM: {error}", True
        print(f"{name:12} {finding}")
    return int(failed)


def manage_cache(options: argparse.Namespace) -> int:
    """describe or empty the compile cache"""
    print(_describe_cache() if options.action == "info" else f"removed {cache.clear()} entries from {cache.folder()}")
    return 0


def _describe_cuda() -> str:
    """Its absence is no problem: nothing on the host needs it."""
    try:
        devices = map(driver.device, range(driver.pycuda().Device.count()))
        return f"{', '.join(f'{device.name} ({device.arch})' for device in devices)}; {nvcc.find()}"
    except (driver.CudaError, kgen.BuildError) as error:
        return f"not usable: {error}"


def _describe_cache() -> str:
    sizes = []
    with suppress(FileNotFoundError):
        cache.check_usable(cache.folder())
        sizes = [entry.stat().st_size for entry in cache.entries() if not cache.is_scrap(entry)]
    return f"{cache.folder()}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {cache.LIMIT_BYTES >> 20} MiB"


def _try_a_kernel() -> str:
    x = np.arange(100, dtype=np.float32)
    if not np.array_equal(kgen.ops.add(x, x), x + x):
        raise RuntimeError("ops.add gave a wrong result")
    return "compiled, loaded and right"
