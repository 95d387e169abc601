"""PyTorch's tensors, on the host or on a device. PyTorch is never imported here."""

from collections.abc import Callable
from functools import cache, partial
from sys import modules
from typing import Any

import numpy as np

from kgen.ir.dtypes import DTYPES, is_numpys
from kgen.runtime import capsules, subclasses

Array = np.ndarray[Any, Any]


class RequiresGradError(TypeError):
    """The call has to go through autograd, if it can."""


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(modules.get("torch"), "Tensor", ()))


def is_dtype(value: Any) -> bool:
    return type(value) is getattr(modules.get("torch"), "dtype", None)


def is_compiling() -> bool:
    """Whether torch.compile is reading the caller's bytecode. Ask only once torch._dynamo has been imported."""
    is_read: bool = modules["torch"].compiler.is_dynamo_compiling()
    return is_read


def uncompiled(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call outside torch.compile's graphs, which would put PyTorch's meaning in place of NumPy's."""
    return modules["torch"].compiler.disable(function)(*args, **kwargs)


def tracer() -> str | None:
    """What is recording PyTorch's own ops, and would take the result of any other for a constant."""
    if modules["torch"]._C._is_tracing():
        return "torch.jit.trace"
    proxies = modules.get("torch.fx.experimental.proxy_tensor")
    return "make_fx" if proxies and proxies.get_innermost_proxy_mode() else None


@cache
def observers() -> tuple[Callable[[], Any], ...]:
    """Quick calls whose results change when a tracer, a mode or forward-mode differentiation begins."""
    torch = modules["torch"]
    level = partial(getattr, torch.autograd.forward_ad, "_current_level")
    return torch._C._is_tracing, torch._C._len_torch_dispatch_stack, torch._C._len_torch_function_stack, level


@cache
def describer() -> int | None:
    """The address of the C function in DLPack's exchange interface that describes a tensor, where PyTorch has that."""
    capsule = getattr(modules["torch"].Tensor, "__dlpack_c_exchange_api__", None)
    table = capsules.table(capsule, b"dlpack_exchange_api") if type(capsule).__name__ == "PyCapsule" else [0]
    return int(table[5]) if table[0] & 0xFFFFFFFF == 1 else None  # that is its major version


def is_unobserved() -> bool:
    return [observer() for observer in observers()] == [False, 0, 0, -1]


def needs_grad(tensor: Any) -> bool:
    return bool(tensor.requires_grad and modules["torch"].is_grad_enabled())


def has_tangent(tensor: Any) -> bool:
    forward = modules["torch"].autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def _check_no_tangent(op: str, tensor: Any) -> None:
    if has_tangent(tensor):
        raise TypeError(f"{op}: the tensor has a tangent, which kgen's ops don't carry forward; pass its primal")


def detached(op: str, value: Any) -> Any:
    """Any other value stays as it is."""
    if not (is_tensor(value) and value.requires_grad):
        return value
    _check_no_tangent(op, value)
    return value.detach()


def is_frozen(tensor: Any) -> bool:
    return bool(tensor.is_inference() and not modules["torch"].is_inference_mode_enabled())


def memory(op: str, tensor: Any) -> tuple[int, tuple[int, ...], tuple[int, ...], np.dtype]:
    """Its address, shape, strides in bytes and dtype, if those tell all that there is to it."""
    torch = modules["torch"]
    subclasses.check_plain(op, type(tensor), torch.Tensor)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(f"{op}: cannot take a tensor on the device {tensor.device}")
    if recorder := tracer():
        raise TypeError(f"{op}: {recorder} cannot record kgen's ops; make the call a custom op with torch.library")
    if needs_grad(tensor):
        raise RequiresGradError(f"{op}: autograd cannot record this use of a tensor that requires grad; detach it")
    _check_no_tangent(op, tensor)
    dtype = _dtype_of(tensor.dtype)
    if dtype is None or tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        problem = f"cannot take this tensor of dtype {tensor.dtype}"
        raise TypeError(f"{op}: {problem}; it must be a plain float, integer or bool one")
    address = _address(tensor, dtype)
    if not address and tensor.numel():
        raise TypeError(f"{op}: cannot take a tensor that has no memory of its own, as under torch.func's transforms")
    return address, tuple(tensor.shape), tuple([stride * dtype.itemsize for stride in tensor.stride()]), dtype


def check_writable(op: str, tensor: Any, name: str) -> None:
    """Refuses what PyTorch's own ops do."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    if any(extent > 1 and not stride for extent, stride in axes) and tensor.numel():
        raise ValueError(f"{op}: {name} is expanded, so several of its elements are in one place; clone it")
    if is_frozen(tensor):
        raise ValueError(f"{op}: {name} is an inference tensor, which can be written to only in inference mode")


def note_written(tensor: Any) -> None:
    """Lets autograd see that it has changed."""
    if not tensor.is_inference():
        modules["torch"].autograd.graph.increment_version(tensor)


def prepare_write(op: str, tensor: Any) -> None:
    check_writable(op, tensor, "the tensor")
    note_written(tensor)


class Exposed:
    """The base of an array that views a tensor. The view dangles once that is resized, so whoever keeps it must watch.

    `Tensor.numpy` prevents that by forbidding a resize for ever.
    """

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, owner: Any, interface: dict[str, Any]) -> None:
        self.owner, self.__array_interface__ = owner, interface


def view(op: str, tensor: Any) -> Array:
    """Of a tensor on the host."""
    address, shape, strides, dtype = memory(op, tensor)
    if not address:
        return np.empty(shape, dtype)
    typestr = dtype.str if is_numpys(dtype) else f"<u{dtype.itemsize}"
    interface = {"data": (address, False), "shape": shape, "strides": strides, "typestr": typestr, "version": 3}
    array = np.asarray(Exposed(tensor, interface))
    return array if is_numpys(dtype) else array.view(dtype)


def from_array(result: Any) -> Any:
    """A new array or NumPy scalar as a tensor, and anything else as it is."""
    if not isinstance(result, np.ndarray | np.generic):
        return result
    torch, array = modules["torch"], np.asarray(result)
    if not array.flags.writeable or min(array.strides, default=0) < 0:  # a tensor can be neither
        array = array.copy()
    if is_numpys(array.dtype):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


@cache
def _dtype_of(dtype: object) -> np.dtype | None:
    known = DTYPES.get(str(dtype).removeprefix("torch."))
    return known.numpy if known else None


def _address(tensor: Any, dtype: np.dtype) -> int:
    """0 if there is no storage, or that has been freed."""
    try:
        address: int = tensor.data_ptr()
    except RuntimeError:
        return 0
    return 0 if address == tensor.storage_offset() * dtype.itemsize else address
