"""`kgen check`."""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from kgen.cli.common import Commands, UsageError, add_command, add_filters, chosen_dtypes
from kgen.cli.specs import open_specs
from kgen.errors import TraceError
from kgen.gradients.specs import is_differentiable
from kgen.ir.dtypes import FLOAT32, FLOAT64, DType
from kgen.package import op_of
from kgen.runtime import threads
from kgen.runtime.library import Library
from kgen.schedule.kernels import TARGETS, Kernel
from kgen.spec.model import Computation, Fold
from kgen.spec.programs import Verdict


class Finding(NamedTuple):
    failures: Sequence[str]
    notes: Sequence[str]
    compared: int = 0
    verdict: Verdict | None = None
    slopes: int = 0  # that have been compared


def add_commands(commands: Commands) -> None:
    command = add_command(commands, "check", check, "my_ops.toml", "my_ops.toml --ops rms --dtypes float32")
    command.add_argument("specs", nargs="*", metavar="SPEC", help="spec files (default: the built-in specs)")
    add_filters(command)
    command.add_argument("--target", choices=TARGETS, default="c", help="where the kernels run; default: c")


def check(options: argparse.Namespace) -> int:
    """test that folds keep their laws, kernels agree with NumPy, and gradients with finite differences"""
    catalog = open_specs(options.specs).catalog
    library, failed = Library(catalog), 0
    chosen = {
        spec: dtypes
        for spec, dtypes in chosen_dtypes(catalog, options.ops, options.dtypes).items()
        if isinstance(spec, Computation)
    }
    if not chosen:
        raise UsageError("there is nothing to check: the specs hold no elemwise, reduce or scan op with those dtypes")
    pool = ThreadPoolExecutor(threads.available_cores() if options.target == "c" else 1)
    try:
        jobs = {
            spec: {
                dtype: pool.submit(_examine, library, spec, dtype, options.target, dtype == _widest(dtypes))
                for dtype in dtypes
            }
            for spec, dtypes in chosen.items()
        }
        for spec, by_dtype in jobs.items():
            failed += _report(spec, {dtype: job.result() for dtype, job in by_dtype.items()})
    finally:
        pool.shutdown(cancel_futures=True)
    if failed:
        raise UsageError(f"{failed} of {len(chosen)} ops failed")
    return 0


def _widest(dtypes: Sequence[DType]) -> DType | None:
    """Of the floats, if that is wide enough for finite differences."""
    return next((dtype for dtype in (FLOAT64, FLOAT32) if dtype in dtypes), None)


def _examine(library: Library, spec: Computation, dtype: DType, target: str, with_gradient: bool) -> Finding:
    from kgen.check import gradients, kernels, laws
    from kgen.check.samples import Kind

    kinds, verdict = [Kind.SIMPLE, Kind.ORDINARY, Kind.EXTREME], None
    failures: list[str] = []
    notes: list[str] = []
    if isinstance(spec, Fold):
        program = library.fold_program(Kernel(spec, dtype))
        verdict, kinds = program.verdict, [Kind.SIMPLE, Kind.ORDINARY, Kind.NEAR_ONE]
        for breach in [] if spec.sequential.get(dtype) else laws.breaches(program):
            is_mistake = not breach.only and breach.law != laws.BOUNDED
            (failures if is_mistake else notes).append(f"{breach}\n{breach.example}")
        kinds += [Kind.NOT_FINITE] * (verdict.sequential or laws.keeps_infinities(program))
    compared = 0
    for comparison in kernels.compare(op_of(library, spec, promote=False), dtype, kinds, target):
        if comparison.failure:
            return Finding([*failures, comparison.failure], notes, 0, verdict)
        compared += comparison.decided
    failures += ["rounding could change every result, so none was compared"] * (not compared)
    if failures or not (with_gradient and is_differentiable(library.catalog, spec, dtype)):
        return Finding(failures, notes, compared, verdict)
    try:
        slopes, failure, note = gradients.compare(op_of(library, spec), dtype, target)
    except TraceError as error:
        slopes, failure, note = 0, "", error.problem
    return Finding([failure] * bool(failure), notes + [note] * bool(note), compared, verdict, slopes)


def _report(spec: Computation, findings: dict[DType, Finding]) -> bool:
    """Prints each problem once, for the first dtype that has it. Returns whether the op failed."""
    failed = any(finding.failures for finding in findings.values())
    compared = sum(finding.compared for finding in findings.values())
    verdicts = {dtype: finding.verdict for dtype, finding in findings.items() if finding.verdict}
    is_lawful = bool(verdicts) and not any(verdict.sequential or verdict.reason for verdict in verdicts.values())
    laws = "its laws hold, and " * is_lawful
    if is_lawful and not failed and len(ways := set(verdicts.values())) == 1:
        laws, verdicts = f"{laws}{ways.pop()}; ", {}
    slopes = sum(finding.slopes for finding in findings.values())
    agree = (
        f"{slopes:,} slopes agree with finite differences; " * bool(slopes) + f"{compared:,} results agree with NumPy"
    )
    print(f"{spec.name}: FAILED" if failed else f"{spec.name}: ok; {laws}{agree}")
    problems: dict[str, tuple[str, list[str]]] = {}
    for dtype, finding in findings.items():
        for text in (*finding.failures, *(f"note: {note}" for note in finding.notes)):
            problem, _, example = text.partition("\n")
            problems.setdefault(problem, (example, []))[1].append(dtype.name)
    for dtype, verdict in verdicts.items():
        advice = "; if that is meant, say `sequential = true`" * bool(verdict.sequential and verdict.reason)
        problems.setdefault(f"{verdict._replace(reason='')}{advice}", ("", []))[1].append(dtype.name)
    for problem, (example, dtypes) in problems.items():
        print(f"  {problem} ({', '.join(dtypes)})" + f"\n{example}" * bool(example), flush=True)
    return failed
