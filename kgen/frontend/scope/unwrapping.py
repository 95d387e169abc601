"""Takes the tracers, and the sandbox's copies, out of what a function has made."""

import functools
import gc
from collections import deque
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

import numpy as np

from kgen.frontend.scope import classes, libraries
from kgen.frontend.scope.nodes import attributes_of, set_attribute

_ATOMS = (int, float, complex, str, bytes, type, np.ndarray, np.generic, ModuleType, CodeType, FrameType, TracebackType)


class Unwrapper:
    """`leaf` gives what stands in place of a proxy or an array, and `known` that for each copy, by its identity.

    Whatever can be changed is mended in place, since others may hold it too.
    """

    def __init__(self, leaf: Callable[[Any], Any], known: Mapping[int, Any]) -> None:
        self._leaf, self._done = leaf, dict(known)
        self._seen: list[Any] = []  # so that no identity is used again
        self._unmended: list[Any] = []

    def __call__(self, value: Any) -> Any:
        result = self._replaced(value)
        while self._unmended:
            self._mend(self._unmended.pop())
        return result

    def _replaced(self, value: Any) -> Any:
        if id(value) not in self._done:
            self._seen.append(value)
            real = self._leaf(value)
            is_final = real is not value or value is None or isinstance(value, _ATOMS)
            self._done[id(value)] = real if is_final else self._rebuilt(value)
        return self._done[id(value)]

    def _rebuilt(self, value: Any) -> Any:
        kind, replaced = type(value), self._replaced
        if isinstance(value, tuple | frozenset):
            items = list(map(replaced, value))
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return tuple.__new__(kind, items) if issubclass(kind, tuple) else kind(items)
        elif kind is slice:
            return slice(*map(replaced, (value.start, value.stop, value.step)))
        elif kind is MethodType:
            return MethodType(replaced(value.__func__), replaced(value.__self__))
        elif kind is functools.partial:
            keywords = {key: replaced(item) for key, item in value.keywords.items()}
            return functools.partial(replaced(value.func), *map(replaced, value.args), **keywords)
        elif kind is FunctionType:
            return self._function(value)
        else:
            self._unmended.append(value)
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        """One that was defined in the sandbox has its globals and cells."""
        if libraries.is_installed(function) and id(function.__globals__) not in self._done:
            return function
        cells = [self._replaced(cell) for cell in function.__closure__ or ()]
        parts = {name: self._replaced(getattr(function, name)) for name in ("__defaults__", "__kwdefaults__")}
        parts["__globals__"] = self._done.get(id(function.__globals__), function.__globals__)
        is_same = all(part is getattr(function, name) for name, part in parts.items())
        is_same &= all(new is old for new, old in zip(cells, function.__closure__ or (), strict=True))
        return function if is_same else function_like(function, parts | dict(enumerate(cells)))

    def _mend(self, value: Any) -> None:
        kind, replaced = type(value), self._replaced
        if isinstance(value, list | deque | set | dict):
            old = dict(value) if isinstance(value, dict) else dict(enumerate(value))
            new = {replaced(key): replaced(item) for key, item in old.items()}
            if any(a is not b for a, b in zip((*new, *new.values()), (*old, *old.values()), strict=False)):
                refill(value, new)
        elif kind is CellType and value != CellType():
            value.cell_contents = replaced(value.cell_contents)
        elif isinstance(value, BaseException):
            value.args = replaced(value.args)
        if isinstance(value, BaseException) or classes.is_namespace(kind) or not libraries.is_installed(kind):
            for name, item in attributes_of(value).items():
                set_attribute(value, name, replaced(item))
        elif libraries.home_of(kind) in ("builtins", "collections", "itertools") and not callable(value):
            for part in gc.get_referents(value):  # such as the list behind an iterator
                if type(part) is not dict or "__builtins__" not in part:
                    replaced(part)


def function_like(like: FunctionType, parts: Mapping[Any, Any]) -> FunctionType:
    """`parts` has its cells by their numbers, and the rest by the names of its attributes."""
    cells = tuple(parts[k] for k in range(len(like.__closure__ or ())))
    function = FunctionType(like.__code__, parts["__globals__"], like.__name__, parts.get("__defaults__"), cells)
    function.__kwdefaults__, function.__dict__ = parts.get("__kwdefaults__"), parts.get("__dict__", vars(like))
    function.__qualname__, function.__doc__ = like.__qualname__, like.__doc__
    return function


def refill(container: Any, items: dict[Any, Any]) -> None:
    """A list, or a dict that keeps its keys, is never empty on the way, which another thread could see."""
    if isinstance(container, list):
        container[:] = items.values()
    elif isinstance(container, dict):
        if len(container) > len(items) or any(old is not new for old, new in zip(container, items, strict=False)):
            container.clear()
        for key, item in items.items():
            container[key] = item
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items.values())
