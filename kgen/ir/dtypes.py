"""The dtype table, its groups, and NumPy 2's promotion rules over it."""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from kgen.errors import SpecError, unknown


class DType(NamedTuple):
    name: str
    kind: str  # "b", "i", "u" or "f", as in NumPy
    size: int  # in bytes; 0 for a literal, which takes the type of what it meets

    def __str__(self) -> str:
        return self.name

    @property
    def is_weak(self) -> bool:
        return self.size == 0

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_storage(self) -> bool:
        """Whether it is a float that exists only in memory, and is computed in float32."""
        return self.is_float and 0 < self.size < 4

    @property
    def working(self) -> "DType":
        """The dtype that arithmetic on this one is done in."""
        return FLOAT32 if self.is_storage else self

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.kind == "b":
            return False, True
        if self.is_float:
            return (-448.0, 448.0) if self == FLOAT8_E4M3FN else (-np.inf, np.inf)
        count = 1 << 8 * self.size
        return (0, count - 1) if self.kind == "u" else (-count // 2, count // 2 - 1)

    @property
    def numpy(self) -> np.dtype:
        if self in OF_ML_DTYPES:
            import ml_dtypes  # noqa: F401  (it registers the name with NumPy)
        return np.dtype(self.name)

    def needs_rounding(self, source: "DType") -> bool:
        """Whether it is a storage float that lacks some of the values of another dtype."""
        return self.is_storage and source != BOOL and source.size >= self.size


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float16", "f", 2),
        DType("bfloat16", "f", 2),
        DType("float32", "f", 4),
        DType("float64", "f", 8),
        DType("float8_e4m3fn", "f", 1),
        DType("float8_e5m2", "f", 1),
        DType("int8", "i", 1),
        DType("int16", "i", 2),
        DType("int32", "i", 4),
        DType("int64", "i", 8),
        DType("uint8", "u", 1),
        DType("uint16", "u", 2),
        DType("uint32", "u", 4),
        DType("uint64", "u", 8),
        DType("bool", "b", 1),
    )
}
BOOL, INT32, INT64, UINT8, UINT64 = (DTYPES[name] for name in ("bool", "int32", "int64", "uint8", "uint64"))
FLOAT16, BFLOAT16 = DTYPES["float16"], DTYPES["bfloat16"]
FLOAT32, FLOAT64 = DTYPES["float32"], DTYPES["float64"]
FLOAT8_E4M3FN, FLOAT8_E5M2 = FLOAT8 = DTYPES["float8_e4m3fn"], DTYPES["float8_e5m2"]
OF_ML_DTYPES = (BFLOAT16, *FLOAT8)
WEAK_INT, WEAK_FLOAT = DType("int", "i", 0), DType("float", "f", 0)
WEAK: dict[type, DType] = {int: WEAK_INT, float: WEAK_FLOAT}

# Each group's kinds, the narrower groups first: that is the order in which they match. No group has a float8.
GROUPS = {"signed": "i", "unsigned": "u", "int": "iu", "float": "f"}


@lru_cache(256)
def select(name: str) -> tuple[DType, ...]:
    """The dtypes meant by a group, a dtype's name in any letter case, or a NumPy alias."""
    key = name.strip().lower()
    if key in GROUPS:
        return tuple(dtype for dtype in DTYPES.values() if dtype.kind in GROUPS[key] and dtype not in FLOAT8)
    if key not in DTYPES and key in np.sctypeDict:
        key = np.dtype(np.sctypeDict[key]).name
    elif key[:1] in "fiu" and key[1:] in ("1", "2", "4", "8") and key != "f1":
        key = np.dtype(key).name
    if key not in DTYPES:
        raise SpecError(unknown("dtype", name, [*DTYPES, *GROUPS]))
    return (DTYPES[key],)


def named(name: str) -> DType:
    """The one dtype that `name` means."""
    first, *others = select(name)
    if others:
        raise SpecError(f"{name!r} is a group; name one dtype, such as {others[-1].name!r}")
    return first


def promote(*dtypes: DType) -> DType:
    """The common dtype. It is weak only if all of `dtypes` are."""
    strong = [dtype for dtype in dtypes if not dtype.is_weak]
    if not strong:
        return WEAK_FLOAT if WEAK_FLOAT in dtypes else WEAK_INT
    # Floats first, as in NumPy: int8 with uint8 and float16 is float16.
    common = reduce(_promote_pair, sorted(strong, key=lambda dtype: not dtype.is_float))
    if WEAK_FLOAT in dtypes and not common.is_float:
        return FLOAT64
    return INT64 if WEAK_INT in dtypes and common == BOOL else common


def _promote_pair(a: DType, b: DType) -> DType:
    if a == b:
        return a
    for own in OF_ML_DTYPES:
        if own in (a, b):
            other = b if a == own else a
            is_absorbed = other.size == 1 and (own == BFLOAT16 or not other.is_float)
            return own if is_absorbed else _promote_pair(FLOAT32, other.working)
    return DTYPES[np.promote_types(a.name, b.name).name]


def default(dtype: DType) -> DType:
    """What a weak dtype becomes when it meets nothing."""
    return {WEAK_INT: INT64, WEAK_FLOAT: FLOAT64}.get(dtype, dtype)


def as_float(dtype: DType) -> DType:
    """The dtype in which a float-only function takes `dtype`."""
    if dtype.is_float:
        return dtype
    return WEAK_FLOAT if dtype.is_weak else FLOAT32 if dtype.size <= 2 else FLOAT64


def is_numpys(dtype: np.dtype) -> bool:
    """Whether NumPy has it without ml_dtypes, and so can hand it to other libraries."""
    return dtype.isbuiltin != 2


def can_cast(source: DType, target: DType) -> bool:
    """NumPy's same_kind rule."""
    order = "buif"
    return order.index(source.kind) <= order.index(target.kind)


def abbreviate(chosen: tuple[DType, ...]) -> list[str]:
    """The names of `chosen`, with a group's name for all of its dtypes."""
    names, left = [], list(chosen)
    for group in reversed(GROUPS):
        if set(select(group)) <= set(left):
            names.append(group)
            left = [dtype for dtype in left if dtype not in select(group)]
    return [*names, *map(str, left)]
