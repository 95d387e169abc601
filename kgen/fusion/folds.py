"""Puts a spec's reduction or scan into a trace."""

import operator
import os
from collections.abc import Sequence
from functools import cache

from kgen.fusion.trace import Folding, Trace
from kgen.fusion.values import Value, leaves_for, of_source
from kgen.ir.dtypes import DType
from kgen.spec import catalog, loader
from kgen.spec.catalog import Catalog
from kgen.spec.model import Reduce, Scan
from kgen.spec.programs import FoldProgram, program_of


@cache
def numpy_specs() -> Catalog:
    return Catalog([loader.read(os.path.join(os.path.dirname(__file__), "numpy.toml"))])


def program_named(name: str, dtype: DType) -> FoldProgram:
    specs = catalog.builtin() if name in catalog.builtin().specs else numpy_specs()
    program: FoldProgram = program_of(specs, specs.specs[name], dtype, ())
    return program


def fold(
    program: FoldProgram,
    parts: Sequence[Value],
    axes: Sequence[int],
    keepdims: bool = False,
    *,
    any_length: bool = False,
    **flags: bool,
) -> list[Value]:
    """`axes` count from 0. A scan over none or several gives a vector, as NumPy's does with no axis.

    With `any_length`, a reduction that would refuse an empty axis gives its `init` there.
    """
    trace, spec = parts[0].trace, program.spec
    dims = trace.broadcast([part.dims for part in parts])
    along = frozenset(axis - len(dims) for axis in axes)
    elements = trace.graph.adopted(program.read, leaves_for(program, parts)).results
    sources = trace.fold(Folding(program, elements, dims, along, isinstance(spec, Scan), **flags), program.outputs)
    if isinstance(spec, Reduce) and spec.empty == "error" and not any_length:
        _refuse_empty(trace, spec.name, trace.size(dims[axis] for axis in axes))
        trace.need_elements.update(source.maker for source in sources.values())
    results = [of_source(trace, sources[key], dtype) for key, dtype in program.outputs.items()]
    if isinstance(spec, Scan):
        flat = (trace.size(dims) if any(dim is not None for dim in dims) else None,)
        return results if len(axes) == 1 else [result.stored(flat) for result in results]
    return results if keepdims else [x.arranged([d for d in range(len(dims)) if d not in axes]) for x in results]


def _refuse_empty(trace: Trace, name: str, length: int) -> None:
    if not trace.tape.expects(operator.truth, length):
        raise ValueError(f"{trace.name}: {name} is over an empty axis, so there is no result")
