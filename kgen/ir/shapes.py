"""Broadcasting and axes."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.exceptions import AxisError

from kgen.errors import shorten

Extents = tuple[int, ...]


def broadcast(op: str, shapes: Sequence[Extents]) -> Extents:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for d, extent in enumerate(shape, len(result) - len(shape)):
            if result[d] == 1:
                result[d] = extent
            elif extent not in (1, result[d]):
                raise ValueError(f"{op}: cannot broadcast the shapes {', '.join(map(str, shapes))} together")
    return tuple(result)


def broadcasts_to(shape: Extents, target: Extents) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def whole_number(op: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "shape", ()) != ():
        raise TypeError(f"{op}: {name} must be an integer, not {shorten(value)}")
    return operator.index(value)


def axis_number(op: str, axis: Any, ndim: int) -> int:
    number = whole_number(op, "axis", axis)
    if not -ndim <= number < ndim:
        raise AxisError(number, ndim, op)
    return number % ndim


def axis_numbers(op: str, axis: Any, ndim: int, *, several: bool) -> tuple[int, ...]:
    """The axes that an `axis=` argument means, in order."""
    if axis is None:
        return tuple(range(ndim))
    if not (several and isinstance(axis, tuple)):
        number = axis_number(op, axis, ndim or int(axis in (0, -1)))  # NumPy lets a scalar have one axis
        return (number,) if ndim else ()
    numbers = sorted(axis_number(op, item, ndim) for item in axis)
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{op}: axis {axis} names an axis twice")
    return tuple(numbers)


class View(NamedTuple):
    """An array as (A, B, C)."""

    axes: tuple[int, ...]  # that make up B
    mask: int  # has a bit for each of those
    length: int  # B
    columns: int  # C
    kept: Extents  # the shape with B's axes as 1
    dropped: Extents  # and without them


def view(shape: Extents, axes: tuple[int, ...]) -> View:
    return View(
        axes,
        sum(1 << axis for axis in axes),
        math.prod(shape[axis] for axis in axes),
        math.prod(shape[axes[-1] + 1 :]) if axes else 1,
        tuple(1 if d in axes else extent for d, extent in enumerate(shape)),
        tuple(extent for d, extent in enumerate(shape) if d not in axes),
    )
