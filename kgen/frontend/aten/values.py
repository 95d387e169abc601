"""An ATen tensor as one of the tensor graph, which may have several axes for each of its own.

A reshape then stores nothing: it splits axes, which is a section, and it only regroups those that it would merge.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from operator import mul
from typing import Any, NamedTuple

from kgen.frontend.numpy import values as numbers
from kgen.frontend.numpy.values import NoKernelError, Scalar, pinned
from kgen.ir import sections
from kgen.ir.dtypes import INT64, DType
from kgen.ir.shapes import Extents
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor

Factors = tuple[Extents, ...]  # of each axis, the outermost first. Only an extent of 1 has a factor of 1


@dataclass
class Call:
    """What a rule knows of its op, besides the arguments."""

    symbols: Symbols
    dtype: DType  # of the first result
    common: DType  # that PyTorch's promotion gives its operands
    faults: list[tuple[Tensor, str]] = field(default_factory=list)  # flags, none of which may be set, and messages

    def number(self, given: Any, dtype: DType) -> Tensor:
        """An integer wraps."""
        held = dtype.working if type(given) is Scalar and dtype.is_float else None
        return numbers.typed(self.symbols, given, held).cast(dtype)

    def parameter(self, number: float, dtype: DType = INT64) -> Tensor:
        """For a number that follows from the shapes, so that others share the kernel."""
        return self.number(Scalar(self.symbols, self.symbols.constant(number)), dtype)


class Value(NamedTuple):
    tensor: Tensor
    factors: Factors

    @classmethod
    def of(cls, tensor: Tensor) -> "Value":
        return cls(tensor, tuple([(extent,) for extent in tensor.shape]))

    @property
    def shape(self) -> Extents:
        return tuple(map(math.prod, self.factors))

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def cast(self, dtype: DType) -> "Value":
        return Value(self.tensor.cast(dtype), self.factors)

    def axis(self, dim: Any) -> int:
        if not self.factors:
            raise NoKernelError("it names an axis of a single number")
        return int(pinned(dim)) % len(self.factors)

    def own_axes(self, axis: int) -> range:
        """The tensor's, for one of its axes."""
        first = sum(map(len, self.factors[:axis]))
        return range(first, first + len(self.factors[axis]))

    def arranged(self, axes: Sequence[int | None]) -> "Value":
        """With these of its axes, and a new one for each None."""
        own = [*chain(*([None] if axis is None else self.own_axes(axis) for axis in axes))]
        tensor = self.tensor if own == list(range(len(self.tensor.dims))) else self.tensor.arranged(own)
        return Value(tensor, tuple([(1,) if axis is None else self.factors[axis] for axis in axes]))

    def with_rank(self, rank: int) -> "Value":
        return self.arranged([*[None] * (rank - len(self.factors)), *range(len(self.factors))])

    def merged(self, *axes: int) -> "Value":
        """With one of the tensor's axes for each of those. It goes through memory if it has more."""
        factors = tuple([(math.prod(own),) if k in axes else own for k, own in enumerate(self.factors)])
        if factors == self.factors:
            return self
        return Value(self.tensor.reshaped(self.tensor.symbols.fixed(flat(factors))), factors)


def flat(factors: Iterable[Extents]) -> Extents:
    return tuple(chain(*factors))


def refinement(ways: Iterable[Extents]) -> Extents | None:
    """The fewest factors that each of several ways to factor a number can be grouped from, if there are any."""
    cuts = sorted({1, *chain(*(accumulate(reversed(way), mul) for way in ways))})
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return None
    return tuple([outer // inner for inner, outer in pairwise(cuts)][::-1]) or (1,)


def splitting(shape: Extents, finer: Extents) -> sections.Section:
    """All of an array, with its axes split into those."""
    left, axis, steps = 1, -1, []
    for extent in finer:
        while left == 1 < extent:
            left = shape[axis := axis + 1]
        left //= extent
        steps.append([left * (k == axis) for k in range(len(shape))])
    return sections.section([0] * len(shape), finer, steps)


def split(x: Tensor, finer: Extents) -> Tensor:
    if finer == x.shape:
        return x
    part = splitting(x.shape, finer)
    return x.sliced(part) if (axes := part.axes(x.shape)) is None else x.arranged(axes)


def reshaped(x: Value, shape: Extents) -> Value:
    if not (finer := refinement([x.tensor.shape, shape])):
        return Value.of(x.tensor.reshaped(x.tensor.symbols.fixed(shape)))
    left, factors = list(finer), list[Extents]()
    for extent in shape:
        own: Extents = ()
        while math.prod(own) < extent:
            own += (left.pop(0),)
        factors.append(own or (1,))
    return Value(split(x.tensor, flat(factors)), tuple(factors))


def aligned(operands: Sequence[Value], apart: int | None = None) -> tuple[list[Tensor], Factors]:
    """Their tensors, which broadcast together, and the factors of that. The axis `apart` is each one's own."""
    rank = max(len(x.factors) for x in operands)
    operands, factors = [x.with_rank(rank) if x.factors else x for x in operands], list[Extents]()
    for axis in range(rank):
        common = None if axis == apart else refinement([x.factors[axis] for x in operands if x.factors])
        if not common:
            operands = [x.merged(axis) for x in operands]
        factors.append(common or max(x.factors[axis] for x in operands if x.factors))

    def lined_up(x: Value) -> Tensor:
        pairs = enumerate(zip(x.factors, factors, strict=False))
        return split(x.tensor, flat(own * len(each) if own == (1,) or k == apart else each for k, (own, each) in pairs))

    return list(map(lined_up, operands)), tuple(factors)


def expanded(x: Value, factors: Factors) -> Value:
    """Broadcast to a shape, whose axes have those factors where it repeats."""
    x = x.with_rank(len(factors))
    pairs = list(zip(x.factors, factors, strict=True))
    factors = tuple([each if own == (1,) else own for own, each in pairs])
    tensor = split(x.tensor, flat(own * len(each) if own == (1,) else own for own, each in pairs))
    return Value(tensor.broadcast_to(tensor.symbols.fixed(flat(factors))), factors)


def whole(shape: Any) -> Factors:
    return tuple([(extent,) for extent in pinned(shape)])
