"""The axes of a CUDA launch: put in memory order, merged, and packed as layout.cuh declares them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from kgen.ir.dtypes import DType

MAX_AXES = 16
PACK_BYTES = 16
TILE_WIDTH, TILE_HEIGHT = 8, 32  # a warp then uses at least four neighbours of an operand, whichever way that lies


class Strided(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]: ...


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # for each operand, in bytes


class Part(NamedTuple):
    offsets: tuple[int, ...]  # of each operand, in bytes
    axes: list[Axis]


def pack_length(dtypes: Iterable[DType]) -> int:
    """How many elements a thread moves at once."""
    return PACK_BYTES // max(dtype.size for dtype in dtypes)


def line_up(shape: Sequence[int], operands: Sequence[Strided]) -> list[Axis]:
    """The axes of `shape`, to which the operands broadcast."""
    columns = [
        [0] * (len(shape) - len(x.shape)) + [stride * (n != 1) for n, stride in zip(x.shape, x.strides, strict=True)]
        for x in operands
    ]
    return [Axis(extent, tuple(strides)) for extent, *strides in zip(shape, *columns, strict=True)]


def distance(axis: Axis, operand: int) -> float:
    """How far apart an operand's elements are. Broadcast axes count as the farthest."""
    return abs(axis.strides[operand]) or math.inf


def in_memory_order(axes: Iterable[Axis], lead: int) -> list[Axis]:
    return sorted(axes, key=lambda axis: -distance(axis, lead))


def joined(outer: Axis, inner: Axis) -> Axis | None:
    """The two as one, if every operand walks them so."""
    continues = outer.strides == tuple(stride * inner.extent for stride in inner.strides)
    return Axis(outer.extent * inner.extent, inner.strides) if continues else None


def merge(axes: Iterable[Axis], operands: int) -> list[Axis]:
    """As few axes as will do, and at least one."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and (both := joined(merged[-1], axis)):
            merged[-1] = both
        elif axis.extent != 1:
            merged.append(axis)
    return merged or [Axis(1, (0,) * operands)]


def in_tiles(axes: list[Axis]) -> list[Part]:
    """Where an operand lies across the last axis: whole tiles, and then the strips at their edges."""
    *outer, inner = axes
    across = [
        d
        for k, stride in enumerate(inner.strides)
        for d, axis in enumerate(outer)
        if 0 < abs(axis.strides[k]) < abs(stride) and axis.extent >= TILE_HEIGHT
    ]
    if not across or inner.extent < 4 * TILE_WIDTH or len(axes) + 2 > MAX_AXES:
        return [Part((0,) * len(inner.strides), axes)]
    rows = outer.pop(across[0])
    (bands, band, below), (tiles, tile, beside) = _split(rows, TILE_HEIGHT), _split(inner, TILE_WIDTH)
    whole_rows = rows._replace(extent=rows.extent - below.extent)
    parts = [
        Part((0,) * len(inner.strides), [*outer, bands, tiles, band, tile]),
        Part(_past(tiles), [*outer, whole_rows, beside]),
        Part(_past(bands), [*outer, below, inner]),
    ]
    return [part for part in parts if size_of(part.axes)]


def _split(axis: Axis, length: int) -> tuple[Axis, Axis, Axis]:
    """Its whole pieces of that length, one of those, and what is left over."""
    pieces = Axis(axis.extent // length, tuple(stride * length for stride in axis.strides))
    return pieces, axis._replace(extent=length), axis._replace(extent=axis.extent % length)


def _past(axis: Axis) -> tuple[int, ...]:
    return tuple(stride * axis.extent for stride in axis.strides)


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def fits_32_bits(axes: Sequence[Axis]) -> bool:
    """Whether positions and offsets do, with room for the last block's idle threads."""
    reaches = zip(*([abs(stride) * axis.extent for stride in axis.strides] for axis in axes), strict=True)
    return max(size_of(axes), *map(sum, reaches)) < 2**31 - 2**16


def is_packed(axes: Sequence[Axis], operand: int, address: int, itemsize: int, pack: int) -> bool:
    """Whether the operand is dense along the last axis, and each of those rows is aligned for packs."""
    starts = [address, *(axis.strides[operand] for axis in axes[:-1])]
    return axes[-1].strides[operand] == itemsize and not any(start % (pack * itemsize) for start in starts)


def axis_words(axis: Axis, bits: int) -> list[int]:
    """Positions under 2 ** (bits - 1) are divided by the extent with a multiplication and a shift."""
    extent = max(1, axis.extent)
    shift = (extent - 1).bit_length()
    return [extent, (((1 << shift) - extent) << bits) // extent + 1, shift, *axis.strides]


def layout_words(op: str, axes: Sequence[Axis], bits: int, repeats: int = 1) -> list[int]:
    if len(axes) > MAX_AXES:
        raise ValueError(f"{op}: on a device at most {MAX_AXES} axes can be walked apart, not {len(axes)}")
    words = [word for axis in reversed(axes) for word in axis_words(axis, bits)]
    return [size_of(axes) * repeats, len(axes), *words, *[0] * (len(words) // len(axes) * (MAX_AXES - len(axes)))]
