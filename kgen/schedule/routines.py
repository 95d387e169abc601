"""A routine: all of a fused function's call, as calls of the functions in runtime/routine.h."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kgen.ir.dtypes import DType
from kgen.schedule.kernels import Kernel

MOST_AXES = 16  # as in routine.h


class Apply(NamedTuple):
    """Of a function of the runtime's, or of an operator. A tuple among the arguments is an array."""

    function: str
    args: tuple[Any, ...]


def apply(function: str, *args: Any) -> Apply:
    return Apply(function, args)


class Name(str):
    """Of a variable, or of one of the runtime's constants."""

    __slots__ = ()


class Number(NamedTuple):
    """A pointer to one, in that dtype."""

    value: Any
    dtype: DType


class Constant(NamedTuple):
    """A pointer to its elements."""

    bits: bytes
    dtype: DType


class Definition(NamedTuple):
    name: Name
    kind: type  # int, float or bool
    value: Apply


class Repeat(NamedTuple):
    steps: Sequence[Any]
    turns: int


class Operand(NamedTuple):
    name: str
    dtype: DType
    is_written: bool = False  # of an input


class Routine(NamedTuple):
    call: str  # that it stands for, as in `kgen generate --add`
    options: str  # that call without its extents
    shapes: str  # that its inputs may have
    is_fixed: bool  # they have axes, and no extent may vary
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    checks: Sequence[Definition | Apply]  # of the shapes and numbers, and all that follows from those
    views: int  # how many variables it has for arrays
    steps: Sequence[Apply | Repeat]
    kernels: Sequence[Kernel]
