"""Builds a package's C library, and calls it from Python."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from kgen.cli import main

CMAKE = shutil.which("cmake", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
OK, BAD_SHAPE, BAD_INDEX, BAD_ARGUMENT, NO_KERNEL, ALL_AXES = 0, 4, 5, 8, 10, 1 << 30


def generate(folder, *flags):
    assert main(["generate", *map(str, flags), "--target=c", "-o", str(folder)]) == 0
    return folder / "c"


def build(source, folder, *flags, compiler="cc"):
    """Fails on a warning."""
    for command in (["-S", source, "-B", folder, f"-DCMAKE_C_COMPILER={compiler}", *flags], ["--build", folder, "-j4"]):
        done = subprocess.run([CMAKE, *command], capture_output=True, text=True)
        assert (done.returncode, done.stderr[:3000]) == (0, "")


def library_sources(sources):
    return re.findall(r"^  (\S+\.c)$", (sources / "CMakeLists.txt").read_text(), re.MULTILINE)


def build_quickly(sources, library):
    """A shared library with no CMake and little optimisation, which changes no result."""
    flags = ["-std=c11", "-Og", "-fPIC", "-fwrapv", "-ffp-contract=off", "-Iinclude"]
    link = ["-shared", "-pthread", "-lm", "-o", library]
    subprocess.run(["cc", *flags, *library_sources(sources), *link], cwd=sources, check=True)
    return ctypes.CDLL(str(library))


class Layout(ctypes.Structure):
    _fields_ = (("ndim", ctypes.c_int), ("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p))


class Indices(ctypes.Structure):
    _fields_ = (("axis", ctypes.c_int), ("data", ctypes.c_void_p), ("length", ctypes.c_int64))


def call(function, *arguments):
    """An array stands for its pointer and its layout, and a dict of indices for their list and their count."""
    given, kept = [], []
    for x in arguments:
        if isinstance(x, np.ndarray):
            kept += [np.array(x.shape, np.int64), np.array(x.strides, np.int64) // x.itemsize]
            given += [ctypes.c_void_p(x.ctypes.data), Layout(x.ndim, kept[-2].ctypes.data, kept[-1].ctypes.data)]
        elif isinstance(x, dict):
            each = (Indices(axis, index.ctypes.data, index.shape[-1]) for axis, index in x.items())
            given += [(Indices * len(x))(*each), len(x)]
        else:
            given.append(x)
    return function(*given)
