"""A backward pass's kernels and temporaries, as runtime/sequence.h has them."""

from collections.abc import Sequence
from typing import NamedTuple

from kgen.schedule.buffers import Buffer
from kgen.schedule.forms import Backward
from kgen.spec.model import Reduce


class Launches(NamedTuple):
    flags: str
    slots: list[tuple[str, str, int]]  # each a name, a kind and the size of an element
    steps: list[tuple[str, str, list[int]]]  # each a kernel's kind, its descriptor and its operands' slots


def sequence_of(backward: Backward, labels: Sequence[str], flags: str) -> Launches:
    """`labels` are those of the function's inputs and outputs."""
    spec, dtype, _, _, given, schedule = backward
    kinds = ["FOLDED" if isinstance(spec, Reduce) and name not in spec.args else "WHOLE" for name in given]
    slots = [(label, kind, x.size) for label, kind, x in zip(labels, kinds, given.values(), strict=False)]
    slots += [(label, "WHOLE", dtype.size) for label in labels[len(given) :]]
    places = {buffer: len(given) + k for k, buffer in enumerate(schedule.results)}

    def slot(buffer: Buffer) -> int:
        if buffer.parameter is not None and buffer.parameter < len(given):
            return buffer.parameter
        if buffer not in places:
            places[buffer] = len(slots)
            slots.append(_temporary(buffer))
        return places[buffer]

    steps = []
    for step in schedule.steps:
        buffers = [*(x.buffer for x in step.inputs), *(x.buffer for x in step.outputs)]
        steps.append(("fold" if step.axes else "map", f"{step.kernel.symbol}_kernel", list(map(slot, buffers))))
    return Launches(flags, slots, steps)


def _temporary(buffer: Buffer) -> tuple[str, str, int]:
    """A kernel that reads nothing gets the length too."""
    if not buffer.maker:
        return buffer.name, "POSITIONS" if buffer.dims else "LENGTH", 8
    return buffer.name, "FOLDED" if len(buffer.dims) < 2 or buffer.dims[-2] is None else "WHOLE", buffer.dtype.size
