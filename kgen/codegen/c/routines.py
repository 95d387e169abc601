"""Prints routines."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.codegen.c.lanes import Lane
from kgen.codegen.printer import float_literal
from kgen.ir.dtypes import BOOL, FLOAT64, DType
from kgen.schedule.kernels import Kernel
from kgen.schedule.routines import Apply, Constant, Definition, Name, Number, Repeat, Routine

_TYPES = {bool: "bool", int: "int64_t", float: "double"}
_LONGEST_INLINE = 4  # elements of a constant


class Table(NamedTuple):
    name: str
    ctype: str
    rows: list[str]


class Body(NamedTuple):
    name: str
    lines: Sequence[str]
    views: int


class Printed(NamedTuple):
    """The routines of one C function."""

    descriptors: list[tuple[str, str]]  # the kind and the name of each kernel's
    tables: list[Table]
    bodies: list[Body]
    sizes: list[int]  # of its operands' elements


def printed(routines: Sequence[Routine], name: str) -> Printed:
    printer, first = _Printer(name), routines[0]
    texts = {tuple(printer.body(routine)): routine.views for routine in routines}
    bodies = [Body(f"{name}_routine{k}", *each) for k, each in enumerate(texts.items(), 1)]
    descriptors = dict.fromkeys((x.kind, f"{x.symbol}_kernel") for routine in routines for x in routine.kernels)
    sizes = [x.dtype.size for x in (*first.inputs, *first.outputs)]
    return Printed(list(descriptors), list(printer.tables.values()), bodies, sizes)


class _Printer:
    """It collects the tables of its routines' constants."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self.tables = prefix, dict[Constant, Table]()

    def body(self, routine: Routine) -> list[str]:
        views = [f"kgen_view v[{routine.views}];"] * bool(routine.views)
        return [
            *self._lines(routine.checks, 0),
            "if (call->status)",
            "    return;",
            "",
            *views,
            *self._lines(routine.steps, 0),
        ]

    def _lines(self, steps: Sequence[Any], depth: int) -> Iterator[str]:
        for step in steps:
            if type(step) is Definition:
                yield f"const {_TYPES.get(step.kind, 'double')} {step.name} = {self._text(step.value)};"
            elif type(step) is Repeat:
                yield f"for (int64_t turn{depth or ''} = 0; turn{depth or ''} < {step.turns}; turn{depth or ''}++) {{"
                yield from (f"    {line}" for line in self._lines(step.steps, depth + 1))
                yield "}"
            else:
                yield f"{self._text(step)};"

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind is Apply:
            return self._applied(*value)
        if kind is tuple:
            is_views = any(type(x) is Apply or (type(x) is Name and x.startswith("v[")) for x in value)
            return (
                f"({'kgen_view' if is_views else 'int64_t'}[]){{{', '.join(map(self._text, value))}}}"
                if value
                else "NULL"
            )
        if kind is Kernel:
            return f"&{value.symbol}_kernel"
        if kind is Number:
            return self._number(*value)
        if kind is Constant:
            return self._constant(value)
        return value if kind is Name else _literal(value.item() if isinstance(value, np.generic) else value, FLOAT64)

    def _applied(self, function: str, args: Sequence[Any]) -> str:
        if function.isidentifier():
            return f"{function}({', '.join(map(self._text, args))})"
        texts = [f"({self._text(x)})" if _is_compound(x) else self._text(x) for x in args]
        return function + texts[0] if len(args) == 1 else f" {function} ".join(texts)

    def _number(self, value: Any, dtype: DType) -> str:
        if dtype.working != dtype:
            return f"kgen_narrowed(&kgen_{dtype}_format, &(kgen_{dtype}){{0}}, (float){self._text(value)})"
        return f"&({ctype(dtype)}){{({ctype(dtype)}){self._text(value)}}}"

    def _constant(self, constant: Constant) -> str:
        bits, dtype = constant
        array = np.frombuffer(bits, dtype.numpy if dtype.working == dtype else f"u{dtype.size}")
        items = [_literal(x, dtype) if dtype.working == dtype else hex(x) for x in array.tolist()]
        if len(items) <= _LONGEST_INLINE:
            return f"(const {ctype(dtype)}[]){{{', '.join(items)}}}"
        width = max(1, 112 // (max(map(len, items)) + 2))
        rows = [", ".join(items[k : k + width]) for k in range(0, len(items), width)]
        table = Table(f"{self._prefix}_table{len(self.tables) + 1}", ctype(dtype), rows)
        return self.tables.setdefault(constant, table).name


def ctype(dtype: DType) -> str:
    return "bool" if dtype == BOOL else Lane(dtype).ctype if dtype.working == dtype else f"kgen_{dtype}"


def _is_compound(value: Any) -> bool:
    return not value.function.isidentifier() if type(value) is Apply else type(value) in (int, float) and value < 0


def _literal(value: Any, dtype: DType) -> str:
    if type(value) is bool:
        return str(value).lower()
    if type(value) is float:
        return (
            float_literal(value, dtype)
            if math.isfinite(value)
            else "NAN"
            if value != value
            else "-" * (value < 0) + "INFINITY"
        )
    if not -(2**63) < value < 2**63 - 1:
        return {-(2**63): "INT64_MIN", 2**63 - 1: "INT64_MAX"}.get(value) or (
            f"{value}u" if dtype.kind == "u" else f"{value}.0"
        )
    return str(value)
