"""What a mesh op's `indices` select."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kgen.errors import shorten
from kgen.ir import shapes


class Selection(NamedTuple):
    window: Any  # the NumPy index that makes a view of the data with the slices applied
    indices: dict[int, Any]  # by axis, in order
    shape: shapes.Extents

    @property
    def codes(self) -> bytes:
        """As kgen_numpy_mesh takes them."""
        sizes = {axis: index.itemsize * (-1 if index.dtype.kind == "i" else 1) for axis, index in self.indices.items()}
        return bytes(sizes.get(axis, 0) % 256 for axis in range(len(self.shape)))


def select(op: str, shape: shapes.Extents, indices: Any, as_array: Callable[[Any], Any], *, batched: bool) -> Selection:
    if not isinstance(indices, Mapping):
        raise TypeError(f"{op}: indices must map axes to indices, as in {{0: rows}}, not {shorten(indices)}")
    if batched and not shape:
        raise ValueError(f"{op}: the data needs a batch axis")
    by_axis = {shapes.axis_number(op, axis, len(shape)): index for axis, index in indices.items()}
    if len(by_axis) < len(indices):
        raise ValueError(f"{op}: the axes {list(indices)} name an axis twice")
    if batched and 0 in by_axis:
        raise ValueError(f"{op}: axis 0 is the batch, and cannot be indexed")
    slices, arrays, extents = [slice(None)] * len(shape), {}, list(shape)
    for axis, index in sorted(by_axis.items()):
        if isinstance(index, slice):
            slices[axis], extents[axis] = index, _length(op, axis, index, shape[axis])
        else:
            arrays[axis] = _checked(op, axis, as_array(index), shape[0] if batched else None)
            extents[axis] = arrays[axis].shape[-1]
    return Selection((*slices, ...), arrays, tuple(extents))


def _length(op: str, axis: int, index: slice, extent: int) -> int:
    try:
        return len(range(extent)[index])
    except (TypeError, ValueError) as error:
        raise type(error)(f"{op}: {index} for axis {axis}: {error}") from None


def _checked(op: str, axis: int, array: Any, batch: int | None) -> Any:
    if array.dtype.kind not in "iu":
        raise TypeError(f"{op}: the indices for axis {axis} must be integers, not {array.dtype}")
    if array.ndim == 0 or array.shape[:-1] != (() if batch is None else (batch,)):
        wanted = "a vector" if batch is None else f"a matrix of {batch} rows"
        raise ValueError(f"{op}: the indices for axis {axis} must be {wanted}, not of shape {array.shape}")
    return array


def index_error(op: str, shape: shapes.Extents, selection: Selection) -> IndexError:
    """For the first index on the host that is out of range."""
    for axis, index in selection.indices.items():
        for position in np.argwhere((index < -shape[axis]) | (index >= shape[axis]))[:1].tolist():
            return out_of_range(op, axis, shape[axis], tuple(position), index[tuple(position)])
    return IndexError(f"{op}: an index was out of range, and has been changed since")


def out_of_range(op: str, axis: int, extent: int, position: tuple[int, ...], index: int) -> IndexError:
    place = position[0] if len(position) == 1 else position
    return IndexError(f"{op}: index {index} at position {place} is out of range for axis {axis} of extent {extent}")
