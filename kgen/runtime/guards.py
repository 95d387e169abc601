"""The two ends of an executable: guards that also give operands as kernels take them, and the way back."""

from functools import partial
from sys import modules
from typing import Any

import numpy as np

from kgen.ir.dtypes import is_numpys
from kgen.runtime import arrays, tensors
from kgen.runtime.device import DeviceArray
from kgen.runtime.executable import ExpectArray, FromFloat, ViewTensor
from kgen.runtime.recorder import Recorder, Value

_BY_IDENTITY = (type(None), bool, type(...), type)
_BY_EQUALITY = (int, str, bytes, range, np.dtype)


def constant(recorder: Recorder, value: Value) -> bool:
    """False for what could change, or could be equal to something that means otherwise."""
    kind = type(value.now)
    if issubclass(kind, _BY_IDENTITY) or tensors.is_dtype(value.now):
        recorder.same(value)
    elif issubclass(kind, _BY_EQUALITY) or (issubclass(kind, float | np.number | np.bool_) and _is_ordinary(value.now)):
        recorder.equal(value)
    elif issubclass(kind, float | complex | np.number | np.bool_):
        recorder.equal(recorder.call(repr, value))
    elif kind in (tuple, list):
        recorder.same_type(value)
        recorder.equal(recorder.call(len, value))
        return all(constant(recorder, recorder.item(value, k)) for k in range(len(value.now)))
    elif kind is slice:
        recorder.same_type(value)
        return all(constant(recorder, recorder.attribute(value, name)) for name in ("start", "stop", "step"))
    else:
        return False
    return True


def _is_ordinary(number: Any) -> bool:
    """Whether it is equal to itself, and to no other of its type."""
    return bool(number == number and number != 0 and not isinstance(number, np.complexfloating))


def array(recorder: Recorder, given: Value, taken: Any, *, is_written: bool = False, any_shape: bool = False) -> Value:
    """`taken` is what `arrays.as_array` has made of it. A device array stays its library's object."""
    if type(taken) is DeviceArray:
        from kgen.runtime.cuda import replays

        replays.guard_layout(recorder, given, taken.library)
        return given
    if tensors.is_tensor(given.now) and taken.size and tensors.describer() and tensors.is_unobserved():
        given = _tensor(recorder, given, taken, is_written)
    elif type(given.now) is not np.ndarray:
        recorder.same_type(given)
        given = recorder.note(taken, partial(arrays.as_target if is_written else arrays.as_array, recorder.name), given)
    recorder.guard(ExpectArray(taken.dtype, [-1] * taken.ndim if any_shape else taken.shape), given)
    return Value(taken, given.register)


def _tensor(recorder: Recorder, tensor: Value, view: Any, is_written: bool) -> Value:
    """All that `tensors.memory` checks, with as few of PyTorch's calls as it takes."""
    kind, torch = type(tensor.now), modules["torch"]
    recorder.same_type(tensor)
    recorder.same(recorder.call(kind.is_neg, tensor))
    recorder.same(recorder.attribute(tensor, "requires_grad"))
    if tensor.now.requires_grad:
        recorder.same(recorder.call(torch.is_grad_enabled))
    if is_written:
        recorder.same(is_inference := recorder.call(kind.is_inference, tensor))
        if is_inference.now:
            recorder.same(recorder.call(torch.is_inference_mode_enabled))
    if not recorder.has_tensors:
        recorder.has_tensors = True
        for observer in tensors.observers():
            recorder.equal(recorder.call(observer))
    viewer = ViewTensor(tensors.describer() or 0, view.dtype, is_written)
    return recorder.note(view, viewer, tensor, recorder.call(kind.storage_offset, tensor))


def number(recorder: Recorder, given: Any, dtype: np.dtype) -> Value:
    """A Python number as a kernel takes it. One that doesn't fit makes the call a miss."""
    array = arrays.from_number(recorder.name, given.now if type(given) is Value else given, dtype)
    if type(given) is not Value:
        return recorder.note(array, np.asarray, array)
    if type(given.now) is float and dtype in (np.float32, np.float64):
        return recorder.note(array, FromFloat(dtype), given)
    if not is_numpys(dtype):
        return recorder.note(array, arrays.from_number, recorder.name, given, dtype)
    return recorder.note(array, np.array, given, dtype)


def exported(recorder: Recorder, result: Value, *, as_tensor: bool, as_scalar: bool) -> Value:
    """An array as the caller gets it. With `as_scalar`, one with no axes is a NumPy scalar."""
    if as_tensor and isinstance(result.now, np.ndarray | np.generic):
        is_plain = type(result.now) is np.ndarray and result.now.base is None and is_numpys(result.now.dtype)
        return recorder.call(modules["torch"].from_numpy if is_plain else tensors.from_array, result)
    return recorder.item(result, ()) if as_scalar and type(result.now) is np.ndarray and not result.now.ndim else result


def items(recorder: Recorder, out: Value) -> list[Value]:
    """The items of an `out=` argument that has passed its checks."""
    if out.now is None:
        recorder.same(out)
        return []
    if not isinstance(out.now, tuple | list):
        return [out]
    recorder.same_type(out)
    recorder.equal(recorder.call(len, out))
    return [recorder.item(out, k) for k in range(len(out.now))]
