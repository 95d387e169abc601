"""Where in a user's code an operation comes from: for messages, for the turns of loops, and for numbers that vary."""

import dis
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from kgen import resources
from kgen.errors import TraceError

_NOT_THE_USERS = (resources.PACKAGE + os.sep, os.path.dirname(np.__file__) + os.sep)
_MOST_CONSTANTS = 4  # at one place; more are taken for a loop's counter


class Line(NamedTuple):
    file: str
    number: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def line() -> Line | None:
    """The innermost that is a user's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame and Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def cannot_trace(
    problem: str, way_out: str, kind: type[TraceError] = TraceError, place: Line | None = None
) -> TraceError:
    message = f"{problem}; {way_out}"
    if place := place or line():
        message = f"{place.file}:{place.number}: in {place.function}: {message}" + f"\n    {place.text}" * bool(
            place.text
        )
    error = kind(message)
    error.problem = problem
    return error


class Sites:
    """A number is built into kernels unless it may be another in a later turn or call, which would compile anew.

    `constants` are those that are known to stay, each with its type.
    """

    def __init__(self, constants: Iterable[tuple[type, Any]], trusts_others: bool) -> None:
        self.root: FrameType | None = None  # that calls the function
        self.trusts_others = trusts_others  # nothing that varies can have gone into a plain number
        self._constants = set(constants)
        self._numbers: dict[tuple[int, ...], set[Any]] = {}

    def _frames(self) -> Iterator[FrameType]:
        """The user's, from the innermost."""
        frame = sys._getframe(2)
        while frame is not self.root and frame.f_back:
            if not frame.f_code.co_filename.startswith(_NOT_THE_USERS):
                yield frame
            frame = frame.f_back

    def path(self) -> tuple[int, ...]:
        """The place in each frame, from the outermost. It grows from one operation to the next, unless a loop turns."""
        return tuple([frame.f_lasti for frame in self._frames()][::-1])

    def loops_around(self, before: tuple[int, ...]) -> int:
        """How many hold both the operation in hand and the one that had that path."""
        count = 0
        for frame, place in zip([*self._frames()][::-1], before, strict=False):
            count += sum(place in loop and frame.f_lasti in loop for loop in _loops_of(frame.f_code))
            if place != frame.f_lasti:
                return count
        return count + 1  # one of a built-in function's, such as `sum`

    def is_in_loop(self) -> bool:
        return bool(self.root) and any(x.f_lasti in loop for x in self._frames() for loop in _loops_of(x.f_code))

    def is_constant(self, number: Any) -> bool:
        if self.root is None:  # no loop is cut either
            return True
        seen = self._numbers.setdefault(self.path(), set())
        if len(seen) < _MOST_CONSTANTS:
            seen.add(number)
        return number in seen and (self.trusts_others or (type(number), number) in self._constants)


@lru_cache(256)
def _loops_of(code: CodeType) -> list[range]:
    ends = {each.argval: each.offset for each in dis.get_instructions(code) if "BACKWARD" in each.opname}
    return [range(*loop) for loop in ends.items()]
