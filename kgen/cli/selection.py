"""Which kernels a package gets: by op and dtype, from a trace, or those that it has and some more."""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations, product
from typing import Any

from kgen import resources
from kgen.cli import gradients
from kgen.cli.common import UsageError, chosen_dtypes
from kgen.cli.specs import Specs, users_code
from kgen.codegen.package import Contents
from kgen.errors import shorten, unknown
from kgen.frontend import interfaces, signatures
from kgen.frontend.fused import Fused
from kgen.frontend.portable.calls import routine_of
from kgen.frontend.rehearsal import rehearse
from kgen.gradients.specs import is_differentiable, variants
from kgen.ir import dtypes
from kgen.runtime import usage
from kgen.runtime.library import cast_kernel
from kgen.schedule.forms import Backward, Interface
from kgen.schedule.kernels import INDICES, OVER, TARGETS, Kernel, kernels_of, named, program_for
from kgen.schedule.routines import Routine
from kgen.schedule.steps import identifier
from kgen.spec import catalog
from kgen.spec.fields import MAX_OPERANDS
from kgen.spec.model import CASTS, Computation, Reduce, Spec

_LARGER = (48, 48)


class Selection:
    def __init__(self, specs: Specs, *, has_gradients: bool = False) -> None:
        self._specs, self._backwards = specs, list[list[Backward]]()
        self._pullbacks = gradients.functions_of(specs.catalog) if has_gradients else {}
        for name in (name for name in self._pullbacks if name in (*specs.catalog.specs, *specs.functions)):
            raise UsageError(f"--grad would add {name}, which is the name of an op already; rename that")
        self._kernels: dict[str, Kernel] = {}  # by place, since each trace of a call makes new specs
        self._labels: dict[str, dict[str, None]] = {}  # by target, those that a file's name doesn't tell
        self._calls: dict[str, tuple[interfaces.Call, interfaces.Recording | str]] = {}  # by label, with any obstacle
        self.ops: list[Spec] = list(specs.catalog)
        self.functions = list(specs.functions)

    def contents(
        self, c_functions: Mapping[str, Interface], routines: Mapping[str, list[Routine]], prefix: str
    ) -> Contents:
        scripts = {
            script.file: [name for name in script.functions if name in self.functions] for script in self._specs.scripts
        }
        labels = {target: sorted(each) for target, each in sorted(self._labels.items())}
        kernels = [self._kernels[place] for place in sorted(self._kernels)]
        ops = [spec for spec in self.ops if f"{spec.name}_vjp" in self._pullbacks]
        return Contents(
            self._specs.catalog, self.ops, kernels, scripts, labels, c_functions, prefix, ops, self._backwards, routines
        )

    def add_over(self, over: str) -> None:
        """The rolling or grouped kernels of the folds that it has, for the same dtypes and targets."""
        folds = [x for x in self._kernels.values() if x.spec in self.ops and isinstance(x.spec, OVER[over])]
        for kernel, fills in product(folds, (False, True)[: 1 + (over == "grouped")]):
            self._add(Kernel(kernel.spec, kernel.dtype, kernel.stored, target=kernel.target, over=over, fills=fills))

    def add_gradients(self) -> None:
        """Of each op, for the dtypes and targets that it has kernels for."""
        catalog, own = (
            self._specs.catalog,
            [kernel for _, kernel in sorted(self._kernels.items()) if kernel.spec in self.ops],
        )
        for spec, dtype, target in dict.fromkeys((kernel.spec, kernel.dtype, kernel.target) for kernel in own):
            if not (self._pullbacks and is_differentiable(catalog, spec, dtype)):
                continue
            for label in gradients.usual_calls(catalog, spec, dtype):
                self.add(label, target)
            if (
                target == "c"
                and isinstance(spec, Computation)
                and 2 * len(spec.args) + len(spec.cotangents) <= MAX_OPERANDS
            ):
                self._backwards.append(list(variants(catalog, spec, dtype)))
                for step in (step for each in self._backwards[-1] for step in each.schedule.steps):
                    self._add(step.kernel)

    def c_functions(self) -> tuple[dict[str, Interface], dict[str, list[Routine]], list[str]]:
        """Of the fused calls: those that are one kernel, by its name, and the others by their function's.

        Then there is a line on each function that lacks some, or has some for just one shape.
        """
        found, routines = dict[str, Interface](), dict[str, list[Routine]]()
        remarks: dict[tuple[str, str], list[str]] = {}
        for label in sorted(self._calls, key=lambda label: (len(self._calls[label][0].values), label)):
            (call, recording), function = self._calls[label], label.partition("(")[0].strip()
            with suppress(interfaces.NoInterfaceError):
                if not isinstance(recording, str):
                    interface, name = interfaces.of(call, recording, label), recording.steps[0].kernel.name
                    found[name] = interfaces.merged(found[name], interface) if name in found else interface
                    continue
            try:
                routine = _routine(call, label)
            except interfaces.NoInterfaceError as error:
                remarks.setdefault((function, f"no C function, since {error}"), []).append(label)
                continue
            routines.setdefault(identifier(function if call.function.made else call.function.name), []).append(routine)
            for kernel in routine.kernels:
                self._add(kernel)
            if routine.is_fixed:
                remarks[function, f"its C function takes only {routine.shapes}"] = [label]
        lines = (
            f"{labels[0]}{f' and {len(labels) - 1} more' * (len(labels) > 1)}: {remark}"
            for (_, remark), labels in remarks.items()
        )
        return found, routines, list(lines)

    def by_dtype(
        self, ops: Sequence[str] | None, names: Sequence[str] | None, targets: Sequence[str], named_too: Sequence[str]
    ) -> None:
        """A fused function takes matrices of each dtype, or of float32 if nothing says what it takes."""
        specs, self.functions = self._specs.catalog, [name for name in self.functions if not ops or name in ops]
        others = [name for name in ops or () if name not in self.functions]
        chosen = chosen_dtypes(specs, others, names) if others or not ops else {}
        self.ops = list(chosen)
        for spec, target in product(chosen, targets):
            for kernel in (kernel for dtype in chosen[spec] for kernel in kernels_of(spec, dtype, target)):
                self._add(kernel)
                if (
                    isinstance(spec, Reduce)
                    and target == "c"
                    and not kernel.shape
                    and self._program(kernel).read.uses("index")
                ):
                    self._add(kernel._replace(long=True))
        for name in self.functions:
            has_calls = any(label.partition("(")[0].strip() == name for label in named_too)
            if made := self._specs.functions[name].made:
                for target in () if has_calls else targets:
                    self.add(f"{name}({', '.join(made.operands)})", target)
                continue
            parameters = inspect.signature(self._specs.functions[name].function).parameters.values()
            count = sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
            for dtype in (dtype for each in names or ["float32"] * (not has_calls) for dtype in dtypes.select(each)):
                for target in targets:
                    self.add(f"{name}({', '.join([dtype.name] * count)})", target)

    def by_trace(
        self, path: str, targets: Sequence[str], ops: Sequence[str] | None, names: Sequence[str] | None
    ) -> None:
        if ops or names:
            raise UsageError("--only chooses the kernels, so it cannot go with --ops or --dtypes; --add gives it more")
        try:
            uses = [use for use in usage.read(path) if use.target in targets]
        except ValueError as error:
            raise UsageError(error) from None
        files = [*self._specs.catalog.files, *(script.file for script in self._specs.scripts)]
        ours = {CASTS, INDICES.file, *(resources.copy_name(file.path) for file in files)}
        for use in uses:
            if use.file in ours:
                self.add(use.label, use.target, any_length=False)
        others = Counter(use.file for use in uses if use.file not in ours)
        builtin = {file.name for file in catalog.builtin().files}
        rest = ", ".join(dict.fromkeys("the built-in specs" if file in builtin else file for file in others))
        if all(kernel.spec.file in (CASTS, INDICES.file) for kernel in self._kernels.values()):
            raise UsageError(f"{path} has no kernel of these specs" + f"; it has those of {rest}" * bool(others))
        if others:
            advice = "run this again with those files, or none for the built-in specs, and another -o"
            print(f"kgen: left out {others.total()} kernels of {rest}; {advice}", file=sys.stderr)

    def as_in(self, folder: str, labels: dict[str, list[str]]) -> None:
        for target, suffix in TARGETS.items():
            for path in resources.files_under(os.path.join(folder, target)):
                kernel = named(self._all_specs(), os.path.basename(path).removesuffix(f".{suffix}"), target)
                if kernel and kernel.path == path:
                    self._add(kernel)
            for label in labels.get(target, ()):
                self.add(label, target)

    def add(self, label: str, target: str, *, any_length: bool = True) -> None:
        """A kernel by its name, or those of a call of a fused function."""
        if "(" in label:
            self._add_call(label, target, any_length)
        elif kernel := named(self._all_specs(), label, target):
            self._add(kernel)
        else:
            raise UsageError(f"these specs have no {target} kernel {shorten(label)}; a name is like add_float32")

    def has(self, label: str, target: str) -> bool:
        return "(" in label or bool(named(self._all_specs(), label, target))

    def add_conversions(self) -> None:
        """A built package cannot compile those between its dtypes when a call mixes them."""
        for target in TARGETS:
            kernels = [
                kernel for kernel in self._kernels.values() if kernel.target == target and kernel.spec is not INDICES
            ]
            used = {kernel.dtype for kernel in kernels}
            for program in (self._program(kernel) for kernel in kernels if isinstance(kernel.spec, Computation)):
                used.update(program.inputs.values(), program.outputs.values())
            for pair in permutations(used, 2) if target == "c" else zip(used, used, strict=True):
                self._add(cast_kernel(*pair)._replace(target=target))

    def _add_call(self, label: str, target: str, any_length: bool) -> None:
        """With `any_length`, also the kernels for rows that are too long for one kernel's passes."""
        try:
            name, values, keywords = signatures.parse(label)
        except ValueError as error:
            raise UsageError(error) from None
        functions: dict[str, Fused] = (
            {each.name: each for each in self._specs.functions.values()} | self._specs.functions | self._pullbacks
        )
        if name not in functions:
            raise UsageError(unknown("fused function", name, functions))
        advice = f" (in {label}; say what it takes with --add '{name}(float32[8, 64], 0.5)' or the like)"
        count = len(values) - len(keywords)
        fused, args, kwargs = functions[name], values[:count], dict(zip(keywords, values[count:], strict=True))
        for rows in (True, False)[: 1 + any_length]:
            options = fused.options._replace(rows=rows, specialises=False)
            report = users_code(partial(rehearse, fused, args, kwargs, options, needs_values=False), advice)
            for kernel, _ in report.launched:
                self._add(kernel._replace(target=target, long=False))
        if target == "c" and name not in self._pullbacks:
            call = interfaces.Call(functions[name], values, keywords)
            recording = "its scales are constants" if fused.made else users_code(call.attempted, advice)
            self._calls[label] = call, recording
            if not isinstance(recording, str) and len(recording.steps) == 1:
                self._add(recording.steps[0].kernel)
        self._labels.setdefault(target, {})[label] = None

    def _add(self, kernel: Kernel) -> None:
        self._kernels.setdefault(f"{kernel.target}/{kernel.path}", kernel)
        if kernel.label != kernel.name:
            self._labels.setdefault(kernel.target, {})[kernel.label] = None

    def _all_specs(self) -> Iterable[Spec]:
        return [*self._specs.catalog, *catalog.casts(), INDICES]

    def _program(self, kernel: Kernel) -> Any:
        return program_for(self._specs.catalog, kernel)


def _routine(call: interfaces.Call, label: str) -> Routine:
    """A dtype with no shape stands for a matrix. In a larger one, fewer slices have just one element."""
    with suppress(interfaces.NoInterfaceError):
        larger = routine_of(call._replace(values=signatures.parse(label, _LARGER)[1]), label)
        if not larger.is_fixed:
            return larger
    return routine_of(call, label)
