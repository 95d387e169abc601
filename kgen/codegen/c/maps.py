"""The decisions behind a map or a stencil, as plain values for its template."""

from collections.abc import Sequence
from typing import Any

from kgen import tuning
from kgen.codegen.c import definitions
from kgen.codegen.c.lanes import Operand
from kgen.codegen.c.printer import print_function
from kgen.schedule.kernels import Kernel
from kgen.spec.programs import MapProgram


def describe(
    kernel: Kernel, program: MapProgram, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> dict[str, Any]:
    body, cost, lead = print_function(program.function, stored=True), program.function.cost, outputs[0]
    numbers = [x for x, name in zip(inputs, program.inputs, strict=True) if name in getattr(program, "numbers", ())]
    arrays = [x for x in inputs if x not in numbers]
    widest = max(body.widest, body.least_widest, *(x.lane.size for x in (*inputs, *outputs)))
    is_stencil = getattr(program, "is_stencil", False)
    looks_up = [x.size for x in (*arrays, *outputs)] == [1, 1] and cost * widest >= tuning.WORTH_A_TABLE
    flags = {
        "IS_COSTLY": cost >= tuning.COSTLY,
        "STREAMS": lead.size == widest and lead.memory == str(lead.lane),
        "LOOKS_UP": looks_up,
    }
    lines = definitions.of_kernel(
        kernel, cost, {} if is_stencil else flags, ARRAYS=arrays, NUMBERS=numbers, OUTPUTS=outputs
    )
    return {
        "skeleton": "stencil" if is_stencil else "map",
        "shared": "table" if looks_up and not is_stencil else "map",
        "inputs": arrays + numbers,
        "compute": body,
        "headers": sorted(body.headers),
        "widest": widest,
        "definitions": "\n".join(lines),
    }
