"""Notices when a variable that a traced function reads is bound to something else."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType
from typing import Any


class Surroundings:
    """The globals and enclosed variables of a function, and of those in its module that it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[CellType, Any]] = []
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

    def have_changed(self) -> bool:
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
