"""Notices when a variable that a traced function reads is bound to something else, or a tensor moves."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CellType, CodeType
from typing import Any

from kgen.runtime import tensors


class Surroundings:
    """The globals and enclosed variables of a function, and of those in its module that it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._tensors: dict[int, tuple[str, Any, object]] = {}
        functions = [function] if inspect.isfunction(function) else []
        for each in functions:
            names = each.__globals__.keys() & set(_names(each.__code__))
            self._globals += [(each.__globals__, name, each.__globals__[name]) for name in names]
            for cell in each.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    self._cells.append((cell, cell.cell_contents))
            for *_, value in (*self._globals, *self._cells):
                called = (
                    vars(value).get("__wrapped__", value) if callable(value) and hasattr(value, "__dict__") else None
                )
                if inspect.isfunction(called) and called.__globals__ is each.__globals__ and called not in functions:
                    functions.append(called)

    def watch(self, op: str, captured: Iterable[Any]) -> None:
        """A tensor that a trace has viewed can be given other memory, or come to need a gradient."""
        for tensor in map(tensors.owner_of, captured):
            if tensor is not None:
                self._tensors[id(tensor)] = op, tensor, tensors.memory(op, tensor)

    def have_changed(self) -> bool:
        if self._tensors and any(tensors.memory(op, x) != memory for op, x, memory in list(self._tensors.values())):
            return True
        for names, name, value in self._globals:
            if names.get(name) is not value:
                return True
        for cell, value in self._cells:  # noqa: SIM110 (each call asks, and a generator is slow to start)
            if cell.cell_contents is not value:
                return True
        return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
