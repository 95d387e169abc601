"""What each library of labelled arrays has to say about a call."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.runtime import arrays

Run = Callable[[Sequence[Any]], tuple[Any, ...]]  # the op, from bare inputs to bare results


class Change(NamedTuple):
    """What an op does to its operands' axes."""

    axes: tuple[int, ...] = ()  # along which elements meet
    reduces: bool = False  # so that those lose their labels
    keepdims: bool = False
    groups: Callable[[int], Any] | None = None  # the labels for so many groups, which take the axis's place


class Aligned:
    """The labelled inputs of a call, brought to the same labels.

    Those of a fold keep the first one's order, since that may decide the result. Others are joined as in arithmetic.
    """

    kinds: tuple[type, ...]
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    has_moved: bool  # some element is no longer at the position that it had

    def __init__(self, op: str, given: Sequence[Any], *, is_fold: bool) -> None:
        raise NotImplementedError

    def index_for(self, labels: Any, axis: int) -> Any:
        """The index with which the labels of groups are aligned, or None if the library takes them by position."""
        raise NotImplementedError

    def apply(self, run: Run, inputs: Sequence[Any], change: Change) -> list[Any]:
        """The labelled results. `inputs` are all of the op's, with None in place of each labelled one."""
        raise NotImplementedError


def filled(inputs: Sequence[Any], bare: Sequence[Any]) -> list[Any]:
    rest = iter(bare)
    return [next(rest) if x is None else x for x in inputs]


def check_dtype(op: str, kind: str, name: Hashable, dtype: Any) -> None:
    if isinstance(dtype, np.dtype) and arrays.known_dtype(dtype):
        return
    problem = f"{op}: the {kind}{f' {name!r}' * (name is not None)} has dtype {dtype}"
    if dtype.kind in "biuf":
        advice = "use astype('float64'), in which missing values are NaN, or fillna and then astype to a NumPy dtype"
        raise TypeError(f"{problem}, which kernels cannot read; {advice}")
    raise TypeError(f"{problem}, not a float, integer or bool; leave it out, or convert it with astype")


def check_levels(op: str, indexes: Sequence[Any]) -> None:
    """Between MultiIndexes, `equals` and `reindex` go by the levels' positions."""
    if any(x.nlevels > 1 for x in indexes) and any(x.names != indexes[0].names for x in indexes):
        levels = " and ".join(str(list(x.names)) for x in indexes)
        raise ValueError(f"{op}: indexes have different levels, {levels}; align them")


def no_place(op: str) -> ValueError:
    return ValueError(f"{op}: the operands' labels differ, so an array without any has no place; label it too")


def no_nan(op: str) -> TypeError:
    return TypeError(f"{op}: the operands' labels differ, and bools have no NaN; align them with a fill_value")


def no_order(op: str, dim: Hashable) -> ValueError:
    return ValueError(f"{op}: the operands have different labels along {dim!r}, so a fold has no order; align them")
