"""What identifies a kernel, and which kernels a spec has."""

import hashlib
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from kgen.spec.dtypes import DType, select
from kgen.spec.model import Fold, Mesh, Scan, Shape, Spec

SHORT_LIMIT = 2**31 - 1  # the longest B whose positions, and a mark for "none", fit in int32
TARGETS = {"c": "c", "cuda": "cu"}  # and the ends of their files' names


class _Indices(Spec):
    family = "indices"


INDICES = _Indices(name="indices", dtypes=select("int"), doc="Checks the indices of a mesh op, and settles repeats.")


class Kernel(NamedTuple):
    """One source file: an op for one dtype, with every flag decided."""

    spec: Spec
    dtype: DType
    stored: tuple[DType, ...] = ()  # of the arguments in memory, unless all are `dtype`
    exclusive: bool = False
    reverse: bool = False
    shape: Shape | None = None
    long: bool = False  # positions are held in 64 bits
    target: str = "c"
    memory: tuple[DType, ...] = ()  # on CUDA, of every operand, where one is converted as it is loaded or stored

    @property
    def name(self) -> str:
        parts = [self.spec.name, self.dtype.name]
        if self.stored:
            parts += ["from", *(dtype.name for dtype in self.stored)]
        parts += [flag for flag in ("exclusive", "reverse", "long") if getattr(self, flag)]
        if self.memory:
            parts += ["on", *(dtype.name for dtype in self.memory)]
        if self.shape:
            parts += [f"{axis}{extent}" for axis, extent in self.shape._asdict().items() if extent]
        name = "_".join(parts)
        return name if len(name) <= 160 else f"{name[:140]}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"

    @property
    def symbol(self) -> str:
        return f"kgen_{self.name}"

    @property
    def path(self) -> str:
        """Its place in a package's folder for its target."""
        return f"{self.spec.family}/{self.spec.name}/{self.name}.{TARGETS[self.target]}"


def widening(spec: Fold, given: tuple[DType, ...], dtype: DType) -> tuple[DType, ...]:
    """`Kernel.stored` for a fold: the conversions that an op makes by default are part of its loop."""
    first = given[0]
    by_default = first != dtype and set(given) == {first} and spec.resolve(first) == dtype
    return given if by_default else ()


def kernels_of(spec: Spec, dtype: DType, target: str) -> Iterator[Kernel]:
    """The kernels that calls on arrays of `dtype` use. Rarer ones are rendered when they are needed."""
    if isinstance(spec, Mesh) and target == "cuda":
        yield from (Kernel(INDICES, index, target=target) for index in INDICES.dtypes)
    if not isinstance(spec, Fold):
        yield Kernel(spec, dtype, target=target)
        return
    flags, shapes = (False, True) if isinstance(spec, Scan) else (False,), spec.shapes if target == "c" else ()
    for computed in dict.fromkeys((dtype, spec.resolve(dtype) or dtype)):
        stored = widening(spec, (dtype,) * len(spec.args), computed)
        for exclusive, reverse, shape in product(flags, flags, (None, *shapes)):
            yield Kernel(spec, computed, stored, exclusive, reverse, shape, target=target)
