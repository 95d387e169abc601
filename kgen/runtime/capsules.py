"""The tables of C functions that libraries hand out in capsules."""

import ctypes
from typing import Any

_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def table(capsule: object, name: bytes | None) -> Any:
    """Its words, by their numbers."""
    return _pointer(capsule, name)
