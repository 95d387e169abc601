"""The calls whose window or number of groups follows from an array's values. Those are looked at there and then."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from kgen.frontend.numpy import groups
from kgen.frontend.ops.grouped import LABELS, SIZE, GroupedOp
from kgen.frontend.ops.rolling import WINDOW, RollingOp
from kgen.frontend.tracing.tracers import is_tracer
from kgen.runtime.library import builtin


def sized(trace: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """None for any other call, and for one that is left to NumPy or to the op's own checks."""
    if function is np.bincount:
        return None if trace.backend or trace.settings.is_generic else _bincount(trace, *args, **kwargs)
    place = SIZE if isinstance(function, GroupedOp) else WINDOW if isinstance(function, RollingOp) else None
    if place and is_tracer(size := args[place]) and size.ndim == 0 and size.dtype.kind in "iu":
        return trace.apply(function, (*args[:place], int(size), *args[place + 1 :]), {})
    if not isinstance(function, GroupedOp) or args[SIZE] is not None or not is_tracer(labels := args[LABELS]):
        return None
    if (trace.backend and not labels._array.in_numpy) or trace.settings.is_generic:
        raise ValueError(f"{function.name}: the labels are not known yet, so it needs `size`")
    least, greatest = _extremes(trace, labels) if _are_labels(labels) else (0, -1)
    size = groups.Fitting(greatest + 1) if least >= -1 else max(0, greatest + 1)
    return trace.apply(function, (*args[:SIZE], size, *args[SIZE + 1 :]), {})


def _bincount(trace: Any, x: Any = None, /, weights: Any = None, minlength: Any = 0, **others: Any) -> Any:
    is_vector = is_tracer(weights) and weights._array.tensor and weights.ndim == 1
    if others or not (weights is None or is_vector) or not (is_vector or is_tracer(x)) or not _are_labels(x):
        return None
    minlength = trace.plain(minlength)
    if not np.can_cast(x.dtype, np.intp) or type(minlength) is not int or minlength < 0:
        return None
    if len(x) == 0 and (trace.on_host or not is_tracer(x)):  # NumPy then gives integers even for weights
        return None
    least, greatest = _extremes(trace, x) if is_tracer(x) else (int(x.min()), int(x.max()))
    if least < 0 or (is_vector and len(weights) != len(x)):
        return None
    terms = weights.astype(np.float64) if is_vector else np.ones_like(x, np.intp)
    return trace.apply(_grouped_sum(), (terms, x, groups.Fitting(max(minlength, greatest + 1)), 0, None, None), {})


def _are_labels(x: Any) -> bool:
    is_array = type(x) is np.ndarray or (is_tracer(x) and x._array.tensor)
    return bool(is_array) and x.ndim == 1 and x.dtype.kind in "iu"


def _extremes(trace: Any, labels: Any) -> tuple[int, int]:
    least, greatest = trace.numbers(groups.extremes(labels._array.tensor), labels._array, "the number of groups")
    return (least, greatest) if least <= greatest else (0, -1)


@cache
def _grouped_sum() -> GroupedOp:
    return GroupedOp(builtin(), builtin().catalog.specs["sum"])  # type: ignore[arg-type]
