"""Modules with the few attributes of CuPy's and PyTorch's that kgen uses, for where there is no device."""

import copy
import ctypes
import sys
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np

import kgen
from kgen.ir.dtypes import DTYPES, FLOAT8
from kgen.runtime.cuda import driver
from kgen.runtime.device import dense_strides

GLOBAL, RELAXED = 0, 2  # modes of capture


@contextmanager
def captured(stream, mode):
    """Yields what has a `replay` once the block has ended."""
    graph, result = ctypes.c_void_p(), SimpleNamespace()
    driver.call("cuStreamBeginCapture_v2", stream, mode)
    try:
        yield result
    finally:
        driver.call("cuStreamEndCapture", stream, ctypes.addressof(graph))
    ready = driver.ask("cuGraphInstantiateWithFlags", graph.value, 0)
    result.replay = lambda: driver.call("cuGraphLaunch", ready, stream)


class _Library:
    """The current stream, and an allocator that reuses memory on the stream that it was taken for.

    PyTorch's keeps a pool for each graph, and may grow it during the capture. CuPy's knows nothing of graphs, but
    CuPy captures in the relaxed mode.
    """

    def __init__(self, name):
        self.is_torch, self.stream, self.graph, self.spare = name == "torch", 0, None, defaultdict(list)

    @contextmanager
    def new_stream(self):
        with driver.device(0).current("stream"):
            before, self.stream = self.stream, driver.ask("cuStreamCreate", 1)
            try:
                yield self.stream
            finally:
                driver.call("cuStreamDestroy_v2", self.stream)
                self.stream = before

    @contextmanager
    def capture(self):
        self.graph = object() if self.is_torch else None
        try:
            with captured(self.stream, GLOBAL if self.is_torch else RELAXED) as graph:
                yield graph
        finally:
            self.graph = None

    def allocate(self, size):
        """An address, and the list that it goes back to."""
        spare, mode = self.spare[self.stream, self.graph, size], ctypes.c_int(RELAXED if self.graph else GLOBAL)
        with driver.device(0).current("allocating"):
            driver.call("cuThreadExchangeStreamCaptureMode", ctypes.addressof(mode))
            address = spare.pop() if spare else driver.ask("cuMemAlloc_v2", size)
            driver.call("cuThreadExchangeStreamCaptureMode", ctypes.addressof(mode))
            driver.call("cuMemsetD8Async", address, 77, size, self.stream)
        return address, spare


class _Device(nullcontext):
    id = index = 0


class _Array:
    device, __cuda_array_interface__ = _Device(), None

    def __init__(self, host):
        self.memory, self.shape, self.strides = kgen.cuda.to_device(host), host.shape, host.strides
        self.address, self.host_dtype, self.spare = int(self.memory.gpudata or 0), host.dtype, []

    @classmethod
    def empty(cls, shape, dtype, device=None):
        array = cls.__new__(cls)
        array.shape, array.host_dtype = shape, np.dtype(dtype)
        array.strides = dense_strides(shape, array.host_dtype.itemsize)
        array.address, array.spare = cls.library.allocate(int(np.prod(shape)) * array.host_dtype.itemsize)
        return array

    def __del__(self):
        self.spare.append(self.address)

    @property
    def T(self):
        view = copy.copy(self)
        view.shape, view.strides, view.base, view.spare = self.shape[::-1], self.strides[::-1], self, []
        return view


class _CupyArray(_Array):
    library = _Library("cupy")
    data = property(lambda self: SimpleNamespace(ptr=self.address, device_id=0))
    dtype = property(lambda self: self.host_dtype)


class _Tensor(_Array):
    library = _Library("torch")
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


@cache
def _module(kind):
    module = SimpleNamespace(ndarray=kind, Tensor=kind, empty=kind.empty)
    vars(module).update({name: DTYPES[name].numpy for name in ("float32", "int64", "uint8", *map(str, FLOAT8))})
    module.cuda = SimpleNamespace(
        Device=_Device,
        is_initialized=lambda: True,
        runtime=SimpleNamespace(getDevice=lambda: 0),
        get_current_stream=lambda _: SimpleNamespace(ptr=kind.library.stream),
        current_stream=lambda _: SimpleNamespace(cuda_stream=kind.library.stream),
    )
    module.strided, module.is_inference_mode_enabled = "strided", lambda: True
    module._C = SimpleNamespace(_is_tracing=bool, _len_torch_dispatch_stack=int, _len_torch_function_stack=int)
    module.autograd = SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1))
    return module


def install(name, monkeypatch):
    """Returns functions that make one of the library's arrays, enter a new stream, and capture that stream."""
    kind = _CupyArray if name == "cupy" else _Tensor
    monkeypatch.setitem(sys.modules, name, _module(kind))
    return kind, kind.library.new_stream, kind.library.capture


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

    @contextmanager
    def capture():
        if name == "torch":
            with module.cuda.graph(graph := module.cuda.CUDAGraph(), stream=module.cuda.current_stream()):
                yield graph
        else:
            with captured(module.cuda.get_current_stream().ptr, RELAXED) as graph:
                yield graph

    return (module.asarray if name == "cupy" else lambda host: module.from_numpy(host).cuda()), new_stream, capture
