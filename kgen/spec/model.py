"""Specs: one frozen record for each op. docs/specs.md says what the fields mean."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from kgen.errors import SpecError
from kgen.ir import dtypes
from kgen.ir.dtypes import DTYPES, FLOAT8, FLOAT32, DType

T = TypeVar("T")

SOLE_FIELD = "value"  # the name of a state's field where the spec gives it none
CASTS = "conversions"  # stands for the file of the ops that convert between dtypes


@dataclass(frozen=True)
class ByDType(Generic[T]):
    """A value that may differ by dtype. Of the entries that hold a dtype, the narrowest counts.

    A float8 that is in none has the widest entry that holds float32.
    """

    entries: tuple[tuple[tuple[DType, ...], T], ...] = ()

    def get(self, dtype: DType) -> T | None:
        matches = [entry for entry in self.entries if dtype in entry[0]]
        if matches:
            return min(matches, key=lambda entry: len(entry[0]))[1]
        matches = [entry for entry in self.entries if FLOAT32 in entry[0] and dtype in FLOAT8]
        return max(matches, key=lambda entry: len(entry[0]))[1] if matches else None

    def items(self) -> Iterable[tuple[DType, T]]:
        return [(dtype, value) for dtype in DTYPES.values() if (value := self.get(dtype)) is not None]

    def __getitem__(self, dtype: DType) -> T:
        value = self.get(dtype)
        if value is None:
            raise SpecError(f"there is no entry for {dtype}; add one, or drop it from dtypes")
        return value


Expression = ByDType[str]


class Shape(NamedTuple):
    """Extents of an (A, B, C) view that a kernel holds as constants. None stands for any."""

    B: int | None = None
    C: int | None = None

    def matches(self, length: int, columns: int) -> bool:
        return self.B in (None, length) and self.C in (None, columns)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spec:
    """An op of any family."""

    family: ClassVar[str]

    name: str
    dtypes: tuple[DType, ...]
    doc: str = ""
    file: str = ""
    table: str = ""  # where it stands in the file: "reduce.arg_extreme" for argmax
    fused: str = ""  # the function that it is a step of, if it comes from one and not from a table

    def takes(self, dtype: DType) -> bool:
        """One that lists all of `float` also takes float8, but has those kernels only where they are asked for."""
        return dtype in self.dtypes or (dtype in FLOAT8 and set(dtypes.select("float")) <= set(self.dtypes))

    @property
    def cotangents(self) -> list[str]:
        """Names for the gradients of its results."""
        count = len(getattr(self, "expr", None) or getattr(self, "write", None) or [self])
        mark = "_" * max([len(name) for name in getattr(self, "args", ()) if name.startswith("dy")], default=0)
        return [f"dy{k if count > 1 else ''}{mark}" for k in range(count)]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Computation(Spec):
    """What the specs with expressions have in common."""

    args: tuple[str, ...]
    let: Mapping[str, Expression] = field(default_factory=dict)
    promote: ByDType[DType] = field(default_factory=ByDType)
    megdnn: str = ""
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    program: Any = None  # a step of a fused function has its graphs, and no expressions
    viewed: frozenset[DType] = frozenset()  # the dtypes on either side of that step's bit casts

    def resolve(self, common: DType, *, promote: bool = True) -> DType | None:
        """The dtype in which the op takes operands of dtype `common`, if it takes them."""
        common = dtypes.default(common)
        if promote:
            common = self.promote.get(common) or common
        if not self.takes(common) and all(dtype.is_float for dtype in self.dtypes):
            common = dtypes.as_float(common)
        return common if self.takes(common) else None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Elemwise(Computation):
    """One expression for each output."""

    family = "elemwise"

    expr: tuple[Expression, ...]
    grad: Mapping[str, Expression] = field(default_factory=dict)
    ufuncs: ByDType[tuple[str, ...]] = field(default_factory=ByDType)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fold(Computation):
    """A reduction or a scan."""

    init: Mapping[str, Expression]
    read: Mapping[str, Expression]
    apply: Mapping[str, Expression]
    write: tuple[Expression, ...]
    commutative: bool = False
    sequential: ByDType[bool] = field(default_factory=ByDType)
    carry: DType | None = None
    shapes: tuple[Shape, ...] = ()
    mirrored: bool = False  # `a` and `b` have changed places, as a gradient may need


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reduce(Fold):
    """It writes the last state."""

    family = "reduce"

    empty: str = "init"


class Scan(Fold):
    family = "scan"


class Row(Fold):
    """Several passes over each row, as in a softmax. Only fusion makes these."""

    family = "row"


class Diag(Spec):
    family = "diag"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Mesh(Spec):
    """It indexes each axis on its own."""

    family = "mesh"

    action: str
    batched: bool = False


FAMILIES: dict[str, type[Spec]] = {cls.family: cls for cls in (Elemwise, Reduce, Scan, Diag, Mesh)}
