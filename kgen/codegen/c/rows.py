"""The decisions behind a row kernel, as plain values for its templates."""

from typing import Any

from kgen import tuning
from kgen.codegen import names
from kgen.codegen.c import definitions, folds, peaks
from kgen.codegen.c.lanes import Operand, lane_of, operand
from kgen.codegen.c.printer import print_function
from kgen.ir.scalar import Function
from kgen.schedule.composite import RowProgram
from kgen.schedule.kernels import Kernel
from kgen.spec.fields import MAX_OPERANDS


def describe(kernel: Kernel, program: RowProgram, inputs: list[Operand], outputs: list[Operand]) -> dict[str, Any]:
    operands = inputs + outputs
    stages = program.stages(most_kept=MAX_OPERANDS - len(operands))
    runs = list(operands)
    for each in stages.passes:
        runs += [operand(name, len(runs) + k, node.dtype) for k, (name, node) in enumerate(each.kept.items())]
    calls = peaks.cheaper_calls(stages)
    own = {
        key: print_function(getattr(stages, key), stored=True, instead=calls[-1])
        for key in ("begin", "write", "finish")
    }
    widths = [width for body in own.values() for width in (body.widest, body.least_widest)]
    widest = max(*widths, *(folds.describe(kernel, each.fold)["widest"] for each in stages.passes))

    cost = stages.write.cost + sum(each.fold.read.cost + 2 for each in stages.passes)
    passes: list[dict[str, Any]] = []
    for each, instead in zip(stages.passes, calls[:-1], strict=True):
        values = folds.describe(kernel, each.fold, widest, instead)
        values["read"] = print_function(Function({**each.fold.read.results, **each.kept}, {}), instead=instead)
        flags = values["traits"] | {"IS_LAST": each is stages.passes[-1]}
        lines = [definitions.traits("PASS_TRAITS", flags), folds.listing("FIELDS", values["fields"])]
        values |= {"title": each.title, "kept": [run for run in runs if run.name in each.kept]}
        passes.append(values | {"definitions": "\n".join(lines)})

    flags = {
        "IS_COSTLY": cost >= tuning.COSTLY,
        "BEGINS": own["begin"].results,
        "WRITES_ROWS": own["write"].results,
        "FINISHES": own["finish"].results,
        "HAS_POSITIONS": any(values["traits"]["READS_INDEX"] for values in passes),
    }
    lines = definitions.of_kernel(kernel, cost, flags, INPUTS=inputs, OUTPUTS=outputs, KEPT=runs[len(operands) :])
    lines += [f"#define PER_SLOT {sum(1 << number for number in program.per_row):#x}u"]
    lines += [definitions.listing("PASSES", range(1, len(passes) + 1))]
    headers = {header for body in own.values() for header in body.headers}
    return own | {
        "passes": passes,
        "runs": runs,
        "known": [folds.Field(key, names.local(key), *[lane_of(dtype)] * 2) for key, dtype in stages.known.items()],
        "headers": sorted(headers.union(*(values["headers"] for values in passes))),
        "widest": widest,
        "definitions": "\n".join(lines),
        "local": names.local,
    }
