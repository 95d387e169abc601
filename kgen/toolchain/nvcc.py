"""Compiles CUDA through PyCUDA."""

import os
import shutil
from collections.abc import Mapping
from functools import cache

from kgen.toolchain.compiler import INCLUDE, include_paths
from kgen.toolchain.errors import BuildError, NoCompilerError

FLAGS = ("-std=c++17", "--fmad=false", "-w")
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
    import subprocess

    try:
        return find() + subprocess.run([find(), "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(f"cannot run {find()}: {error}") from None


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
    try:
        from pycuda.compiler import compile_plain
    except ImportError:
        raise BuildError(NO_PYCUDA) from None
    text = flattened(sources, path).encode("ascii", "replace").decode()
    command = find()
    try:
        result: bytes = compile_plain(text, [*FLAGS, f"-arch={arch}"], False, command, False, form)
    except ImportError:  # PyCUDA needs the driver to say that a compile has failed
        raise BuildError(f"nvcc cannot compile {path} for {arch}:\n{_complaint(text, arch)}") from None
    except Exception as error:
        raise BuildError(f"cannot compile {path} for {arch}: {error}") from None
    return result


def _complaint(text: str, arch: str) -> str:
    import subprocess

    command = [find(), *FLAGS, f"-arch={arch}", "--cubin", "-x", "cu", "-", "-o", os.devnull]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr
