"""The errors of a grouped fold that depend on its labels."""

from typing import Any

import numpy as np


def out_of_range(op: str, label: int, size: int, position: int | None = None) -> IndexError:
    place = "" if position is None else f" at position {position}"
    return IndexError(f"{op}: label {label}{place} is out of range for {size} groups, and is not -1 for none")


def empty(op: str, group: int) -> ValueError:
    return ValueError(f"{op}: group {group} is empty, so it has no result; give `fill` for it")


def refuse(op: str, labels: Any, size: int) -> None:
    """Once a kernel has found fault with them, this finds which."""
    labels = labels.ravel()
    for position in np.flatnonzero((labels < -1) | (labels >= size))[:1]:
        raise out_of_range(op, labels[position], size, position)
    for group in np.flatnonzero(np.bincount(labels.astype(np.int64) + 1, minlength=size + 1)[1:] == 0)[:1]:
        raise empty(op, group)
