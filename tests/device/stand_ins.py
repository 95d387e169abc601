"""Modules with the few attributes of CuPy's and PyTorch's that kgen uses, for where there is no device."""

import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

import kgen
from kgen.runtime.cuda import driver


class _Streams:
    handle = 0

    @contextmanager
    def using(self):
        with driver.device(0).current("stream"):
            before, self.handle = self.handle, driver.ask("cuStreamCreate", 1)
        yield self.handle
        self.handle = before


class _Device(nullcontext):
    id = index = 0


class _Array:
    device, __cuda_array_interface__ = _Device(), None

    def __init__(self, host):
        self.memory, self.shape, self.strides = kgen.cuda.to_device(host), host.shape, host.strides
        self.address, self.host_dtype = int(self.memory.gpudata or 0), host.dtype

    @property
    def T(self):
        self.shape, self.strides = self.shape[::-1], self.strides[::-1]
        return self


class _CupyArray(_Array):
    data = property(lambda self: SimpleNamespace(ptr=self.address))
    dtype = property(lambda self: self.host_dtype)


class _Tensor(_Array):
    requires_grad, is_cpu, is_cuda, is_nested, layout = False, False, True, False, "strided"
    dtype = property(lambda self: f"torch.{self.host_dtype.name}")

    def is_neg(self):
        return False

    def is_inference(self):
        return True

    def storage_offset(self):
        return 0

    def numel(self):
        return np.prod(self.shape)

    def data_ptr(self):
        return self.address

    def stride(self):
        return tuple(stride // self.host_dtype.itemsize for stride in self.strides)


def install(name, monkeypatch):
    """Returns a function that makes one of the library's arrays, and one that enters a new stream."""
    streams, kind = _Streams(), _CupyArray if name == "cupy" else _Tensor
    module = SimpleNamespace(ndarray=kind, Tensor=kind, float32=np.float32, int64=np.int64)
    module.empty = lambda shape, dtype, device=None: kind(np.full(shape, 77, dtype))
    module.cuda = SimpleNamespace(
        Device=_Device,
        get_current_stream=lambda _: SimpleNamespace(ptr=streams.handle),
        current_stream=lambda _: SimpleNamespace(cuda_stream=streams.handle),
    )
    module.strided, module.is_inference_mode_enabled = "strided", lambda: True
    module._C = SimpleNamespace(_is_tracing=lambda: False)
    module.autograd = SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1))
    monkeypatch.setitem(sys.modules, name, module)
    return kind, streams.using


def real(name):
    """The same of the library itself."""
    import importlib

    module = importlib.import_module(name)

    @contextmanager
    def new_stream():
        stream = module.cuda.Stream(non_blocking=True) if name == "cupy" else module.cuda.Stream()
        driver.call("cuCtxSynchronize")
        with stream if name == "cupy" else module.cuda.stream(stream):
            yield stream.ptr if name == "cupy" else stream.cuda_stream

    return (module.asarray if name == "cupy" else lambda host: module.from_numpy(host).cuda()), new_stream
