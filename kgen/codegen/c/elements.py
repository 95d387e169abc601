"""The op of a rolling or a grouped kernel, as plain values for its template. Each step is in the carried dtypes."""

from collections.abc import Sequence
from typing import Any

from kgen.codegen import names
from kgen.codegen.c import definitions
from kgen.codegen.c.folds import Field
from kgen.codegen.c.lanes import Operand, lane_of
from kgen.codegen.c.printer import print_function
from kgen.ir.dtypes import INT64
from kgen.ir.scalar import Function
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Scan
from kgen.spec.programs import FoldProgram


def describe(
    kernel: Kernel, program: FoldProgram, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> dict[str, Any]:
    state, is_grouped = program.carried_state, kernel.over == "grouped"
    read, apply, write = program.read_as(state), program.apply(state), program.write(state)
    flags = {
        "SCANS": isinstance(kernel.spec, Scan),
        "EXCLUDES": kernel.exclusive,
        "REVERSES": kernel.reverse,
        "IS_SEQUENTIAL": program.sequential,
        "READS_COUNT": read.uses("count"),
        "NEEDS_COUNTS": is_grouped and (read.uses("count") or write.uses("count")),
    }
    if is_grouped:
        read, write = _with_counts(program, read), _with_counts(program, write)
    cost = read.cost + (1 if is_grouped else 3) * apply.cost + write.cost
    bodies = {
        "init": print_function(program.init(state)),
        "read": print_function(read),
        "apply": print_function(apply),
        "write": print_function(write, stored=True),
    }
    fetched = inputs[: len(inputs) - is_grouped]
    sizes = [size for body in bodies.values() for size in (body.widest, body.least_widest)]
    return {
        **bodies,
        "headers": sorted({header for body in bodies.values() for header in body.headers}),
        "widest": max(*sizes, *(x.lane.size for x in fetched)),
        "fetched": fetched,
        "fields": [Field(key, names.local(key), lane_of(dtype), lane_of(dtype)) for key, dtype in state.items()],
        "definitions": "\n".join(definitions.of_kernel(kernel, cost, flags, INPUTS=inputs, OUTPUTS=outputs)),
    }


def _with_counts(program: FoldProgram, function: Function) -> Function:
    """Each lane may be of another group, so `count` is a vector."""
    graph, uniforms = program.graph, [node for node in function.nodes() if node.op == "uniform"]
    counts = {node: graph.cast(graph.input("count", INT64), node.dtype.working) for node in uniforms}
    return graph.replaced(function.results, counts) if counts else function
