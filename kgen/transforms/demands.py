"""Which elements of its arguments a section of a tensor needs."""

from collections.abc import Container, Iterator
from itertools import accumulate

from kgen.ir import sections
from kgen.ir.sections import Section
from kgen.ir.tensor import Tensor

MOVES = ("slice", "view", "broadcast")  # they compute nothing
BARRIERS = ("fold", "reshape")  # they need the whole of their arguments, and give only the whole of themselves


def arguments(tensor: Tensor, part: Section) -> list[tuple[Tensor, Section]]:
    """For any op but a concatenation. A gather's table is left out."""
    op, args = tensor.op, tensor.args
    if op == "slice":
        return [(args[0], tensor.attribute.then(part))]
    if op == "view":
        return [(args[0], sections.arranged(args[0].shape, tensor.attribute).then(part))]
    if op in BARRIERS:
        return [(arg, sections.whole(arg.shape)) for arg in args]
    return [(arg, part.of_operand(arg.shape)) for arg in args[op == "gather" :]]


def pieces(joined: Tensor, part: Section) -> Iterator[tuple[Tensor, Section]]:
    """Those of a concatenation that the section reaches. It may go past their ends."""
    axis = joined.attribute
    reaches = [step[axis] * (extent - 1) for extent, step in zip(part.shape, part.steps, strict=True)]
    low, high = (part.start[axis] + sum(side(reach, 0) for reach in reaches) for side in (min, max))
    for piece, end in zip(joined.args, _ends(joined), strict=True):
        if (first := end - piece.shape[axis]) <= high and low < end:
            yield piece, part.shifted(axis, -first)


def seams(joined: Tensor, part: Section) -> set[tuple[int, int]] | None:
    """Where the section goes from one piece to the next: each an axis and a position. None if that is no such plane."""
    axis = joined.attribute
    crossing = [own for own, step in enumerate(part.steps) if step[axis]]
    if len(crossing) != 1:
        return None if crossing else set()
    (own,), first = crossing, part.start[axis]
    step = part.steps[own][axis]
    places = (-((first - end) // step) if step > 0 else (first - end) // -step + 1 for end in _ends(joined)[:-1])
    return {(own, place) for place in places if 0 < place < part.shape[own]}


def _ends(joined: Tensor) -> list[int]:
    return list(accumulate(piece.shape[joined.attribute] for piece in joined.args))


def source(tensor: Tensor, ends: Container[Tensor] = ()) -> tuple[Tensor, Section]:
    """What it is a view of, and which section of that. It looks no further than one of the `ends`."""
    part = sections.whole(tensor.shape)
    while tensor.op in MOVES and tensor not in ends:
        ((tensor, part),) = arguments(tensor, part)
    return tensor, part
