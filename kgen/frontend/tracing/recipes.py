"""Tells when an operation is the very same as an earlier one, so that it can follow that one's recipe."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.frontend.tracing.tracers import ArrayTracer, Number, ScalarNumber, ScalarTracer

_AS_THEY_ARE = frozenset([int, type(None), type(...), str])
_WITH_THEIR_TYPES = (bool, float, int, type, np.dtype, np.number)


class UnlikeError(Exception):
    """An operand could change, or mean something else than one that is equal to it."""


def key_of(operands: Sequence[Any], tracers: list[Any]) -> tuple[Any, ...]:
    """It adds those among the operands to `tracers`."""
    key = []
    for x in operands:
        kind = type(x)
        if kind is ArrayTracer or kind is ScalarTracer:
            tracers.append(x)
            array = x._array
            is_usual = array.from_arguments and not array.is_scalar
            x = array.tensor if is_usual else (array.tensor, array.is_scalar, array.from_arguments)
        elif kind is slice:
            x = slice, x.start, x.stop, x.step
            if not (type(x[1]) in _AS_THEY_ARE and type(x[2]) in _AS_THEY_ARE and type(x[3]) in _AS_THEY_ARE):
                x = slice, key_of(x[1:], tracers)
        elif kind is tuple or kind is list:
            x = kind, key_of(x, tracers)
        elif kind is Number or kind is ScalarNumber:
            x = x._trace, x._symbol
        elif kind not in _AS_THEY_ARE:
            if not issubclass(kind, _WITH_THEIR_TYPES):
                raise UnlikeError
            x = kind, x or repr(x)  # that tells the two zeros apart
        key.append(x)
    return tuple(key)
