"""Takes containers apart, and makes templates that put them together again around other items."""

import dataclasses
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from kgen.frontend.scope.nodes import attributes_of
from kgen.frontend.tracing.plans import Build, Ref, Symbol
from kgen.runtime.recorder import as_tuple

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, type(...), type, np.dtype, np.generic, Enum)


def is_constant(value: Any) -> bool:
    return issubclass(type(value), _CONSTANTS) and not issubclass(type(value), np.void)  # a record is a view


def opened(value: Any, *, records: bool = False) -> tuple[Callable[..., Any], list[Any]] | None:
    """A function that makes such a container, and its items. With `records`, a dataclass counts as one."""
    kind = type(value)
    if kind is tuple or kind is list:
        return as_tuple if kind is tuple else _as_list, list(value)
    if kind is dict and all(map(is_constant, items(tuple(value)))):
        return partial(_as_dict, tuple(value)), list(value.values())
    if kind is slice:
        return slice, [value.start, value.stop, value.step]
    if issubclass(kind, tuple) and hasattr(kind, "_make") and not getattr(value, "__dict__", None):
        return partial(_as_named_tuple, kind), list(value)
    if records and dataclasses.is_dataclass(kind):
        fields = attributes_of(value)
        return partial(_as_record, kind, tuple(fields)), list(fields.values())
    return None


def items(value: Any, *, records: bool = False) -> Iterator[Any]:
    """All that is no container, in order."""
    if container := opened(value, records=records):
        for item in container[1]:
            yield from items(item, records=records)
    else:
        yield value


def mapped(value: Any, function: Callable[[Any], Any], *, records: bool = False) -> Any:
    if container := opened(value, records=records):
        return container[0](*[mapped(item, function, records=records) for item in container[1]])
    return function(value)


def template_of(value: Any, leaf: Callable[[Any], Any], *, records: bool = False) -> Any:
    """`leaf` is asked first about each part, and gives a template or the part itself."""
    if (found := leaf(value)) is not value or not (container := opened(value, records=records)):
        return found
    parts = [template_of(item, leaf, records=records) for item in container[1]]
    is_fixed = isinstance(value, tuple | slice) and not any(type(part) in (Build, Ref, Symbol) for part in parts)
    return container[0](*parts) if is_fixed else Build(container[0], parts)


def _as_list(*items: Any) -> list[Any]:
    return list(items)


def _as_dict(keys: tuple[Any, ...], *items: Any) -> dict[Any, Any]:
    return dict(zip(keys, items, strict=True))


def _as_named_tuple(kind: type[tuple[Any, ...]], *items: Any) -> Any:
    return tuple.__new__(kind, items)


def _as_record(kind: type, names: tuple[str, ...], *items: Any) -> Any:
    record: Any = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(record, name, item)
    return record
