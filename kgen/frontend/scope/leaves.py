"""Which values are a call's arrays, and their guards."""

from typing import Any

import numpy as np

from kgen.frontend.scope.bytecode import Reads
from kgen.function import backend_of
from kgen.runtime import arrays, device, foreign, guards, tensors
from kgen.runtime.recorder import Recorder, Value

_OF_LISTS = frozenset(["append", "clear", "count", "extend", "index", "insert", "pop", "remove", "reverse"])


def is_array(value: Any) -> bool:
    """Wherever it is found. A subclass of NumPy's may have methods of its own, and gives results of its class."""
    return type(value) is np.ndarray or tensors.is_tensor(value) or is_elsewhere(value)


def is_elsewhere(value: Any) -> bool:
    """NumPy cannot take it."""
    return device.library_of(value) is not None or backend_of(value) is not None


def is_argument(value: Any, reads: Reads) -> bool:
    """What counts as an array or a number only if it is an argument itself."""
    if type(value) in (int, float) or hasattr(type(value), "__torch_function__"):
        return True
    if type(value) is np.memmap:
        return reads.attributes.isdisjoint(["filename", "flush", "mode", "offset"])
    if type(value) is list:
        return is_numbers(value) and reads.attributes.isdisjoint(_OF_LISTS)
    if isinstance(value, np.generic | bytes) or hasattr(type(value), "__array_ufunc__"):  # NumPy has a meaning for it
        return False
    return hasattr(type(value), "__dlpack__") or (foreign.is_array(value) and not hasattr(value, "__array__"))


def is_numbers(value: Any) -> bool:
    """Whether it is a list of them, or of lists of them."""
    while type(value) is list and value and type(value[0]) in (list, tuple):
        value = list(value[0])
    kinds = set(map(type, value)) if type(value) is list else ()
    return bool(kinds) and all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)


def taken(recorder: Recorder, source: Value, is_written: bool) -> tuple[Value, Any]:
    """As kernels take it, and an array with its dtype and shape."""
    value = source.now
    if type(value) in (int, float) or isinstance(value, np.generic):
        recorder.same_type(source)
        return source, np.asarray(value) if isinstance(value, np.generic) else None
    if backend := backend_of(value):
        recorder.is_repeatable = False
        return source, backend.placeholder(recorder.name, value)
    if recorder.detaches and tensors.is_tensor(value):
        recorder.same_type(source)
        value = (source := recorder.call(tensors.detached, recorder.name, source)).now
    array = value.view() if type(value) is np.ndarray else arrays.as_array(recorder.name, value)
    return guards.array(recorder, source, array, is_written=is_written), array
