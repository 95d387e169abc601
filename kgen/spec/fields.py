"""Checks the value of each key of a spec, and gives it the form that the model holds."""

import keyword
import re
from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from kgen.errors import SpecError, shorten, unknown
from kgen.ir import dtypes
from kgen.ir.dtypes import DTYPES, FLOAT8, FLOAT64, DType
from kgen.spec.expression import CONSTANTS
from kgen.spec.model import SOLE_FIELD, ByDType, Expression, Shape

T = TypeVar("T")

MAX_OPERANDS = 32  # inputs and outputs together; KGEN_MAX_OPERANDS in abi.h
MAX_FIELDS = 32
MAX_SHAPES = 32
MAX_EXTENT = 1 << 20

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_RESERVED = {*CONSTANTS, "out"}


def name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        rule = "a letter, then up to 63 letters, digits or underscores"
        raise SpecError(f"{shorten(value)} is not a usable name: write {rule}")
    if keyword.iskeyword(value):
        raise SpecError(f"{value!r} is a Python keyword; did you mean {value + '_'!r}?")
    return value


def variable(value: object) -> str:
    if name(value) in _RESERVED:
        raise SpecError(f"the name {value!r} has a meaning already; did you mean '{value}_'?")
    return name(value)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise SpecError(f"expected a string, not {shorten(value)}")
    return value


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise SpecError(f"expected true or false, without quotes, not {shorten(value)}")
    return value


def table(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise SpecError(f"expected a table, not {shorten(value)}")
    return value


def choice(*options: str) -> Callable[[object], str]:
    def check(value: object) -> str:
        if text(value).lower() not in options:
            raise SpecError(unknown("value", value, options))
        return text(value).lower()

    return check


def several(value: object, limit: int) -> list[Any]:
    """A list, for which its only item may stand."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not 0 < len(items) <= limit:
        raise SpecError(f"expected 1 to {limit} items, not {len(items)}")
    return items


def dtype_list(value: object) -> tuple[DType, ...]:
    return _selected(tuple(map(text, several(value, 100))))


@lru_cache(64)
def _selected(names: tuple[str, ...]) -> tuple[DType, ...]:
    chosen = {dtype for name in names for dtype in dtypes.select(name)}
    return tuple(dtype for dtype in DTYPES.values() if dtype in chosen)


def args(value: object) -> tuple[str, ...]:
    names = tuple(map(variable, several(value, MAX_OPERANDS - 1)))
    for item in names:
        if names.count(item) > 1:
            raise SpecError(f"{item!r} is named twice")
    return names


def by_dtype(value: object, item: Callable[[object], T]) -> ByDType[T]:
    if not isinstance(value, Mapping):
        return ByDType(((tuple(DTYPES.values()), item(value)),))
    return ByDType(tuple((dtypes.select(text(key)), item(entry)) for key, entry in value.items()))


def _expression_text(value: object) -> str:
    if isinstance(value, bool | int | float):
        return repr(value)
    if not text(value).strip():
        raise SpecError("the expression is empty")
    return text(value)


def expression(value: object) -> Expression:
    return by_dtype(value, _expression_text)


def expressions(value: object) -> tuple[Expression, ...]:
    return tuple(map(expression, several(value, MAX_OPERANDS - 1)))


def bindings(value: object) -> dict[str, Expression]:
    return {variable(key): expression(entry) for key, entry in table(value).items()}


def is_by_dtype(value: Mapping[str, object], listed: Container[DType] = ()) -> bool:
    """Spec format 1 leaves the names of float8 free, so they are dtypes only where the op has `listed` them."""
    names = [name for name, dtype in DTYPES.items() if dtype not in FLOAT8 or dtype in listed]
    return all(key in names or key in dtypes.GROUPS for key in value)


def state(value: object, listed: Container[DType] = ()) -> dict[str, Expression]:
    """An expression for each field. A table keyed by dtypes is one expression, not fields."""
    if not isinstance(value, Mapping) or is_by_dtype(value, listed):
        return {SOLE_FIELD: expression(value)}
    if len(value) > MAX_FIELDS:
        raise SpecError(f"a state may have at most {MAX_FIELDS} fields")
    return bindings(value)


def promote(value: object) -> ByDType[DType]:
    return by_dtype(table(value), lambda target: dtypes.named(text(target)))


def carry(value: object) -> DType:
    if dtypes.named(text(value)) != FLOAT64:
        raise SpecError(f"a state can be carried in float64 only, not {value}")
    return FLOAT64


def _shape(value: object) -> Shape:
    extents = {text(key).upper(): extent for key, extent in table(value).items()}
    for key, extent in extents.items():
        if key not in Shape._fields:
            raise SpecError(unknown("extent", key, Shape._fields))
        if type(extent) is not int or not 1 <= extent <= MAX_EXTENT:
            raise SpecError(f"{key} must be a whole number from 1 to {MAX_EXTENT}, not {shorten(extent)}")
    if not extents:
        raise SpecError("a shape needs B, C or both, as in { B = 10, C = 1 }")
    return Shape(**extents)


def shapes(value: object) -> tuple[Shape, ...]:
    """The shapes in the order in which they match: those that fix both extents first."""
    unique = dict.fromkeys(map(_shape, several(value, MAX_SHAPES) if value != [] else []))
    return tuple(sorted(unique, key=lambda shape: None in shape))


def _range(value: object) -> tuple[float, float]:
    is_pair = isinstance(value, list) and len(value) == 2 and all(type(end) in (int, float) for end in value)
    if not (isinstance(value, list) and is_pair and -1e308 < value[0] <= value[1] < 1e308):
        raise SpecError(f"expected the lowest and the highest value, as in [-1, 1], not {shorten(value)}")
    return value[0], value[1]


CHECKS: dict[str, Callable[[object], object]] = {
    "doc": text,
    "dtypes": dtype_list,
    "args": args,
    "let": bindings,
    "promote": promote,
    "megdnn": lambda value: name(value).upper(),
    "ranges": lambda value: {key: _range(entry) for key, entry in table(value).items()},
    "expr": expressions,
    "grad": bindings,
    "init": state,
    "read": state,
    "apply": state,
    "write": expressions,
    "ufuncs": lambda value: by_dtype(value, lambda names: tuple(map(name, several(names, MAX_FIELDS)))),
    "commutative": flag,
    "sequential": lambda value: by_dtype(value, flag),
    "carry": carry,
    "shapes": shapes,
    "empty": choice("init", "error"),
    "action": choice("get", "set", "incr"),
    "batched": flag,
}
