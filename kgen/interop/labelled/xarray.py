"""DataArrays, whose axes meet by name. What one wraps goes to the op as it is, so a Dask array stays lazy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from kgen.interop.labelled.aligned import Aligned, Change, Run, check_dtype, filled, no_nan, no_order


class Xarray(Aligned):
    kinds = (xr.DataArray, xr.Dataset)

    def __init__(self, op: str, given: Sequence[Any], *, is_fold: bool) -> None:
        for x in given:
            if isinstance(x, xr.Dataset):
                raise TypeError(f"{op}: cannot take a Dataset; pass one of its variables, or use Dataset.map")
            check_dtype(op, "DataArray", x.name, x.dtype)
        options, self._op = xr.get_options(), op
        aligned = _aligned(op, given, "left" if is_fold else options["arithmetic_join"])
        self.has_moved = not all(map(_has_same_labels, given, aligned))
        if is_fold and self.has_moved:
            for x, shared in zip(given, _aligned(op, given, "inner"), strict=True):
                for dim in (dim for dim in x.dims if x.sizes[dim] != shared.sizes[dim]):
                    raise no_order(op, dim)
        if any(x.dtype == object for x in aligned):
            raise no_nan(op)

        # xarray itself lines up the axes, and merges the coordinates and attributes, for a result that takes no memory.
        keep_attrs = options["keep_attrs"] is not False and "drop_conflicts"
        self._like = xr.apply_ufunc(self._note, *aligned, dask="allowed", keep_attrs=keep_attrs)
        self._name = given[0].name if len({x.name for x in given}) == 1 else None
        self.dims, self.shape = self._like.dims, self._like.shape

    def _note(self, *bare: Any) -> Any:
        self._bare = bare
        return np.broadcast_to(False, np.broadcast_shapes(*(x.shape for x in bare)))

    def index_for(self, labels: Any, axis: int) -> Any:
        dim = self.dims[axis]
        if (along := tuple(labels.dims)) != (dim,):
            raise ValueError(f"{self._op}: labels lies along {along}, but the axis is {dim!r}; set axis= to match")
        return self._like.get_index(dim) if dim in labels.xindexes and dim in self._like.xindexes else None

    def apply(self, run: Run, inputs: Sequence[Any], change: Change) -> list[Any]:
        return [self._labelled(result, change) for result in run(filled(inputs, self._bare))]

    def _labelled(self, result: Any, change: Change) -> Any:
        dims, coords = list(self.dims), self._like.coords
        if change.reduces:
            lost = [dims[k] for k in change.axes]
            rest = coords.to_dataset().drop_dims(lost, errors="ignore")
            if change.groups:
                groups = change.groups(result.shape[change.axes[0]])
                dim = dims[change.axes[0]] = "group" if groups.name is None else groups.name
                if dims.count(dim) > 1:
                    raise ValueError(f"{self._op}: there is a dimension {dim!r} already; give labels another name")
                rest = rest.assign_coords({dim: groups.rename(dim)})
            elif not change.keepdims:
                dims = [dim for dim in dims if dim not in lost]
            coords = rest.coords
        labelled = xr.DataArray(result, coords, dims, attrs=self._like.attrs)
        labelled.name = self._name  # the constructor would take a Dask array's for None
        return labelled


def _aligned(op: str, given: Sequence[Any], join: str) -> Any:
    try:
        return xr.align(*given, join=join, copy=False)
    except ValueError as error:
        raise ValueError(f"{op}: {error}") from None


def _has_same_labels(before: Any, after: Any) -> bool:
    return all(index.equals(after.xindexes[name]) for name, index in before.xindexes.items())
