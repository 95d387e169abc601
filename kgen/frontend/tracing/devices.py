"""Views and library steps of arrays on a device. Nothing here copies an array to the host, but `values_of`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from sys import modules
from typing import Any

import numpy as np

from kgen import cuda
from kgen.frontend.numpy import dispatch
from kgen.frontend.tracing import keys, templates
from kgen.runtime import arrays, device
from kgen.runtime.cuda import driver, elemwise, queue
from kgen.runtime.library import builtin


def values_of(array: Any) -> Any:
    return cuda.to_host(array)


def copy(target: Any, source: Any) -> None:
    described: Any = [device.recognise("copy", x) for x in (source, target)]
    with queue.open_queue("copy", builtin(), described) as work:
        elemwise.copy(work, *described)


def view(function: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
    """What one of NumPy's functions that give views does, as an array of the owner's kind."""
    array: Any = device.recognise("view", owner)
    if not _can_view(array, function, args, kwargs):
        with queue.open_queue("reshape", builtin(), [array]) as work:
            array = elemwise.copy(work, array, work.result(array.shape, array.dtype))
    if function is operator.getitem:  # so that NumPy reads no element
        args = (keys.for_view(args[0]),)
    nowhere = device.viewed(np.zeros(1, array.dtype), array.shape, array.strides)
    result = function(nowhere, *args, **kwargs)
    offset = result.ctypes.data - nowhere.ctypes.data if result.size else 0
    return _viewed(array._replace(dtype=result.dtype), result.shape, result.strides, offset)


def _can_view(array: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """As NumPy decides it. A reshape must keep each place where one axis doesn't go on from the next."""
    if (name := dispatch.name_of(function)) not in ("reshape", "ravel") or not array.size:
        return True
    axes = [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] > 1]
    ends = zip(accumulate((extent for extent, _ in axes), operator.mul), pairwise(axes), strict=False)
    breaks = {end for end, ((_, outer), (extent, inner)) in ends if outer != extent * inner}
    if name == "ravel":
        return not breaks and all(stride == array.dtype.itemsize for _, stride in axes[-1:])
    shape = function(arrays.placeholder(array.shape, array.dtype), *args, **kwargs).shape
    return breaks <= set(accumulate(shape, operator.mul))


def _viewed(array: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    owner, size = array.owner, array.dtype.itemsize
    if array.library == "torch":
        if min(strides, default=0) < 0:
            raise ValueError("a tensor cannot be viewed with a negative step")
        if arrays.named_dtype("view", owner.dtype).numpy != array.dtype:
            owner = owner.view(getattr(modules["torch"], array.dtype.name))
        return owner.as_strided(shape, [stride // size for stride in strides], owner.storage_offset() + offset // size)
    if array.library == "cupy":
        return modules["cupy"].ndarray(shape, array.dtype, owner.data + offset, strides)
    with driver.device(driver.ordinal_of(array.address) if array.size else 0).current("view"):
        return type(owner)(shape, array.dtype, owner.allocator, owner, array.address + offset, strides)


def library_function(function: Any, owner: Any) -> Any:
    """What has NumPy's meaning of it in the owner's library, if anything has."""
    name, library = dispatch.name_of(function), device.library_of(owner)
    if function is print:
        return _printed
    if library == "torch":
        return _OF_PYTORCH.get(name) if function != dispatch.Method("sort") else None
    if library != "cupy":
        return None
    if type(function) is dispatch.Method:
        return function if hasattr(owner, name) else None
    if getattr(function, "__module__", "") == "_operator" or isinstance(getattr(function, "__self__", None), np.ufunc):
        return function
    home, *path = str(getattr(function, "__module__", None) or "numpy").split(".")
    module = getattr(modules["cupy"], path[0], None) if path else modules["cupy"]
    return getattr(module, name, None) if home == "numpy" else None


def _promoted(name: str, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's function, on tensors of the dtype that NumPy would work in."""
    torch = modules["torch"]
    found: list[Any] = [device.recognise(name, x) for x in templates.items(args)]
    dtype = getattr(torch, np.result_type(*(x.dtype for x in found if x)).name)
    args = templates.mapped(args, lambda x: x.to(dtype) if isinstance(x, torch.Tensor) else x)
    return getattr(torch, name)(*args, **kwargs)


_OF_PYTORCH: dict[str, Callable[..., Any]] = {
    "matmul": partial(_promoted, "matmul"),
    "sort": lambda x, axis=-1: x.sort(axis).values,
    "argsort": lambda x, axis=-1: x.argsort(dim=axis, stable=True),
}


def _printed(*args: Any, **kwargs: Any) -> None:
    print(*templates.mapped(args, lambda x: values_of(x)[()] if device.library_of(x) else x), **kwargs)
