"""How a C kernel is compiled for a call: with the variants that it is likely to take, and its short axis as a constant.

A wrong guess of variants only costs a second compile.
"""

import math
from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from kgen import tuning
from kgen.ir import shapes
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


class Build(NamedTuple):
    layouts: Layouts = Layouts.ALL
    constants: tuple[tuple[str, int], ...] = ()  # macros

    @property
    def flags(self) -> list[str]:
        some = [("KGEN_LAYOUTS", self.layouts)] * (self.layouts != Layouts.ALL)
        return [f"-D{name}={value:d}" for name, value in (*some, *self.constants)]


WHOLE = Build()


def likely(kernel: Kernel, inputs: Sequence[shapes.Extents], along: Along | None) -> Build:
    """For inputs of these shapes, if they are in C order."""
    if kernel.kind != "fold" or kernel.shape or not along:
        return WHOLE
    shape = shapes.broadcast(kernel.name, inputs)
    folded = [axis for axis in range(len(shape)) if along.axes >> axis & 1]
    if not folded:
        return WHOLE
    length, columns = math.prod(shape[axis] for axis in folded), math.prod(shape[folded[-1] + 1 :])
    is_short = 1 < length <= tuning.LONGEST_CONSTANT and math.prod(shape) >= tuning.WORTH_SPECIALISING
    is_one_run = length == math.prod(shape[folded[0] : folded[-1] + 1])
    if is_short and is_one_run and kernel.spec.family != "row":
        is_narrow = 1 < columns < tuning.LONG_AXIS
        return Build(Layouts.BLOCKS | Layouts.PERIODIC_BLOCKS * is_narrow, (("FIXED_B", length),))
    if columns >= tuning.LONG_AXIS:
        return Build(Layouts.COLUMNS | Layouts.BLOCKS * (length <= tuning.LONG_AXIS))
    if columns == 1 and length >= tuning.LONG_AXIS:
        is_short_scan = kernel.spec.family == "scan" and length <= tuning.LONG_SCAN
        return Build(Layouts.ROWS | Layouts.PERIODIC_BLOCKS * is_short_scan)
    return WHOLE


def interleaved(inputs: Sequence[np.ndarray], out: np.ndarray) -> Build:
    """For a large map along whose rows some inputs have every second, third or fourth element."""
    last = max((axis for axis in range(-out.ndim, 0) if out.shape[axis] > 1), default=0)
    if out.size < tuning.WORTH_SPECIALISING or out.strides[last] != out.itemsize or out.shape[last] < tuning.LONG_ROW:
        return WHOLE
    steps = [x.strides[last] / x.itemsize if x.ndim >= -last and x.shape[last] > 1 else 0 for x in inputs]
    spacing = max(steps)
    if spacing not in (2, 3, 4) or not {*steps} <= {0, 1, spacing}:
        return WHOLE
    chosen = sum(1 << k for k, step in enumerate(steps) if step == spacing)
    return Build(constants=(("INTERLEAVED", chosen), ("SPACING", int(spacing))))
