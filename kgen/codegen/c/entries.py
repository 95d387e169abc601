"""The C library's functions: the parameters of each, and what it hands to the runtime."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kgen.codegen import names
from kgen.codegen.c.routines import Printed, ctype, printed
from kgen.codegen.c.sequences import Launches, sequence_of
from kgen.ir.dtypes import DType
from kgen.schedule.composite import unused
from kgen.schedule.forms import Backward, Form, Interface
from kgen.schedule.kernels import Kernel, program_for
from kgen.schedule.routines import Routine
from kgen.schedule.steps import identifier
from kgen.spec.catalog import Catalog
from kgen.spec.model import Computation, Elemwise, Mesh, Scan
from kgen.spec.programs import program_of

_NUMBERED = [f"{name}{k}" for name in ("slots", "steps") for k in range(1, 5)]
_TAKEN = (
    *_NUMBERED,
    "axis",
    "flags",
    "workspace",
    "operands",
    "choices",
    "forms",
    "spans",
    "sequences",
    "routines",
    "signature",
)


class Parameter(NamedTuple):
    name: str
    ctype: str


class Choice(NamedTuple):
    descriptor: str
    flags: str


class Entry(NamedTuple):
    name: str
    kind: str  # of its kernels, or "halves" for an incr that the runtime does in float32
    inputs: list[Parameter]
    outputs: list[Parameter]
    kernels: list[Choice]  # in the order in which they match
    parameters: list[str]
    call: str
    notes: Sequence[str] = ()  # for the header
    forms: Sequence[str] = ()
    spans: Sequence[str] = ()
    sequences: Sequence[Launches] = ()
    routines: Printed | None = None

    @property
    def descriptors(self) -> list[tuple[str, str]]:
        if self.routines:
            return self.routines.descriptors
        return list(dict.fromkeys(step[:2] for sequence in self.sequences for step in sequence.steps))

    @property
    def declaration(self) -> str:
        return f"kgen_status {self.name}({', '.join(self.parameters)})"


def of_op(catalog: Catalog, kernels: Sequence[Kernel], prefix: str) -> list[Entry]:
    """One for each dtype, which chooses among that dtype's kernels."""
    siblings: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        plain = kernel._replace(exclusive=False, reverse=False, shape=None, long=False)
        siblings.setdefault(f"{prefix}_{plain.name}", []).append(kernel)
    make = _computing if isinstance(kernels[0].spec, Computation) else _moving
    return [(_over if each[0].over else make)(catalog, name, each) for name, each in siblings.items()]


def of_fused(
    catalog: Catalog, kernels: Sequence[Kernel], prefix: str, interfaces: Mapping[str, Interface]
) -> list[Entry]:
    """One for each kernel. Those of one dtype are numbered in the order of `interfaces`."""
    entries, by_name = list[Entry](), {kernel.name: kernel for kernel in kernels}
    for kernel in (by_name[name] for name in interfaces if name in by_name):
        name = unused(f"{prefix}_{kernel.spec.fused}_{kernel.dtype}", [entry.name for entry in entries], "_")
        entries.append(_fused(_computing(catalog, name, [kernel]), interfaces[kernel.name]))
    return entries


def of_routines(routines: Sequence[Routine], stem: str, others: Sequence[Entry]) -> list[Entry]:
    """Calls that differ only in their shapes share one. They are numbered after the `others`."""
    alike: dict[tuple[object, ...], list[Routine]] = {}
    for routine in routines:
        alike.setdefault((routine.options, *routine.inputs, *routine.outputs), []).append(routine)
    entries = list[Entry]()
    for own in alike.values():
        given, made = own[0].inputs, own[0].outputs
        name = unused(f"{stem}_{given[0].dtype}", [entry.name for entry in (*others, *entries)], "_")
        labels = [*((names.local(identifier(x.name)), x.dtype) for x in given), *((x.name, x.dtype) for x in made)]
        operands, written = _parameters(labels), [*(x.is_written for x in given), *[True] * len(made)]
        parameters = [_declared([x], "const " * (not flag))[0] for x, flag in zip(operands, written, strict=True)]
        calls = "; ".join(dict.fromkeys(f"{x.call}{f', for {x.shapes}' * bool(x.shapes)}" for x in own))
        bits = _bits({k for k, flag in enumerate(written) if flag})
        call = f"kgen_call_routine(routines, &signature, {bits}, operands, workspace)"
        inputs, outputs = operands[: len(given)], operands[len(given) :]
        notes = names.described("In Python", f"{calls}.")
        entry = Entry(name, "", inputs, outputs, [], [*parameters, "kgen_workspace *workspace"], call, notes)
        entries.append(entry._replace(routines=printed(own, name)))
    return entries


def of_backward(variants: Sequence[Backward], prefix: str) -> Entry:
    """For one op and dtype."""
    spec, dtype, _, _, given, _ = variants[0]
    operands = _parameters([*given.items(), *((f"d{name}", dtype) for name in spec.args)], names.local)
    inputs, outputs = operands[: len(given)], operands[len(given) :]
    options = ["axis"] * (not isinstance(spec, Elemwise)) + ["flags"] * isinstance(spec, Scan)
    passed = ", ".join(options + ["KGEN_ALL_AXES", "0"][len(options) :])
    parameters = [*_declared(inputs, "const "), *(f"int {name}" for name in options), *_declared(outputs)]
    parameters.append("kgen_workspace *workspace")
    labels, call = [x.name for x in operands], f"kgen_call_sequence(sequences, operands, {passed}, workspace)"
    sequences = [sequence_of(each, labels, _flags(each.exclusive, each.reverse)) for each in variants]
    return Entry(f"{prefix}_{spec.name}_vjp_{dtype}", "", inputs, outputs, [], parameters, call, sequences=sequences)


def _parameters(operands: Iterable[tuple[str, DType]], spelled: Callable[[str], str] = str) -> list[Parameter]:
    found: list[Parameter] = []
    for label, dtype in operands:
        free = unused(spelled(label).replace("_layout", "layout"), [*_TAKEN, *(each.name for each in found)])
        found.append(Parameter(free, ctype(dtype)))
    return found


def _computing(catalog: Catalog, name: str, kernels: Sequence[Kernel]) -> Entry:
    first, spec = kernels[0], kernels[0].spec
    program = program_of(catalog, spec, first.dtype, first.stored)
    operands = _parameters((label, dtype) for label, _, dtype in names.numbered(program))
    inputs, outputs = operands[: len(program.inputs)], operands[len(program.inputs) :]
    shapes = [*getattr(spec, "shapes", ()), None]
    choices = list(map(_choice, sorted(kernels, key=lambda kernel: (kernel.long, shapes.index(kernel.shape)))))
    if isinstance(spec, Elemwise):
        kind, options, call = "map", [], f"kgen_call_map(&{choices[0].descriptor}, operands, workspace)"
    else:
        has_flags, refuses_empty = isinstance(spec, Scan) and not spec.fused, getattr(spec, "empty", "") == "error"
        kind, options = "fold", ["int axis", *["int flags"] * has_flags]
        flags = "flags" if has_flags else 0
        call = f"kgen_call_fold(choices, {_bool(refuses_empty)}, operands, axis, {flags}, workspace)"
    parameters = [*_declared(inputs, "const "), *options, *_declared(outputs), "kgen_workspace *workspace"]
    return Entry(name, kind, inputs, outputs, choices, parameters, call)


def _over(catalog: Catalog, name: str, kernels: Sequence[Kernel]) -> Entry:
    """A rolling or a grouped fold."""
    (kernel,), program, choice = kernels, program_for(catalog, kernels[0]), _choice(kernels[0])
    operands = _parameters((label, dtype) for label, _, dtype in names.numbered(program))
    inputs, outputs = operands[: len(program.inputs)], operands[len(program.inputs) :]
    size = unused("window" if kernel.over == "rolling" else "size", [x.name for x in operands])
    refuses_empty = getattr(kernel.spec, "empty", "") == "error" and not kernel.fills
    own = [str(len(outputs) * kernel.fills), _bool(refuses_empty)] * (kernel.over == "grouped")
    call = f"kgen_call_{kernel.over}({', '.join([f'&{choice.descriptor}', *own, 'operands', size])}, axis, workspace)"
    parameters = [*_declared(inputs, "const "), f"int64_t {size}", "int axis", *_declared(outputs)]
    return Entry(name, kernel.over, inputs, outputs, [choice], [*parameters, "kgen_workspace *workspace"], call)


def _moving(_: Catalog, name: str, kernels: Sequence[Kernel]) -> Entry:
    """diag and the mesh ops."""
    (kernel,), spec, choice = kernels, kernels[0].spec, _choice(kernels[0])
    writes = isinstance(spec, Mesh) and spec.action != "get"
    inputs, outputs = (
        [Parameter(label, ctype(kernel.dtype))] for label in (("value", "data") if writes else ("x", "out"))
    )
    given, made = _declared(inputs, "const "), _declared(outputs)
    if not isinstance(spec, Mesh):
        call = f"kgen_call_diag(&{choice.descriptor}, operands, k)"
        return Entry(name, "diag", inputs, outputs, [choice], [*given, "int64_t k", *made], call)
    indices, rest = "const kgen_indices *indices, int count", f"operands, {_bool(spec.batched)}, indices, count"
    parameters = [*made, *given, indices] if writes else [*given, indices, *made]
    if spec.action == "incr" and kernel.dtype.working != kernel.dtype:
        return Entry(
            name, "halves", inputs, outputs, [], parameters, f"kgen_call_incr(&kgen_{kernel.dtype}_format, {rest})"
        )
    return Entry(name, "mesh", inputs, outputs, [choice], parameters, f"kgen_call_mesh(&{choice.descriptor}, {rest})")


def _fused(entry: Entry, interface: Interface) -> Entry:
    note = interface.call
    if entry.kind == "fold":
        call = (
            f"kgen_call_fused_fold(choices, {_bool(interface.refuses_empty)}, forms, spans, operands, axis, workspace)"
        )
        note += f". `axis` {_meaning_of_axis(interface)}"
    else:
        call = f"kgen_call_fused_map(&{entry.kernels[0].descriptor}, forms, operands, workspace)"
    return entry._replace(
        call=call if interface.forms else entry.call,
        notes=names.described("In Python", f"{note}."),
        forms=list(map(_initialiser, interface.forms)),
        spans=sorted(map(_bits, interface.spans)),
    )


def _meaning_of_axis(interface: Interface) -> str:
    if interface.parameter:
        return f"is its `{interface.parameter}`, with KGEN_ALL_AXES for None"
    return (
        "names an axis that it folds"
        if any(form.axis and form.rank for form in interface.forms)
        else "is KGEN_ALL_AXES"
    )


def _initialiser(form: Form) -> str:
    fields = {
        "rank": form.rank,
        "shapes": f'"{" ".join(form.shapes)}"',
        "axes": form.axes and _bits(form.axes),
        "axis": form.axis and f"{{{form.axis.start}, {form.axis.stop}}}",
        "least_rank": form.least_rank,
    }
    return ", ".join(f".{key} = {value}" for key, value in fields.items() if value)


def _choice(kernel: Kernel) -> Choice:
    return Choice(f"{kernel.symbol}_kernel", "0" if kernel.spec.fused else _flags(kernel.exclusive, kernel.reverse))


def _flags(exclusive: bool, reverse: bool) -> str:
    return " | ".join(["KGEN_EXCLUSIVE"] * exclusive + ["KGEN_REVERSE"] * reverse) or "0"


def _declared(operands: Sequence[Parameter], qualifier: str = "") -> list[str]:
    return [f"{qualifier}{x.ctype} *{x.name}, kgen_layout {x.name}_layout" for x in operands]


def _bits(numbers: Iterable[int]) -> str:
    return hex(sum(1 << number for number in numbers))


def _bool(value: bool) -> str:
    return "true" if value else "false"
