"""Array sections: the elements of an array that a start and strides pick out, whatever its layout in memory."""

from collections.abc import Iterable, Sequence
from operator import mul
from typing import NamedTuple

from kgen.ir.shapes import Extents


class Section(NamedTuple):
    """Its element (i, j, ...) is the array's at `start + i * steps[0] + j * steps[1] + ...`.

    Slices, flips, diagonals, sliding windows, transposes and broadcasts are all sections.
    """

    start: tuple[int, ...]  # on each of the array's axes
    shape: Extents
    steps: tuple[tuple[int, ...], ...]  # for each of its own axes, along each of the array's

    def then(self, inner: "Section") -> "Section":
        """`inner` is a section of this one."""
        columns = [[step[axis] for step in self.steps] for axis in range(len(self.start))]
        start = [first + _dot(inner.start, column) for first, column in zip(self.start, columns, strict=True)]
        return section(start, inner.shape, ([_dot(step, column) for column in columns] for step in inner.steps))

    def of_operand(self, shape: Extents) -> "Section":
        """The same elements of an array that has been broadcast from `shape`."""
        missing = len(self.start) - len(shape)

        def own(place: Sequence[int]) -> tuple[int, ...]:
            return tuple([k * (extent != 1) for k, extent in zip(place[missing:], shape, strict=True)])

        return Section(own(self.start), self.shape, tuple(map(own, self.steps)))

    def shifted(self, axis: int, distance: int) -> "Section":
        return self._replace(start=(*self.start[:axis], self.start[axis] + distance, *self.start[axis + 1 :]))

    def unrepeated(self) -> "Section":
        """With one element where it repeats."""
        return self._replace(
            shape=tuple([n if any(step) else 1 for n, step in zip(self.shape, self.steps, strict=True)])
        )

    def axes(self, shape: Extents) -> tuple[int | None, ...] | None:
        """If it is all of an array of that shape: the array's axis for each of its own, or None for a new one."""
        axes: list[int | None] = []
        for extent, step in zip(self.shape, self.steps, strict=True):
            if any(step) and not (sum(map(abs, step)) == 1 == sum(step) and shape[step.index(1)] == extent):
                return None
            axes.append(step.index(1) if any(step) else None)
        is_whole = sorted(axis for axis in axes if axis is not None) == [k for k, n in enumerate(shape) if n != 1]
        return tuple(axes) if is_whole and not any(self.start) else None

    def in_memory(self, strides: Sequence[int]) -> tuple[int, tuple[int, ...]]:
        """Its offset and its strides, in an array with those."""
        return _dot(self.start, strides), tuple([_dot(step, strides) for step in self.steps])


def section(start: Iterable[int], shape: Extents, steps: Iterable[Iterable[int]]) -> Section:
    """In the one form that all those with the same elements have."""
    start, is_empty = tuple(start), 0 in shape
    still = (0,) * len(start)
    moves = [still if extent == 1 or is_empty else tuple(step) for extent, step in zip(shape, steps, strict=True)]
    return Section(still if is_empty else start, shape, tuple(moves))


def box(start: Sequence[int], shape: Extents) -> Section:
    return section(start, shape, _units(range(len(shape)), len(shape)))


def whole(shape: Extents) -> Section:
    return box([0] * len(shape), shape)


def arranged(shape: Extents, axes: Sequence[int | None]) -> Section:
    """Of an array of that shape: these of its axes, and a new one for each None."""
    extents = tuple([1 if axis is None else shape[axis] for axis in axes])
    return section([0] * len(shape), extents, _units(axes, len(shape)))


def _units(axes: Iterable[int | None], ndim: int) -> list[list[int]]:
    return [[int(k == axis) for k in range(ndim)] for axis in axes]


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(map(mul, a, b))
