"""Specs that are built in Python. They become the text of a spec file, and take the same way from there."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from kgen.errors import SpecError, shorten
from kgen.resources import IN_PYTHON
from kgen.spec.loader import SpecFile

Expression = str | float | Mapping[str, str | float]


@dataclass(frozen=True, kw_only=True)
class Declared:
    name: str
    dtypes: Any
    args: str | Sequence[str]
    doc: str | None = None
    let: Mapping[str, Expression] | None = None
    modes: Mapping[str, Mapping[str, Any]] | None = None
    promote: Mapping[str, Any] | None = None
    ranges: Mapping[str, Sequence[float]] | None = None


@dataclass(frozen=True, kw_only=True)
class Elemwise(Declared):
    """An elementwise op, for `kgen.load`. Its fields are the keys of an `[elemwise.NAME]` table."""

    expr: Expression | Sequence[Expression] | None = None
    grad: Mapping[str, Expression] | None = None


@dataclass(frozen=True, kw_only=True)
class _Fold(Declared):
    init: Expression | Mapping[str, Expression] | None = None
    read: Expression | Mapping[str, Expression] | None = None
    apply: Expression | Mapping[str, Expression] | None = None
    write: Expression | Sequence[Expression] | None = None
    commutative: bool | None = None
    sequential: bool | Mapping[str, bool] | None = None
    carry: Any = None
    shapes: Sequence[Mapping[str, int]] | None = None


@dataclass(frozen=True, kw_only=True)
class Reduce(_Fold):
    """A reduction, for `kgen.load`. Its fields are the keys of a `[reduce.NAME]` table."""

    empty: str | None = None


@dataclass(frozen=True, kw_only=True)
class Scan(_Fold):
    """A scan, for `kgen.load`. Its fields are the keys of a `[scan.NAME]` table."""


def as_file(specs: Iterable[Declared]) -> SpecFile:
    import tomli_w

    document: dict[str, dict[str, Any]] = {}
    for spec in specs:
        kind = next((kind for kind in (Elemwise, Reduce, Scan) if isinstance(spec, kind)), None)
        if kind is None:
            raise TypeError(f"load: expected a kgen.Elemwise, kgen.Reduce or kgen.Scan, not {shorten(spec)}")
        family, table = kind.__name__.lower(), {}
        for field in fields(kind)[1:]:
            try:
                if (value := getattr(spec, field.name)) is not None:
                    table[field.name] = _plain(value)
            except SpecError as error:
                raise error.at(IN_PYTHON, f"{family}.{spec.name}", field.name) from None
        if document.setdefault(family, {}).setdefault(str(spec.name), table) is not table:
            raise SpecError(f"the name {spec.name!r} is used twice", IN_PYTHON, f"{family}.{spec.name}")
    return SpecFile(IN_PYTHON, tomli_w.dumps(document))


def _plain(value: Any) -> Any:
    """What TOML can hold. NumPy's dtypes go by their names."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return value.name if isinstance(value, np.dtype) else value.__name__
    if isinstance(value, type) and value in (float, int, bool):
        return value.__name__
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, str | int | float):
        raise SpecError(f"expected text, a number, a list or a dict, not {shorten(value)}")
    return plain
