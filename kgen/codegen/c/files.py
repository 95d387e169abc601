"""The text of the C target's files."""

from functools import cache
from typing import Any

from kgen.codegen import names
from kgen.codegen.c import elements, folds, rows
from kgen.codegen.c.lanes import operand
from kgen.codegen.c.printer import print_function
from kgen.codegen.environment import render
from kgen.codegen.wrapping import wrap
from kgen.schedule.kernels import Kernel, program_for
from kgen.spec.catalog import Catalog
from kgen.spec.model import Computation, Fold, Row
from kgen.stamp import stamp

COSTLY = 16  # instructions: such a loop outlasts its loads, and a map's is not worth a copy for each layout
LOOKUP = 64  # instructions for a full vector of bytes, from which a table is quicker


def kernel_source(catalog: Catalog, kernel: Kernel) -> str:
    values = _describe(catalog, kernel)
    values["costly"] = values["cost"] >= COSTLY
    summary = names.summary(catalog, kernel)
    body = render(names.template(kernel), kernel=kernel, spec=kernel.spec, summary=summary, **values)
    return stamp(f"c/{kernel.path}", names.origin(kernel), wrap(body))


@cache
def header_source(path: str) -> str:
    """A header that has a template."""
    return wrap(render(f"c/{path}.j2"))


def _describe(catalog: Catalog, kernel: Kernel) -> dict[str, Any]:
    spec = kernel.spec
    if not isinstance(spec, Computation):
        element = operand("element", 0, kernel.dtype)
        return {"element": element, "inputs": [element], "outputs": [element], "headers": [], "cost": 1}
    program = program_for(catalog, kernel)
    operands = [operand(name, k, dtype, kernel.is_exact(dtype)) for name, k, dtype in names.numbered(program)]
    count = len(program.inputs)
    values = {"inputs": operands[:count], "outputs": operands[count:], "operands": operands}
    if isinstance(spec, Row):
        return values | rows.describe(kernel, program, operands)
    if kernel.over:
        return values | elements.describe(kernel, program, operands[:count])
    if isinstance(spec, Fold):
        return values | folds.describe(kernel, program)
    body = print_function(program.function, stored=True)
    numbers = getattr(program, "numbers", ())
    held = [x for x, name in zip(operands, program.inputs, strict=False) if name in numbers]
    widest = max(body.widest, body.least_widest, *(x.lane.size for x in operands))
    is_of_bytes = [x.size for x in operands if x not in held] == [1, 1]
    return values | {
        "numbers": held,
        "has_table": is_of_bytes and program.function.cost * widest >= LOOKUP,
        "compute": body,
        "headers": sorted(body.headers),
        "widest": widest,
        "cost": program.function.cost,
    }
