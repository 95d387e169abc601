"""Runs the backend's regions on the emulated device, under a PyTorch that has only the CPU."""

from types import SimpleNamespace

import ml_dtypes  # noqa: F401
import numpy as np
import torch
from pycuda.gpuarray import GPUArray

import kgen
from device.harness import view_of
from kgen.interop.torch import graphs, regions
from kgen.runtime import tensors


class Tensor(GPUArray):
    """With the one method of PyTorch's that a region calls."""

    def view(self, shape):
        like = np.lib.stride_tricks.as_strided(np.empty(1, "u1"), self.shape, self.strides).reshape(shape)
        return view_of(self, 0, shape, like.strides, self.dtype)


def empty_strided(shape, strides, *, dtype, device):
    dtype = np.dtype(str(dtype).removeprefix("torch."))
    memory = kgen.cuda.to_device(np.full(int(np.prod(shape)) * dtype.itemsize, 77, np.uint8))
    array = view_of(memory, 0, shape, tuple(dtype.itemsize * stride for stride in strides), dtype)
    array.__class__ = Tensor
    return array


class OnDevice(regions.Compiled):
    """Copies its operands to the device and back."""

    calls = 0

    def __init__(self, graph, orders, device, eager):
        super().__init__(graph, orders, torch.device("cuda", 0), None)

    def __call__(self, *operands):
        storages = {}

        def moved(x):
            if not torch.is_tensor(x):
                return x
            whole = tensors.view("", torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()))
            own, _ = (
                tensors.view("", x.detach()),
                storages.setdefault(whole.ctypes.data, (whole, kgen.cuda.to_device(whole))),
            )
            return view_of(
                storages[whole.ctypes.data][1], own.ctypes.data - whole.ctypes.data, own.shape, own.strides, own.dtype
            )

        results = super().__call__(*map(moved, operands))
        for host, memory in storages.values() if self.graph.writes else ():
            host[...] = kgen.cuda.to_host(memory)
        OnDevice.calls += 1
        return [fetched(x) for x in results]

    def _refuse(self, flag, message):
        super()._refuse(kgen.cuda.to_host(flag), message)


def fetched(x):
    strides = [stride // x.dtype.itemsize for stride in x.strides]
    tensor = torch.empty_strided(x.shape, strides, dtype=getattr(torch, x.dtype.name))
    tensors.view("", tensor)[...] = kgen.cuda.to_host(x)
    return tensor


def install(monkeypatch):
    monkeypatch.setattr(regions, "torch", SimpleNamespace(**vars(torch) | {"empty_strided": empty_strided}))
    monkeypatch.setattr(graphs, "Compiled", OnDevice)
    monkeypatch.setattr(graphs, "_shared", {})
