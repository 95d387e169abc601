"""The gradients of sections and scatters: each value goes back to where it came from."""

import math
from collections.abc import Iterator, Sequence

from kgen import tuning
from kgen.frontend.numpy import creation, joins, views
from kgen.gradients import nodes, terms
from kgen.ir import sections
from kgen.ir.dtypes import INT64
from kgen.ir.sections import Section
from kgen.ir.tensor import Tensor

Part = tuple[Section, Tensor]
Box = tuple[tuple[int, ...], Tensor]  # where it starts, and values with the axes of the array


def spread(x: Tensor, whole: list[Tensor], parts: Sequence[Part], anchors: list[Tensor]) -> Tensor:
    """The sum of `whole` and of each part in its place in `x`. Padding joins the kernel around it."""
    apart = [each for part in parts if 0 not in part[0].shape for each in _without_overlap(*part)]
    may_pad = len(apart) <= tuning.MOST_PADDED and x.op not in nodes.WRITES
    boxes = [_as_box(x, *part) if may_pad else None for part in apart]
    total = terms.added([*whole, *(_padded(x, box) for box in _joined(list(filter(None, boxes))))] or [terms.zeros(x)])
    for part, g in (part for part, box in zip(apart, boxes, strict=True) if not box):
        total = nodes.updated(total, part, terms.added([total.sliced(part), g]), anchors)
    return total


def _without_overlap(part: Section, g: Tensor) -> Iterator[Part]:
    """A broadcast axis is summed, and windows are taken one offset at a time."""
    g = terms.total(g, [k for k, step in enumerate(part.steps) if part.shape[k] > 1 and not any(step)])
    part = part.unrepeated()
    movers = [[k for k, step in enumerate(part.steps) if step[axis]] for axis in range(len(part.start))]
    if not (shared := [k for each in movers if len(each) > 1 for k in each]):
        yield part, g
        return
    axis = min(shared, key=part.shape.__getitem__)
    shape = (*part.shape[:axis], 1, *part.shape[axis + 1 :])
    for offset in range(part.shape[axis]):
        inner = sections.box([offset * (k == axis) for k in range(len(shape))], shape)
        yield from _without_overlap(part.then(inner), g.sliced(inner))


def _as_box(x: Tensor, part: Section, g: Tensor) -> Box | None:
    if any(sum(map(abs, step)) > 1 for step in part.steps):
        return None
    owners = [next((k for k, step in enumerate(part.steps) if step[axis]), None) for axis in range(len(x.dims))]
    g, start = g.arranged(owners), list(part.start)
    for axis, owner in enumerate(owners):
        if owner is not None and part.steps[owner][axis] < 0:
            g, start[axis] = views.along(g, axis, slice(None, None, -1)), start[axis] + 1 - g.shape[axis]
    return tuple(start), g


def _joined(boxes: Sequence[Box]) -> list[Box]:
    """Neighbours become one, as the halves of a split do."""
    found: list[Box] = []
    for start, g in sorted(boxes, key=lambda box: box[0]):
        first, last = found[-1] if found else (start, g)
        apart = [k for k in range(len(start)) if (first[k], last.shape[k]) != (start[k], g.shape[k])]
        if len(apart) == 1 and first[apart[0]] + last.shape[apart[0]] == start[apart[0]]:
            found[-1] = first, joins.joined([last, g], apart[0])
        else:
            found.append((start, g))
    return found


def _padded(x: Tensor, box: Box) -> Tensor:
    start, g = box
    for axis, (first, length) in enumerate(zip(start, x.shape, strict=True)):
        zero, widths = terms.constant(x.symbols, 0, g.dtype), (first, length - first - g.shape[axis])
        before, after = (zero.broadcast_to(x.symbols.fixed((*g.shape[:axis], n, *g.shape[axis + 1 :]))) for n in widths)
        g = joins.joined([before, g, after], axis)
    return g


def are_last(old: Tensor, indices: Sequence[Tensor], anchors: list[Tensor]) -> Tensor:
    """Of the values that a scatter assigns, those that no later one overwrites."""
    symbols, dims = old.symbols, old.symbols.broadcast([x.dims for x in indices])
    numbers = creation.iota(symbols, math.prod(symbols.shape(dims))).reshaped(dims)
    table = terms.constant(symbols, 0, INT64).broadcast_to(old.dims[: len(indices)])
    winners = nodes.gathered(nodes.scattered(table, numbers, indices, False, anchors), indices)
    mask = terms.formula("a == b", a=winners, b=numbers)
    return mask.arranged([*range(len(dims)), *[None] * (len(old.dims) - len(indices))])
