"""A package's C library: its header, a file of functions for each op, its link names and the file that builds it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kgen.codegen import names
from kgen.codegen.c import entries, linkage
from kgen.codegen.environment import render
from kgen.codegen.wrapping import wrap
from kgen.schedule.forms import Backward, Interface
from kgen.schedule.kernels import Kernel
from kgen.schedule.routines import Routine
from kgen.spec.catalog import Catalog
from kgen.spec.model import CASTS

_NOT_IN_THE_LIBRARY = ("runtime/executable.c", "runtime/numpy.c", "runtime/shifted.c", "runtime/transposer.c")


def library_files(
    catalog: Catalog,
    kernels: Sequence[Kernel],
    interfaces: Mapping[str, Interface],
    backwards: Sequence[Sequence[Backward]],
    routines: Mapping[str, Sequence[Routine]],
    texts: Mapping[str, str],
    prefix: str,
) -> Iterator[tuple[str, str, str]]:
    """The path, origin and body of each. `texts` has the kernels, the runtime and the headers, by their paths."""
    kernels = [each for each in kernels if (each.name in interfaces if each.spec.fused else each.spec.file != CASTS)]
    by_op: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        by_op.setdefault(kernel.spec.fused or kernel.spec.name, []).append(kernel)
    ops = {
        op: entries.of_fused(catalog, own, prefix, interfaces)
        if own[0].spec.fused
        else entries.of_op(catalog, own, prefix)
        for op, own in by_op.items()
    }
    docs = {op: own[0].spec.doc for op, own in by_op.items()}
    for variants in backwards:
        ops.setdefault(op := f"{variants[0].spec.name}_vjp", []).append(entries.of_backward(variants, prefix))
        docs[op] = f"The backward pass of {variants[0].spec.name}."
        kernels += {step.kernel.path: step.kernel for each in variants for step in each.schedule.steps}.values()
    for op, own_routines in routines.items():
        ops[op] = [*ops.get(op, ()), *entries.of_routines(own_routines, f"{prefix}_{op}", ops.get(op, ()))]
        used = [kernel for routine in own_routines for kernel in routine.kernels]
        docs[op], kernels = next((x.spec.doc for x in used if x.spec.fused), ""), kernels + used
    files = [_file(f"api/{op}.c", "entries.c", prefix=prefix, entries=own) for op, own in ops.items()]
    yield from files

    runtime = [path for path in texts if path.startswith("runtime/") and path.endswith(".c")]
    runtime = [path for path in runtime if path not in _NOT_IN_THE_LIBRARY]
    descriptors = {x.path: f"{x.symbol}_kernel" for x in kernels}
    compiled = [*runtime, *descriptors]
    tag = linkage.tag_of([prefix, *texts.values(), *(body for _, _, body in files)])
    private = [name for name in linkage.defined_in(texts[path] for path in runtime) if name != "kgen_set_num_threads"]
    private += descriptors.values()
    yield _file("api/private/symbols.h", "symbols.h", prefix=prefix, tag=tag, renamings=linkage.renamings(private, tag))

    public = linkage.renamings([f"{prefix}_set_num_threads", *(each.name for own in ops.values() for each in own)], tag)
    documented = [(names.described(op, docs[op]), own) for op, own in ops.items()]
    guard = "KGEN_H" if prefix == linkage.DEFAULT_PREFIX else f"KGEN_H_{prefix}"
    yield _file(f"api/{prefix}.h", "header.h", prefix=prefix, tag=tag, guard=guard, renamings=public, ops=documented)
    yield _file("CMakeLists.txt", "CMakeLists.txt", prefix=prefix, sources=[*compiled, *(f"api/{op}.c" for op in ops)])


def _file(path: str, template: str, **values: Any) -> tuple[str, str, str]:
    body = render(f"c/api/{template}.j2", **values)
    return f"c/{path}", f"the specs and templates/c/api/{template}.j2", body if path.endswith(".txt") else wrap(body)
