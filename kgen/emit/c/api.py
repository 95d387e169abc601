"""A package's C library: its header, an entry point for each op and dtype, and the file that builds it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kgen.emit import names
from kgen.emit.c.lanes import Lane
from kgen.emit.environment import render
from kgen.emit.wrapping import wrap
from kgen.plan.kernels import Kernel
from kgen.spec.catalog import Catalog
from kgen.spec.composite import unused
from kgen.spec.dtypes import BOOL, DType
from kgen.spec.model import CASTS, Computation, Diag, Mesh, Reduce, Scan
from kgen.spec.programs import program_of

_NOT_IN_THE_LIBRARY = ("runtime/numpy.c", "runtime/transposer.c")
_OPTIONS = ("axis", "flags", "workspace", "operands", "choices")


class Parameter(NamedTuple):
    name: str
    ctype: str


class Entry(NamedTuple):
    name: str
    kind: str  # the end of the name of the runtime's function
    inputs: list[Parameter]
    outputs: list[Parameter]
    kernels: list[Kernel]  # in the order in which they match

    @property
    def declaration(self) -> str:
        spec = self.kernels[0].spec
        given, made = (
            [f"{qualifier}{x.ctype} *{x.name}, kgen_layout {x.name}_layout" for x in group]
            for qualifier, group in (("const ", self.inputs), ("", self.outputs))
        )
        if isinstance(spec, Mesh):
            indices = "const kgen_indices *indices, int count"
            parameters = [*given, indices, *made] if spec.action == "get" else [*made, *given, indices]
        elif isinstance(spec, Diag):
            parameters = [*given, "int64_t k", *made]
        else:
            options = ["int axis"] * (self.kind == "fold") + ["int flags"] * (isinstance(spec, Scan) and not spec.fused)
            parameters = [*given, *options, *made, "kgen_workspace *workspace"]
        return f"kgen_status {self.name}({', '.join(parameters)})"


def library_files(
    catalog: Catalog, kernels: Sequence[Kernel], runtime: Sequence[str]
) -> Iterator[tuple[str, str, str]]:
    """The path, origin and body of each."""
    kernels = [kernel for kernel in kernels if kernel.spec.file != CASTS]
    siblings: dict[tuple[object, ...], list[Kernel]] = {}
    for kernel in kernels:
        siblings.setdefault((kernel.spec.name, kernel.dtype, kernel.stored), []).append(kernel)
    ops: dict[str, list[Entry]] = {}
    for each in siblings.values():
        entries = ops.setdefault(each[0].spec.fused or each[0].spec.name, [])
        entries.append(_entry(catalog, each, [entry.name for entry in entries]))

    for op, entries in ops.items():
        spec = entries[0].kernels[0].spec
        refuses_empty = isinstance(spec, Reduce) and spec.empty == "error"
        body = render("c/api/entries.c.j2", entries=entries, refuses_empty=refuses_empty)
        yield f"c/api/{op}.c", "the specs and templates/c/api/entries.c.j2", wrap(body)
    documented = [(names.described(op, entries[0].kernels[0].spec.doc), entries) for op, entries in ops.items()]
    yield "c/api/kgen.h", "the specs and templates/c/api/kgen.h.j2", wrap(render("c/api/kgen.h.j2", ops=documented))
    sources = [path for path in runtime if path.endswith(".c") and path not in _NOT_IN_THE_LIBRARY]
    sources += [*(f"api/{op}.c" for op in ops), *(kernel.path for kernel in kernels)]
    yield "c/CMakeLists.txt", "templates/c/api/CMakeLists.txt.j2", render("c/api/CMakeLists.txt.j2", sources=sources)


def _entry(catalog: Catalog, kernels: list[Kernel], taken: Sequence[str]) -> Entry:
    first, spec = kernels[0], kernels[0].spec
    shapes = [*getattr(spec, "shapes", ()), None]
    kernels = sorted(kernels, key=lambda kernel: (kernel.long, shapes.index(kernel.shape)))
    plain = Kernel(spec, first.dtype, first.stored).symbol
    name = unused(f"kgen_{spec.fused}_{first.dtype}", taken, "_") if spec.fused else plain
    if not isinstance(spec, Computation):
        labels = ("value", "data") if isinstance(spec, Mesh) and spec.action != "get" else ("x", "out")
        given, made = ([Parameter(label, _ctype(first.dtype))] for label in labels)
        return Entry(name, spec.family, given, made, kernels)
    program, parameters = program_of(catalog, spec, first.dtype, first.stored), list[Parameter]()
    for label, _, dtype in names.numbered(program):
        free = unused(label.replace("_layout", "layout"), [*_OPTIONS, *(each.name for each in parameters)])
        parameters.append(Parameter(free, _ctype(dtype)))
    count = len(program.inputs)
    return Entry(name, "map" if spec.family == "elemwise" else "fold", parameters[:count], parameters[count:], kernels)


def _ctype(dtype: DType) -> str:
    return "bool" if dtype == BOOL else Lane(dtype).ctype if dtype.working == dtype else f"kgen_{dtype}"
