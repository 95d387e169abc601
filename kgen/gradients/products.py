"""NumPy's products of arrays, each as matrix products between views and sums."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from kgen.frontend.numpy import reductions, ufuncs, views
from kgen.frontend.numpy.values import NoKernelError, pinned
from kgen.ir import dtypes, shapes
from kgen.ir.tensor import Tensor

Multiply = Callable[[Tensor, Tensor], Tensor]  # two stacks of matrices
Labels = Sequence[Hashable]  # of an array's axes


def contracted(multiply: Multiply, operands: Sequence[tuple[Tensor, Labels]], result: Labels) -> Tensor:
    """The operands' product, summed over the labels that the result lacks. An axis of 1 is broadcast."""
    symbols, extents = operands[0][0].symbols, dict[Hashable, int]()
    dtype = dtypes.promote(*(x.dtype for x, _ in operands))
    for x, labels in operands:
        for label, extent in zip(labels, symbols.fix(x.dims), strict=True):
            if 1 not in (extent, known := extents.get(label, 1)) and extent != known:
                raise ValueError(
                    f"{symbols.name}: cannot multiply arrays of the shapes {[x.shape for x, _ in operands]}"
                )
            extents[label] = known if extent == 1 else extent
    (a, own), *others = [_distinct(x.cast(dtype), labels) for x, labels in operands]
    while others:
        (b, theirs), *others = others
        later = {*result, *(label for _, labels in others for label in labels)}
        (a, own), (b, theirs) = _summed(a, own, {*later, *theirs}), _summed(b, theirs, {*later, *own})
        batch, inner = ([k for k in own if k in theirs and (k in later) == stays] for stays in (True, False))
        rows, columns = [k for k in own if k not in theirs], [k for k in theirs if k not in own]
        labels = [*batch, *rows, *columns]
        if inner and rows and columns:
            stacks = (
                _grouped(a, own, [batch, rows, inner], extents),
                _grouped(b, theirs, [batch, inner, columns], extents),
            )
            a, own = views.reshape(multiply(*stacks), [extents[k] for k in labels]), labels
        else:
            both = (_lined_up(x, each, [*labels, *inner]) for x, each in ((a, own), (b, theirs)))
            a, own = _summed(ufuncs.call(np.multiply, *both), [*labels, *inner], later)
    return _lined_up(*_summed(a, own, set(result)), result).copied()


def _distinct(x: Tensor, labels: Labels) -> tuple[Tensor, list[Hashable]]:
    """Without its axes of 1, and with a diagonal for each label that repeats."""
    long = [k for k, dim in enumerate(x.dims) if dim is not None]
    x, own = x.arranged(long), [labels[k] for k in long]
    while twins := [(own.index(label), k) for k, label in enumerate(own) if own.index(label) < k]:
        x = views.probed(np.diagonal, x, 0, *twins[0]).results[0]
        own = [*(label for k, label in enumerate(own) if k not in twins[0]), own[twins[0][0]]]
    return x, own


def _summed(x: Tensor, labels: Labels, kept: set[Hashable]) -> tuple[Tensor, list[Hashable]]:
    axes = tuple([k for k, label in enumerate(labels) if label not in kept])
    return reductions.total(np.add, x, axes, x.dtype.numpy) if axes else x, [label for label in labels if label in kept]


def _lined_up(x: Tensor, labels: Labels, wanted: Labels) -> Tensor:
    return x.arranged([labels.index(label) if label in labels else None for label in wanted])


def _grouped(x: Tensor, labels: Labels, groups: Sequence[Labels], extents: dict[Hashable, int]) -> Tensor:
    batch, *others = groups
    shape = [*(extents[k] for k in batch), *(math.prod(extents[k] for k in group) for group in others)]
    return views.reshape(_lined_up(x, labels, [k for group in groups for k in group]), shape)


def _check_lengths(a: Tensor, b: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
    if any(a.shape[i] != b.shape[j] for i, j in pairs):
        raise ValueError(f"{a.symbols.name}: cannot multiply arrays of the shapes {a.shape} and {b.shape}")


def matmul(multiply: Multiply, a: Tensor, b: Tensor) -> Tensor:
    if not (a.dims and b.dims):
        raise ValueError(f"{a.symbols.name}: a matrix product takes no single number")
    _check_lengths(a, b, [(-1, -min(2, len(b.dims)))])
    left, right = [*range(2 - len(a.dims), 0), "i", "k"][-len(a.dims) :], [*range(2 - len(b.dims), 0), "k", "j"]
    right = right[: len(b.dims)]
    stack = range(2 - max(len(a.dims), len(b.dims)), 0)
    return contracted(multiply, [(a, left), (b, right)], [*stack, *(k for k in "ij" if k in (*left, *right))])


def tensordot(multiply: Multiply, a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    axes = pinned(axes)
    sides: Any = map(np.atleast_1d, axes) if type(axes) in (tuple, list) else (range(-axes, 0), range(axes))
    ours, theirs = (
        [shapes.axis_number(a.symbols.name, k, len(x.dims)) for k in side]
        for x, side in zip((a, b), sides, strict=True)
    )
    _check_lengths(a, b, list(zip(ours, theirs, strict=True)))
    left = list(range(len(a.dims)))
    right = [ours[theirs.index(k)] if k in theirs else len(left) + k for k in range(len(b.dims))]
    return contracted(multiply, [(a, left), (b, right)], [k for k in (*left, *right) if k not in ours])


def dot(multiply: Multiply, a: Tensor, b: Tensor) -> Tensor:
    return tensordot(multiply, a, b, (-1, -min(2, len(b.dims))) if a.dims and b.dims else 0)


def inner(multiply: Multiply, a: Tensor, b: Tensor) -> Tensor:
    return tensordot(multiply, a, b, (-1, -1) if a.dims and b.dims else 0)


def vdot(multiply: Multiply, a: Tensor, b: Tensor) -> Tensor:
    return tensordot(multiply, views.flat(a), views.flat(b), 1)


def trace(multiply: Multiply, a: Tensor, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    return reductions.total(np.add, views.probed(np.diagonal, a, offset, axis1, axis2).results[0], -1)


def einsum(multiply: Multiply, text: Any, *arrays: Tensor, optimize: Any = False) -> Tensor:
    if type(text) is not str:
        raise NoKernelError("its subscripts are lists")
    np.einsum(text, *(np.zeros((1,) * len(x.dims)) for x in arrays))  # raises as NumPy does
    given, arrow, result = text.replace(" ", "").replace("...", ".").partition("->")

    def labels(word: str, ndim: int) -> list[Hashable]:
        return [label for letter in word for label in (range(len(word) - 1 - ndim, 0) if letter == "." else [letter])]

    operands = [(x, labels(word, len(x.dims))) for x, word in zip(arrays, given.split(","), strict=True)]
    stack = max(sum(type(label) is int for label in each) for _, each in operands)
    result = result if arrow else "." + "".join(sorted(k for k in given if k.isalpha() and given.count(k) == 1))
    return contracted(multiply, operands, labels(result, len(result) - 1 + stack))


FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    operator.matmul: matmul,
    **{getattr(np, each.__name__): each for each in (matmul, tensordot, dot, inner, vdot, trace, einsum)},
}
