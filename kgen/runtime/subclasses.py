"""Tells a subclass that only adds to an array, as memmap does, from one that gives it units, a mask or an algebra."""

from functools import lru_cache
from typing import Any

import numpy as np

_OPERATORS = "add sub mul truediv floordiv mod divmod pow matmul lshift rshift and or xor"
_SPECIAL = "neg pos abs invert lt le eq ne gt ge array_ufunc array_function array_wrap torch_function torch_dispatch"
_METHODS = "sum prod mean var std min max argmin argmax all any cumsum cumprod clip round"
_MEANINGS = {
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _SPECIAL.split()),
    *_METHODS.split(),
}


def check_plain(op: str, kind: type, base: type) -> None:
    """Kernels see only the memory, so they cannot give the answer of a class that has arithmetic of its own."""
    if kind is not base and (method := _overridden(kind, base)):
        problem = f"cannot take a {kind.__name__}, whose own {method} may change what arithmetic means"
        raise TypeError(f"{op}: {problem}; if no units or masked values matter, pass its numbers as a plain array")


def check_wrapper(op: str, value: Any) -> None:
    """For what is no subclass of an array. It may have operators, but must not take over NumPy's or PyTorch's."""
    hooks = ("__array_ufunc__", "__array_function__", "__torch_function__")
    if any(getattr(type(value), hook, None) for hook in hooks):
        check_plain(op, type(value), object)


@lru_cache(256)
def _overridden(kind: type, base: type) -> str | None:
    for each in kind.__mro__:
        if each not in (*base.__mro__, np.memmap):
            for name in sorted(_MEANINGS & vars(each).keys()):
                if getattr(vars(each)[name], "__name__", "") != "_disabled_torch_function_impl":  # as a Parameter has
                    return name
    return None
