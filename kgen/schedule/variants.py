"""Which variants of a fold's C kernel a call is likely to take. A wrong guess only costs a second compile."""

import math
from collections.abc import Sequence
from enum import IntFlag
from itertools import zip_longest

from kgen import tuning
from kgen.schedule.buffers import Along
from kgen.schedule.kernels import Kernel


class Layouts(IntFlag):
    """As in abi.h."""

    ROWS = 1
    COLUMNS = 2
    BLOCKS = 4
    PERIODIC = 8
    PERIODIC_BLOCKS = 16
    FIXED = 32
    ALL = 63


def likely(kernel: Kernel, shapes: Sequence[Sequence[int] | None], along: Along | None) -> Layouts:
    """For operands of these shapes, if they are in C order."""
    shape = [max(extents) for extents in zip_longest(*(reversed(x or ()) for x in shapes), fillvalue=1)][::-1]
    folded = [axis for axis in range(len(shape)) if along and along.axes >> axis & 1]
    if kernel.kind != "fold" or kernel.shape or not folded:
        return Layouts.ALL
    length, columns = math.prod(shape[axis] for axis in folded), math.prod(shape[folded[-1] + 1 :])
    if columns >= tuning.LONG_AXIS:
        return Layouts.COLUMNS | Layouts.BLOCKS * (length <= tuning.LONG_AXIS)
    if columns == 1 and length >= tuning.LONG_AXIS:
        return Layouts.ROWS | Layouts.PERIODIC_BLOCKS * (kernel.spec.family == "scan" and length <= tuning.LONG_SCAN)
    return Layouts.ALL
