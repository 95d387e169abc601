"""Series and DataFrames. As in pandas' arithmetic, and in NumPy's, a Series meets a DataFrame's last axis."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from kgen.interop.labelled.aligned import Aligned, Change, Run, check_dtype, check_levels, filled, no_nan, no_order
from kgen.ir import dtypes
from kgen.runtime import arrays

_DIMS = ("index", "columns")


class Pandas(Aligned):
    kinds = (pd.Series, pd.DataFrame)

    def __init__(self, op: str, given: Sequence[Any], *, is_fold: bool) -> None:
        for x in given:
            _check_dtypes(op, x)
        self._op, self._ranked = op, sorted(given, key=lambda x: -x.ndim)  # a frame's labels come before a Series'
        self.dims = _DIMS[: self._ranked[0].ndim]
        self._axes = [
            _joined(op, self.dims[k], [x.axes[k] for x in self._ranked if x.ndim >= -k], is_fold)
            for k in range(-len(self.dims), 0)
        ]
        self._operands = [_reindexed(op, x, self._axes[-x.ndim :]) for x in given]
        self.shape = tuple(map(len, self._axes))
        self.has_moved = any(x is not y for x, y in zip(given, self._operands, strict=True))

    def index_for(self, labels: Any, axis: int) -> Any:
        return self._axes[axis]

    def apply(self, run: Run, inputs: Sequence[Any], change: Change) -> list[Any]:
        if change.keepdims:
            raise ValueError(f"{self._op}: pandas has no label for the axis that keepdims keeps; leave that out")
        if not all(x is None or type(x) in arrays.NUMBERS or isinstance(x, np.ndarray) for x in inputs):
            raise TypeError(f"{self._op}: beside pandas' objects, an array must be in memory on the host")
        given, runs = filled(inputs, self._operands), [] if 1 in change.axes else self._alike()
        if len(runs) < 2:
            return [self._labelled(_wrapped(x), change) for x in run([_bare(x) for x in given])]
        made = [run([_bare(_columns(x, positions)) for x in given]) for positions in runs]
        order = np.argsort(np.concatenate(runs))
        return [self._labelled(_side_by_side(parts, order), change) for parts in zip(*made, strict=True)]

    def _alike(self) -> list[list[int]]:
        """The positions of the columns, in sets within which no frame's dtype varies."""
        found: dict[Hashable, list[int]] = defaultdict(list)
        for position, kinds in enumerate(zip(*(x.dtypes for x in self._operands if x.ndim == 2), strict=True)):
            found[kinds].append(position)
        return list(found.values())

    def _labelled(self, result: Any, change: Change) -> Any:
        if not result.ndim:
            return result
        axes, lead = [index.view() for index in self._axes], self._ranked[0]
        if change.groups:
            axes[change.axes[0]] = change.groups(result.shape[change.axes[0]])
        elif change.reduces:
            axes = [index for k, index in enumerate(axes) if k not in change.axes]
        for dim, index in zip(_DIMS, axes, strict=False):
            setattr(result, dim, index)
        result = (lead._constructor if result.ndim == lead.ndim else lead._constructor_sliced)(result)
        for x in self._ranked:
            result = result.__finalize__(x)
        if lead.ndim == 1:
            result.name = lead.name if len({x.name for x in self._ranked}) == 1 else None
        return result


def _check_dtypes(op: str, x: Any) -> None:
    if x.ndim == 1:
        check_dtype(op, "Series", x.name, x.dtype)
    else:
        for dtype, column in dict(zip(x.dtypes, x.columns, strict=True)).items():
            check_dtype(op, "column", column, dtype)


def _joined(op: str, dim: Hashable, indexes: Sequence[Any], is_fold: bool) -> Any:
    first = indexes[0]
    check_levels(op, indexes)
    if all(first.equals(x) for x in indexes):
        return first
    if not all(x.is_unique for x in indexes):
        raise ValueError(f"{op}: the operands' labels along {dim!r} differ and have duplicates; align them")
    joined = reduce(lambda a, b: a if a.equals(b) else a.join(b, how="outer"), indexes)
    if is_fold and any(len(x) != len(joined) for x in indexes):
        raise no_order(op, dim)
    return first if is_fold else joined


def _reindexed(op: str, x: Any, axes: Sequence[Any]) -> Any:
    """`x` itself if it has those labels already. Else it has NaN at the new ones."""
    for dim, index in zip(_DIMS, axes, strict=False):
        if not (own := getattr(x, dim)).equals(index):
            if index.dtype == object:  # else an interval would match the points in it, and a date its spelling
                x = x.set_axis(own.astype(object), axis=dim)
            x = x.reindex(**{dim: index})
            if np.dtype(object) in _dtypes(x):
                raise no_nan(op)
    return x


def _dtypes(x: Any) -> set[np.dtype]:
    return {x.dtype} if x.ndim == 1 else set(x.dtypes)


def _common(kinds: set[np.dtype]) -> np.dtype | None:
    """Unlike pandas' own, it is never object."""
    return dtypes.promote(*map(arrays.dtype_of, kinds)).numpy if kinds else None


def _columns(x: Any, positions: list[int]) -> Any:
    return x if np.shape(x)[-1:] in ((), (1,)) else x.take(positions, axis=x.ndim - 1)


def _bare(x: Any) -> Any:
    return x.to_numpy(_common(_dtypes(x))) if isinstance(x, Pandas.kinds) else x


def _wrapped(array: Any) -> Any:
    return Pandas.kinds[array.ndim - 1](array, copy=False) if array.ndim else array


def _side_by_side(parts: Sequence[Any], order: Any) -> Any:
    """A Series has one dtype, and a DataFrame one for each column."""
    if parts[0].ndim == 1:
        return _wrapped(np.concatenate(parts, dtype=_common({x.dtype for x in parts}))[order])
    return pd.concat(map(_wrapped, parts), axis=1, ignore_index=True).take(order, axis=1)
