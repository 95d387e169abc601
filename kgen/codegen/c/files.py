"""The text of the C target's files."""

from collections.abc import Callable
from functools import cache
from typing import Any

from kgen.codegen import names
from kgen.codegen.c import elements, folds, maps, rows
from kgen.codegen.c.lanes import operand
from kgen.codegen.environment import render
from kgen.codegen.wrapping import wrap
from kgen.schedule.kernels import Kernel, program_for
from kgen.spec.catalog import Catalog
from kgen.spec.model import Computation, Row
from kgen.stamp import stamp

_DESCRIBERS: dict[str, Callable[..., dict[str, Any]]] = {
    "map": maps.describe,
    "fold": folds.describe_kernel,
    "row": rows.describe,
    "rolling": elements.describe,
    "grouped": elements.describe,
}


def kernel_source(catalog: Catalog, kernel: Kernel) -> str:
    values = _describe(catalog, kernel)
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
        return {"element": operand("element", 0, kernel.dtype), "headers": []}
    program = program_for(catalog, kernel)
    operands = [operand(name, k, dtype, kernel.is_exact(dtype)) for name, k, dtype in names.numbered(program)]
    inputs, outputs = operands[: len(program.inputs)], operands[len(program.inputs) :]
    describe = _DESCRIBERS["row" if isinstance(spec, Row) else kernel.kind]
    return {"inputs": inputs, "outputs": outputs} | describe(kernel, program, inputs, outputs)
