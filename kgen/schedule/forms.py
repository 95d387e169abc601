"""The calls for which one kernel, run on the arrays as they come, gives what a fused function gives."""

from typing import NamedTuple


class Form(NamedTuple):
    """Calls with inputs of one rank. runtime/forms.h says how the C library reads this."""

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
