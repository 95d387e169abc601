"""The decisions behind a row kernel, as plain values for its templates."""

from typing import Any

from kgen.codegen import names
from kgen.codegen.c import folds, peaks
from kgen.codegen.c.lanes import Operand, lane_of, operand, signed
from kgen.codegen.c.printer import print_function
from kgen.codegen.environment import render
from kgen.ir.scalar import Function
from kgen.schedule.composite import RowProgram
from kgen.schedule.kernels import Kernel
from kgen.spec.fields import MAX_OPERANDS

CHEAP = 12  # instructions


def describe(kernel: Kernel, program: RowProgram, operands: list[Operand]) -> dict[str, Any]:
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

    passes: list[dict[str, Any]] = []
    for each, instead in zip(stages.passes, calls[:-1], strict=True):
        values = folds.describe(kernel, each.fold, widest, instead)
        values |= {"folds_lanes": True, "local": names.local, "runs": runs}
        values["read"] = print_function(Function({**each.fold.read.results, **each.kept}, {}), instead=instead)
        passes.append(values | {"title": each.title, "kept": [run for run in runs if run.name in each.kept]})
    headers = {header for body in own.values() for header in body.headers}
    kept = runs[len(operands) :]
    # Beside a costly pass a cheap write is nearly free, and its copies there add little to compile.
    is_worth_pipelining = stages.write.cost <= CHEAP < stages.passes[-1].fold.read.cost
    return own | {
        "kept": kept,
        "pipelines": bool(own["write"].results) and is_worth_pipelining and len(runs + kept) <= MAX_OPERANDS,
        "passes": passes,
        "runs": runs,
        "along": [x for x in operands if x.number not in program.per_row],
        "per_slot": sum(1 << number for number in program.per_row),
        "known": [folds.Field(key, names.local(key), *[lane_of(dtype)] * 2) for key, dtype in stages.known.items()],
        "headers": sorted(headers.union(*(values["headers"] for values in passes))),
        "widest": widest,
        "lane": signed(widest),
        "ordered": any(values["index"] for values in passes),
        "cost": stages.write.cost + sum(each.fold.read.cost + 2 for each in stages.passes),
        "local": names.local,
        "render": render,
    }
