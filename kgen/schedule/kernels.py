"""What identifies a kernel, and which kernels a spec has."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from kgen.ir.dtypes import DTYPES, DType, select
from kgen.spec.catalog import Catalog
from kgen.spec.model import CASTS, Computation, Elemwise, Fold, Mesh, Reduce, Scan, Shape, Spec
from kgen.spec.programs import FoldProgram, program_of

SHORT_LIMIT = 2**31 - 1  # the longest B whose positions, and a mark for "none", fit in int32
TARGETS = {"c": "c", "cuda": "cu"}  # and the ends of their files' names
OVER = {"rolling": (Reduce,), "grouped": (Reduce, Scan)}  # and the specs that each takes
_FLAGS = ("fills", "exclusive", "reverse", "long")


class _Indices(Spec):
    family = "indices"


INDICES = _Indices(
    name="indices", dtypes=select("int"), file="indices", doc="Checks the indices of a mesh op, and settles repeats."
)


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
    over: str = ""  # one of `OVER`, for a fold of each window or group
    fills: bool = False  # it takes a number for each result of an empty group

    @property
    def label(self) -> str:
        """Its name in full, which `named` reads back."""
        parts = [self.spec.name, self.dtype.name]
        if self.stored:
            parts += ["from", *(dtype.name for dtype in self.stored)]
        parts += filter(None, [self.over, *(flag for flag in _FLAGS if getattr(self, flag))])
        if self.memory:
            parts += ["on", *(dtype.name for dtype in self.memory)]
        if self.shape:
            parts += [f"{axis}{extent}" for axis, extent in self.shape._asdict().items() if extent]
        return "_".join(parts)

    @property
    def name(self) -> str:
        name = self.label
        return name if len(name) <= 160 else f"{name[:140]}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"

    def is_exact(self, dtype: DType) -> bool:
        """Whether it has to load and store a storage float without changing a NaN, since it reads or sets the bits."""
        return dtype.is_storage and dtype in getattr(self.spec, "viewed", ())

    @property
    def kind(self) -> str:
        """Of its descriptor in C."""
        family = self.spec.family
        return self.over or ("map" if family == "elemwise" else "fold" if isinstance(self.spec, Fold) else family)

    @property
    def symbol(self) -> str:
        return f"kgen_{self.name}"

    @property
    def path(self) -> str:
        """Its place in a package's folder for its target."""
        spec = self.spec
        kind = "fused" if spec.fused else CASTS if spec.file == CASTS else spec.family
        return f"{kind}/{spec.fused or spec.name}/{self.name}.{TARGETS[self.target]}"


_NAME = "|".join(DTYPES)
_DTYPE = f"(?:_(?:{_NAME}))"
_LABEL = re.compile(
    rf"(?P<dtype>{_DTYPE})(_from(?P<stored>{_DTYPE}+))?(_(?P<over>{'|'.join(OVER)}))?"
    + "".join(f"(?P<{flag}>_{flag})?" for flag in _FLAGS)
    + rf"(_on(?P<memory>{_DTYPE}+))?(_B(?P<B>\d{{1,9}}))?(_C(?P<C>\d{{1,9}}))?"
)


def named(specs: Iterable[Spec], label: str, target: str) -> Kernel | None:
    """The kernel with that label, if one of `specs` has it."""
    for spec in sorted(specs, key=lambda spec: -len(spec.name)):
        if label.startswith(spec.name) and (match := _LABEL.fullmatch(label, len(spec.name))):
            (dtype,), stored, memory = (
                tuple(DTYPES[name] for name in re.findall(_NAME, match[key] or ""))
                for key in ("dtype", "stored", "memory")
            )
            extents = {axis: int(match[axis]) for axis in Shape._fields if match[axis]}
            fills, exclusive, reverse, long = (bool(match[key]) for key in _FLAGS)
            shape = Shape(**extents) if extents else None
            kernel = Kernel(
                spec, dtype, stored, exclusive, reverse, shape, long, target, memory, match["over"] or "", fills
            )
            if _exists(kernel):
                return kernel
    return None


def _exists(kernel: Kernel) -> bool:
    spec, on_host = kernel.spec, kernel.target == "c"
    inputs = len(spec.args) if isinstance(spec, Computation) else 1
    outputs = len(spec.expr if isinstance(spec, Elemwise) else spec.write if isinstance(spec, Fold) else [spec])
    is_grouped, is_plain = (
        kernel.over == "grouped",
        not (kernel.exclusive or kernel.reverse or kernel.long or kernel.shape),
    )
    return (
        spec.takes(kernel.dtype)
        and (not kernel.over or (isinstance(spec, OVER[kernel.over]) and is_plain))
        and (not kernel.fills or is_grouped)
        and (not kernel.stored or (isinstance(spec, Computation) and len(kernel.stored) == inputs))
        and (isinstance(spec, Scan) or not (kernel.exclusive or kernel.reverse))
        and (not kernel.long or (on_host and isinstance(spec, Reduce)))
        and (not kernel.shape or (on_host and isinstance(spec, Fold) and kernel.shape in spec.shapes))
        and (
            not kernel.memory
            or (not on_host and len(kernel.memory) == inputs + is_grouped + (1 + kernel.fills) * outputs)
        )
        and not (spec is INDICES and on_host)
    )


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


def program_for(catalog: Catalog, kernel: Kernel) -> Any:
    """What a kernel with expressions computes."""
    program = getattr(kernel.spec, "program", None) or program_of(catalog, kernel.spec, kernel.dtype, kernel.stored)
    return _grouped(program, kernel.fills) if kernel.over == "grouped" else program


@lru_cache(1024)
def _grouped(program: FoldProgram, fills: bool) -> FoldProgram:
    from kgen.schedule.composite import Grouped

    return Grouped(program, fills)
