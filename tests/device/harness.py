"""Runs tests that were written for NumPy arrays on a device, real or emulated."""

import atexit
import ctypes
import functools
import importlib.util
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from build_pycuda import cuda_headers

import kgen
from kgen.runtime.cuda import driver
from kgen.runtime.cuda import memory as pools

EMULATOR = Path(__file__).with_name("emulator")


def build_emulator(folder):
    """Builds the stand-in driver, and returns the settings under which a new process uses it."""
    sources = [EMULATOR / "driver.cpp", EMULATOR / "blocks.cpp"]
    compile_ = ["g++", "-std=c++17", "-O2", "-fPIC", "-w", f"-I{cuda_headers()}"]
    subprocess.run([*compile_, "-c", *sources], cwd=folder, check=True)
    pycuda = Path(importlib.util.find_spec("pycuda").origin).parent

    def symbols(*arguments):
        return set(re.findall(r" (cu[A-Z]\w+)", subprocess.check_output(["nm", *arguments], text=True)))

    missing = symbols("-Du", *pycuda.glob("_driver*.so")) - symbols("--defined-only", folder / "driver.o")
    (folder / "stubs.cpp").write_text("".join(f'extern "C" int {name}() {{ return 801; }}\n' for name in missing))
    link = ["-shared", "-pthread", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    subprocess.run([*compile_, "driver.o", "blocks.o", "stubs.cpp", *link], cwd=folder, check=True)
    return {"LD_PRELOAD": str(folder / "libcuda.so.1"), "PATH": f"{EMULATOR / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def is_emulated():
    return hasattr(ctypes.CDLL(None), "emulator_waits")


def allocate_exactly():
    """Does without the pool, whose rounded-up blocks would hide a small overrun from a sanitizer."""

    def free(block):
        with driver.device(0).current("freeing"):
            driver.call("cuMemFree_v2", block)

    pools.rounded, pools.Block.__del__ = lambda size: size, free
    atexit.register(delattr, pools.Block, "__del__")


def view_of(base, offset, shape, strides, dtype):
    from pycuda.gpuarray import GPUArray

    with driver.device(0).current("view"):
        return GPUArray(shape, dtype, base=base, gpudata=int(base.gpudata or 0) + offset, strides=strides)


class Mirror:
    """Device copies of host arrays, with the same strides and the same sharing of memory."""

    def __init__(self):
        self.copies, self.originals = {}, {}

    def to_device(self, value):
        if isinstance(value, Mapping):
            return {key: self.to_device(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.to_device, value))
        if not isinstance(value, np.ndarray):
            return value
        root = value
        while isinstance(root.base, np.ndarray):
            root = root.base
        if id(root) not in self.copies:
            memory = root.ravel("K").view(np.uint8)
            self.copies[id(root)] = memory, kgen.cuda.to_device(memory)
        offset = value.ctypes.data - root.ctypes.data
        mirrored = view_of(self.copies[id(root)][1], offset, value.shape, value.strides, value.dtype)
        self.originals[id(mirrored)] = value, mirrored
        return mirrored

    def to_host(self, result):
        if isinstance(result, tuple):
            return tuple(map(self.to_host, result))
        if id(result) in self.originals:
            return self.originals[id(result)][0]
        return result if result is None or isinstance(result, np.generic) else kgen.cuda.to_host(result)[()]

    def copy_back(self):
        for memory, copy in self.copies.values():
            if memory.flags.writeable:
                memory[...] = kgen.cuda.to_host(copy)


class OnDevice:
    """A module of ops whose functions move their arrays to the device and back."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        function = getattr(self._module, name)

        @functools.wraps(function)
        def call(*args, **kwargs):
            mirror = Mirror()
            try:
                return mirror.to_host(function(*mirror.to_device(args), **mirror.to_device(kwargs)))
            finally:
                mirror.copy_back()

        return call
