"""Compiles CUDA through PyCUDA."""

import os
import re
import shutil
from collections.abc import Mapping
from functools import cache

from kgen.toolchain.compiler import INCLUDE, include_paths
from kgen.toolchain.errors import BuildError, NoCompilerError

FLAGS = ("-std=c++17", "--fmad=false", "-w")
LEAST_RELEASE = (12, 1)  # the first that takes a kernel's parameters past 4 KB
LEAST_CAPABILITY = 70  # the first whose lanes can wait for each other
NO_PYCUDA = "device arrays need PyCUDA; install it with `pip install 'kgen-kernels[cuda]'`, or see docs/cuda.md"


@cache
def find() -> str:
    homes = [os.path.join(os.environ[name], "bin") for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    path = shutil.which("nvcc", path=os.pathsep.join([os.environ.get("PATH", ""), *homes]))
    if not path:
        raise NoCompilerError(
            "nvcc was not found; install the CUDA toolkit, and put its bin folder on PATH or set CUDA_HOME"
        )
    return os.path.abspath(path)


@cache
def identity() -> str:
    """nvcc is often a wrapper script, whose own state says nothing of the version behind it."""
    return find() + _ask("--version")


def _ask(*arguments: str) -> str:
    import subprocess

    try:
        done = subprocess.run([find(), *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(f"cannot run {find()}: {error}") from None
    return done.stdout + done.stderr


@cache
def _capabilities() -> list[int]:
    """Those that nvcc compiles for. Raises if it is too old, or has been told to cut corners."""
    release = re.search(r"release (\d+)\.(\d+)", identity())
    if release and tuple(map(int, release.groups())) < LEAST_RELEASE:
        raise BuildError("kgen needs CUDA {}.{} or later, but {} is {}".format(*LEAST_RELEASE, find(), release[0]))
    steps = _ask(*FLAGS, "--dryrun", "--ptx", "-x", "cu", os.devnull)
    if shortcuts := re.findall(r" (-ftz=1|-prec_div=0|-prec_sqrt=0|-fmad=1|-fast-math)\b", steps):
        advice = "take --use_fast_math and the like out of NVCC_APPEND_FLAGS, NVCC_PREPEND_FLAGS and any wrapper"
        raise BuildError(f"kgen needs IEEE arithmetic, but {find()} compiles with {' '.join(shortcuts)}; {advice}")
    return sorted(map(int, re.findall(r"compute_(\d+)\b", _ask("--list-gpu-arch"))))


def _aim(arch: str) -> tuple[str, bool]:
    """What to compile for, and whether that has to be PTX, which the driver finishes for a newer GPU."""
    wanted = int(arch.removeprefix("sm_").rstrip("af"))
    if wanted < LEAST_CAPABILITY:
        raise BuildError(f"kgen needs a GPU of sm_{LEAST_CAPABILITY} or later, not {arch}")
    if wanted in _capabilities():
        return arch, False
    if not (earlier := [known for known in _capabilities() if LEAST_CAPABILITY <= known < wanted]):
        raise BuildError(f"{find()} no longer compiles for {arch}; use an earlier CUDA toolkit, such as 12.9")
    return f"compute_{earlier[-1]}", True


def flattened(sources: Mapping[str, str], path: str, seen: set[str] | None = None) -> str:
    """One text with the headers written out, so that the compiler sees only what a key was made of."""
    seen = set() if seen is None else seen
    if path in seen:
        return ""
    seen.add(path)
    lines = [f'#line 1 "{path}"']
    for number, line in enumerate(sources[path].splitlines(), 2):
        match = INCLUDE.match(line)
        header = match and next(filter(sources.__contains__, include_paths(path, match[1])), None)
        if header:
            line = f'{flattened(sources, header, seen)}\n#line {number} "{path}"'
        lines.append("" if line == "#pragma once" else line)
    return "\n".join(lines) + "\n"


def build(sources: Mapping[str, str], path: str, arch: str, form: str = "cubin") -> bytes:
    """`arch` is as in sm_90. PyCUDA's own cache is not written atomically, so it is left out."""
    arch, needs_ptx = _aim(arch)
    try:
        from pycuda.compiler import compile_plain
    except ImportError:
        raise BuildError(NO_PYCUDA) from None
    text = flattened(sources, path).encode("ascii", "replace").decode()
    command = find()
    try:
        result: bytes = compile_plain(
            text, [*FLAGS, f"-arch={arch}"], False, command, False, "ptx" if needs_ptx else form
        )
    except ImportError:  # PyCUDA needs the driver to say that a compile has failed
        raise BuildError(f"nvcc cannot compile {path} for {arch}:\n{_complaint(text, arch)}") from None
    except Exception as error:
        raise BuildError(f"cannot compile {path} for {arch}: {error}") from None
    return result + b"\0" * (needs_ptx and form == "cubin")  # the driver takes text as a C string


def _complaint(text: str, arch: str) -> str:
    import subprocess

    command = [find(), *FLAGS, f"-arch={arch}", "--ptx", "-x", "cu", "-", "-o", os.devnull]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr
