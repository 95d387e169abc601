"""The `labels` of `kgen.grouped`, which may have an index, a name and categories of their own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kgen.function import labeller_of
from kgen.interop.labelled.aligned import Aligned, check_levels, no_place
from kgen.ir import shapes

BY_POSITION = (pd.Index, pd.Categorical)  # they have no index of their own


class Groups(NamedTuple):
    labels: Any  # as the op takes them with bare arrays
    size: Any
    names: Callable[[int], Any]  # the index of a result with so many groups


def groups_of(op: str, labels: Any, size: Any, aligned: Aligned | None = None, axis: int = 0) -> Groups:
    """Without `aligned`, the operands have no index, so `labels` goes by position."""
    index = aligned.index_for(labels, axis) if aligned and isinstance(labels, aligned.kinds) else None
    if index is None and aligned and aligned.has_moved:
        raise no_place(op)
    if not (labeller_of(labels) or isinstance(labels, BY_POSITION)):
        return Groups(labels, size, pd.RangeIndex)
    if getattr(labels, "ndim", None) != 1:
        raise ValueError(f"{op}: labels must be a vector, which this {type(labels).__name__} is not")
    series = labels.to_pandas() if hasattr(type(labels), "to_pandas") else pd.Series(labels)
    if index is not None:
        series = _along(op, series, index)
    if isinstance(kind := series.dtype, pd.CategoricalDtype):
        count = len(kind.categories)
        if size is not None and shapes.whole_number(op, "size", size) != count:
            raise ValueError(f"{op}: size is {size}, but labels has {count} categories")
        names = pd.CategoricalIndex(kind.categories, dtype=kind, name=series.name)
        return Groups(series.array.codes, count, lambda _: names.view())
    if not isinstance(kind, np.dtype) or kind.kind not in "iu":
        raise TypeError(f"{op}: labels has dtype {kind}, not one of NumPy's integers; use astype('category')")
    return Groups(series.to_numpy(), size, lambda count: pd.RangeIndex(count, name=series.name))


def _along(op: str, labels: Any, index: Any) -> Any:
    """As in pandas' groupby, they may have more entries than the axis."""
    check_levels(op, [index, labels.index])
    if labels.index.equals(index):
        return labels
    if not labels.index.is_unique:
        raise ValueError(f"{op}: the index of labels differs from the axis's and has duplicates; align them")
    positions = labels.index.get_indexer(index)
    if (positions < 0).any():
        raise ValueError(f"{op}: labels has no entry for {index[positions.argmin()]!r}; reindex it with fill_value=-1")
    return labels.take(positions)
