"""What the C library needs to know of kernels that are no op's own: those of fused functions, and of gradients."""

from collections.abc import Mapping
from typing import NamedTuple

from kgen.ir.dtypes import DType
from kgen.schedule.buffers import Schedule
from kgen.spec.model import Computation


class Form(NamedTuple):
    """Calls with inputs of one rank, for which one kernel gives what a fused function does. See runtime/forms.h."""

    rank: int  # of the inputs together
    shapes: tuple[str, ...]  # for each input, `n` or `1` for each axis, after a `~` if leading ones may be missing
    axes: frozenset[int] = frozenset()  # that are folded, counted from 0; none if `axis` chooses them
    axis: range = range(0)  # the values that it may have; the rank stands for all axes
    least_rank: int = 0  # of a fold's operands, below which Python numbers their axes otherwise


class Interface(NamedTuple):
    """What a fused function's C function needs, besides its kernel."""

    call: str  # that it stands for, as in `kgen generate --add`
    forms: tuple[Form, ...] = ()  # none if any inputs will do
    spans: tuple[frozenset[int], ...] = ()  # for each fold, the inputs that it reads
    refuses_empty: bool = False
    parameter: str = ""  # the function's own for `axis`, if it has one


class Backward(NamedTuple):
    """An op's backward kernels, on arrays of (A, B, C). They may also read B's length, and its positions."""

    spec: Computation
    dtype: DType
    exclusive: bool
    reverse: bool
    inputs: Mapping[str, DType]  # the op's arguments, and the gradient of each result
    schedule: Schedule
