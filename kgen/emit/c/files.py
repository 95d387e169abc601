"""The text of the C target's files."""

from functools import cache
from typing import Any, NamedTuple

from kgen.emit import names
from kgen.emit.c import folds
from kgen.emit.c.lanes import Lane, lane_of, memory_tag
from kgen.emit.c.printer import print_function
from kgen.emit.environment import render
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
    body = render(template, kernel=kernel, spec=spec, summary=names.summary(kernel), **_describe(catalog, kernel))
    return stamp(f"c/{kernel.path}", names.origin(kernel, template), wrap(body))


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
    named = [(names.local(name), dtype) for name, dtype in program.inputs.items()]
    operands = [_operand(name, k, dtype) for k, (name, dtype) in enumerate([*named, *program.outputs.items()])]
    return {"inputs": operands[: len(named)], "outputs": operands[len(named) :], "operands": operands}


def _operand(name: str, number: int, dtype: DType) -> Operand:
    return Operand(name, number, dtype.size, memory_tag(dtype), lane_of(dtype))
