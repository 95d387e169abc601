"""The text of the C target's files."""

import os
import textwrap
from functools import cache
from typing import Any, NamedTuple

from kgen.emit import folds, spellings
from kgen.emit.environment import render
from kgen.emit.lanes import Lane, lane_of, memory_tag
from kgen.emit.printer import print_function
from kgen.emit.wrapping import wrap
from kgen.plan.kernels import Kernel
from kgen.spec.catalog import Catalog
from kgen.spec.dtypes import DType
from kgen.spec.model import Elemwise, Fold
from kgen.spec.programs import FoldProgram, MapProgram
from kgen.stamp import stamp

COSTLY = 16  # from this many instructions on, a map's loop is not worth a copy for each layout


class Operand(NamedTuple):
    name: str
    number: int
    size: int  # in memory
    memory: str  # the tag of its load and store functions
    lane: Lane


def kernel_source(catalog: Catalog, kernel: Kernel) -> str:
    spec = kernel.spec
    template = f"c/{'map' if isinstance(spec, Elemwise) else spec.family}.c.j2"
    summary = textwrap.wrap(f"{spec.name} for {kernel.dtype}: {_as_comment(spec.doc)}".rstrip(": "), 96)
    body = render(template, kernel=kernel, spec=spec, summary=summary, **_describe(catalog, kernel))
    origin = f"[{spec.table}] in {_as_comment(os.path.basename(spec.file))} and templates/{template}"
    return stamp(f"c/{kernel.path}", origin, wrap(body))


@cache
def header_source(path: str) -> str:
    """A header that has a template."""
    return wrap(render(f"c/{path}.j2"))


def _describe(catalog: Catalog, kernel: Kernel) -> dict[str, Any]:
    spec = kernel.spec
    if isinstance(spec, Elemwise):
        program = MapProgram(catalog, spec, kernel.dtype, kernel.stored)
        body = print_function(program.function, stored=True)
        loaded = (lane_of(dtype).size for dtype in program.inputs.values())
        return _operands(program) | {
            "compute": body,
            "headers": sorted(body.headers),
            "widest": max(body.widest, body.least_widest, *loaded),
            "cost": program.function.cost,
            "costly": program.function.cost >= COSTLY,
        }
    if isinstance(spec, Fold):
        fold = FoldProgram(catalog, spec, kernel.dtype, kernel.stored)
        return _operands(fold) | folds.describe(kernel, fold)
    element = _operand("element", 0, kernel.dtype)
    return {"element": element, "inputs": [element], "outputs": [element], "headers": [], "cost": 1}


def _operands(program: MapProgram | FoldProgram) -> dict[str, list[Operand]]:
    named = [(spellings.name(name), dtype) for name, dtype in program.inputs.items()]
    operands = [_operand(name, k, dtype) for k, (name, dtype) in enumerate([*named, *program.outputs.items()])]
    return {"inputs": operands[: len(named)], "outputs": operands[len(named) :], "operands": operands}


def _operand(name: str, number: int, dtype: DType) -> Operand:
    return Operand(name, number, dtype.size, memory_tag(dtype), lane_of(dtype))


def _as_comment(text: str) -> str:
    """Text that cannot end a `//` comment, or carry it on to the next line."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.replace("\\", "/").replace("??", "? ?").split())
