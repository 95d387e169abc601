"""The keys that arrays are indexed with."""

from typing import Any

import numpy as np

from kgen.frontend.tracing import templates
from kgen.frontend.tracing.tracers import is_tracer


def is_basic(key: Any) -> bool:
    """Whether indexing with it gives a view, or one element."""
    is_flat = not any(type(part) in (list, tuple) for part in _parts(key))
    return is_flat and all(x is None or x is ... or _is_integer(x) for x in templates.items(key))


def picks_element(array: Any, key: Any) -> bool:
    return is_tracer(array) and len(_parts(key)) >= len(array._array.dims) and all(map(_is_integer, _parts(key)))


def for_view(key: Any) -> tuple[Any, ...]:
    """A basic key that gives a view even of one element."""
    return _parts(key) if any(part is ... for part in _parts(key)) else (*_parts(key), ...)


def _parts(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_integer(value: Any) -> bool:
    return not is_tracer(value) and isinstance(value, int | np.integer) and not isinstance(value, bool)
