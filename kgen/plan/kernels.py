"""What identifies a kernel, and which kernels a spec has."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from kgen.spec.dtypes import DType
from kgen.spec.model import Fold, Scan, Shape, Spec

SHORT_LIMIT = 2**31 - 1  # the longest B whose positions, and a mark for "none", fit in int32


class Kernel(NamedTuple):
    """One source file: an op for one dtype, with every flag decided."""

    spec: Spec
    dtype: DType
    stored: tuple[DType, ...] = ()  # of the arguments in memory, unless all are `dtype`
    exclusive: bool = False
    reverse: bool = False
    shape: Shape | None = None
    long: bool = False  # positions are held in 64 bits

    @property
    def name(self) -> str:
        parts = [self.spec.name, self.dtype.name]
        if self.stored:
            parts += ["from", *(dtype.name for dtype in self.stored)]
        parts += [flag for flag in ("exclusive", "reverse", "long") if getattr(self, flag)]
        if self.shape:
            parts += [f"{axis}{extent}" for axis, extent in self.shape._asdict().items() if extent]
        return "_".join(parts)

    @property
    def symbol(self) -> str:
        return f"kgen_{self.name}"

    @property
    def path(self) -> str:
        """Its place in a package's `c` folder."""
        return f"{self.spec.family}/{self.spec.name}/{self.name}.c"


def widening(spec: Fold, given: tuple[DType, ...], dtype: DType) -> tuple[DType, ...]:
    """`Kernel.stored` for a fold: the conversions that an op makes by default are part of its loop."""
    first = given[0]
    by_default = first != dtype and set(given) == {first} and spec.resolve(first) == dtype
    return given if by_default else ()


def kernels_of(spec: Spec, dtype: DType) -> Iterator[Kernel]:
    """The kernels that calls on arrays of `dtype` use. Rarer ones are rendered when they are needed."""
    if not isinstance(spec, Fold):
        yield Kernel(spec, dtype)
        return
    flags = (False, True) if isinstance(spec, Scan) else (False,)
    for computed in dict.fromkeys((dtype, spec.resolve(dtype) or dtype)):
        stored = widening(spec, (dtype,) * len(spec.args), computed)
        for exclusive, reverse, shape in product(flags, flags, (None, *spec.shapes)):
            yield Kernel(spec, computed, stored, exclusive, reverse, shape)
