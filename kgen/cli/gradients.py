"""The `_vjp` functions that `kgen generate --grad` adds to a package."""

from collections.abc import Iterator, Sequence
from typing import Any

from kgen import api, package
from kgen.codegen.python import module_source
from kgen.frontend.fused import Fused
from kgen.gradients import specs
from kgen.ir.dtypes import DType
from kgen.runtime.library import Library
from kgen.spec.catalog import Catalog
from kgen.spec.model import Computation, Diag, Elemwise, Mesh, Reduce, Spec
from kgen.spec.programs import program_of


def differentiable(catalog: Catalog, ops: Sequence[Spec]) -> list[Spec]:
    return [spec for spec in ops if any(specs.is_differentiable(catalog, spec, dtype) for dtype in spec.dtypes)]


def functions_of(catalog: Catalog) -> dict[str, Fused]:
    """As the package's module will define them."""
    ops = differentiable(catalog, list(catalog))
    names: dict[str, Any] = {"__name__": "ops", "__file__": "", "_package": package, "_vjp": api.vjp}
    names["_ops"] = package.Package(Library(catalog))
    exec(compile(module_source(ops, "", None, None, ops), "ops.py", "exec"), names)
    return {f"{spec.name}_vjp": names[f"{spec.name}_vjp"] for spec in ops}


def usual_calls(catalog: Catalog, spec: Spec, dtype: DType) -> Iterator[str]:
    """On matrices. A fold goes along their rows."""
    name, matrix = f"{spec.name}_vjp", f"{dtype}[2, 3]"
    if isinstance(spec, Diag):
        yield from (f"{name}({dtype}[3], {dtype}[3, 3])", f"{name}({matrix}, {dtype}[2])")
    elif isinstance(spec, Mesh):
        indices = f"{{1: int64[{'2, ' * spec.batched}3]}}"
        yield f"{name}({', '.join([*[matrix] * (1 + (spec.action != 'get')), indices, matrix])})"
    elif isinstance(spec, Computation):
        shape = "[2]" if isinstance(spec, Reduce) else "[2, 3]"
        cotangents = [f"{kind}{shape}" for kind in program_of(catalog, spec, dtype, ()).outputs.values()]
        options = [] if isinstance(spec, Elemwise) else ["axis=-1"]
        yield f"{name}({', '.join([*[matrix] * len(spec.args), *cotangents, *options])})"
